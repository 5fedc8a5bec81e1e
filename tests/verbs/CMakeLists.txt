add_executable(verbline-verbs-tests dma_buf_test.cpp fixture_test.cpp hosts_test.cpp identities_test.cpp isolation_test.cpp
  nics_test.cpp rails_test.cpp transport_test.cpp)
target_link_libraries(verbline-verbs-tests PRIVATE
  verbline_doctor_checks verbline_failing_allocations verbline_test_main verbline::rdmacm verbline::ibverbs)

add_library(verbline_verbs_peer OBJECT peer.cpp)
verbline_use_internals(verbline_verbs_peer)

target_compile_options(verbline-verbs-tests PRIVATE -O0)
target_compile_options(verbline_verbs_peer PRIVATE -O0)

function(verbline_verbs_peer_program target)
  add_executable(${target} $<TARGET_OBJECTS:verbline_verbs_peer>)
  target_link_libraries(${target} PRIVATE verbline_internal ${CMAKE_DL_LIBS} ${ARGN})
endfunction()

verbline_verbs_peer_program(verbline-verbs-peer)

add_library(verbline-plug-in MODULE plug_in.cpp)
target_link_libraries(verbline-plug-in PRIVATE verbline::verbline)
target_compile_options(verbline-plug-in PRIVATE -O0)
set_target_properties(verbline-plug-in PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:verbline-doctor>)

# With a static rdma-core: as it is, and as the library's error then advises.
find_package(PkgConfig REQUIRED)
pkg_check_modules(VERBLINE_RDMACM REQUIRED QUIET librdmacm)
list(JOIN VERBLINE_RDMACM_STATIC_LDFLAGS " " archives)
set(static_rdma_core "-Wl,-Bstatic ${archives} -Wl,-Bdynamic,--as-needed")
add_library(verbline_linked_rdma_core OBJECT ${verbline_rdma_core_source})
verbline_use_internals(verbline_linked_rdma_core)
target_compile_definitions(verbline_linked_rdma_core PRIVATE VERBLINE_LINK_RDMA_CORE)
verbline_verbs_peer_program(verbline-verbs-peer-static verbline_linked_rdma_core ${static_rdma_core})
verbline_verbs_peer_program(verbline-verbs-peer-static-providers
  verbline_linked_rdma_core -Wl,-u,verbs_provider_all ${static_rdma_core})

add_test(NAME doctor-fixtures COMMAND verbline-verbs-tests --test-suite=fixtures)
add_test(NAME doctor-usage COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/doctor_usage.sh $<TARGET_FILE:verbline-doctor>)
add_test(NAME doctor-report COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/doctor_report.sh $<TARGET_FILE:verbline-doctor>
  ${PROJECT_SOURCE_DIR}/docs/operations.md)
set_tests_properties(doctor-fixtures doctor-usage doctor-report PROPERTIES LABELS host TIMEOUT 120)

foreach(driver rxe siw)
  add_test(NAME verbs-setup-${driver}
    COMMAND tools/lab/rxe-vm --pair bash tests/verbs/setup.sh $<TARGET_FILE_DIR:verbline-doctor> $<TARGET_FILE:strict_verbs>
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(verbs-setup-${driver} PROPERTIES
    LABELS guest TIMEOUT 900 RESOURCE_LOCK guest PROCESSORS 2 ENVIRONMENT DRIVER=${driver})
endforeach()
