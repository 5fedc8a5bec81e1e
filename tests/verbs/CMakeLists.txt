add_executable(verbline-verbs-tests transport_test.cpp)
target_link_libraries(verbline-verbs-tests PRIVATE verbline_internal verbline_test_main)
target_compile_options(verbline-verbs-tests PRIVATE -O0)

foreach(driver rxe siw)
  add_test(NAME verbs-${driver}
    COMMAND ${PROJECT_SOURCE_DIR}/tools/lab/rxe-vm env LD_PRELOAD=$<TARGET_FILE:strict_verbs> $<TARGET_FILE:verbline-verbs-tests>)
  set_tests_properties(verbs-${driver} PROPERTIES
    LABELS guest TIMEOUT 600 RESOURCE_LOCK guest PROCESSORS 2 ENVIRONMENT DRIVER=${driver})
endforeach()
