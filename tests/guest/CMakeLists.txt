find_package(CLI11 REQUIRED)

add_executable(guest_traffic traffic/main.cpp)
target_include_directories(guest_traffic PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(guest_traffic PRIVATE verbline::verbline CLI11::CLI11 ${CMAKE_DL_LIBS})
target_compile_options(guest_traffic PRIVATE -O1)
add_dependencies(guest_traffic strict_verbs)

add_executable(verbline-training training.cpp)
target_link_libraries(verbline-training PRIVATE verbline::verbline)

add_test(NAME lab.nap COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/nap_test.sh)
set_tests_properties(lab.nap PROPERTIES LABELS host TIMEOUT 60)

# One boot of two guests, which run the named scenarios at the size that the label stands for.
function(verbline_guest_test name label driver seconds)
  add_test(NAME ${name}
    COMMAND ${PROJECT_SOURCE_DIR}/tools/lab/rxe-vm --pair bash ${CMAKE_CURRENT_SOURCE_DIR}/run.sh
            $<TARGET_FILE:guest_traffic> $<TARGET_FILE:strict_verbs> ${label} ${ARGN})
  math(EXPR with_first_image "${seconds} + 300")
  set_tests_properties(${name} PROPERTIES
    LABELS ${label} TIMEOUT ${with_first_image} RESOURCE_LOCK guest PROCESSORS 2
    ENVIRONMENT "DRIVER=${driver};LIMIT=${seconds}")
endfunction()

verbline_guest_test(guest.rxe guest rxe 900 delivery faults peers groups crowd:burst choice secrets training moves
  pages:transfers.*rail|untouchable.*errors)
# Only what depends on the driver is run again, and the soak has the rest.
verbline_guest_test(guest.siw guest siw 900 delivery:user|large faults choice secrets moves pages:errors)

foreach(driver rxe siw)
  foreach(group delivery faults peers groups crowd moves pages)
    verbline_guest_test(soak.${driver}.${group} soak ${driver} 1800 ${group})
  endforeach()
endforeach()
