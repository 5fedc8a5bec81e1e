#pragma once
#include <mutex>
#include <optional>

#include "base/failure.hpp"
#include "base/list.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The messages that outboxes took and could not deliver, and those that a shutdown kept from their handlers,
// for as long as the application has not been told. Runtime::shutdown reports what is left. Thread-safe.
class LossLedger : Immovable {
 public:
  // One outbox's loss. It stays the outbox's own, since the application may yet ask that for its error.
  class Entry : public ListHook<> {
    friend LossLedger;
    std::uint64_t messages_ = 0;
    std::optional<Error> why_;
  };

  void add(Entry& entry, std::uint64_t messages, const Error& why) noexcept {
    const std::lock_guard lock(mutex_);
    entry.messages_ = messages;
    entry.why_ = why;
    entries_.push_back(entry);
  }
  void add(std::uint64_t messages, const Error& why) noexcept {
    const std::lock_guard lock(mutex_);
    total_.messages_ += messages;
    total_.why_ = why;
  }
  void on_told(Entry& entry) noexcept {
    const std::lock_guard lock(mutex_);
    entry.unlink();
  }
  void on_outbox_gone(Entry& entry) noexcept {
    const std::lock_guard lock(mutex_);
    if (entry.is_linked()) add_to_total(entry);
  }

  std::optional<Error> take() noexcept {
    const std::lock_guard lock(mutex_);
    while (!entries_.empty()) add_to_total(entries_.front());
    const std::uint64_t messages = std::exchange(total_.messages_, 0);
    if (messages == 0) return std::nullopt;
    return make_error(total_.why_->errc(), [&] {
      return fmt::format("{} message{} may not have arrived; the last cause: {}", messages,
                         messages == 1 ? "" : "s", total_.why_->what());
    });
  }

 private:
  void add_to_total(Entry& entry) {
    entry.unlink();
    total_.messages_ += entry.messages_;
    total_.why_ = entry.why_;
  }

  std::mutex mutex_;
  List<Entry> entries_;
  Entry total_;
};

}  // namespace verbline::VERBLINE_ABI::detail
