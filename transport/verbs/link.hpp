#pragma once
#include <optional>
#include <vector>

#include "transport/verbs/connection.hpp"
#include "transport/verbs/queues.hpp"
#include "transport/verbs/read_guard.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

class VerbsLink;

// The TransportWorker, as its links see it.
class LinkHost : public Interface {
 public:
  // enrol() gives a link the key that next_key() has just returned. Only next_key() can throw.
  virtual LinkKey next_key() = 0;
  virtual void enrol(VerbsLink&) = 0;
  virtual void forget(LinkKey) = 0;
  // Has settle() called after each of the following polls, until it returns true.
  virtual void watch_failing(VerbsLink&) = 0;
};

// The progress thread's half of a link: it posts work and turns completions and notices into events.
class VerbsLink final : public Link, public ListHook<> {
 public:
  VerbsLink(Fabric&, LinkHost&, std::shared_ptr<NoticeBoard>, LinkEvents&, unsigned depth);
  ~VerbsLink() override { host_.forget(key_); }

  void dial(const Target&, Bytes hello);
  void accept(std::shared_ptr<Connection>, std::shared_ptr<ProtectionDomain>, Bytes answer,
              std::span<const Slice> receives);

  std::shared_ptr<ProtectionDomain> domain() const override { return domain_; }
  void post_receives(std::span<const Slice>) override;
  void post(std::span<const OutFrame>) override;
  void post_one(const OutFrame&) override;
  unsigned depth() const override { return path_ == nullptr ? kFirstDepth : path_->depth; }
  bool can_read() const override { return path_ != nullptr && path_->can_read; }
  void read(std::span<const Read>) override;
  void bind(const std::shared_ptr<MemoryWindow>&) override;
  std::string explain_silence() const override;
  std::uint64_t path_digest() const override;
  void retire() override;

  // From TransportWorker::poll(). Each may destroy the link.
  void on_completion(WorkId, const ibv_wc&);
  void on_news(Connected&);
  void on_news(Rejected&);
  void on_news(Broken&);
  void on_news(Unheard&);
  void on_news(Retired&) { events_.on_retired(); }
  bool settle();

 private:
  enum class State : std::uint8_t {
    working,
    ending,   // the connection is over, but frames that arrived before are still delivered
    stopped,  // the queue pair has failed
    ended,    // the runtime knows
    retiring,
  };

  Connection::Owner as_owner(std::string tenant = {}) const {
    return {board_, key_, static_cast<unsigned>(receives_.capacity()), std::move(tenant), domain_};
  }
  void take_data_path();
  void flush_sends();
  void fail(State, Broken);
  template <class Explain>
  [[gnu::noinline]] void fail(State state, Evidence evidence, Explain explain) {
    fail(state, {fault_or_out_of_memory(explain), evidence});
  }
  void check_post(int error);

  Fabric& fabric_;
  LinkHost& host_;
  std::shared_ptr<NoticeBoard> board_;
  LinkEvents& events_;
  const LinkKey key_;
  State state_ = State::working;
  bool heard_ = false;
  const DataPath* path_ = nullptr;
  ReadGuard read_guard_;
  SendQueue sends_;
  boost::circular_buffer<Slice> receives_;  // oldest first, as a queue pair fills them
  std::vector<Slice> early_receives_;       // given before the queue pair was known here
  std::shared_ptr<Connection> connection_;
  std::shared_ptr<ProtectionDomain> domain_;
  std::optional<Broken> failure_;
  std::uint64_t failure_mark_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs
