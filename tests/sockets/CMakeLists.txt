add_executable(sockets_peer peer/main.cpp)
target_link_libraries(sockets_peer PRIVATE verbline::verbline)
add_executable(exiter peer/exiter.cpp)
target_include_directories(exiter PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(exiter PRIVATE verbline::verbline)
add_executable(fleet_member peer/member.cpp)
target_include_directories(fleet_member PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fleet_member PRIVATE verbline::verbline)

add_executable(replica peer/replica.cpp)
target_include_directories(replica PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(replica PRIVATE verbline::verbline)

add_executable(sockets_test
  addresses_test.cpp asio_service_test.cpp asio_test.cpp borrowed_loop_test.cpp bulk_copier_test.cpp c_api_test.cpp
  event_loop_test.cpp foreign_test.cpp hosts.cpp links_test.cpp namespaces_test.cpp processes_test.cpp relay_test.cpp ring_test.cpp
  sharing_test.cpp slabs_test.cpp stream_test.cpp threads_test.cpp upgrade_test.cpp
  failover/local_peers_test.cpp failover/remote_peers_test.cpp failover/restarts_test.cpp
  process/child.cpp process/container_test.cpp process/daemon_test.cpp process/fork_test.cpp
  process/hardening_test.cpp process/placement_test.cpp)
target_link_libraries(sockets_test PRIVATE
  verbline_test_world verbline_host_fixture verbline_test_support verbline_internal verbline_asio)
function(verbline_give_program macro target)
  set(command ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:${target}>)
  list(JOIN command [[","]] command)
  target_compile_definitions(sockets_test PRIVATE ${macro}="${command}")
  add_dependencies(sockets_test ${target})
  target_compile_options(${target} PRIVATE -O0)
endfunction()
verbline_give_program(VERBLINE_TEST_PEER sockets_peer)
verbline_give_program(VERBLINE_TEST_EXITER exiter)
verbline_give_program(VERBLINE_TEST_MEMBER fleet_member)
verbline_give_program(VERBLINE_TEST_REPLICA replica)
target_compile_options(sockets_test PRIVATE -O0)

# A user namespace lets an ordinary user make network namespaces. Root needs none, and in a chroot can have none.
set(as_namespace_owner sh -c [[test "$(id -u)" = 0 || exec unshare --user --map-root-user "$@" && exec "$@"]] sh
  ${CMAKE_CROSSCOMPILING_EMULATOR})
add_test(NAME sockets COMMAND sockets_test --test-suite-exclude=soak,namespaces,process,container)
# Not sanitized, since the sanitizers' own locks and threads do not survive a fork.
add_test(NAME sockets.process COMMAND sockets_test --test-suite=process)
add_test(NAME sockets.container COMMAND sockets_test --test-suite=container)
add_test(NAME sockets.namespaces COMMAND ${as_namespace_owner} $<TARGET_FILE:sockets_test> --test-suite=namespaces)
add_test(NAME soak.sockets COMMAND ${as_namespace_owner} $<TARGET_FILE:sockets_test> --test-suite=soak)
set_tests_properties(sockets PROPERTIES LABELS "host;sanitize" TIMEOUT 600)
set_tests_properties(sockets.namespaces sockets.process sockets.container PROPERTIES LABELS host TIMEOUT 300)
# So that a name in /etc/hosts can have several addresses, whatever /etc/host.conf says.
set_tests_properties(sockets.namespaces PROPERTIES ENVIRONMENT RESOLV_MULTI=on)
set_tests_properties(soak.sockets PROPERTIES LABELS soak TIMEOUT 900)
