// Asks a prefill server for three prompts' caches. The link breaks during the first; the second is cancelled,
// and the third reuses its pages at once.
#include <algorithm>
#include <future>
#include <iostream>

#include "protocol.hpp"

namespace {

class Decoder {
 public:
  explicit Decoder(const char* address) : prefiller_(runtime_.connect(address)) {}

  // Each request has a Share of its own, so that revoking it stops no other.
  verbline::Share ask(std::uint64_t request, const std::vector<std::uint32_t>& pages) {
    verbline::Share share = prefiller_.share(memory_, verbline::Permit::write);
    jobs_.send({request, share.remote(), pages});
    return share;
  }

  void await_layer(std::uint64_t request) {
    for (;;) {
      const auto layer = layers_.receive(std::chrono::minutes(1));
      if (const auto error = prefiller_.error()) throw verbline::Error(*error);
      if (layer->request != request) continue;  // of one that was cancelled
      if (!layer->error.empty()) throw std::runtime_error(layer->error);
      return;
    }
  }

  void decode(std::uint64_t request, const std::vector<std::uint32_t>& pages) const {
    for (std::uint32_t layer = 0; layer < cache::kLayers; ++layer) {
      for (std::size_t index = 0; index < pages.size(); ++index) {
        const std::span page(memory_.data() + cache::offset_of(layer, pages[index]), cache::kPageBytes);
        if (std::ranges::count(page, cache::computed(request, layer, index)) != std::ssize(page))
          throw std::runtime_error("a page is wrong");
      }
    }
    std::cout << "request " << request << ": " << cache::kLayers * pages.size()
              << " pages are right; links replaced: " << prefiller_.stats().recoveries << '\n';
  }

  void break_link() const { prefiller_.replace_link(); }

 private:
  verbline::Runtime runtime_;
  verbline::Buffer memory_ = runtime_.allocate(cache::kBytes);
  verbline::Mailbox<cache::Layer> layers_ = runtime_.mailbox<cache::Layer>("layers");
  verbline::Endpoint prefiller_;
  verbline::Outbox<cache::Prefill> jobs_ = prefiller_.outbox<cache::Prefill>("prefill");
};

// Returns once nothing can write to its pages any more, even if the peer has gone silent.
void cancel(verbline::Share& share) {
  const auto revoked = std::make_shared<std::promise<void>>();
  share.revoke([revoked] { revoked->set_value(); });
  revoked->get_future().wait();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 || argv[1][0] == '-') {
    std::cerr << "usage: verbline-decode ADDRESS\n";
    return 2;
  }
  Decoder decoder(argv[1]);
  const std::vector<std::uint32_t> pages{41, 3, 17, 18, 19, 60, 8, 33};

  verbline::Share share = decoder.ask(1, pages);
  for (std::uint32_t layer = 0; layer < cache::kLayers; ++layer) {
    decoder.await_layer(1);
    if (layer == 2) decoder.break_link();
  }
  decoder.decode(1, pages);

  share = decoder.ask(2, pages);
  decoder.await_layer(2);
  cancel(share);
  std::cout << "request 2: cancelled\n";

  share = decoder.ask(3, pages);
  for (std::uint32_t layer = 0; layer < cache::kLayers; ++layer) decoder.await_layer(3);
  decoder.decode(3, pages);
} catch (const std::exception& error) {
  std::cerr << "verbline-decode: " << error.what() << '\n';
  return 1;
}
