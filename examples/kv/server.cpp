// One server of the replicated key-value service. The primary takes puts and publishes them, replicas follow
// it, and all answer gets. It needs no retry or duplicate check, however often links break.
// SIGTERM drains it, and SIGUSR1 breaks all its links, as a drill.
#include <csignal>
#include <iostream>
#include <map>

#include "protocol.hpp"

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 3 || argv[1][0] == '-') {
    std::cerr << "usage: verbline-kv-server ADDRESS [ADDRESS_OF_PRIMARY]\n";
    return 2;
  }
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  // Only the one progress thread uses these two, so they need no lock.
  std::map<std::string, kv::Entry> entries;
  unsigned outages = 0;
  verbline::Runtime runtime({.keys = kv::keys()});
  auto changes = runtime.topic<kv::Change>("changes", {.history = SIZE_MAX});  // as much as fits
  verbline::Subscription<kv::Change> feed;

  const auto put = [&](verbline::Request<kv::Put, kv::Version>& request) {
    kv::Entry& entry = entries[request->key];
    entry = {entry.version + 1, request->value};  // shares the Buffer: no copy
    changes.publish({request->key, entry});
    return entry.version;
  };
  const auto follow = [&](const verbline::Endpoint& primary) {
    feed = primary.subscribe<kv::Change>("changes");
    feed.on_readable([&, primary] {
      verbline::Message<kv::Change> change;
      while ((change = feed.try_receive())) {
        if (change.missed() != 0) std::cerr << "missed " << change.missed() << " changes\n";
        entries[change->key] = change->entry;
      }
      if (change.error().errc() == verbline::Errc::too_slow) primary.close();  // to dial and follow it again
    });
  };
  const auto writes =
      argc == 2 ? runtime.serve<kv::Put, kv::Version>("put", put) : runtime.keep_connected(argv[2], follow);
  const auto reads = runtime.serve<std::string, kv::Entry>(
      "get", [&](auto& key) { return entries.contains(*key) ? entries[*key] : kv::Entry{}; });
  const auto states = runtime.on_state_change(
      [&](const auto& /*peer*/, auto state) { outages += state == verbline::State::recovering; });
  const auto status = runtime.serve_status();
  const auto listener = runtime.listen(argv[1]);
  std::cout << "listening on " << listener.address() << std::endl;

  for (int signal = 0; sigwait(&signals, &signal) == 0 && signal == SIGUSR1;)
    for (const verbline::Endpoint& peer : runtime.endpoints()) peer.replace_link();
  if (!runtime.drain(kv::kCallTimeout)) std::cerr << "some clients did not finish\n";
  runtime.shutdown();
  std::cout << "rode out " << outages << " broken links\n";
} catch (const std::exception& error) {
  std::cerr << "verbline-kv-server: " << error.what() << '\n';
  return 1;
}
