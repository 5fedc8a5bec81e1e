# The examples of the release whose files are in RELEASE, on today's headers and on LIBRARY.
cmake_minimum_required(VERSION 3.22)
project(old_examples LANGUAGES CXX)

set(today ${PROJECT_SOURCE_DIR}/../../..)
include(${today}/cmake/dependencies.cmake)
add_library(verbline::verbline INTERFACE IMPORTED)
target_compile_features(verbline::verbline INTERFACE cxx_std_20)
target_include_directories(verbline::verbline INTERFACE ${today}/include)
target_link_libraries(verbline::verbline INTERFACE ${LIBRARY} ${verbline_link_libraries})

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_subdirectory(${RELEASE}/examples examples)
