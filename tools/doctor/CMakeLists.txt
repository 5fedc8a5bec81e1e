find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# What needs no command line, so that tests can run it on fixtures.
add_library(verbline_doctor_checks STATIC host_checks.cpp peer_walk.cpp placement.cpp)
target_link_libraries(verbline_doctor_checks PUBLIC verbline_internal)

# Optimised, since its figures should be the library's.
add_library(verbline_doctor_trial STATIC trial.cpp trial_server.cpp)
target_link_libraries(verbline_doctor_trial PUBLIC verbline_internal)

add_executable(verbline-doctor main.cpp output.cpp report.cpp)
target_compile_definitions(verbline-doctor PRIVATE VERBLINE_DOCTOR_VERSION="${PROJECT_VERSION}")
target_link_libraries(verbline-doctor PRIVATE
  verbline_doctor_checks verbline_doctor_trial CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_options(verbline-doctor PRIVATE -O0)  # it is all waiting; this halves the time to compile CLI11
