#pragma once
#include "runtime/transfer/read_queue.hpp"
#include "runtime/wire/frame_builder.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Where a peer finds a Buffer on one rail. `waker` follows `pending`.
Context::Pinned::Status find_keys(Context&, const Rail&, const Buffer&, RemoteWaker&,
                                  KeysRecord::Part& found);

// The keys that a reader has asked for and has yet to get, of one large message or paged transfer.
class KeyOffer {
 public:
  struct Address {
    Kind kind;
    std::uint32_t stream;
    std::uint64_t transfer;
    std::uint32_t epoch;
  };

  void ask(RailPlaces places) {
    wanted_ |= places & ((1U << kMaxRails) - 1);
    first_part_ = 0;
  }
  bool is_wanted() const { return wanted_ != 0; }
  // False if the frame had no room for all. What is still wanted after `true` waits for `waker`.
  bool pack(FrameBuilder&, const Address&, std::span<const Buffer> parts, const ReadQueue&, Context&,
            RemoteWaker& waker);

 private:
  RailPlaces wanted_ = 0;
  RailId begun_rail_ = 0;  // whose keys before first_part_ have gone
  std::uint16_t first_part_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
