find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(verbline-top main.cpp screen.cpp)
target_link_libraries(verbline-top PRIVATE verbline_internal CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_options(verbline-top PRIVATE -O1)  # CLI11 takes long to optimise further
