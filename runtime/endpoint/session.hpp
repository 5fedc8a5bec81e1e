#pragma once
#include <memory>
#include <optional>

#include "runtime/endpoint/endpoint_core.hpp"
#include "runtime/endpoint/link_driver.hpp"

namespace verbline::detail {

class EndpointTable;

// The life of one endpoint on its loop: links come and go under it until it is closed or fails. Its two
// subclasses get the links, by dialling or by accepting.
class Session : public LinkEvents, public SessionLink {
 public:
  ~Session() override;

  virtual void start() = 0;
  void add_channel(const ChannelRequest&);
  void close(const Error& why, Duration linger);
  void replace_link();

 protected:
  Session(EndpointTable&, Worker&, std::shared_ptr<EndpointCore>, bool dials);

  virtual void on_answer(Bytes /*answer*/) {}
  virtual void on_rejection(Bytes /*rejection*/) {}
  // The link has been retired, and the endpoint lives: get another. `was_up` if its greeting had arrived.
  virtual void on_link_gone(const Fault&, bool was_up) = 0;
  virtual void on_link_up() {}
  virtual void on_outage_began(TimePoint since) = 0;
  virtual void on_outage_over() = 0;
  virtual void on_ending() noexcept = 0;  // stop getting links

  // The link must be up within `patience`.
  void adopt(std::unique_ptr<Link>, std::string peer_address, Duration patience);
  // The handshake is done, and the pipe equipped.
  void begin_frames(const Token& nonce, std::uint64_t peer_last_received);
  void lose_link(Fault);
  void fail(const Error&) noexcept;
  void drop_unseen();  // ends an endpoint that the application has not been shown
  Error lost_error() const;

  Link* link() const { return link_.get(); }
  bool link_is_up() const final { return phase_ == Phase::up; }
  bool retiring_link_was_up() const { return phase_ == Phase::retiring && link_was_up_; }
  bool established() const { return established_; }
  bool ending() const { return ending_; }
  bool made_progress() const { return made_progress_; }  // on the last link
  std::uint64_t peer_instance() const { return peer_instance_; }
  std::string peer_address() const { return core_->fact(&EndpointCore::Facts::address); }
  std::uint32_t epoch() const final { return epoch_; }

  EndpointTable& endpoints_;
  Worker& worker_;
  Loop& loop_;
  Context& context_;
  const Config& config_;
  const std::shared_ptr<EndpointCore> core_;
  LinkDriver driver_;
  std::uint32_t epoch_ = 0;
  Features features_ = 0;  // fixed once it is established

 private:
  enum class Phase : std::uint8_t { none, handshake, greeting, up, retiring };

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

  void transmit_soon() final { loop_.schedule(transmit_); }
  void transmit_now(unsigned max_frames) final;
  bool may_post_alone() final;
  void post_alone(std::uint32_t stream, Bytes message) final;
  Link* reading_link() final;
  void on_channel_ended() final { core_->on_channel_ended(); }

  void on_exception() noexcept final;
  void fail_from_exception();
  void resume_pipe();
  void receive_first(Bytes frame);
  void receive(Bytes frame, const Greeting* proved);
  void on_greeting(const Greeting&);
  void greet();
  void transmit(unsigned max_frames);
  void report(State);

  // In connection_outage.cpp.
  void expect_answer_if_owed();
  void check_liveness();
  void note_outage(const Fault&, bool was_up);
  void note_recovery();
  void stop_outage_clock();

  // In connection_close.cpp.
  void begin_closing(const Error& why);
  void review_close();
  void on_linger_over();
  void end();
  void conclude() noexcept;
  void remove();

  const bool dials_;
  Job transmit_;
  Job review_;
  Job conclude_{[this] { conclude(); }};
  RemoteJob remove_{[this] { remove(); }};
  ChannelMux channels_;

  std::unique_ptr<Link> link_;
  Phase phase_ = Phase::none;
  std::string link_address_;
  Token nonce_{};
  std::uint64_t peer_last_received_ = 0;  // as the handshake said
  std::optional<Fault> fault_;            // that ended the link being retired
  bool link_was_up_ = false;
  bool established_ = false;
  bool made_progress_ = false;
  std::uint64_t peer_instance_ = 0;

  Timer liveness_;
  Duration patience_{};
  TimePoint last_heard_{};
  TimePoint owed_since_ = kNever;  // since when the peer has owed us some frame
  std::uint64_t trimmed_at_sequence_ = 0;
  std::uint64_t seen_sequence_ = 0;
  bool probing_ = false;
  bool suspected_ = false;

  bool in_outage_ = false;
  Cause recovering_from_{};
  std::string outage_cause_;
  std::string last_attempt_;
  unsigned fruitless_links_ = 0;

  std::optional<Error> closing_;
  Timer linger_;
  Timer call_grace_;
  bool goodbye_queued_ = false;
  std::uint64_t goodbye_sequence_ = 0;  // once it is in a frame
  bool closed_ = false;
  bool done_sent_ = false;
  bool peer_done_ = false;
  bool ending_ = false;
  std::optional<Error> failure_;
};

}  // namespace verbline::detail
