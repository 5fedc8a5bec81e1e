add_executable(verbline-verbs-tests fixture_test.cpp isolation_test.cpp transport_test.cpp)
target_link_libraries(verbline-verbs-tests PRIVATE
  verbline_doctor_checks verbline_failing_allocations verbline_test_main ${CMAKE_DL_LIBS})

add_executable(verbline-verbs-peer peer.cpp)
target_link_libraries(verbline-verbs-peer PRIVATE verbline_internal)

target_compile_options(verbline-verbs-tests PRIVATE -O0)
target_compile_options(verbline-verbs-peer PRIVATE -O0)

add_test(NAME doctor-fixtures COMMAND verbline-verbs-tests --test-suite=fixtures)
add_test(NAME doctor-usage COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/doctor_usage.sh $<TARGET_FILE:verbline-doctor>)
set_tests_properties(doctor-fixtures doctor-usage PROPERTIES LABELS host TIMEOUT 120)

foreach(driver rxe siw)
  add_test(NAME verbs-setup-${driver}
    COMMAND tools/lab/rxe-vm --pair bash tests/verbs/setup.sh $<TARGET_FILE_DIR:verbline-doctor> $<TARGET_FILE:strict_verbs>
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(verbs-setup-${driver} PROPERTIES
    LABELS guest TIMEOUT 900 RESOURCE_LOCK guest PROCESSORS 2 ENVIRONMENT DRIVER=${driver})
endforeach()
