function(verbline_add_example_test case labels)
  verbline_add_script_test(examples.${case} examples "${labels}" 180 ${case} ${ARGN})
endfunction()

# A test names its programs, so that a sanitizer build knows to make them.
set(pair $<TARGET_FILE:verbline-recv> $<TARGET_FILE:verbline-send>)
verbline_add_example_test(hello_runs_for_an_ordinary_user product)
verbline_add_example_test(a_dial_that_meets_an_opening_listener_picks_shared_memory product)
# It frees 200 ports in turn, which another test might take.
set_tests_properties(examples.a_dial_that_meets_an_opening_listener_picks_shared_memory PROPERTIES RUN_SERIAL ON)
verbline_add_example_test(all_ticks_arrive_through_broken_links "host;sanitize" ${pair})
verbline_add_example_test(bad_arguments_are_explained product)
verbline_add_example_test(demo_falls_back_to_shared_memory_and_says_why product)
verbline_add_example_test(kv_applies_each_put_once_through_broken_links "host;sanitize"
  $<TARGET_FILE:verbline-kv-server> $<TARGET_FILE:verbline-kv>)
verbline_add_example_test(a_cache_is_handed_over_through_a_break_and_a_cancel "host;sanitize"
  $<TARGET_FILE:verbline-prefill> $<TARGET_FILE:verbline-decode>)
verbline_add_example_test(a_store_loses_only_the_values_of_a_killed_node "host;sanitize" $<TARGET_FILE:verbline-store>)
verbline_add_example_test(kv_outlives_its_primary_and_checks_keys product)
verbline_add_example_test(asio_service_answers_and_then_sleeps "product;sanitize" $<TARGET_FILE:verbline-asio>)
verbline_add_example_test(tokens_reach_every_client_but_one_that_leaves "host;sanitize" $<TARGET_FILE:verbline-tokens>)

add_test(NAME examples.run_over_rdma
  COMMAND ${PROJECT_SOURCE_DIR}/tools/lab/rxe-vm --pair env BUILD=${PROJECT_BINARY_DIR} tests/examples/in-guests
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(examples.run_over_rdma PROPERTIES
  LABELS guest TIMEOUT 400 RESOURCE_LOCK guest PROCESSORS 2)
