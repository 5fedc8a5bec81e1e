# Shows that the simulator's checks can fail: each bug in bugs.cmake is planted in a scratch copy of one source
# file, which takes the real file's place in a simulator of its own. Only the soak tests build these.
set(runtime_dir ${PROJECT_SOURCE_DIR}/runtime)
set(plant ${CMAKE_COMMAND} -DRUNTIME_DIR=${runtime_dir})

# One object can only stand in for another if each source file has its own.
set(unplanted verbline_checked)
if(VERBLINE_UNITY)
  set(unplanted verbline_checked_apart)
  add_library(${unplanted} STATIC EXCLUDE_FROM_ALL ${verbline_runtime_sources})
  set_source_files_properties(${verbline_runtime_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  set_target_properties(${unplanted} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_compile_definitions(${unplanted} PUBLIC VERBLINE_CHECKED)
  verbline_use_internals(${unplanted})
endif()

# For a bug in a header, a fifth argument names the source file that uses it.
function(plant_bug name file right wrong)
  set(scratch ${CMAKE_CURRENT_BINARY_DIR}/${name})
  set(bug ${scratch}/bug.cmake)
  file(CONFIGURE OUTPUT ${bug} @ONLY CONTENT
    "set(NAME @name@)\nset(FILE @file@)\nset(RIGHT [=[@right@]=])\nset(WRONG [=[@wrong@]=])\n")
  set_property(DIRECTORY APPEND PROPERTY planted_bugs ${bug})
  add_custom_command(
    OUTPUT ${scratch}/runtime/${file}
    COMMAND ${plant} -DBUGS=${bug} -DSCRATCH=${scratch} -P ${CMAKE_CURRENT_SOURCE_DIR}/plant.cmake
    DEPENDS ${bug} ${runtime_dir}/${file} plant.cmake)

  set(target planted-${name})
  list(TRANSFORM ARGN PREPEND ${runtime_dir}/ OUTPUT_VARIABLE user)
  add_executable(${target} EXCLUDE_FROM_ALL ${scratch}/runtime/${file} ${user}
    $<TARGET_OBJECTS:verbline_simulator> $<TARGET_OBJECTS:verbline_swarm>)
  set_source_files_properties(${scratch}/runtime/${file} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF RUNTIME_OUTPUT_DIRECTORY ${scratch})
  target_include_directories(${target} BEFORE PRIVATE ${scratch})
  target_compile_options(${target} PRIVATE -w)
  target_link_libraries(${target} PRIVATE ${unplanted})

  add_test(NAME sim.planted.${name}
    COMMAND ${CMAKE_COMMAND} -DBUILD_DIR=${PROJECT_BINARY_DIR} -DTARGET=${target} -DPROGRAM=${scratch}/${target}
            -DSEEDS=100000 -P ${CMAKE_CURRENT_SOURCE_DIR}/catch.cmake)
  set_tests_properties(sim.planted.${name} PROPERTIES LABELS soak TIMEOUT 1800 RUN_SERIAL ON)
endfunction()

# Only a violation with these words counts, to show that one check in particular can fail.
function(caught_by name words)
  set_tests_properties(sim.planted.${name} PROPERTIES ENVIRONMENT "CAUGHT_BY=${words}")
endfunction()

include(bugs.cmake)

get_directory_property(bugs planted_bugs)
add_test(NAME sim.bugs_can_be_planted COMMAND ${plant} "-DBUGS=${bugs}" -P ${CMAKE_CURRENT_SOURCE_DIR}/plant.cmake)
set_tests_properties(sim.bugs_can_be_planted PROPERTIES LABELS sim TIMEOUT 60)
