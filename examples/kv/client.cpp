// A client of the replicated key-value service. Put to the first server of a chain; get from any.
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

void put(const verbline::Endpoint& server, const kv::Put& request) {
  verbline::CallOptions options{.timeout = kv::kCallTimeout};
  if (const char* trace = std::getenv("TRACEPARENT")) options.metadata = {{"traceparent", trace}};
  const kv::Version version = server.caller<kv::Put, kv::Version>("put").call(request, options);
  std::cout << "version " << version << '\n';
}

void get(const verbline::Endpoint& server, const std::string& key) {
  const kv::Entry entry = server.caller<std::string, kv::Entry>("get").call(key, kv::kCallTimeout);
  if (entry.version == 0) throw std::runtime_error("no such key: " + key);
  std::cout.write(reinterpret_cast<const char*>(entry.value.data()),
                  static_cast<std::streamsize>(entry.value.size()));
  if (!std::cout.flush()) throw std::runtime_error("cannot write the value");
}

}  // namespace

int main(int argc, char** argv) try {
  const bool puts = argc == 5 && argv[2] == std::string_view("put");
  const bool gets = argc == 4 && argv[2] == std::string_view("get");
  if (!puts && !gets) {
    std::cerr << "usage: verbline-kv ADDRESS put KEY FILE\n"
                 "       verbline-kv ADDRESS get KEY\n";
    return 2;
  }
  verbline::Runtime runtime({.keys = kv::keys()});
  const auto server = runtime.connect(argv[1]);
  puts ? put(server, {argv[3], read_file(runtime, argv[4])}) : get(server, argv[3]);
} catch (const std::exception& error) {
  std::cerr << "verbline-kv: " << error.what() << '\n';
  return 1;
}
