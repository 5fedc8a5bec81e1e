#pragma once
#include "runtime/mailbox/inlet.hpp"
#include "runtime/mailbox/outlet.hpp"
#include "verbline/request.hpp"

namespace verbline::detail {

// The inlet of one Caller's requests, which also carries their replies back. A request keeps its credit until
// it is answered, from any thread.
class ServiceInlet final : public Responder, public Inlet {
 public:
  ServiceInlet(Loop&, std::shared_ptr<Destination>, Endpoint sender, std::uint64_t peer_max_message_bytes);

  const std::shared_ptr<Outlet>& replies() const { return replies_; }

  // On the loop.
  void prepare(const Arrival&) override;
  void on_handled(const Arrival&) override;
  void skip(const Ticket&) override;
  std::uint64_t started() const { return started_; }
  // Whether every request that was started has its answer. Until it has, `review` follows each answer.
  bool all_answered(Job& review);
  void forget_review() { review_ = nullptr; }

  // From any thread.
  void reply(const Ticket&, const Draft&) override;
  void fail(const Ticket&, Errc, std::string_view reason) noexcept override;
  void fail_undecoded(const Ticket&, Decoded) noexcept override;
  Duration remaining(const Ticket&) const override;
  Endpoint sender() const override { return origin().sender; }
  std::shared_ptr<Responder> share() override { return {shared_from_this(), this}; }
  void release() noexcept override {}

 private:
  template <class Message>
  void answer(const Ticket&, std::uint64_t status, Message&);
  void answer_slowly(const Ticket&, const Draft&);
  template <class Words>
  void fail_with(const Ticket&, Errc, Words) noexcept;
  void book(const Ticket&);
  void finish(std::uint64_t answers, std::uint64_t cost);

  const std::shared_ptr<Outlet> replies_;
  const std::uint64_t max_reply_bytes_;

  // Answers given while the handler runs are booked together afterwards.
  bool handling_ = false;
  std::uint64_t unbooked_answers_ = 0;
  std::uint64_t unbooked_cost_ = 0;
  std::uint64_t started_ = 0;
  Job* review_ = nullptr;
  Notice answered_notice_{[this] {
    if (review_ != nullptr) loop().schedule(*review_);
  }};

  OptionalMutex mutex_;  // for the writer's side of `replies_`, and these:
  std::uint64_t answered_ = 0;
  bool awaited_ = false;
};

}  // namespace verbline::detail
