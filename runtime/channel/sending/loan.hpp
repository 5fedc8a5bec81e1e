#pragma once
#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "verbline/buffer.hpp"
#include "verbline/detail/interface.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The Buffers of one request, which are the caller's again as soon as its call has ended. Bytes that were
// read from them count only if the loan had not ended afterwards. Thread-safe.
class Loan : Immovable {
 public:
  explicit Loan(std::vector<Buffer> buffers) : buffers_(std::move(buffers)) {}

  bool ended() const { return ended_; }
  void end() noexcept {
    ended_ = true;
    take();
  }
  // The loop takes them over when the request's turn comes. Empty after that, or after end().
  std::vector<Buffer> take() noexcept {
    const std::lock_guard lock(mutex_);
    return std::exchange(buffers_, {});
  }

 private:
  std::atomic<bool> ended_{false};
  std::mutex mutex_;
  std::vector<Buffer> buffers_;
};

}  // namespace verbline::VERBLINE_ABI::detail
