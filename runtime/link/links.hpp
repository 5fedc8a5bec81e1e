#pragma once

#include <list>

#include "runtime/context/peer_words.hpp"
#include "runtime/link/link_driver.hpp"
#include "runtime/link/rails/extra_rail.hpp"
#include "runtime/protocol/liveness.hpp"
#include "runtime/protocol/recovery.hpp"
#include "runtime/protocol/session_life.hpp"
#include "verbline/endpoint.hpp"

namespace verbline::VERBLINE_ABI::detail {

class KeyExchange;

// What the peer's first greeting said, and what the latest link is like.
struct PeerTerms {
  std::uint64_t max_message_bytes = UINT64_MAX;
  std::uint32_t max_channels = 0;
  std::uint32_t max_streams = 0;
  Scheme scheme{};
  std::size_t frame_room = 0;             // for one record's payload
  std::size_t tail_room = 0;              // for one that is sent from where it lies; 0 if none can be
  std::size_t push_rather_than_read = 0;  // up to so many bytes
  bool posts_by_copy = false;
};

// One session's links to its peer, one after another, with their rails. It carries the session's records
// across, each once and in order, and knows nothing of what they say. Its two subclasses get the links, by
// dialling or by accepting. It belongs to one loop.
class Links : public LinkEvents, public Supervisor {
 public:
  // The session, which lies in a later layer.
  class Owner : public Interface {
   public:
    virtual void on_records(Bytes records, Bytes tail) = 0;  // throws Errc::malformed
    virtual void on_new_terms() = 0;                         // before a link carries records
    virtual void on_link_up(const Greeting&, bool first) = 0;
    virtual Bytes bytes_for(
        const SealedRead&) = 0;  // empty if its source has stopped. Throws Errc::malformed
    virtual void on_rail_up() = 0;
    virtual void on_link_retired() = 0;  // no device and no peer reads our memory any more
    virtual void report(State) = 0;
    virtual void on_outage(const std::string& cause) = 0;
    virtual void review_close() = 0;
    virtual void fail(const Error&) noexcept = 0;
    virtual void conclude_once_unlinked() noexcept = 0;
  };
  struct Parts {
    Loop& loop;
    FrameStores& frames;
    Owner& owner;
    SessionLife& life;
    EndpointCounters& counters;
    const Key& key;
    std::string peer_address;
    const Config& config;  // with the endpoint's own timeouts
  };

  // For the session.
  virtual void start() = 0;
  void on_rail_record(const Record&);    // throws Errc::malformed
  void on_sealed_record(const Record&);  // likewise
  void replace_link();
  void follow_tenant();  // renews a link that is no longer in the right protection domain
  void abort(std::uint16_t more_flags) { driver_.abort(more_flags); }
  void say_done() { driver_.announce(FrameHeader::kDone); }
  void end();
  bool is_unlinked() const { return !link_ && !has_other_link(); }
  void note_transport(std::optional<Scheme>) noexcept;
  const Handshake& handshake() const { return handshake_; }
  bool peer_seems_dead() const {
    return !is_up() && recovery_.doubt.sign() != PeerDoubt::Sign::none &&
           recovery_.doubt.sign() != PeerDoubt::Sign::stranger;
  }
  bool peer_is_silent() const { return liveness_.is_overdue(loop_.now()); }
  ReliableLink& protocol() { return driver_.protocol(); }

