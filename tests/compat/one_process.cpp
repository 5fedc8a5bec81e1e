// Compiled twice: with OLD_HALF against a release's headers, and without against today's.
#include <iostream>
#include <verbline/verbline.hpp>

using namespace std::chrono_literals;

std::string call_from_old_release(const std::string& address);

#ifdef OLD_HALF

std::string call_from_old_release(const std::string& address) {
  verbline::Runtime runtime;
  return runtime.connect(address).caller<std::string, std::string>("greet").call("old", 60s);
}

#else

int main() try {
  verbline::Runtime runtime;
  const auto greet =
      runtime.serve<std::string, std::string>("greet", [](auto& request) { return *request + " meets new"; });
  const auto listener = runtime.listen("tcp://127.0.0.1:0");
  return call_from_old_release(listener.address()) == "old meets new" ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

#endif
