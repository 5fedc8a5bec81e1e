// One Share, sent to the peer in a message, and the transfers that the peer then makes with it. Whoever is
// told that memory is free overwrites it at once, and later checks that nothing else has.
#pragma once
#include "tests/sim/workload/process.hpp"

namespace verbline::sim {

struct TransferPlan {
  bool writes = false;
  std::size_t pages = 1;
  std::size_t page_bytes = 4096;
  MemoryOptions memory{};
  Duration cancel_after = forever;
  bool follows = false;  // it begins when the one before has ended
};

struct HandoverPlan {
  std::vector<TransferPlan> transfers;
  MemoryOptions memory{};
  Duration revoke_after = forever;
};

class Handover : Immovable {
 public:
  Handover(std::uint32_t id, Process& owner, const Endpoint&, Process& user, HandoverPlan);

  void revoke();
  void cancel(std::size_t transfer);
  bool has_begun() const { return user_endpoint_.id() != 0; }
  bool settled() const;
  bool all_succeeded() const;
  bool is_free() const { return shared_.is_free(); }
  // A one-sided read that meets the revoke breaks its link, and so does a cancel that READs outlast.
  bool may_have_cost_a_link() const;
  const std::optional<Error>& error(std::size_t transfer) const { return runs_[transfer].error; }
  void check_failures_have_causes(bool undisturbed) const;
  void check_free_memory() const;
  void drop_handles();

  Duration patience = 0s;  // beyond the promised time, for stalled threads

 private:
  class Memory {
   public:
    void lend(Process&, std::size_t size, MemoryOptions);
    void take_back();
    bool is_free() const { return !as_freed_.empty(); }
    const ByteVector& last_contents() const { return is_free() ? as_freed_ : *bytes; }
    void check_if_free() const;

    std::shared_ptr<ByteVector> bytes;
    Buffer buffer;
    bool never_copied = false;

   private:
    ByteVector as_freed_;
    bool keeps_buffer_ = false;
  };

  struct Run {
    TransferPlan plan;
    std::size_t area = 0;  // where its part of the share begins
    std::vector<Extent> extents{};
    Memory local{};
    Transfer transfer{};
    bool began_after_revoke = false;
    TimePoint cancelled_at = kNever;
    bool ended = false;
    std::optional<Error> error{};
    detail::ByteVector as_cancelled{};  // the destination of a write, when that ended as cancelled
  };

  void begin(const Endpoint&, const RemoteMemory&);
  void start(std::size_t transfer);
  void end(std::size_t transfer, const std::optional<Error>&);
  detail::ByteVector area_of(const Run&) const;  // of the shared memory
  void check_bytes(const Run&) const;
  void check_in_time(TimePoint asked_at, std::string_view what) const;

  const std::uint32_t id_;
  bool has_outwaited_reads_ = false;
  Process& owner_;
  Process& user_;
  Endpoint owner_endpoint_;
  Endpoint user_endpoint_;
  Memory shared_;
  Share share_;
  RemoteMemory remote_;
  TimePoint revoked_at_ = kNever;
  std::deque<Run> runs_;
  Registration handler_;
};

}  // namespace verbline::sim
