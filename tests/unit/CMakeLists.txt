add_executable(unit_test base_test.cpp callbacks_test.cpp crypto_test.cpp encoding_test.cpp helper_threads_test.cpp host_test.cpp
  link_credit_test.cpp lock_bias_test.cpp memory_test.cpp paths_test.cpp protocol_test.cpp read_guard_test.cpp
  wire_format_test.cpp)
target_link_libraries(unit_test PRIVATE verbline_doctor_checks verbline_test_main)
target_compile_options(unit_test PRIVATE -O0)

# It replaces operator new, so its tests are a program of their own.
add_library(verbline_failing_allocations OBJECT failing_allocations.cpp)
verbline_use_internals(verbline_failing_allocations)
if(VERBLINE_SANITIZE STREQUAL "thread" AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # TSan's own operator new cannot be overridden, and only linking as C leaves it out.
  target_link_options(verbline_failing_allocations INTERFACE --driver-mode=gcc)
  target_link_libraries(verbline_failing_allocations INTERFACE stdc++)
endif()
add_executable(unit_allocation_test allocation_test.cpp)
target_link_libraries(unit_allocation_test PRIVATE verbline_failing_allocations verbline_internal verbline_test_main)
target_compile_options(unit_allocation_test PRIVATE -O0)

add_test(NAME unit COMMAND unit_test)
add_test(NAME unit.allocation COMMAND unit_allocation_test)
set_tests_properties(unit unit.allocation PROPERTIES LABELS "host;sanitize" TIMEOUT 120)
