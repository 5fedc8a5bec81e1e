# Defines verbline::ibverbs and verbline::rdmacm where rdma-core, which ships no CMake package, is installed.
set(verbline_rdma_core_advice
    "verbline needs rdma-core's development files (on Debian: apt install libibverbs-dev librdmacm-dev)")

find_path(VERBLINE_RDMA_INCLUDE_DIR rdma/rdma_cma.h)
find_library(VERBLINE_ibverbs_LIBRARY ibverbs)
find_library(VERBLINE_rdmacm_LIBRARY rdmacm)
mark_as_advanced(VERBLINE_RDMA_INCLUDE_DIR VERBLINE_ibverbs_LIBRARY VERBLINE_rdmacm_LIBRARY)

if(VERBLINE_RDMA_INCLUDE_DIR AND VERBLINE_ibverbs_LIBRARY AND VERBLINE_rdmacm_LIBRARY
   AND NOT TARGET verbline::rdmacm)
  foreach(verbline_rdma_part ibverbs rdmacm)
    add_library(verbline::${verbline_rdma_part} UNKNOWN IMPORTED)
    set_target_properties(verbline::${verbline_rdma_part} PROPERTIES
      IMPORTED_LOCATION ${VERBLINE_${verbline_rdma_part}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${VERBLINE_RDMA_INCLUDE_DIR})
  endforeach()
endif()
