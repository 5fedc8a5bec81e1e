cmake_minimum_required(VERSION 3.22)
project(verbline VERSION 0.1.0 LANGUAGES CXX)

find_package(Threads REQUIRED)
find_package(Boost 1.74 REQUIRED)
find_package(spdlog REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

file(GLOB_RECURSE verbline_sources CONFIGURE_DEPENDS runtime/*.cpp transport/*.cpp)
add_library(verbline ${verbline_sources})
add_library(verbline::verbline ALIAS verbline)
target_compile_features(verbline PUBLIC cxx_std_20)
target_include_directories(verbline PUBLIC include PRIVATE .)
target_link_libraries(verbline PRIVATE Threads::Threads Boost::headers spdlog::spdlog OpenSSL::Crypto rdmacm ibverbs)
