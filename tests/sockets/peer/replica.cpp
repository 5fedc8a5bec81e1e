// One life of a group's server: replica ADDRESS LEDGER LIFE
// When its standard input ends it drains, says so, and only then exits.
#include <iostream>

#include "tests/support/replicas.hpp"

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  const auto life = static_cast<verbline::test::Life>(std::stoul(words.at(3)));
  verbline::Runtime runtime(
      {.name = verbline::test::name_of_life(life), .spin = {}, .log = [](auto, auto) {}});
  const verbline::test::Replica replica(runtime, words.at(2), life, std::chrono::milliseconds(1));
  const auto listener = runtime.listen(words.at(1));
  std::cout << "listening" << std::endl;
  std::cin.get();
  std::cout << (runtime.drain(std::chrono::seconds(60)) ? "drained" : "out of time") << std::endl;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
