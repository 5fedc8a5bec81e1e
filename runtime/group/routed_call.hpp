#pragma once
#include <boost/container/small_vector.hpp>

#include "runtime/group/route_table.hpp"

namespace verbline::VERBLINE_ABI::detail {

// How one call has fared so far among the members of a group.
struct Journey {
  TimePoint deadline = kNever;
  TimePoint gives_up_at = kNever;  // connect_timeout after it first had to wait or move
  std::uint64_t affinity = 0;
  unsigned moves = 0;
  std::uint8_t runs_left = 0;  // more times that it may run, after an attempt that may have
  bool may_have_run = false;
};

// A copy of an encoded request, from which it can be sent again.
class KeptRequest {
 public:
  // A moved string or vector is taken over.
  void keep(const ErasedValue& value) {
    size_ = value.size;
    if (size_.total() > kMaxEagerBytes) [[unlikely]]
      return keep_large(value);
    small_.resize(size_.body, boost::container::default_init);
    if (value.runs_codec) std::ranges::fill(small_, std::byte{});
    Encoder out{small_.data()};
    value.write(value, out);
  }

  ErasedValue erased() const {
    return {size_, this, &write, false,
            large_ && size_.attachments == 0 && size_.body > kMaxEagerBytes ? &lend : nullptr};
  }

  std::size_t bytes() const { return size_.total(); }

  // Returns what holds its Buffers, whose `released` callbacks must not run under a lock.
  std::shared_ptr<void> clear() noexcept {
    if (small_.capacity() > kKeptCapacity) [[unlikely]] {
      small_.clear();
      small_.shrink_to_fit();
    }
    return std::move(large_);
  }

 private:
  static constexpr std::size_t kKeptCapacity = 1024;
  using Small = boost::container::small_vector<std::byte, 64>;

  struct Large {
    TakenOver body{};
    std::vector<Buffer> attachments{};
  };

  void keep_large(const ErasedValue&);
  static void write(const ErasedValue&, Encoder&);
  static TakenOver lend(const ErasedValue&);

  Measure size_;
  Small small_;
  std::shared_ptr<Large> large_;
};

// A call that does not block, until its completion runs. One with a short request and no options to keep
// becomes this only if it has to wait or move.
struct RoutedCall : ListHook<> {
  struct Extras {
    CallOptions options;  // for a member's channel: the metadata, and no stop token
    std::optional<std::stop_callback<Task>> on_stop{};
  };

  Completion done;  // empty if it is free
  KeptRequest request;
  Journey journey;
  std::unique_ptr<Extras> extras;
  std::uint64_t id = 0;        // its place, and above that a generation
  std::uint64_t first_id = 0;  // that the application knows it by, if it began in a channel
  bool is_cancelled = false;
  std::optional<Error> failure;  // that it is about to end with

  // While a member has it.

  CallerState* channel = nullptr;
  std::uint64_t id_there = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
