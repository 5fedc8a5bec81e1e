add_library(pipe_harness STATIC harness.cpp socket.cpp)
target_include_directories(pipe_harness PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(pipe_harness PRIVATE CLI11::CLI11 fmt::fmt)

# bench/compare builds these when it needs them.
function(verbline_add_pipe name)
  add_executable(pipe-${name} ${name}.cpp)
  target_link_libraries(pipe-${name} PRIVATE pipe_harness ${ARGN})
endfunction()

verbline_add_pipe(sockets OpenSSL::SSL)
verbline_add_pipe(ring)

find_package(Protobuf QUIET)
if(Protobuf_FOUND)
  verbline_add_pipe(verbline verbline::verbline protobuf::libprotobuf)
endif()

pkg_check_modules(VERBLINE_UCX QUIET IMPORTED_TARGET ucx)
if(VERBLINE_UCX_FOUND)
  verbline_add_pipe(ucx verbline::verbline PkgConfig::VERBLINE_UCX)
endif()

pkg_check_modules(VERBLINE_MPI QUIET IMPORTED_TARGET ompi-c)
if(VERBLINE_MPI_FOUND)
  verbline_add_pipe(mpi PkgConfig::VERBLINE_MPI)
  target_compile_definitions(pipe-mpi PRIVATE OMPI_SKIP_MPICXX)
  add_executable(collective-times-mpi ../collectives/mpi.cpp)
  target_include_directories(collective-times-mpi PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(collective-times-mpi PRIVATE PkgConfig::VERBLINE_MPI fmt::fmt)
  target_compile_definitions(collective-times-mpi PRIVATE OMPI_SKIP_MPICXX)
endif()

find_package(iceoryx_binding_c QUIET)
if(iceoryx_binding_c_FOUND)
  verbline_add_pipe(iceoryx iceoryx_binding_c::iceoryx_binding_c)
endif()
