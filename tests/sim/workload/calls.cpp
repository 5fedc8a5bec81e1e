#include "tests/sim/workload/calls.hpp"

#include <stdexcept>

namespace verbline::sim {

Service::Service(Process& home, std::string name, const MailboxOptions& options)
    : home_(home), name_(std::move(name)), options_(options) {
  open();
}

void Service::open() {
  registration_ = home_.runtime().serve<Parcel, std::string>(
      name_, [this](Incoming& request) { handle(request); }, options_);
}

void Service::pause_for(Duration time) {
  if (pauses_++ == 0) registration_.pause();
  home_.act(time, [this] {
    if (--pauses_ == 0) registration_.resume();
  });
}

void Service::batch(std::size_t requests) {
  batch_size_ = requests;
  if (batch_.size() < batch_size_) return;
  batch_size_ = 0;
  for (Batched& held : std::exchange(batch_, {})) answer(held.request, held.label, held.plan);
}

void Service::close() {
  closed_ = true;
  registration_ = {};
}

void Service::handle(Incoming& request) {
  const Label label = label_of(bytes_of(request->note)).value_or(Label{~0U, 0});
  const auto client = std::find_if(clients_.begin(), clients_.end(),
                                   [&](const Client* known) { return known->id() == label.stream; });
  require(client != clients_.end() && label.number < (*client)->calls().size(), name_,
          " got a request that nobody sent");
  Client::Call& call = (*client)->calls()[label.number];
  const std::string what = fmt::format("call {} of client {}", label.number, label.stream);
  home_.world().note("serve", label.stream, label.number);
  ++call.runs;
  require(call.runs <= (call.plan.idempotent ? 3 : 1), what, " ran ", call.runs, " times");
  call.ran_at = &home_;
  require(!call.error || call.error->may_have_run(), what,
          " ran after may_have_run() said that it never would");
  require(is_intact(*request, label, call.plan.request_bytes), what, " arrived damaged");
  require(request.metadata() == call.plan.metadata, what, " has other metadata than was given");
  require(request.remaining() - 2 * Platform::kCoarseLag <= call.plan.timeout, what,
          " has more time remaining than it was given");
  if (batch_size_ != 0) {
    batch_.push_back({std::move(request), label, call.plan});
    return batch(batch_size_);
  }
  if (call.plan.thinking == 0s) {
    if (call.plan.answer == Answer::raise) throw std::runtime_error("the handler gave up");
    return answer(request, label, call.plan);
  }
  std::stop_token token;
  {
    const Shield shield;
    token = request.stop_token();
  }
  home_.act(call.plan.thinking, [this, kept = std::move(request), label, &call, token]() mutable {
    require(is_intact(*kept, label, call.plan.request_bytes), "a request changed while its handler kept it");
    const State state = kept.sender().state();
    require(!token.stop_requested() || call.ended || call.plan.timeout < 1h || closed_ ||
                call.plan.idempotent || call.cancelled_at != kNever ||
                (state != State::connected && state != State::recovering),
            "a handler was told to stop while its caller still waited");
    answer(kept, label, call.plan);
  });
}

void Service::answer(Incoming& request, Label label, const CallPlan& plan) {
  if (plan.answer == Answer::reply) request.reply(text_payload(label, plan.reply_bytes));
  if (plan.answer == Answer::fail) request.fail("the service says no");
}

Client::Client(std::uint32_t id, Process& home, const Endpoint& endpoint, Service& service)
    : id_(id),
      home_(home),
      endpoint_(endpoint),
      service_(&service),
      caller_(endpoint.caller<Parcel, std::string>(service.name())) {
  service.attach(*this);
  pump_when_writable();
}

Client::Client(std::uint32_t id, Process& home, const Group& group, const std::string& service)
    : id_(id), home_(home), caller_(group.caller<Parcel, std::string>(service)) {
  pump_when_writable();
}

void Client::pump_when_writable() {
  caller_.on_writable([this] {
    full_ = false;
    pump();
  });
}

void Client::offer(const CallPlan& plan) {
  offers_.push_back(plan);
  pump();
}

Label Client::begin(CallPlan plan) {
  // The successor of a server that has ended may have any limit. A group's members have that of its client.
  const Process& server = service_ != nullptr ? service_->home() : home_;
  const std::size_t theirs = server.running() ? server.config().max_message_bytes : 1000;
  const std::size_t limit = std::min(home_.config().max_message_bytes, theirs);
  plan.request_bytes = std::clamp(plan.request_bytes, sizeof(Label), limit - 100);
  calls_.push_back({plan, home_.world().now(), after(home_.world().now(), plan.timeout)});
  ++in_flight_;
  return {id_, static_cast<std::uint32_t>(calls_.size() - 1)};
}

Parcel Client::request_for(Label label) {
  Call& call = calls_[label.number];
  Parcel parcel = make_parcel(home_, label, call.plan.request_bytes);
  if (!home_.world().random().one_in(4)) call.lent = parcel.body;
  return parcel;
}

// A call that is turned away gives its number to the next, which the same action may then not cancel.
CallOptions Client::options_for(Label label) {
  Call& call = calls_[label.number];
  CallOptions options{call.plan.timeout, call.plan.metadata, {}, call.plan.affinity, call.plan.idempotent};
  if (call.plan.cancel_after == forever) return options;
  call.stop = std::make_shared<std::stop_source>();
  options.stop = call.stop->get_token();
  home_.act(call.plan.cancel_after, [this, label, source = std::weak_ptr(call.stop)] {
    if (source.expired()) return;
    calls_[label.number].cancelled_at = home_.world().now();
    source.lock()->request_stop();
  });
  return options;
}

// A Caller whose service was missing needs a new channel, and there may be no room for one.
SendResult Client::try_call(Label label) try {
  return caller_.try_call(request_for(label), options_for(label), [this, label](Message<std::string>& reply) {
    end(label, reply ? &*reply : nullptr, reply ? nullptr : &reply.error());
  });
} catch (const Error& error) {
  require(error.errc() == Errc::out_of_memory && home_.config().max_channels < Config().max_channels,
          "try_call threw: ", error.what());
  return SendResult::closed;
}

void Client::pump() {
  const Shield shield;
  while (!offers_.empty() && !full_) {
    const Label label = begin(offers_.front());
    const SendResult result = try_call(label);
    full_ = result == SendResult::full;
    if (!full_) offers_.pop_front();
    if (result == SendResult::sent) continue;
    calls_.pop_back();
    --in_flight_;
  }
}

void Client::call_blocking(const CallPlan& wanted) {
  const std::optional<Error> refusal = caller_.error();
  if (refusal && refusal->errc() != Errc::mailbox_closed && refusal->errc() != Errc::no_such_mailbox) return;
  home_.block_in([&] {
    const Label label = begin(wanted);
    try {
      const std::string reply = caller_.call(request_for(label), options_for(label));
      end(label, &reply, nullptr);
    } catch (const Error& error) {
      end(label, nullptr, &error);
    }
  });
}

void Client::drop_caller() {
  offers_.clear();
  full_ = false;
  dropped_ = true;
  caller_ = {};
}

void Client::end(Label label, const std::string* reply, const Error* error) {
  const Shield shield;
  Call& call = calls_[label.number];
  const TimePoint now = home_.world().now();
  const std::string what = fmt::format("call {} of client {}", label.number, id_);
  home_.world().note("answer", id_, label.number);
  require(!std::exchange(call.ended, true), what, " ended twice");
  require(now <= after(call.deadline, patience), what, " ended ", now - call.deadline, " after its deadline");
  require(now <= after(call.cancelled_at, patience), what, " outlasted its cancel by ",
          now - call.cancelled_at);
  --in_flight_;
  std::fill_n(call.lent.data(), call.lent.size(), std::byte{0xcc});
  call.lent = {};
  if (reply != nullptr) {
    require(call.runs != 0 && call.plan.answer == Answer::reply, what, " has a reply that was never given");
    return require(is_payload(bytes_of(*reply), label, call.plan.reply_bytes), what,
                   " has a damaged reply, or another's");
  }
  call.error = *error;
  require(error->errc() != Errc::cancelled || call.cancelled_at != kNever, what, " was cancelled by nobody");
  require(call.runs == 0 || error->may_have_run(), what,
          " ran, but may_have_run() is false: ", error->what());
  if (error->errc() == Errc::remote_error) {
    require(call.runs != 0 && (call.plan.answer != Answer::reply || !call.ran_at->running()), what,
            " failed: ", error->what());
  }
  const bool endpoint_timed_out =
      endpoint_.state() != State::connected && endpoint_.state() != State::recovering;
  require(error->errc() != Errc::timed_out || now >= call.deadline || endpoint_timed_out, what,
          " timed out early");
  if (on_failure) on_failure(call);
}

}  // namespace verbline::sim
