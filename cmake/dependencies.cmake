find_package(Threads REQUIRED)
find_package(Boost 1.74 REQUIRED)
find_package(spdlog REQUIRED)
find_package(OpenSSL 3.0 REQUIRED COMPONENTS SSL Crypto)
include(${CMAKE_CURRENT_LIST_DIR}/rdma-core.cmake)
if(NOT TARGET verbline::rdmacm)
  message(FATAL_ERROR "${verbline_rdma_core_advice}")
endif()

# What a program that links the static library must link too. Boost is used as headers only.
set(verbline_link_libraries
    Threads::Threads spdlog::spdlog OpenSSL::SSL OpenSSL::Crypto verbline::rdmacm verbline::ibverbs)

# For our own programs that use Asio's coroutines, which Boost 1.74 does not know that clang has.
add_library(verbline_asio INTERFACE)
target_link_libraries(verbline_asio INTERFACE Boost::headers Threads::Threads)
target_compile_definitions(verbline_asio INTERFACE BOOST_ASIO_HAS_CO_AWAIT BOOST_ASIO_HAS_STD_COROUTINE)
