add_executable(unit_test base_test.cpp encoding_test.cpp link_credit_test.cpp memory_test.cpp wire_format_test.cpp)
target_link_libraries(unit_test PRIVATE verbline_internal verbline_test_main)
target_compile_options(unit_test PRIVATE -O0)

add_test(NAME unit COMMAND unit_test)
set_tests_properties(unit PROPERTIES LABELS "host;sanitize" TIMEOUT 120)
