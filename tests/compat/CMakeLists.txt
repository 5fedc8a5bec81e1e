# The commits that were released. Each talks to the working tree, and its examples run on today's library.
set(releases d4ab688)

add_executable(compat_peer peer.cpp)
target_link_libraries(compat_peer PRIVATE verbline::verbline)
target_compile_options(compat_peer PRIVATE -O0)

# Compiled here for the warnings and the linters; `release` links it.
add_library(compat_one_process OBJECT EXCLUDE_FROM_ALL one_process.cpp)
target_link_libraries(compat_one_process PRIVATE verbline::verbline)

foreach(release IN LISTS releases)
  set(test compat.${release})
  verbline_add_script_test(${test}.builds release product 900 build_peer ${release})
  verbline_add_script_test(${test}.examples_run_on_this_library release product 600
    run_examples ${release} $<TARGET_FILE:verbline>)
  verbline_add_script_test(${test}.shares_a_process release product 300 share_a_process ${release} $<TARGET_FILE:verbline>)
  verbline_add_script_test(${test}.talks_over_shm talk host 300 over_shm ${release})
  verbline_add_script_test(${test}.talks_over_tcp talk host 300 over_tcp ${release})
  verbline_add_script_test(${test}.talks_by_wildcard_address talk host 300 by_wildcard_address ${release})
  set_tests_properties(${test}.builds PROPERTIES FIXTURES_SETUP releases PROCESSORS 2)
  set_tests_properties(${test}.examples_run_on_this_library PROPERTIES PROCESSORS 2)
  set_tests_properties(${test}.examples_run_on_this_library ${test}.talks_over_shm ${test}.talks_over_tcp
    ${test}.talks_by_wildcard_address ${test}.shares_a_process PROPERTIES FIXTURES_REQUIRED releases)
endforeach()

add_test(NAME compat.releases_talk_over_rdma
  COMMAND ${PROJECT_SOURCE_DIR}/tools/lab/rxe-vm env BUILD=${PROJECT_BINARY_DIR} tests/compat/talk over_rdma ${releases}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(compat.releases_talk_over_rdma PROPERTIES
  LABELS guest TIMEOUT 600 RESOURCE_LOCK guest PROCESSORS 2 FIXTURES_REQUIRED releases)
