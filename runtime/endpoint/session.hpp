#pragma once

#include "runtime/bulk/paged/paged_transfers.hpp"
#include "runtime/channel/channel_table.hpp"
#include "runtime/endpoint/endpoint_core.hpp"
#include "runtime/protocol/close_patience.hpp"

namespace verbline::VERBLINE_ABI::detail {

class Worker;

// The work behind one endpoint. It joins its links to its channels and transfers, and decides when and how it
// ends. It belongs to one loop.
class Session final : Links::Owner {
 public:
  using MakeLinks = Function<std::unique_ptr<Links>(Links::Parts)>;

  Session(Worker&, std::shared_ptr<EndpointCore>, MakeLinks);
  ~Session() override { core_->session = nullptr; }

  void add_channel(const ChannelRequest&);
  void add_transfer(const std::shared_ptr<TransferState>&, TransferState::Order);
  void check_key() noexcept;
  void close(const Error& why, Linger);
  void wind_down(const Error& why);
  void ask_peer_to_leave();
  bool ended() const { return life_.ended(); }
  Links& links() const { return *links_; }

 private:
  void on_records(Bytes records, Bytes tail) override;
  void on_each_record(Bytes records, Bytes tail);
  void on_other_record(const Record&);
  void on_new_terms() override { channels_.on_new_terms(); }
  void on_link_up(const Greeting&, bool first) override;
  void on_rail_up() override;
  Bytes bytes_for(const SealedRead& read) override { return bulk_.bytes_for(read); }
  void on_link_retired() override;
  void report(State state) override { core_->report(state); }
  void on_outage(const std::string& cause) override { core_->note_outage(cause); }
  PagedTransfers& paged();
  void review_if_ending() {
    if (life_.close_reason() || winds_down_) loop_.schedule(review_);
  }

  // These are in session_close.cpp.
  void review_close() override;
  void fail(const Error&) noexcept override;
  void conclude_once_unlinked() noexcept override;
  void check_progress();
  void begin_closing(const Error& why);
  void give_up_waiting();
  void give_up_if_peer_is_dead();
  void on_linger_over();
  void end();
  void conclude() noexcept;

  const std::shared_ptr<EndpointCore> core_;
  const ShareTable& runtime_shares_;
  Loop& loop_ = core_->loop();
  Context& context_ = loop_.context();
  SessionLife life_;
  const std::unique_ptr<Links> links_;
  Job review_{links_->guarded([this] { review_close(); })};
  Job conclude_{[this] { conclude(); }};
  RemoteJob remove_;
  BulkTable bulk_;
  ChannelTable channels_;
  std::unique_ptr<PagedTransfers> paged_;  // once there has been one

  Timer linger_{links_->guarded([this] { on_linger_over(); })};
  std::optional<ClosePatience> close_patience_;
  Timer progress_check_{links_->guarded([this] { check_progress(); })};
  Timer answer_grace_{links_->guarded([this] { give_up_waiting(); })};
  bool gave_up_waiting_ = false;
  bool key_gone_ = false;
  bool winds_down_ = false;
  bool asked_peer_to_leave_ = false;
  std::optional<Error> failure_;
};

}  // namespace verbline::VERBLINE_ABI::detail
