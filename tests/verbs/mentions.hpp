#pragma once
#include <doctest/doctest.h>

#include <initializer_list>
#include <string>

namespace verbline::test {

inline void check_mentions(const std::string& sentence, std::initializer_list<std::string> phrases) {
  for (const std::string& phrase : phrases) {
    CHECK_MESSAGE(sentence.find(phrase) != std::string::npos, "expected \"", phrase, "\" in: ", sentence);
  }
}

}  // namespace verbline::test
