#pragma once
#include <memory>

#include "transport/verbs/device/fabric.hpp"
#include "transport/verbs/host/faults.hpp"
#include "transport/window_set.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// What a link needs of its connection to move data. It never changes, and is valid until the link is retired.
struct DataPath {
  ibv_qp* qp = nullptr;
  CompletionQueue* queue = nullptr;
  std::shared_ptr<ProtectionDomain> domain;
  PathFacts facts;
  unsigned depth = kFirstDepth;
  unsigned inline_bytes = 0;
  bool signal_each = false;
  bool can_read = false;
  bool guard_reads = false;
};

// Rejects a request for a reason of the transport's own. It needs no memory.
void turn_away_request(rdma_cm_id*, std::string_view reason);

// The control thread's half of a link: an rdma_cm id and its queue pair, from the first step to destruction.
// It keeps itself alive for as long as it has an id.
class Connection final : public CmHandler,
                         public DeviceUser,
                         public std::enable_shared_from_this<Connection> {
 public:
  struct Owner {
    std::shared_ptr<NoticeBoard> board;
    LinkKey key;
    unsigned depth = kFirstDepth;                // that it wants
    std::string tenant{};                        // of a dialler
    std::shared_ptr<ProtectionDomain> domain{};  // of an acceptor
  };

  Connection(Fabric& fabric, const SocketAddress& peer, const SocketAddress& from = {})
      : fabric_(fabric), peer_(peer), from_(from) {}

  // From any thread.
  const SocketAddress& peer() const { return peer_; }
  const DataPath* data_path() const { return published_.load(std::memory_order_acquire) ? &path_ : nullptr; }
  std::string explain_silence() const;
  // Which of the host's settings may be to blame, to end a sentence with. Only once there is a data_path().
  const std::string& suspicion() const { return suspicion_; }
  void note_heard() { heard_.store(true, std::memory_order_relaxed); }
  bool note_window(const std::shared_ptr<MemoryWindow>& window) { return windows_.add(window); }
  bool has_lost_a_window() { return windows_.has_lost_one(); }
  // Posts the one task that ends it, which needs no memory.
  void post_ending(Task task) noexcept { fabric_.thread.post(std::move(task), std::move(for_ending_)); }

  // The rest is for the control thread. A connection begins with dial() or take_request().
  void dial(Owner, ByteVector hello);
  // Null if it had to be turned away.
  std::shared_ptr<ProtectionDomain> take_request(const CmEvent&);
  void accept(Owner, const ByteVector& answer, std::span<const Slice> receives);
  // These end it. turn_away() rejects for a reason of the transport's own.
  void reject(Bytes rejection);
  void turn_away(std::string_view reason);
  void retire();

 private:
  enum class Step : std::uint8_t {
    starting,
    resolving_address,
    resolving_path,
    requesting,
    requested,
    established
  };

  void on_cm_event(CmEvent&) override;
  void on_async_event(const AsyncEvent&) override;
  void on_device_removed() override;

  template <class Action>
  void attempt(Action);
  void advance(CmEvent&);
  void resolve_address();
  void on_address_resolved();
  void ask_ibacm(int timeout_ms);
  void on_ibacm_answered();
  void on_path_resolved();
  void on_request_sent(int error);
  void on_answered(CmEvent&);
  void on_established(CmEvent&);
  void on_rejected(CmEvent&);
  void send_keepalive_later();
  void send_keepalive();
  Fault ending_fault() const;
  Fault resolution_fault(int error);
  Fault request_fault(int error);

  void join_device();
  void set_ack_timeout();
  void join_domain();
  void create_queue_pair();
  void start_queue_pair();
  void check_mtu();
  rdma_conn_param parameters(Bytes private_data) const;
  void agree_on_reads(std::uint8_t served, std::uint8_t issued);
  void fail(Fault, Evidence = Evidence::report) noexcept;
  void tell(decltype(LinkNotice::news), Spare<Notice>&& place = {}) noexcept;
  void destroy_queue_pair();
  void close_if_idle();
  bool is_idle() const { return !in_connect_ && !answer_due_ && !in_look_up_; }
  void close();

  Fabric& fabric_;
  const SocketAddress peer_;
  const SocketAddress from_;  // empty: the route decides
  std::atomic<Step> step_{Step::starting};
  std::atomic<bool> published_{false};
  std::atomic<bool> heard_{false};
  DataPath path_;

  std::shared_ptr<Connection> self_;
  Owner owner_;
  Device* device_ = nullptr;
  IdHandle id_;
  std::shared_ptr<VerbsDomain> domain_;  // while it counts as a user there
  std::unique_ptr<QueuePair> qp_;
  WindowSet windows_;
  TimePoint established_at_ = kAtOnce;
  unsigned keepalives_ = 0;
  ControlThread::Timer keepalive_{[this] { send_keepalive(); }};

  Spare<Task> for_ending_;
  Spare<Notice> for_broken_;
  Spare<Notice> for_retired_;
  Spare<SocketAddress> for_lingering_;

  ByteVector hello_;
  std::string suspicion_;  // never changes once the device is joined
  int resolving_ms_ = 0;   // the waits for the address so far
  int connect_error_ = 0;  // written by the helper thread
  int look_up_error_ = 0;  // likewise
  std::uint8_t reads_served_ = 0;
  std::uint8_t reads_issued_ = 0;
  bool dialled_ = false;
  bool failed_ = false;
  bool in_look_up_ = false;  // a helper thread is inside rdma_resolve_route
  // On iWARP, destroying the queue pair or the id would block while either of these two holds.
  bool in_connect_ = false;  // a helper thread is inside rdma_connect
  bool answer_due_ = false;  // the kernel waits for the peer's answer
  bool retiring_ = false;
  bool lingering_ = false;  // retired, but not yet destroyed
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs
