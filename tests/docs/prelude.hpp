// What a C++ block in the docs may take for granted.
#include <fstream>
#include <iostream>
#include <verbline/verbline.hpp>

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

struct Tick {
  static constexpr std::string_view message_name = "demo.Tick";
  std::uint64_t id;
  double price;
};

extern verbline::Runtime runtime;
extern verbline::Endpoint endpoint;
