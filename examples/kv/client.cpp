// A client of the replicated key-value service. Its calls go to any of the given servers that is up.
#include <filesystem>
#include <fstream>
#include <iostream>

#include "protocol.hpp"

namespace {

// Reads into the runtime's own memory, so that the value is not copied again on its way out.
verbline::Buffer read_file(verbline::Runtime& runtime, const std::string& path) {
  verbline::Buffer value = runtime.allocate(std::filesystem::file_size(path));
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(value.data()), static_cast<std::streamsize>(value.size()));
  if (!file) throw std::runtime_error("cannot read " + path);
  return value;
}

}  // namespace

int main(int argc, char** argv) try {
  const bool puts = argc == 5 && argv[1] == std::string_view("put");
  if (!puts && (argc < 4 || argv[1] != std::string_view("get"))) {
    std::cerr << "usage: verbline-kv put KEY FILE PRIMARY | get KEY SERVER...\n";
    return 2;
  }
  verbline::Runtime runtime({.keys = kv::keys()});
  const verbline::Group servers = runtime.group({argv + (puts ? 4 : 3), argv + argc});
  if (puts) {
    const kv::Put put{argv[2], read_file(runtime, argv[3])};
    const kv::Version version = servers.caller<kv::Put, kv::Version>("put").call(put, kv::kCallTimeout);
    std::cout << "version " << version << '\n';
    return 0;
  }
  const auto get = servers.caller<std::string, kv::Entry>("get");
  const kv::Entry entry = get.call(argv[2], {.timeout = kv::kCallTimeout, .idempotent = true});
  if (entry.version == 0) throw std::runtime_error("no such key");
  std::cout << std::string_view(reinterpret_cast<const char*>(entry.value.data()), entry.value.size());
  if (!std::cout.flush()) throw std::runtime_error("cannot write the value");
} catch (const std::exception& error) {
  std::cerr << "verbline-kv: " << error.what() << '\n';
  return 1;
}
