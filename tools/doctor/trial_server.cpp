#include <thread>

#include "base/time.hpp"
#include "tools/doctor/trial.hpp"
#include "tools/doctor/trial_protocol.hpp"

namespace verbline::doctor {
namespace {

constexpr std::chrono::minutes kWaitForPeer{10};

// Its handlers all run on the one progress thread.
class TrialServer : detail::Immovable {
 public:
  TrialServer(const Config& config, std::string host) : host_(std::move(host)), runtime_(config) {}
  ~TrialServer() { runtime_.shutdown(Duration::zero()); }

  bool serve(const std::string& address, const std::function<void(const std::string&)>& on_listening) {
    const MailboxOptions only_our_peer{.admit = [this](const Endpoint& sender) { return sender == peer(); }};
    const std::array registrations{
        runtime_.serve<bool, Welcome>(kBeginService,
                                      [this](auto& request) { return welcome(request.sender()); },
                                      {.admit = [this](const Endpoint& sender) { return choose(sender); }}),
        runtime_.serve<std::uint64_t, std::uint64_t>(
            kEchoService, [](auto& request) { return *request; }, only_our_peer),
        runtime_.serve<bool, Tally>(
            kTallyService, [this](auto& /*request*/) { return tally_; }, only_our_peer),
        runtime_.on<std::uint64_t>(
            kSmallMailbox, [this](auto& number) { note(*number == tally_.small++); }, only_our_peer),
        runtime_.on<Buffer>(
            kLargeMailbox, [this](auto& /*message*/) { ++tally_.large; }, only_our_peer),
        runtime_.on<Buffer>(
            kCheckedMailbox, [this](auto& message) { check(*message); }, only_our_peer)};
    const Listener listener = runtime_.listen(address);
    on_listening(listener.address());
    return await(kWaitForPeer, [this] { return peer().id() != 0; }) &&
           await(kLongestTrial + kWaitForPeer, [this] { return peer().state() >= State::closed; }) &&
           peer().state() == State::closed;
  }

 private:
  static bool await(Duration limit, const std::function<bool()>& done) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    while (!done() && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return done();
  }

  Endpoint peer() const {
    const std::lock_guard lock(mutex_);
    return peer_;
  }

  bool choose(const Endpoint& sender) {
    const std::lock_guard lock(mutex_);
    if (peer_.id() == 0) peer_ = sender;
    return sender == peer_;
  }

  Welcome welcome(const Endpoint& sender) {
    share_ = sender.share(runtime_.allocate(kArenaBytes), Permit::read_write);
    return {host_, share_.remote()};
  }

  void check(const Buffer& message) {
    const std::uint64_t number = tally_.checked++;
    note(message.size() == checked_bytes(number) && has_pattern(message, number));
  }

  void note(bool is_right) { tally_.wrong += is_right ? 0 : 1; }

  const std::string host_;
  mutable std::mutex mutex_;
  Endpoint peer_;
  Tally tally_;
  Runtime runtime_;
  Share share_;
};

}  // namespace

bool serve_trial(const std::string& address, const Config& config, const std::string& host,
                 const std::function<void(const std::string&)>& on_listening) {
  return TrialServer(config, host).serve(address, on_listening);
}

}  // namespace verbline::doctor
