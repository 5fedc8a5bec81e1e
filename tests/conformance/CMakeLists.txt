# Unoptimised, since compiling these takes longer than running them. None links a runtime: the program does.
function(verbline_conformance_part target)
  add_library(${target} OBJECT ${ARGN})
  verbline_use_internals(${target})
  target_link_libraries(${target} PUBLIC verbline_test_main)
  target_compile_options(${target} PRIVATE -O0)
endfunction()

verbline_conformance_part(verbline_test_world ordeals.cpp tampering.cpp world.cpp)
verbline_conformance_part(verbline_host_fixture host_fixture.cpp)
verbline_conformance_part(verbline_conformance
  collectives/collectives_test.cpp
  await_test.cpp call_options_test.cpp encryption_test.cpp evolution_test.cpp keys_test.cpp placement_test.cpp services_test.cpp streams_test.cpp
  bounds_test.cpp cancels_test.cpp endings_test.cpp lending_test.cpp mistakes_test.cpp transfers_test.cpp views_test.cpp windows_test.cpp
  buffers_test.cpp calls_test.cpp endpoints_test.cpp faults_test.cpp flow_test.cpp mailboxes_test.cpp types_test.cpp
  shares_test.cpp topics_test.cpp workers_test.cpp
  fleet/groups_test.cpp fleet/restarts_test.cpp fleet/status_test.cpp fleet/timers_test.cpp)
target_sources(verbline_conformance INTERFACE $<TARGET_OBJECTS:verbline_test_world>)

add_executable(conformance_test blocking_workers_test.cpp soak_test.cpp)
target_link_libraries(conformance_test PRIVATE verbline_conformance verbline_host_fixture verbline_internal)
target_compile_options(conformance_test PRIVATE -O0)

# A program of its own, since it replaces operator new.
add_executable(allocation_test allocation_test.cpp)
target_link_libraries(allocation_test PRIVATE
  verbline_failing_allocations verbline_test_world verbline_host_fixture verbline_internal)
target_compile_options(allocation_test PRIVATE -O0)

foreach(scheme shm tcp)
  add_test(NAME allocation.${scheme} COMMAND allocation_test)
  set_tests_properties(allocation.${scheme} PROPERTIES
    LABELS host TIMEOUT 600 ENVIRONMENT VERBLINE_TEST_SCHEME=${scheme})
  add_test(NAME conformance.${scheme} COMMAND conformance_test --test-suite-exclude=soak)
  set_tests_properties(conformance.${scheme} PROPERTIES LABELS "host;sanitize")
  add_test(NAME soak.conformance.${scheme} COMMAND conformance_test --test-suite=soak)
  set_tests_properties(soak.conformance.${scheme} PROPERTIES LABELS soak)
  set_tests_properties(conformance.${scheme} soak.conformance.${scheme} PROPERTIES
    TIMEOUT 600 ENVIRONMENT VERBLINE_TEST_SCHEME=${scheme})
endforeach()

foreach(run shm.key tcp.key tcp.certificate)
  string(REPLACE "." ";VERBLINE_TEST_PROTECTION=" settings VERBLINE_TEST_SCHEME=${run})
  add_test(NAME conformance.${run} COMMAND conformance_test --test-suite-exclude=soak)
  set_tests_properties(conformance.${run} PROPERTIES LABELS host TIMEOUT 600 ENVIRONMENT "${settings}")
endforeach()

# Further arguments are settings for the checker.
function(verbline_conformance_in_guest name label driver filter)
  add_test(NAME ${name}
    COMMAND ${PROJECT_SOURCE_DIR}/tools/lab/rxe-vm env LD_PRELOAD=$<TARGET_FILE:strict_verbs> ${ARGN}
            VERBLINE_TEST_SCHEME=rdma VERBLINE_TEST_HOST=192.0.2.1 $<TARGET_FILE:conformance_test> ${filter})
  set_tests_properties(${name} PROPERTIES
    LABELS ${label} TIMEOUT 900 RESOURCE_LOCK guest PROCESSORS 2 ENVIRONMENT "DRIVER=${driver};LIMIT=600"
    FAIL_REGULAR_EXPRESSION "rnr=[1-9];leaked_qps=[1-9];ignored_inline=;raced_polls=")
endfunction()

verbline_conformance_in_guest(conformance.rxe guest rxe --test-suite-exclude=soak)
# Only the tests of READs and broken links depend on the driver, so the soak has the rest.
verbline_conformance_in_guest(conformance.siw guest siw --source-file=*/buffers_test.cpp,*/faults_test.cpp,*/transfers_test.cpp)
verbline_conformance_in_guest(soak.conformance.siw.all soak siw --test-suite-exclude=soak)
verbline_conformance_in_guest(conformance.rxe.key guest rxe --source-file=*/buffers_test.cpp,*/transfers_test.cpp
  VERBLINE_TEST_PROTECTION=key)
foreach(driver rxe siw)
  verbline_conformance_in_guest(soak.conformance.${driver}.key soak ${driver} --test-suite-exclude=soak
    VERBLINE_TEST_PROTECTION=key)
  verbline_conformance_in_guest(soak.conformance.${driver} soak ${driver} --test-case=100?000?calls*)
  verbline_conformance_in_guest(soak.streams.${driver} soak ${driver} --test-case=10?000?streams*)
  verbline_conformance_in_guest(soak.share.${driver} soak ${driver} --test-case=many?clients?read*)
endforeach()

# The checker's models of NICs. tests/verbs/setup.sh runs a slice under each in every test run.
foreach(nic mana mlx5 bnxt_re)
  verbline_conformance_in_guest(soak.conformance.${nic} soak rxe --test-suite-exclude=soak STRICT_PLAY=${nic})
endforeach()
foreach(nic irdma erdma cxgb4)
  verbline_conformance_in_guest(soak.conformance.${nic} soak siw --test-suite-exclude=soak STRICT_PLAY=${nic})
endforeach()
