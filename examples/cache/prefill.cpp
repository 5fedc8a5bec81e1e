// Computes a prompt's cache layer by layer, and writes each layer to the decode server while it computes the
// next.
#include <cstring>
#include <iostream>
#include <thread>

#include "protocol.hpp"

namespace {

// Returns where its pages lie, and where they belong at the decode server.
std::vector<verbline::Extent> compute_layer(const verbline::Buffer& memory, const cache::Prefill& job,
                                            std::uint32_t layer) {
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::vector<verbline::Extent> extents;
  for (std::uint32_t index = 0; index < job.pages.size(); ++index) {
    const std::size_t ours = cache::offset_of(layer, index);
    std::memset(memory.data() + ours, static_cast<int>(cache::computed(job.request, layer, index)),
                cache::kPageBytes);
    extents.push_back({ours, cache::offset_of(layer, job.pages[index]), cache::kPageBytes});
  }
  return extents;
}

void prefill(const verbline::Buffer& memory, const verbline::Endpoint& decoder, const cache::Prefill& job) {
  if (job.pages.size() > cache::kPagesPerLayer) throw std::runtime_error("the prompt is too long");
  auto layers = decoder.outbox<cache::Layer>("layers");
  std::vector<verbline::Extent> extents = compute_layer(memory, job, 0);
  for (std::uint32_t layer = 0; layer < cache::kLayers; ++layer) {
    const verbline::Transfer transfer = decoder.write(memory, job.cache, extents);
    if (layer + 1 < cache::kLayers) extents = compute_layer(memory, job, layer + 1);
    try {
      transfer.wait();  // broken links only make it longer
    } catch (const verbline::Error& error) {
      layers.send({job.request, layer, error.what()});
      throw;
    }
    layers.send({job.request, layer, {}});
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 || argv[1][0] == '-') {
    std::cerr << "usage: verbline-prefill ADDRESS\n";
    return 2;
  }
  verbline::Runtime runtime;
  // For a GPU's memory: register_memory(span, {}, {.pin = true, .cpu_access = false}).
  const verbline::Buffer memory = runtime.allocate(cache::kBytes);
  auto jobs = runtime.mailbox<cache::Prefill>("prefill");
  const auto listener = runtime.listen(argv[1]);
  std::cout << "listening on " << listener.address() << std::endl;
  for (;;) {
    const auto job = jobs.receive();
    try {
      prefill(memory, job.sender(), *job);
    } catch (const std::exception& error) {
      std::cout << "gave up: " << error.what() << std::endl;
    }
  }
} catch (const std::exception& error) {
  std::cerr << "verbline-prefill: " << error.what() << '\n';
  return 1;
}
