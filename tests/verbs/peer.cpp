// The programs that setup.sh runs: verbline-verbs-peer ROLE ADDRESS [...]. It prints what the library
// reports.
#define DOCTEST_CONFIG_DISABLE  // the impostors borrow the tests' rig

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/wait.h>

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
  if (const char* tos = std::getenv("TRAFFIC_CLASS"))
    config.traffic_class = static_cast<std::uint8_t>(std::stoi(tos));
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

// These two are whole runtimes. The request is short, and its reply is more than one packet holds.
void reply_at_length(const Arguments& arguments) {
  Runtime runtime(peer_config(60s));
  const auto service =
      runtime.serve<int, std::string>("long", [](auto& request) { request.reply(std::string(6000, 'x')); });
  const Listener listener = runtime.listen(arguments.at(0));
  std::cout << "listening" << std::endl;
  pause();
}

void await_long_reply(const Arguments& arguments) {
  Config config = peer_config(60s);
  config.recovery_timeout = 6s;
  config.link_timeout = 4s;
  Runtime runtime(std::move(config));
  std::cout << runtime.connect(arguments.at(0)).caller<int, std::string>("long").call(0, 120s).size()
            << " bytes arrived" << std::endl;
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

void fork_and_go_on(const Arguments& addresses) {
  Runtime server(peer_config(60s));
  Runtime client(peer_config(60s));
  const Listener listener = server.listen(addresses.at(0));
  const std::string address = listener.address();
  Outbox<std::string> outbox = client.connect(address).outbox<std::string>("verbline.probe");
  outbox.send(std::string(100'000, 'x'));
  outbox.flush();
  if (fork() == 0) {
    alarm(kLifeSeconds);
    std::cout << "the child holds " << descriptors_of("rdma_cm") << " of rdma_cm, "
              << descriptors_of("uverbs") << " of devices, " << descriptors_of("infinibandevent")
              << " of events" << std::endl;
    {
      Runtime own(peer_config(60s));
      deliver(own, address, 100'000);
    }
    talk_to_itself(addresses);
    std::exit(0);
  }
  int status = -1;
  wait(&status);
  outbox.send(std::string(100'000, 'x'));
  outbox.flush();
  std::cout << "the child ended with " << status << ", and the parent goes on" << std::endl;
}

void run_as_daemon(const Arguments& addresses) {
  const int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  std::cout.setstate(std::ios::badbit);
  for (const int stream : {0, 1, 2}) close(stream);
  Runtime server(peer_config(60s));
  Runtime client(peer_config(60s));
  std::vector<Listener> listeners;
  for (const std::string& address : addresses)
    deliver(client, listeners.emplace_back(server.listen(address)).address(), 100'000);
  // A placeholder holds each number while a descriptor is being opened.
  const auto taken = std::ranges::count_if(std::array{0, 1, 2}, [](int stream) {
    const int flags = fcntl(stream, F_GETFL);
    return flags >= 0 && (flags & O_PATH) == 0;
  });
  dprintf(output, "%ld of the standard streams are taken\n", static_cast<long>(taken));
}

void load_plug_in(const Arguments& files) {
  std::cout << (dlopen(files.at(0).c_str(), RTLD_NOW) != nullptr ? "loaded" : dlerror()) << std::endl;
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

// These two print what ends their link, when the acceptor sends more than one packet holds.
void answer_at_length(const Arguments& arguments) {
  impersonate(arguments.at(0), [](LinkRig& rig, auto request) {
    End& end = rig.answer(std::move(request));
    rig.until([&] { return !end.frames.empty(); });
    end.send({std::string(6000, 'x')});
    std::cout << "broken: " << rig.fault_of(end).text << std::endl;
    rig.retire(end);
  });
}

void await_long_answer(const Arguments& arguments) {
  LinkRig rig;
  rig.client.config.link_timeout = 60s;
  End& end = rig.dial(socket_address(arguments.at(0)));
  rig.until([&] { return end.answer || end.fault; });
  if (end.answer) {
    end.link->post_receives(end.make_receives(*end.link->domain(), 1));
    end.send({"first"});
  }
  std::cout << "broken: " << rig.fault_of(end).text << std::endl;
}

const std::map<std::string, void (*)(const Arguments&)> kRoles{
    {"send", send},
    {"send-in-vain", send_in_vain},
    {"send-across", send_across},
    {"serve", [](const Arguments& arguments) { serve(peer_config(60s), arguments); }},
    {"serve-frugally", serve_frugally},
    {"talk-to-itself", talk_to_itself},
    {"fork", fork_and_go_on},
    {"run-as-daemon", run_as_daemon},
    {"load-plug-in", load_plug_in},
    {"answer-at-length", answer_at_length},
    {"await-long-answer", await_long_answer},
    {"reply-at-length", reply_at_length},
    {"await-long-reply", await_long_reply},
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
