#pragma once
#include "runtime/link/rails/fetch.hpp"
#include "runtime/progress/condition.hpp"
#include "runtime/progress/ending.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind Transfer.
class TransferState final : public TransferCore, public Ending {
 public:
  // What the loop takes over. In the extents, `local` is the destination, also of a write.
  struct Order {
    TransferRecord record;
    Buffer memory;
    Extents extents;
    std::uint64_t bytes = 0;
  };

  TransferState(Loop& loop, Direction direction, std::shared_ptr<const std::string> peer)
      : Ending(loop), direction_(direction), peer_(std::move(peer)) {}

  // Checks the caller's arguments, and merges adjacent extents. Throws bad_config.
  static Order make_order(Direction, Buffer, const ShareName&, std::span<const Extent>);

  // Any thread.
  void wait(Duration timeout) override;
  void on_done(PlainFunction<const std::optional<Error>&>) override;
  void cancel() noexcept override;
  bool done() const override;
  std::shared_ptr<Alarm> make_alarm() override {
    loop_->recall();
    return ended_.make_alarm(shared_from_this(), ended_.here_or(*loop_));
  }
  bool cancelled() const { return cancelled_; }
  static Error cancellation();  // the cause to finish a cancelled one with

  // The loop, or before there is a handle.
  void set_limits(const TransferOptions&);
  // `add` gives this transfer to its session. If that runs out of memory, the transfer fails.
  template <class Add>
  void add_or_fail(Add add) try {
    add();
  } catch (const std::bad_alloc&) {
    finish(bare_error(Errc::out_of_memory));
  }
  // `review` is scheduled when the transfer is cancelled or its timeout has passed.
  void serve_with(Job& review);
  void finish(const std::optional<Error>& cause) noexcept;

 private:
  struct Cancel {
    void operator()() const { transfer->cancel(); }
    TransferState* transfer;
  };

  void expire() noexcept;
  void on_poked() noexcept override;
  std::string operation() const;

  const Direction direction_;
  const std::shared_ptr<const std::string> peer_;
  std::atomic<bool> cancelled_{false};
  Job* review_ = nullptr;
  TimePoint deadline_ = kNever;
  Timer expiry_{[this] { expire(); }};
  bool expired_ = false;        // before it was cancelled
  std::optional<Error> error_;  // final once it is complete
  Condition ended_{loop_->context(), loop_.get()};
  std::optional<std::stop_callback<Cancel>> on_stop_;
};

}  // namespace verbline::VERBLINE_ABI::detail
