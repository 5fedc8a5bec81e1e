cmake_minimum_required(VERSION 3.22)
project(hello LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(verbline GIT_REPOSITORY ${VERBLINE_GIT_URL} GIT_TAG main)
FetchContent_MakeAvailable(verbline)

add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE verbline::verbline)
