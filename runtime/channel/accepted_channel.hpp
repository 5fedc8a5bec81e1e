#pragma once
#include "runtime/channel/mailbox_search.hpp"
#include "runtime/channel/receive_stream.hpp"
#include "runtime/channel/send_stream.hpp"
#include "runtime/protocol/channel_life.hpp"

namespace verbline::VERBLINE_ABI::detail {

// What the Inlet of a two-way channel also is: it owes an answer for each message that reaches its
// handler. All on the channel's loop.
class TwoWayAcceptor : public Interface {
 public:
  virtual const std::shared_ptr<OutboxState>& answers() const = 0;
  virtual std::uint64_t stop_handling() = 0;  // drops what waits, and returns how many reached the handler
  // Until they all are, `review` follows each answer. Null ends that.
  virtual bool all_answered(Job* review) = 0;
  virtual void on_cancel(const CancelRecord&, std::uint64_t window_bytes) = 0;
  virtual void on_opener_gone() noexcept = 0;
};

// A channel that the peer opened. It belongs to one loop.
class AcceptedChannel final : MailboxSearch::Outcome {
 public:
  AcceptedChannel(const ChannelContext& context, std::uint32_t number, std::uint64_t opened_as,
                  OpenRecord request, std::shared_ptr<const Shapes> shapes, Task on_freed)
      : context_(context),
        number_(number),
        opened_as_(opened_as),
        on_freed_(std::move(on_freed)),
        search_(context, *this, std::move(request), std::move(shapes), false) {}
  ~AcceptedChannel() override;

  void find_mailbox() { search_.start(); }
  void on_cancel(const CancelRecord&);
  void on_end();
  ReceiveStream* receiving() { return stream_ ? &*stream_ : nullptr; }
  SendStream* sending() { return answers_ ? &*answers_ : nullptr; }

  // For the session's close. Only a two-way channel has anything to do: it takes no more messages, and sends
  // the answers that it owes, or with `give_up` those that it has.
  void finish(bool give_up);
  bool settled() const { return !answers_ || answers_->ended() || answers_->window().settled(); }
  void end(const Error& why) noexcept;

 private:
  enum class Answers : std::uint8_t { go_on, send_those_owed, send_those_ready };

  bool awaits_mailbox() const { return life_.state() == AcceptorLife::State::awaiting_mailbox; }
  void on_found(MailboxState&, TypeMatch) override;
  void on_refused(Errc errc, const std::string& reason) override { refuse({0, 0, errc, reason}); }
  void refuse(ClosedRecord);
  void review();

  const ChannelContext& context_;
  const std::uint32_t number_;
  const std::uint64_t opened_as_;
  Task on_freed_;  // may destroy this
  MailboxSearch search_;
  AcceptorLife life_;
  Answers closing_ = Answers::go_on;
  Job review_{context_.link.guarded([this] { review(); })};
  std::shared_ptr<TwoWayAcceptor> acceptor_;
  std::optional<ReceiveStream> stream_;
  std::optional<SendStream> answers_;
};

}  // namespace verbline::VERBLINE_ABI::detail
