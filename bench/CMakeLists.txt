find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(verbline-bench
  program/bare_reconnect.cpp program/calls.cpp program/client.cpp program/echo.cpp program/idle.cpp
  program/latency.cpp program/main.cpp program/rate.cpp program/recovery.cpp program/report.cpp
  program/serve.cpp program/transfer.cpp)
target_include_directories(verbline-bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(verbline-bench PRIVATE
  verbline::verbline verbline::rdmacm verbline::ibverbs CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json
  Threads::Threads)

# The rest is for the comparison and the tests.
find_path(VERBLINE_VALGRIND_INCLUDE valgrind/callgrind.h)
if(VERBLINE_VALGRIND_INCLUDE)
  add_executable(message-pump counts/pump.cpp)
  target_include_directories(message-pump PRIVATE ${PROJECT_SOURCE_DIR} ${VERBLINE_VALGRIND_INCLUDE})
  target_link_libraries(message-pump PRIVATE verbline::verbline fmt::fmt)
  add_executable(extent-pump counts/extents.cpp)
  target_include_directories(extent-pump PRIVATE ${PROJECT_SOURCE_DIR} ${VERBLINE_VALGRIND_INCLUDE})
  target_link_libraries(extent-pump PRIVATE verbline::verbline fmt::fmt)
endif()

add_executable(collective-times collectives/verbline.cpp)
target_include_directories(collective-times PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(collective-times PRIVATE verbline::verbline fmt::fmt)

add_executable(asio-calls peers/asio.cpp)
target_include_directories(asio-calls PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(asio-calls PRIVATE verbline::verbline verbline_asio CLI11::CLI11 fmt::fmt)

find_library(VERBLINE_ZEROMQ zmq)
find_path(VERBLINE_ZEROMQ_INCLUDE zmq.h)
if(VERBLINE_ZEROMQ AND VERBLINE_ZEROMQ_INCLUDE)
  add_executable(zeromq-rate peers/zeromq.cpp)
  target_include_directories(zeromq-rate PRIVATE ${PROJECT_SOURCE_DIR} ${VERBLINE_ZEROMQ_INCLUDE})
  target_link_libraries(zeromq-rate PRIVATE ${VERBLINE_ZEROMQ} CLI11::CLI11 fmt::fmt)
  add_executable(fan-out peers/fan_out.cpp)
  target_include_directories(fan-out PRIVATE ${PROJECT_SOURCE_DIR} ${VERBLINE_ZEROMQ_INCLUDE})
  target_link_libraries(fan-out PRIVATE verbline::verbline ${VERBLINE_ZEROMQ} CLI11::CLI11 fmt::fmt)
endif()

find_package(PkgConfig)
if(PkgConfig_FOUND)
  pkg_check_modules(VERBLINE_GRPC QUIET IMPORTED_TARGET grpc++)
  add_subdirectory(pipes EXCLUDE_FROM_ALL)
endif()
if(VERBLINE_GRPC_FOUND)
  add_executable(grpc-calls peers/grpc.cpp)
  target_include_directories(grpc-calls PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(grpc-calls PRIVATE PkgConfig::VERBLINE_GRPC CLI11::CLI11 fmt::fmt)
  add_custom_command(OUTPUT ${PROJECT_BINARY_DIR}/bench/tls.pem
    COMMAND openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=bench -keyout tls.pem -out tls.pem 2>/dev/null)
  add_custom_target(bench_certificate DEPENDS ${PROJECT_BINARY_DIR}/bench/tls.pem)
endif()

if(VERBLINE_BUILD_TESTS AND NOT CMAKE_CROSSCOMPILING)
  if(NOT TARGET message-pump OR NOT TARGET zeromq-rate OR NOT TARGET grpc-calls)
    message(FATAL_ERROR "The tests need valgrind, libzmq3-dev and libgrpc++-dev: install them, or set VERBLINE_BUILD_TESTS=OFF")
  endif()
  add_subdirectory(tests)
endif()
