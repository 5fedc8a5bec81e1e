cmake_minimum_required(VERSION 3.22)

# Set before project(), which would otherwise fill them in. A parent project keeps its own choices.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, RelWithDebInfo or Debug")
  set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "Compiler flags of a Release build")
endif()

project(verbline
  VERSION 0.2.0
  DESCRIPTION "Typed messages over RDMA, shared memory and TCP that survive broken links"
  LANGUAGES CXX)

option(VERBLINE_BUILD_PROGRAMS "Build the doctor, verbline-top, the benchmark and the examples" ${PROJECT_IS_TOP_LEVEL})
option(VERBLINE_BUILD_TESTS "Build the tests (needs VERBLINE_BUILD_PROGRAMS)" ${VERBLINE_BUILD_PROGRAMS})
option(VERBLINE_BUILD_PYTHON "Build the extension of the Python package (needs pybind11)" OFF)
option(VERBLINE_INSTALL "Generate install and package rules" ${PROJECT_IS_TOP_LEVEL})
option(VERBLINE_WERROR "Treat warnings as errors" OFF)
option(VERBLINE_UNITY "Compile each folder as one translation unit, which shortens a full build" ON)
option(VERBLINE_WIDE_UNITY "Make one translation unit of each top folder, for builds that are made only once" OFF)
option(VERBLINE_FUZZ "Build the fuzzers (needs clang)" OFF)
set(VERBLINE_SANITIZE "" CACHE STRING "What to give -fsanitize=, such as address,undefined or thread")

if(VERBLINE_BUILD_TESTS AND NOT VERBLINE_BUILD_PROGRAMS)
  message(FATAL_ERROR "The tests run the programs: turn VERBLINE_BUILD_PROGRAMS on or VERBLINE_BUILD_TESTS off")
endif()

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
include(cmake/library.cmake)

if(VERBLINE_BUILD_TESTS)
  enable_testing()
endif()
if(VERBLINE_BUILD_PROGRAMS)
  add_subdirectory(tools/doctor)
  add_subdirectory(tools/lab)
  add_subdirectory(tools/top)
  add_subdirectory(bench)
  add_subdirectory(examples)
endif()
if(VERBLINE_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(VERBLINE_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(VERBLINE_INSTALL)
  include(cmake/install.cmake)
endif()
if(VERBLINE_UNITY)
  include(cmake/unity.cmake)
endif()
