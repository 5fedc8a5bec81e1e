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

verbline_add_directories(
  support unit sockets conformance sim fuzz verbs guest product examples packaging docs)
