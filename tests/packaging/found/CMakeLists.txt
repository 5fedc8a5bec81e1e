cmake_minimum_required(VERSION 3.22)
project(hello LANGUAGES CXX)

find_package(verbline 0.1 REQUIRED)

add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE verbline::verbline)
