#include "tests/fuzz/fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbline::fuzz::try_input(std::as_bytes(std::span(data, size)));
  return 0;
}
