# Every test has a TIMEOUT and one of the labels host, sim, fuzz, guest, product and soak.
# The extra label `sanitize` also runs it under ASan with UBSan, and under TSan.
find_package(doctest REQUIRED)

add_library(verbline_test_main STATIC main.cpp)
target_link_libraries(verbline_test_main PUBLIC doctest::doctest)
target_compile_definitions(verbline_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_compile_options(verbline_test_main PRIVATE -O0)

# The runtime with its invariants and probes compiled in, and no real transport.
add_library(verbline_checked STATIC EXCLUDE_FROM_ALL ${verbline_runtime_sources})
target_compile_definitions(verbline_checked PUBLIC VERBLINE_CHECKED)
verbline_use_internals(verbline_checked)

# What must exist before clang-tidy can read every file.
add_custom_target(verbline_generated_headers)

# verbline_add_script_test(NAME SCRIPT LABELS TIMEOUT [ARG...]): a script that sources tests/product/script.sh.
function(verbline_add_script_test name script labels timeout)
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set_tests_properties(${name} PROPERTIES
    LABELS "${labels}"
    TIMEOUT ${timeout}
    ENVIRONMENT "BUILD=${PROJECT_BINARY_DIR};CXX=${CMAKE_CXX_COMPILER};LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}")
endfunction()

add_subdirectory(support)
add_subdirectory(unit)
add_subdirectory(sockets)
add_subdirectory(conformance)
add_subdirectory(sim)
if(CMAKE_CROSSCOMPILING)
  return()  # the rest run this machine's own programs and guests
endif()
add_subdirectory(fuzz)
add_subdirectory(verbs)
add_subdirectory(guest)
add_subdirectory(product)
add_subdirectory(compile)
add_subdirectory(examples)
add_subdirectory(packaging)
add_subdirectory(toolchains)
add_subdirectory(docs)
if(TARGET verbline_venv)
  add_subdirectory(${PROJECT_SOURCE_DIR}/python/tests python)
endif()
