find_package(Threads REQUIRED)
find_package(Boost 1.74 REQUIRED)
find_package(spdlog REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
include(${CMAKE_CURRENT_LIST_DIR}/rdma-core.cmake)
if(NOT TARGET verbline::rdmacm)
  message(FATAL_ERROR "${verbline_rdma_core_advice}")
endif()

# What a program that links the static library must link too. Boost is used as headers only.
set(verbline_link_libraries
    Threads::Threads spdlog::spdlog OpenSSL::Crypto verbline::rdmacm verbline::ibverbs)
