# The extension under the Python package. pip builds it through setup.py.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 2.10 CONFIG REQUIRED)

Python_add_library(verbline_python MODULE
  native/arrays.cpp native/channels.cpp native/codec.cpp native/codec_reader.cpp native/codec_writer.cpp
  native/collectives.cpp native/groups.cpp native/memory.cpp native/module.cpp native/port.cpp native/runtime.cpp
  native/topics.cpp native/transfers.cpp)
set_target_properties(verbline_python PROPERTIES OUTPUT_NAME _native)
target_include_directories(verbline_python PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(verbline_python PRIVATE VERBLINE_PACKAGE_VERSION="${PROJECT_VERSION}")
target_link_libraries(verbline_python PRIVATE verbline::verbline pybind11::headers Boost::headers)
# So that another copy of the library in the process stays apart.
target_link_options(verbline_python PRIVATE -Wl,--exclude-libs,ALL)

if(VERBLINE_BUILD_PROGRAMS AND NOT VERBLINE_SANITIZE MATCHES thread)
  # For the tests and the benchmarks: the package, installed from a wheel beside the system's own packages.
  file(GLOB package CONFIGURE_DEPENDS verbline/*.py* verbline/_*/*.py ../setup.py ../pyproject.toml)
  add_custom_command(
    OUTPUT ${PROJECT_BINARY_DIR}/venv/installed
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/make-venv ${Python_EXECUTABLE} $<TARGET_FILE:verbline_python> ${PROJECT_BINARY_DIR}/venv
    DEPENDS verbline_python ${package} make-venv)
  add_custom_target(verbline_venv ALL DEPENDS ${PROJECT_BINARY_DIR}/venv/installed)
endif()
