file(GLOB_RECURSE probed_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/*.?pp)
add_custom_command(
  OUTPUT probe_names.inc
  COMMAND ${CMAKE_COMMAND} -DRUNTIME_DIR=${PROJECT_SOURCE_DIR}/runtime -DOUTPUT=probe_names.inc
          -P ${CMAKE_CURRENT_SOURCE_DIR}/list_probes.cmake
  DEPENDS list_probes.cmake ${probed_sources})
add_custom_target(verbline_probe_names DEPENDS probe_names.inc)
add_dependencies(verbline_generated_headers verbline_probe_names)

# runtime.cpp names the real transports, so it must stay an object of its own that is never linked.
set_source_files_properties(${PROJECT_SOURCE_DIR}/runtime/runtime.cpp TARGET_DIRECTORY verbline_checked
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# An object library, because the runtime calls back into it for its probes.
add_library(verbline_simulator OBJECT
  machine/allocation_faults.cpp
  machine/network.cpp machine/node.cpp machine/probes.cpp machine/sim_domain.cpp machine/sim_link.cpp
  machine/sim_platform.cpp machine/sim_transport.cpp machine/world.cpp
  workload/broadcast.cpp workload/calls.cpp workload/cluster.cpp workload/fleet.cpp workload/handover.cpp
  workload/payload.cpp workload/process.cpp workload/sink.cpp workload/stream.cpp workload/talk.cpp)
add_dependencies(verbline_simulator verbline_probe_names)
target_include_directories(verbline_simulator PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(verbline_simulator PUBLIC verbline_checked)

add_library(verbline_swarm OBJECT
  swarm/episodes.cpp swarm/faults.cpp swarm/groups.cpp swarm/heap.cpp swarm/main.cpp swarm/settings.cpp swarm/swarm.cpp
  swarm/traffic.cpp swarm/verdicts.cpp)
target_link_libraries(verbline_swarm PUBLIC verbline_checked)
if(VERBLINE_SANITIZE)
  target_compile_definitions(verbline_swarm PRIVATE VERBLINE_SIM_SANITIZED)
endif()

add_executable(verbline-sim)
target_link_libraries(verbline-sim PRIVATE verbline_swarm verbline_simulator)

add_executable(verbline-sim-scenarios
  scenarios/collectives_test.cpp scenarios/conformance_fixture.cpp scenarios/dead_or_away_test.cpp scenarios/failover_test.cpp
  scenarios/deadlines_test.cpp scenarios/depths_test.cpp scenarios/faults_test.cpp scenarios/malformed_test.cpp
  scenarios/idle_test.cpp scenarios/linger_test.cpp scenarios/moves_test.cpp scenarios/packing_test.cpp scenarios/paths_test.cpp scenarios/races_test.cpp scenarios/resources_test.cpp
  scenarios/rails_test.cpp scenarios/scene.cpp scenarios/transfers_test.cpp scenarios/who_answers_test.cpp)
target_link_libraries(verbline-sim-scenarios PRIVATE verbline_simulator verbline_conformance verbline_test_main)
target_link_options(verbline-sim-scenarios PRIVATE -Wl,--wrap=EVP_CipherUpdate)

add_test(NAME sim.seeds COMMAND verbline-sim cover 5000)
add_test(NAME sim.first_seeds COMMAND verbline-sim run 1000)
add_test(NAME sim.scenarios COMMAND verbline-sim-scenarios --source-file=*/tests/sim/*)
add_test(NAME sim.conformance COMMAND verbline-sim-scenarios --source-file=*/tests/conformance/*)
set_tests_properties(sim.seeds sim.first_seeds sim.scenarios sim.conformance PROPERTIES LABELS sim TIMEOUT 600)

foreach(protection key certificate)
  add_test(NAME sim.conformance.${protection} COMMAND verbline-sim-scenarios --source-file=*/tests/conformance/*)
  set_tests_properties(sim.conformance.${protection} PROPERTIES
    LABELS sim TIMEOUT 600 ENVIRONMENT VERBLINE_TEST_PROTECTION=${protection})
endforeach()
if(VERBLINE_SANITIZE MATCHES address)
  add_test(NAME sim.seeds_under_asan COMMAND verbline-sim run 300)
  set_tests_properties(sim.seeds_under_asan PROPERTIES LABELS "sim;sanitize" TIMEOUT 600)
endif()

add_test(NAME sim.soak COMMAND verbline-sim cover 100000)
set_tests_properties(sim.soak PROPERTIES LABELS soak TIMEOUT 3600)

add_subdirectory(planted)
