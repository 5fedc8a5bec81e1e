#include "tests/conformance/tampering.hpp"

#include <deque>

namespace verbline::test {
namespace {

using namespace detail;

ByteVector edited(Bytes bytes, const std::function<void(ByteVector&)>& edit) {
  ByteVector copy(bytes.begin(), bytes.end());
  if (edit) edit(copy);
  return copy;
}

class TamperedEvents final : public LinkEvents {
 public:
  TamperedEvents(LinkEvents& real, Tampering& tampering) : real_(real), tampering_(tampering) {}

  void on_connected(Bytes answer) override { real_.on_connected(edited(answer, tampering_.edit_answer)); }
  void on_rejected(Bytes rejection) override { real_.on_rejected(rejection); }
  void on_frame(Bytes frame) override {
    deaf_ = deaf_ || tampering_.lose_frames;
    if (deaf_) ++tampering_.frames_lost;
    if (deaf_) return;
    const ByteVector arrived = edited(tampering_.cut_frames ? frame.first(1) : frame, tampering_.edit_frame);
    if (!arrived.empty()) real_.on_frame(arrived);
  }
  void on_completed() override { real_.on_completed(); }
  void on_read(unsigned count) override { real_.on_read(count); }
  void on_broken(Fault fault) override { real_.on_broken(std::move(fault)); }
  void on_retired() override { real_.on_retired(); }

 private:
  LinkEvents& real_;
  Tampering& tampering_;
  bool deaf_ = false;
};

class TamperedWorker final : public TransportWorker {
 public:
  TamperedWorker(std::unique_ptr<TransportWorker> real, Tampering& tampering)
      : tampering_(tampering), real_(std::move(real)) {}

  std::unique_ptr<Link> dial(const Target& target, Bytes hello, LinkEvents& events) override {
    tampering_.hellos.add({hello.begin(), hello.end()});
    return real_->dial(target, edited(hello, tampering_.edit_hello),
                       events_.emplace_back(events, tampering_));
  }
  std::unique_ptr<Link> accept(std::unique_ptr<ConnectRequest> request, Bytes answer,
                               std::span<const Slice> receives, LinkEvents& events) override {
    return real_->accept(std::move(request), answer, receives, events_.emplace_back(events, tampering_));
  }
  std::size_t poll() override { return real_->poll(); }
  bool arm() override { return real_->arm(); }

 private:
  Tampering& tampering_;
  std::deque<TamperedEvents> events_;
  std::unique_ptr<TransportWorker> real_;
};

class TamperedTransport final : public Transport {
 public:
  TamperedTransport(std::unique_ptr<Transport> real, std::shared_ptr<Tampering> tampering)
      : tampering_(std::move(tampering)), real_(std::move(real)) {}

  Traits traits() const override { return real_->traits(); }
  std::unique_ptr<Acceptor> listen(const Target& target, OnRequest on_request) override {
    return real_->listen(
        target, [this, on_request = std::move(on_request)](std::unique_ptr<ConnectRequest> request) mutable {
          if (!tampering_->drop_requests) on_request(std::move(request));
        });
  }
  std::vector<std::shared_ptr<ProtectionDomain>> domains() override { return real_->domains(); }
  bool takes_tcp_port(const Target& target) override { return real_->takes_tcp_port(target); }
  std::unique_ptr<TransportWorker> make_worker(Poller& poller) override {
    return std::make_unique<TamperedWorker>(real_->make_worker(poller), *tampering_);
  }

 private:
  std::shared_ptr<Tampering> tampering_;
  std::unique_ptr<Transport> real_;
};

}  // namespace

std::unique_ptr<Transport> tamper_with(std::unique_ptr<Transport> real,
                                       std::shared_ptr<Tampering> tampering) {
  return std::make_unique<TamperedTransport>(std::move(real), std::move(tampering));
}

}  // namespace verbline::test
