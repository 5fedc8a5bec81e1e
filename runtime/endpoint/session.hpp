#pragma once
#include "runtime/channel/channel_mux.hpp"
#include "runtime/endpoint/endpoint_core.hpp"
#include "runtime/endpoint/extra_rail.hpp"
#include "runtime/endpoint/link_driver.hpp"
#include "runtime/paged/paged_transfers.hpp"
#include "runtime/protocol/close_patience.hpp"
#include "runtime/protocol/liveness.hpp"
#include "runtime/protocol/recovery.hpp"
#include "runtime/protocol/session_life.hpp"
#include "runtime/stream/stream_table.hpp"

namespace verbline::VERBLINE_ABI::detail {

// What a session needs of the thread that it lives on.
class SessionHost : public Interface {
 public:
  virtual FrameStores& frames() = 0;
  virtual Directory& directory() = 0;
  virtual void remove(std::uint64_t id) = 0;  // destroys the session
};

// One endpoint's side on its loop: joins the protocol's state machines to a link, to timers and to the
// channels. Links come and go under it until it is closed or fails. Its two subclasses get them, by dialling
// or accepting.
class Session : public LinkEvents, public SessionLink, public EndpointCore::Control, ExtraRail::Owner {
 public:
  ~Session() override { core_->session = nullptr; }
  virtual void start() = 0;
  void check_key() noexcept final;
  bool ended() const { return life_.ended(); }

 protected:
  Session(SessionHost&, std::shared_ptr<EndpointCore>, Role);

  virtual void on_answer(Bytes /*answer*/) {}
  virtual void on_rejection(Bytes /*rejection*/) {}
  virtual void on_link_up(bool /*first*/) {}
  virtual void on_renewing() {}                 // the link is about to be dropped for a better one
  virtual void on_link_gone(const Fault&) = 0;  // it has been retired, and the session lives: get another
  virtual void on_deadline() = 0;               // of the first connect, or of an outage
  virtual void on_ending() noexcept = 0;        // stop getting links

  virtual void on_rails_wanted() {}
  virtual void on_rail_gone(RailId /*rail*/, ExtraRail::Fate /*fate*/) noexcept {}
  virtual bool has_other_link() const { return false; }  // which on_ending() has begun to retire

  // `patience` is for it to come up.
  void adopt(std::unique_ptr<Link>, Scheme, std::string peer_address, Duration patience);
  // Returns the receives to post on the link first. Throws out_of_memory.
  std::vector<Slice> equip(const Traits&, const std::shared_ptr<ProtectionDomain>&);
  void greet() { driver_.greet(handshake_.make_greeting()); }
  void renew_link();  // as agreed with the peer, so that neither application hears of it
  void conclude_once_unlinked() noexcept;
  void resume_link();
  bool may_add_rails() const { return first_rail_.reading && first_rail_.domain; }
  ExtraRail& add_rail(RailId,
                      std::string peer);  // to rails_, from which it must go again unless it gets a link
  void lose_link(Fault);
  void fail(const Error&) noexcept;
  void give_up() { fail(recovery_.verdict(peer_address())); }

  void transmit_soon() final { loop_.schedule_transmit(transmit_); }
  Link* link() const { return link_.get(); }
  std::optional<Scheme> scheme() const { return scheme_; }  // of the last link that was up
  bool made_progress() const { return made_progress_; }     // on the last link
  std::string peer_address() const { return core_->fact(&EndpointCore::Facts::address); }

  SessionHost& host_;
  const std::shared_ptr<EndpointCore> core_;
  Loop& loop_ = core_->loop();
  Context& context_ = loop_.context();
  const Config& config_ = context_.config;
  Handshake handshake_;
  Recovery recovery_{config_};
  BulkWindow bulk_;
  PathMeter path_;
  Job deepen_{guarded([this] { renew_link(); })};
  LinkDriver driver_{loop_, host_.frames(), *this, core_->counters, bulk_, path_, deepen_};
  std::list<ExtraRail> rails_;
  Timer deadline_{guarded([this] { on_deadline(); })};

