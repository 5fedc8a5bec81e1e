# The sources are compiled once, as verbline_objects.
include(GNUInstallDirs)

file(GLOB_RECURSE verbline_runtime_sources CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/base/*.cpp ${PROJECT_SOURCE_DIR}/runtime/*.cpp ${PROJECT_SOURCE_DIR}/collectives/*.cpp)
# The C API makes real runtimes, so the simulator does without it.
file(GLOB verbline_c_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/c/*.cpp)
file(GLOB_RECURSE verbline_transport_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/transport/*.cpp)

# Lets `target`, and what links it, include our internal headers.
function(verbline_use_internals target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PUBLIC Boost::headers ${verbline_link_libraries})
  target_include_directories(${target} SYSTEM PUBLIC ${VERBLINE_RDMA_INCLUDE_DIR})
  # include/verbline/export.hpp says why.
  target_compile_options(${target} PUBLIC $<$<CXX_COMPILER_ID:Clang>:-Wno-inline-namespace-reopened-noninline>)
  target_compile_definitions(${target} PRIVATE OPENSSL_SUPPRESS_DEPRECATED)  # runtime/wire/hmac.cpp says why
endfunction()

add_library(verbline_objects OBJECT ${verbline_runtime_sources} ${verbline_c_sources} ${verbline_transport_sources})
set_target_properties(verbline_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
# Merging neighbouring fields into one wide load stalls the processor when they have just been stored one by one.
target_compile_options(verbline_objects PRIVATE -fno-semantic-interposition -fno-plt -fno-tree-slp-vectorize)
verbline_use_internals(verbline_objects)
# It has a unit of its own, so that a test can put the other kind in its place.
set(verbline_rdma_core_source ${PROJECT_SOURCE_DIR}/transport/verbs/host/rdma_core.cpp)
set_source_files_properties(${verbline_rdma_core_source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(VERBLINE_LINK_RDMA_CORE)
  target_compile_definitions(verbline_objects PRIVATE VERBLINE_LINK_RDMA_CORE)
endif()

# What users link: static, or shared with BUILD_SHARED_LIBS.
add_library(verbline $<TARGET_OBJECTS:verbline_objects>)
add_library(verbline::verbline ALIAS verbline)
target_compile_features(verbline PUBLIC cxx_std_20)
target_include_directories(verbline PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(verbline PRIVATE ${verbline_link_libraries})
# Before 1.0, a minor release may change the ABI.
set_target_properties(verbline PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
# Hidden visibility does not cover what we instantiate of the standard library.
if(BUILD_SHARED_LIBS)
  set(verbline_exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
  target_link_options(verbline PRIVATE "-Wl,--version-script=${verbline_exports}")
  set_target_properties(verbline PROPERTIES LINK_DEPENDS ${verbline_exports})
endif()

# The same code with its hidden symbols in reach, for the doctor and the tests.
add_library(verbline_internal STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:verbline_objects>)
verbline_use_internals(verbline_internal)
