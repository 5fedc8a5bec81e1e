// The programs that setup.sh runs: verbline-verbs-peer ROLE ADDRESS [...]. It prints what the library
// reports.
#define DOCTEST_CONFIG_DISABLE  // the impostors borrow the tests' rig

#include <fstream>
#include <iostream>
#include <map>

#include "tests/verbs/link_rig.hpp"
#include "verbline/verbline.hpp"

namespace verbline::test {
namespace {

using Arguments = std::vector<std::string>;

constexpr unsigned kLifeSeconds = 300;

Config peer_config(Duration patience) {
  Config config;
  config.spin = 0s;
  config.link_timeout = std::max<Duration>(config.link_timeout, patience / 4);
  config.connect_timeout = config.recovery_timeout = patience;
  if (const char* secret = std::getenv("VERBLINE_SECRET")) config.secret = secret;
  return config;
}

void deliver(Runtime& runtime, const std::string& address, std::size_t bytes) {
  Outbox<std::string> outbox = runtime.connect(address).outbox<std::string>("verbline.probe");
  outbox.send(std::string(bytes, 'x'));
  outbox.flush();
  std::cout << "delivered" << std::endl;
}

void send_with(Runtime& runtime, const Arguments& arguments) {
  deliver(runtime, arguments.at(0), arguments.size() > 1 ? std::stoul(arguments[1]) : 8);
}

void send(const Arguments& arguments) {
  Runtime runtime(peer_config(60s));
  send_with(runtime, arguments);
}

// For what can only end in a timeout, none of which should be spent on loading rdma-core.
void send_in_vain(const Arguments& arguments) {
  Runtime runtime(peer_config(4s));
  (void)runtime.listen("rdma://0.0.0.0:0");
  send_with(runtime, arguments);
}

// Runs a command that spoils the path between two messages.
void send_across(const Arguments& arguments) {
  Config config = peer_config(60s);
  config.recovery_timeout = 1s;
  config.link_timeout = 1850ms;  // twice what the device's retries then take, so the device speaks first
  Runtime runtime(std::move(config));
  Outbox<std::string> outbox = runtime.connect(arguments.at(0)).outbox<std::string>("verbline.probe");
  outbox.send("before");
  outbox.flush();
  if (std::system(arguments.at(1).c_str()) != 0) std::abort();
  outbox.send("after");
  outbox.flush();
}

void serve(Config config, const Arguments& arguments) {
  Runtime runtime(std::move(config));
  const Listener listener = runtime.listen(arguments.at(0));
  std::cout << "listening at " << listener.address() << std::endl;
  pause();
}

void serve_frugally(const Arguments& arguments) {
  Config config = peer_config(60s);
  config.max_message_bytes = 128 << 10;
  config.max_pool_bytes = 1 << 20;
  config.remote_read = false;
  serve(config, arguments);
}

// librdmacm keeps its contexts, so only what is made on them counts.
void print_leftovers() {
  std::string pinned;
  std::ifstream status("/proc/self/status");
  while (status >> pinned && pinned != "VmPin:") {
  }
  status >> pinned;
  const std::string mine = "grep -c ' pid " + std::to_string(getpid()) + " '";
  const std::string count =
      "$(for kind in qp cq mr pd cm_id; do rdma resource show $kind; done | " + mine + ")";
  if (std::system(("echo left behind: " + pinned + " kB pinned, " + count + " objects").c_str()) != 0)
    std::abort();
}

void talk_to_itself(const Arguments& addresses) try {
  Runtime server(peer_config(60s));
  Runtime client(peer_config(60s));
  for (const std::string& address : addresses) {
    const Listener listener = server.listen(address);
    std::cout << "listening at " << listener.address() << std::endl;
    deliver(client, listener.address(), 100'000);
  }
} catch (const Error&) {
  print_leftovers();
  throw;
}

SocketAddress socket_address(const std::string& text) {
  const Address address = parse_addresses(text).at(0);
  return at(address.host, address.port);
}

void impersonate(const std::string& address,
                 const std::function<void(LinkRig&, std::unique_ptr<ConnectRequest>)>& answer) {
  LinkRig rig;
  rig.listen(socket_address(address));
  std::cout << "listening" << std::endl;
  const End nobody;
  while (true) answer(rig, rig.request_of(nobody));
}

void refuse_silently(const Arguments& arguments) {
  impersonate(arguments.at(0), [](LinkRig&, auto request) { request->reject({}); });
}

void accept_anyone(const Arguments& arguments) {
  std::list<End> ends;
  impersonate(arguments.at(0), [&](LinkRig& rig, auto request) {
    End& end = ends.emplace_back();
    end.link = rig.server.port->accept(std::move(request), {}, {}, end);
  });
}

// Makes each dialler look like version 9 to a real listener, and hands back what that says.
void pass_on_as_newer(const Arguments& arguments) {
  impersonate(arguments.at(0), [&](LinkRig& rig, auto request) {
    constexpr std::size_t kVersionsAt = 4;
    std::string hello(chars_of(request->hello));
    hello.replace(kVersionsAt, 2, 2, 9);
    End& end = rig.dial(socket_address(arguments.at(1)), hello);
    rig.until([&] { return end.rejection.has_value(); });
    request->reject(bytes_of(*end.rejection));
  });
}

const std::map<std::string, void (*)(const Arguments&)> kRoles{
    {"send", send},
    {"send-in-vain", send_in_vain},
    {"send-across", send_across},
    {"serve", [](const Arguments& arguments) { serve(peer_config(60s), arguments); }},
    {"serve-frugally", serve_frugally},
    {"talk-to-itself", talk_to_itself},
    {"refuse-silently", refuse_silently},
    {"accept-anyone", accept_anyone},
    {"pass-on-as-newer", pass_on_as_newer}};

}  // namespace
}  // namespace verbline::test

int main(int argc, char** argv) try {
  if (argc < 3) return 2;
  alarm(verbline::test::kLifeSeconds);
  verbline::test::kRoles.at(argv[1])({argv + 2, argv + argc});
  return 0;
} catch (const verbline::Error& error) {
  std::cout << "error " << to_string(error.errc()) << ": " << error.what() << std::endl;
  return 1;
}
