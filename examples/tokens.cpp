// Streams generated tokens to many clients. Each progress thread owns a shard of the conversations, so there
// is no lock. A client that reads slowly holds up nobody else, and one that leaves frees its place.
#include <csignal>
#include <iostream>
#include <list>
#include <thread>
#include <verbline/verbline.hpp>

namespace {

using namespace std::chrono_literals;

struct Prompt {
  static constexpr std::string_view message_name = "tokens.Prompt";
  std::string text;
  std::uint32_t tokens = 100;  // appended: clients that lack it get this many
  static constexpr std::size_t message_required = 1;
};

// Stands in for a model.
std::string token_of(const Prompt& prompt, std::uint32_t index) {
  return prompt.text + std::to_string(index);
}

struct Generation {
  // One token, if the client has room for it. False once the conversation is over.
  bool step() {
    if (!prompt) prompt = stream.try_receive();
    if (!prompt) return prompt.error().errc() == verbline::Errc::timed_out;
    if (sent == prompt->tokens) {
      stream.finish();
      return false;
    }
    const verbline::SendResult result = stream.try_send(token_of(*prompt, sent));
    if (result == verbline::SendResult::sent) ++sent;
    if (result != verbline::SendResult::closed) return true;
    std::cout << "stopped early: " + std::string(stream.why_closed()->what()) + '\n' << std::flush;
    return false;
  }

  verbline::Stream<std::string, Prompt> stream;
  verbline::Message<Prompt> prompt{};
  std::uint32_t sent = 0;
};

std::atomic<bool> stop_wanted;

void serve(const char* address) {
  constexpr unsigned kThreads = 2;
  std::array<std::list<Generation>, kThreads> shards;
  verbline::Runtime runtime({.threads = kThreads});
  const auto admit = [&](verbline::Stream<std::string, Prompt> stream) {
    shards.at(verbline::Runtime::this_thread().value()).push_back({std::move(stream)});
  };
  const auto service = runtime.accept<std::string, Prompt>("generate", admit, {.concurrent = true});
  const auto listener = runtime.listen(address);
  std::signal(SIGINT, [](int) { stop_wanted = true; });
  std::signal(SIGTERM, [](int) { stop_wanted = true; });
  std::cout << "listening on " << listener.address() << std::endl;

  for (; !stop_wanted; std::this_thread::sleep_for(2ms)) {  // each pass of the model
    for (unsigned thread = 0; thread < kThreads; ++thread)
      runtime.post(
          thread, [&shard = shards.at(thread)] { shard.remove_if([](auto& each) { return !each.step(); }); });
  }
}

void ask(const char* address) {
  constexpr std::size_t kClients = 50;
  const Prompt prompt{"word", 200};
  verbline::Runtime runtime;
  std::vector<verbline::Stream<Prompt, std::string>> streams;
  while (streams.size() < kClients)
    streams.emplace_back(runtime.connect(address).stream<Prompt, std::string>("generate")).send(prompt);

  auto impatient = runtime.connect(address).stream<Prompt, std::string>("generate");
  impatient.send({"endless", UINT32_MAX});
  std::cout << "read " << *impatient.receive() << " and left\n";
  impatient.fail("the user pressed stop");

  for (auto& stream : streams) {
    std::uint32_t count = 0;
    verbline::Message<std::string> token;
    while ((token = stream.receive()))
      if (*token != token_of(prompt, count++)) throw std::runtime_error("a wrong token came: " + *token);
    if (token.error().errc() != verbline::Errc::closed) throw verbline::Error(token.error());
    if (count != prompt.tokens) throw std::runtime_error("an answer was cut short");
  }
  std::cout << kClients << " clients got " << prompt.tokens << " tokens each\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view role = argc == 3 ? argv[1] : "";
  if (role != "serve" && role != "ask") {
    std::cerr << "usage: verbline-tokens serve|ask ADDRESS\n";
    return 2;
  }
  role == "serve" ? serve(argv[2]) : ask(argv[2]);
} catch (const std::exception& error) {
  std::cerr << "verbline-tokens: " << error.what() << '\n';
  return 1;
}
