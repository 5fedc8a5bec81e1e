# Each makes a build of its own, with what tools/dev soak has fetched.
verbline_add_script_test(soak.aarch64 aarch64 soak 7200)
verbline_add_script_test(soak.newest_gcc newest soak 3600 g++)
verbline_add_script_test(soak.newest_clang newest soak 3600 clang++)
set_tests_properties(soak.aarch64 soak.newest_gcc soak.newest_clang PROPERTIES RUN_SERIAL ON)

# `newest` compiles and runs it. This target only lets the linter read it.
add_library(verbline_time_limits OBJECT EXCLUDE_FROM_ALL time_limits.cpp)
verbline_use_internals(verbline_time_limits)
