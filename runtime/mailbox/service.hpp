#pragma once
#include "runtime/mailbox/mailbox_sender.hpp"
#include "runtime/mailbox/outbox_state.hpp"
#include "verbline/request.hpp"

namespace verbline::detail {

// The inlet of one Caller's requests, which also carries their replies back. A request keeps its credit until
// it is answered, from any thread.
class ServiceSender final : public Responder, public MailboxSender {
 public:
  ServiceSender(Loop&, std::shared_ptr<MailboxState>, Endpoint sender, std::uint64_t peer_max_message_bytes);

  const std::shared_ptr<OutboxState>& replies() const { return replies_; }

  // On the loop.
  void prepare(const ReceivedBatch&) override;
  void on_handled(const ReceivedBatch&) override;
  void skip(const PendingRequest&) override;
  std::uint64_t started() const { return started_; }
  // Whether every request that was started has its answer. Until it has, `review` follows each answer.
  bool all_answered(Job& review);
  void forget_review() { review_ = nullptr; }

  // From any thread.
  void reply(const PendingRequest&, const ErasedValue&) override;
  void fail(const PendingRequest&, Errc, std::string_view reason) noexcept override;
  void fail_undecoded(const PendingRequest&, Decoded) noexcept override;
  Duration remaining(const PendingRequest&) const override;
  Endpoint sender() const override { return origin().sender; }
  std::shared_ptr<Responder> share() override { return {shared_from_this(), this}; }
  void on_handle_destroyed() noexcept override {}

 private:
  template <class Message>
  void answer(const PendingRequest&, std::uint64_t status, Message&);
  void answer_slowly(const PendingRequest&, const ErasedValue&);
  template <class Words>
  void fail_with(const PendingRequest&, Errc, Words) noexcept;
  void book(const PendingRequest&);
  void finish(std::uint64_t answers, std::uint64_t cost);

  const std::shared_ptr<OutboxState> replies_;
  const std::uint64_t max_reply_bytes_;

  // Answers given while the handler runs are booked together afterwards.
  bool handling_ = false;
  std::uint64_t unbooked_answers_ = 0;
  std::uint64_t unbooked_cost_ = 0;
  std::uint64_t started_ = 0;
  Job* review_ = nullptr;
  RemoteJob answered_notice_{[this] {
    if (review_ != nullptr) loop().schedule(*review_);
  }};

  OptionalMutex mutex_;  // for the writer's side of `replies_`, and these:
  std::uint64_t answered_ = 0;
  bool awaited_ = false;
};

}  // namespace verbline::detail
