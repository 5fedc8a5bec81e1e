// A peer in a process of its own: sockets_peer ADDRESS [dial=1] [secret=1] [user=UID] [any_user=1] [files=N]
// It listens or dials, prints a line, and serves "echo" until its standard input ends.
#include <sys/resource.h>
#include <unistd.h>

#include <iostream>
#include <map>
#include <verbline/verbline.hpp>

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  std::map<std::string, unsigned> settings;
  for (std::size_t at = 2; at < words.size(); ++at) {
    const std::size_t equals = words[at].find('=');
    settings[words[at].substr(0, equals)] = static_cast<unsigned>(std::stoul(words[at].substr(equals + 1)));
  }
  if (settings.contains("user") && setuid(settings["user"]) != 0)
    throw std::runtime_error("cannot change user");

  verbline::Runtime runtime({.name = "peer",
                             .secret = settings["secret"] != 0 ? "sesame" : "",
                             .log = [](auto, auto) {},
                             .shm_any_user = settings["any_user"] != 0});
  const auto echo =
      runtime.serve<std::uint64_t, std::uint64_t>("echo", [](auto& call) { call.reply(*call); });
  verbline::Listener listener;
  if (settings["dial"] != 0) {
    runtime.connect(words.at(1)).wait_connected();
  } else {
    listener = runtime.listen(words.at(1));
  }
  if (settings.contains("files")) {
    const rlimit files{settings["files"], settings["files"]};
    if (setrlimit(RLIMIT_NOFILE, &files) != 0) throw std::runtime_error("cannot set the limit on files");
  }
  std::cout << "ready" << std::endl;
  std::cin.get();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
