# Builds TARGET, a simulator with a bug planted in its runtime, and passes if one of SEEDS seeds finds the bug.
# The same seeds pass without it, which sim.soak shows.
execute_process(COMMAND ${CMAKE_COMMAND} --build ${BUILD_DIR} --target ${TARGET} COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${PROGRAM} run ${SEEDS} OUTPUT_QUIET ERROR_VARIABLE verdict)
if(NOT verdict MATCHES "(violation|broken invariant): .*seed [0-9]+ failed")
  message(FATAL_ERROR "${SEEDS} seeds did not catch the bug with a broken rule. ${verdict}")
endif()
message("caught: ${verdict}")