  // For channels and transfers.
  Loop& loop() const { return loop_; }
  const PeerTerms& terms() const { return terms_; }
  const PathMeter& path() const { return path_; }
  const std::string& peer_address() const { return peer_address_; }
  std::string peer_title() const { return detail::peer_title(peer_name_, peer_address_); }
  // For the log. An accepted peer's port changes with each link, so its first title is kept.
  const std::string& subject() const { return subject_; }
  const Config& config() const { return config_; }
  bool is_up() const { return handshake_.state() == Handshake::State::up; }  // both greetings have passed
  bool is_rdma() const { return driver_.traits().pins_memory; }
  bool can_read() const;
  const std::string& link_tenant() const { return link_tenant_; }  // empty where all peers count as one
  bool seals_reads() const { return is_rdma() && handshake_.encryption() == Encryption::automatic; }
  Bytes bytes_for(const SealedRead& read) { return owner_.bytes_for(read); }
  bool lends_tails() const { return driver_.lends_tails; }
  std::uint32_t epoch() const { return handshake_.epoch(); }
  void transmit_soon() { scheduler.transmit_soon(); }
  void transmit_now(unsigned max_frames);  // with threads = 0, between polls
  // Whether one record could be posted this instant, even from inside a handler. It is not worth waking the
  // host's own loop for the timer that must follow.
  bool may_post_alone() const { return driver_.may_post_alone() && !loop_.new_work_wakes_host(); }
  [[gnu::always_inline]] void post_alone(std::uint32_t id, std::size_t count, Bytes messages,
                                         const Buffer& owner) noexcept try {
    driver_.post_alone(id, count, messages, owner);
  } catch (...) {
    on_exception();
  }
  void free_acked_frames() { driver_.free_acked_frames(); }  // now, and not with the next transmit
  // While there is no link at all, this gives the frames that await replay copies of the Buffers that they
  // send from, and returns true.
  bool let_go_of_buffers();
  // Ends the link and its rails, which is the only sure way to end a silent peer's READs and ours.
  void break_link(std::string_view why);
  void on_exception() noexcept final;

  EndpointCounters& counters;
  FrameScheduler scheduler;
  ReadQueue reads;

 protected:
  Links(Parts, Role);

  virtual void on_answer(Bytes /*answer*/) {}
  virtual void on_rejection(Bytes /*rejection*/) {}
  virtual void on_link_up(bool /*first*/) {}
  virtual void on_link_secured() {}  // the greetings may follow
  virtual std::vector<std::string> expected_names() const {
    return {};
  }                                             // in the peer's certificate; none: any
  virtual void on_renewing() {}                 // the link is about to be dropped for a better one
  virtual void on_link_gone(const Fault&) = 0;  // it has been retired, and the session needs another
  virtual void on_deadline() = 0;               // of the first connect, or of an outage
  virtual void on_ending() noexcept = 0;        // no more links are wanted
  virtual void on_rails_wanted() {}
  virtual void on_rail_gone(RailId /*rail*/, ExtraRail::Fate /*fate*/) noexcept {}
  virtual bool has_other_link() const { return false; }  // which on_ending() has begun to retire

  // `patience` is how long the link may take to come up.
  void adopt(std::unique_ptr<Link>, Scheme, std::string peer_address, Duration patience);
  // Returns the receives to post on the link first. Throws out_of_memory.
  std::vector<Slice> equip(const Traits&, const std::shared_ptr<ProtectionDomain>&);
  void greet() {
    driver_.greet(handshake_.make_greeting(context_.host, path_digest_ = link_->path_digest()));
  }
  void renew_link();  // as agreed with the peer, so that neither application hears of it
  void resume_link();
  const std::string& choose_tenant() { return link_tenant_ = tenant(); }  // for the next link
  void secure_link();  // once it is adopted and equipped. It leads to on_link_secured(), or the link is lost
  bool may_add_rails() const { return first_rail_.reading && first_rail_.domain; }
  // It is added to rails_, and must be taken out again unless it gets a link.
  ExtraRail& add_rail(RailId id, std::string peer) { return rails_.emplace_back(*this, id, std::move(peer)); }
  void lose_link(Fault);
  bool ended() const { return life_.ended(); }
  void fail(const Error& error) noexcept { owner_.fail(error); }
  void give_up() { fail(recovery_.verdict(peer_title())); }
  void weigh(PeerDoubt::Sign);  // of a dialler's attempt; `none` leaves the round unclear
  bool link_is_direct() const { return link_is_direct_; }  // the last one that was up
  bool peer_has_mark() const { return peer_has_mark_; }
  void let_old_link_end() { old_link_.reset(); }
  void review_close() { owner_.review_close(); }
  void conclude_once_unlinked() noexcept { owner_.conclude_once_unlinked(); }
  Link* link() const { return link_.get(); }
  bool made_progress() const { return made_progress_; }  // on the last link

  Loop& loop_;
  FrameStores& frames_;
  Context& context_ = loop_.context();
  const Config& config_;
  Handshake handshake_;
  Recovery recovery_{config_};
  BulkWindow bulk_;
  PathMeter path_;
  Job deepen_{guarded([this] { renew_link(); })};
  LinkDriver driver_{loop_, frames_, scheduler, counters, bulk_, path_, deepen_};
  std::list<ExtraRail> rails_;
  Timer deadline_{guarded([this] { on_deadline(); })};