 private:
  void on_connected(Bytes answer) final {
    guard([&] { on_answer(answer); });
  }
  void on_rejected(Bytes rejection) final {
    guard([&] { on_rejection(rejection); });
  }
  void on_frame(Bytes) final;
  void on_completed() final { transmit_soon(); }
  void on_read(unsigned count) final;
  void on_broken(Fault fault) final {
    guard([&] { lose_link(std::move(fault)); });
  }
  void on_retired() final;

  void on_exception() noexcept final;
  void transmit_now(unsigned max_frames) final;
  void free_acked_frames() final { driver_.free_acked_frames(); }
  bool let_go_of_buffers() final;
  bool may_post_alone() final;
  void post_alone(std::uint32_t stream, std::size_t count, Bytes messages, const Buffer& owner) final;
  void post_ahead(std::uint32_t stream, std::span<std::byte> message, const Buffer& owner, Bytes body) final;
  Link* reading_link() final;
  bool link_is_up() const final { return handshake_.state() == Handshake::State::up; }
  bool link_is_rdma() const final { return driver_.traits().pins_memory; }
  std::uint32_t epoch() const final { return handshake_.epoch(); }
  void on_channel_freed() final { core_->on_channel_freed(); }
  void add_channel(const ChannelRequest&) final;
  StreamTable& streams();
  void add_stream(const std::shared_ptr<StreamState>&, const ChannelType&) final;
  void on_stream_record(const Record& record) final { streams().on_record(record); }
  void replace_link() final;

  void receive_first(Bytes frame);
  void receive(Bytes frame, const Greeting* proved);
  void on_rare_flags(std::uint16_t);
  void on_greeting(const Greeting&);
  void transmit(unsigned max_frames);
  void check_liveness();
  void note_outage(const Fault&);
  void report_outage(const Fault&);
  void finish_retiring() noexcept;

  // In session_transfers.cpp.
  PagedTransfers& paged();
  void add_transfer(const std::shared_ptr<TransferState>&, TransferState::Order) final;
  void on_session_record(const Record&) final;
  void break_link(std::string_view why) final;
  void start_first_rail();
  void on_reads_posted() final;
  void on_rail_up() final;
  void on_rail_read(std::size_t bytes) final;
  void on_rail_broken(const ExtraRail&, const Fault&) final;
  void on_rail_retired(ExtraRail&) noexcept final;

  // In session_moves.cpp.
  void on_renewal_asked();
  void on_renewal_overdue();
  void note_transport(std::optional<Scheme>) noexcept;
  void report_move();

  // In session_close.cpp.
  void close(const Error& why, Linger) final;
  void check_progress();
  void begin_closing(const Error& why);
  void give_up_waiting();
  void review_close();
  void on_linger_over();
  void end();
  void conclude() noexcept;

  SessionLife life_;
  Liveness liveness_{config_};
  Job transmit_{[this] { transmit(UINT32_MAX); }};
  Job review_{guarded([this] { review_close(); })};
  Job conclude_{[this] { conclude(); }};
  RemoteJob remove_{loop_.remote(), [this] { host_.remove(core_->id()); }};
  ChannelMux channels_{loop_, *this,  host_.directory(), Endpoint(core_), core_->counters, bulk_,
                       path_, review_};
  Timer liveness_check_{guarded([this] { check_liveness(); })};
  Timer renewal_overdue_{guarded([this] { on_renewal_overdue(); })};
  Timer linger_{guarded([this] { on_linger_over(); })};
  std::optional<ClosePatience> close_patience_;
  Timer progress_check_{guarded([this] { check_progress(); })};
  Timer answer_grace_{guarded([this] { give_up_waiting(); })};
  std::unique_ptr<PagedTransfers> paged_;
  std::unique_ptr<StreamTable> streams_;

  std::unique_ptr<Link> link_;
  bool link_is_retired_ = false;  // and waits for its rails
  Rail first_rail_;
  TimePoint next_wish_for_rails_ = kAtOnce;
  bool gave_up_waiting_ = false;
  bool key_gone_ = false;
  bool tails_are_copies_ = false;
  std::string link_address_;
  Scheme link_scheme_{};
  std::optional<Scheme> scheme_;
  bool renewing_ = false;
  Fault fault_{};  // that ended the last link
  bool made_progress_ = false;
  std::optional<Error> failure_;
};

}  // namespace verbline::VERBLINE_ABI::detail
