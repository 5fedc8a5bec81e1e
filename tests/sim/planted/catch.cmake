# Builds TARGET, a simulator with a bug planted in its runtime, and passes if one of SEEDS seeds finds the bug.
# The same seeds pass without it, which sim.soak shows.
execute_process(COMMAND ${CMAKE_COMMAND} --build ${BUILD_DIR} --target ${TARGET} COMMAND_ERROR_IS_FATAL ANY)
# A mere crash does not show that a check works, so the search goes on from the next seed.
set(first 1)
set(caught "(violation|broken invariant): .*$ENV{CAUGHT_BY}.*seed [0-9]+ failed")
while(first LESS_EQUAL SEEDS)
  math(EXPR count "${SEEDS} - ${first} + 1")
  execute_process(COMMAND ${PROGRAM} run ${count} ${first} OUTPUT_QUIET ERROR_VARIABLE verdict)
  if(verdict MATCHES "${caught}" OR NOT verdict MATCHES "seed ([0-9]+) failed")
    break()
  endif()
  math(EXPR first "${CMAKE_MATCH_1} + 1")
endwhile()
if(NOT verdict MATCHES "${caught}")
  message(FATAL_ERROR "${SEEDS} seeds did not catch the bug with a broken rule. ${verdict}")
endif()
message("caught: ${verdict}")