 private:
  friend ExtraRail;
  friend ReadQueue;

  void on_connected(Bytes answer) final {
    guard([&] { on_answer(answer); });
  }
  void on_rejected(Bytes rejection) final {
    guard([&] { on_rejection(rejection); });
  }
  void on_frame(Bytes) final;
  void on_frame_with_tail(Bytes head, Bytes tail) final;
  void on_completed() final;
  void on_read(unsigned count) final;
  void on_broken(Fault fault) final {
    guard([&] { lose_link(std::move(fault)); });
  }
  void on_retired() final;

  std::string tenant() const;
  void take_frame(Bytes head, Bytes tail);
  void take_plain_frame(Bytes);
  void receive_first(Bytes frame);
  void receive(Bytes frame, Bytes tail, const Greeting* proved);
  void follow_recovery(bool ack_moved, bool had_records);
  void on_rare_flags(std::uint16_t);
  void on_greeting(const Greeting&);
  void transmit(unsigned max_frames);
  void check_liveness();
  void note_outage(const Fault&);
  void report_outage(const Fault&);
  void finish_retiring() noexcept;

  // These are in sealing/links_sealing.cpp, so that no other file needs the two classes.
  struct SealingDeleter {
    void operator()(SealedLink*) const;
    void operator()(KeyExchange*) const;
  };
  FrameSizes equip_sealing(const Traits&, const std::shared_ptr<ProtectionDomain>&);
  void on_exchange_over();
  void begin_frames();
  void stop_sealing(Fault&) noexcept;
  void end_sealing() noexcept;
  Link& link_for_frames() const;
  std::uint64_t frames_of_handshake() const;
  void on_sealed_completed();
  void on_sealed_frame(Bytes);
  void on_frame_of_handshake(Bytes);
  void on_bad_tag();

  // These are in rails/links_rails.cpp.
  void start_first_rail();
  void on_reads_posted();  // over RDMA
  void on_rail_read(std::size_t bytes);
  void wish_for_rails();
  bool seek_rails();  // for memory that no rail reaches. False once one should have come
  void on_rail_broken(const ExtraRail&, const Fault&);  // after it was up
  void on_rail_retired(ExtraRail&) noexcept;            // destroys it

  // These are in links_doubt.cpp.
  void note_peer(const Greeting&, bool first);
  void keep_link_open() noexcept;
  void begin_to_doubt(const Fault&);
  void check_peer();

  // These are in links_moves.cpp.
  void on_renewal_asked();
  void on_renewal_overdue();
  void report_move();

  Owner& owner_;
  SessionLife& life_;
  PeerTerms terms_;
  Liveness liveness_{config_};
  Job transmit_{[this] { transmit(UINT32_MAX); }};
  Job review_close_{guarded([this] { owner_.review_close(); })};
  Timer liveness_check_{guarded([this] { check_liveness(); })};
  Timer renewal_overdue_{guarded([this] { on_renewal_overdue(); })};
  std::unique_ptr<Link> link_;
  std::unique_ptr<SealedLink, SealingDeleter> sealed_;
  std::unique_ptr<KeyExchange, SealingDeleter> exchange_;
  bool frames_are_plain_ = true;
  std::uint8_t bad_tags_ = 0;
  bool link_is_retired_ = false;  // and waits for its rails
  Rail first_rail_;
  TimePoint next_wish_for_rails_ = kAtOnce;
  TimePoint rail_search_ends_ = kNever;
  Timer review_rails_{guarded([this] { owner_.on_rail_up(); })};
  bool tails_are_copies_ = false;
  std::string peer_address_;  // of the last link that was up
  const Key& key_;
  std::string link_tenant_;
  std::string link_address_;  // of the latest, which may not be up yet
  std::optional<Scheme> scheme_;
  Scheme link_scheme_{};
  bool renewing_ = false;
  Fault fault_{};  // that ended the last link

  std::string peer_name_;
  std::string subject_ = peer_address_;
  std::uint64_t path_digest_ = 0;
  bool link_is_direct_ = false;
  bool peer_has_mark_ = false;  // so it is on this host, and its death needs no guessing
  unsigned mark_checks_ = 0;
  Timer peer_check_{guarded([this] { check_peer(); })};
  std::unique_ptr<Interface> old_link_;
  bool made_progress_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
