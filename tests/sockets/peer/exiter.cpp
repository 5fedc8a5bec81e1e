// Uses the library after main() has returned: exiter ADDRESS SECRET
#include <cstdlib>
#include <verbline/verbline.hpp>

#include "verbline/verbline.h"

namespace {

// It is made before anything else, so it is destroyed after all that the library and its dependencies have
// made.
struct LastWords : verbline::detail::Immovable {
  ~LastWords() {
    try {
      say();
    } catch (...) {
      std::_Exit(2);
    }
  }

  void say() {
    peer.replace_link();
    auto outbox = peer.outbox<std::string>("words");
    outbox.send("from a new link");
    outbox.flush();
    verbline::Runtime({.secret = secret})
        .connect(address)
        .outbox<std::string>("words")
        .send("from a new runtime");
    if (verbline::Message<int>().error().code() != verbline::Errc::closed || !fails_in_c()) std::_Exit(3);
  }

  static bool fails_in_c() {
    return verbline_flush(nullptr, 0) == VERBLINE_BAD_CONFIG &&
           std::string_view(verbline_last_error()) == "the outbox is NULL";
  }

  std::string address;
  std::string secret;
  std::optional<verbline::Runtime> runtime;
  verbline::Endpoint peer;
} last_words;

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) return 1;
  last_words.address = argv[1];
  last_words.secret = argv[2];
  last_words.peer = last_words.runtime.emplace(verbline::Config{.secret = argv[2]}).connect(argv[1]);
  auto outbox = last_words.peer.outbox<std::string>("words");
  outbox.send("from main");
  outbox.flush();
  return verbline::Message<int>().error().errc() == verbline::Errc::closed && LastWords::fails_in_c() ? 0 : 1;
} catch (...) {
  return 1;
}
