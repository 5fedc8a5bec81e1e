// Traffic through broken links, at any size: small in the suite and large in the soaks.
#pragma once
#include "tests/conformance/world.hpp"

namespace verbline::test {

// Numbered messages of mixed sizes from one endpoint to a handler, which checks their order and bytes.
class Feed {
 public:
  Feed(const Endpoint& from, Runtime& to, const std::string& name);
  void send(Number count);
  void check_all_arrive(World&);
  Number arrived() const { return sequence_.count(); }

 private:
  struct Parcel {
    Number number = 0;
    std::string bytes;
    static constexpr auto message_fields = std::tuple{&Parcel::number, &Parcel::bytes};
  };

  Sequence sequence_;
  Registration handler_;
  Outbox<Parcel> outbox_;
};

// Each break comes with traffic in flight and after the last has been mended. The two ends take turns.
void stream_through_breaks(Pair&, Number messages, Number breaks);  // half of them each way
void call_through_breaks(Pair&, Number calls, Number breaks);
// Each client reads its part of one Share while its link breaks, and checks every page. A revoke then ends
// the next reads of all, and the memory is overwritten as soon as it may be.
void read_one_share(World&, Number clients, std::size_t share_bytes);
// All are open throughout. Every tenth is flooded and never read; `at_peak` runs when those are full.
void converse_through_breaks(Pair&, Number streams, Number breaks, const std::function<void()>& at_peak = {});

}  // namespace verbline::test
