# Today's peer on the library of the release whose files are in RELEASE.
cmake_minimum_required(VERSION 3.22)
project(old_library LANGUAGES CXX)

add_subdirectory(${RELEASE} verbline)
add_executable(compat_peer ../peer.cpp)
target_link_libraries(compat_peer PRIVATE verbline::verbline)
