find_package(doctest REQUIRED)
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

add_executable(bench_checks_test checks_test.cpp)
target_include_directories(bench_checks_test PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(bench_checks_test PRIVATE verbline::verbline verbline_test_main)
add_test(NAME bench.checks COMMAND bench_checks_test)

add_dependencies(bench_checks_test pipe-sockets pipe-verbline)  # which bench.comparison runs

foreach(part commands comparison)
  add_test(NAME bench.${part} COMMAND Python3::Interpreter -B -m tests.test_${part} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/bench)
endforeach()
set(host_tests bench.checks bench.commands bench.comparison)

# Instruction counts mean something only in an optimised build that valgrind can run.
if(CMAKE_BUILD_TYPE MATCHES "^Rel" AND NOT VERBLINE_SANITIZE)
  set_target_properties(verbline_objects PROPERTIES VERBLINE_MEASURED ON)
  set(guard Python3::Interpreter ${PROJECT_SOURCE_DIR}/bench/counts/guard $<TARGET_FILE:message-pump>)
  string(MD5 build_id ${PROJECT_BINARY_DIR})
  add_test(NAME bench.counts.shm COMMAND ${guard} shm://counts-${build_id})
  add_test(NAME bench.counts.alone COMMAND ${guard} shm://alone-${build_id} --alone)
  add_test(NAME bench.counts.tcp COMMAND ${guard} tcp://127.0.0.1:0)
  add_test(NAME bench.counts.extents COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/bench/counts/extent-guard
           $<TARGET_FILE:extent-pump> shm://extents-${build_id} 100000)
  list(APPEND host_tests bench.counts.alone bench.counts.shm bench.counts.tcp bench.counts.extents)
endif()
set_tests_properties(${host_tests} PROPERTIES LABELS host TIMEOUT 300 ENVIRONMENT BUILD=${PROJECT_BINARY_DIR})

add_test(NAME bench.verbs COMMAND ${PROJECT_SOURCE_DIR}/tools/lab/rxe-vm bench/tests/verbs.sh ${PROJECT_BINARY_DIR}
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(bench.verbs PROPERTIES LABELS guest TIMEOUT 400 RESOURCE_LOCK guest PROCESSORS 2)
