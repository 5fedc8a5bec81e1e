#include <map>

#include "base/text.hpp"
#include "runtime/runtime_core.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

class Exposition {
 public:
  using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;

  // Unless `runtime` is empty, every sample has it as a last label.
  explicit Exposition(std::string_view runtime) : runtime_(runtime) {}

  void family(std::string_view name, std::string_view help, std::string_view type = {}) {
    name_ = fmt::format("verbline_{}", name);
    if (type.empty()) type = name.ends_with("_total") ? "counter" : "gauge";
    out_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, type);
  }

  template <class Number>
  void single(std::string_view name, std::string_view help, Number value) {
    family(name, help);
    sample({}, value);
  }

  template <class Number>
  void sample(std::string_view label, std::string_view label_value, Number value) {
    sample({{label, label_value}}, value);
  }

  template <class Number>
  void sample(Labels labels, Number value, std::string_view suffix = {}) {
    std::vector<std::string> pairs;
    for (const auto& [label, text] : labels)
      pairs.push_back(fmt::format("{}={}", label, string_literal(text)));
    if (!runtime_.empty()) pairs.push_back("runtime=" + string_literal(runtime_));
    out_ += fmt::format("{}{}{} {}\n", name_, suffix,
                        pairs.empty() ? "" : fmt::format("{{{}}}", fmt::join(pairs, ",")), value);
  }

  std::string take() { return std::move(out_); }

 private:
  std::string_view runtime_;
  std::string name_;
  std::string out_;
};

template <class Pick>
std::uint64_t sum_over_loops(const EndpointTable& endpoints, Pick pick) {
  std::uint64_t total = 0;
  for (const auto& worker : endpoints.workers()) total += std::invoke(pick, worker->loop().counters).get();
  return total;
}

void add_traffic(Exposition& out, const EndpointTable& endpoints) {
  const auto sum = [&](Counter Counters::*counter) { return sum_over_loops(endpoints, counter); };
  out.single("messages_sent_total", "Messages put on the wire, not counting replays.",
             sum(&Counters::messages_sent));
  out.single("messages_received_total", "Messages accepted by a mailbox.", sum(&Counters::messages_received));
  out.single("sent_bytes_total", "Bytes of the messages sent.", sum(&Counters::bytes_sent));
  out.single("received_bytes_total", "Bytes of the messages received.", sum(&Counters::bytes_received));
  out.single("frames_sent_total", "Frames posted, with status frames and replays.",
             sum(&Counters::frames_sent));
  out.single("frames_received_total", "Frames received.", sum(&Counters::frames_received));
  out.single("frames_replayed_total", "Frames posted again after a recovery.",
             sum(&Counters::frames_replayed));
  out.single("bad_tags_total", "Encrypted frames that had been changed on their way. Each broke its link.",
             sum(&Counters::bad_tags));
  out.single("doorbells_total", "Batches of frames handed to a link.", sum(&Counters::doorbells));
  out.family("credit_stalls_total", "Times that data had to wait for credit.");
  out.sample("level", "link", sum(&Counters::link_credit_stalls));
  out.sample("level", "channel", sum(&Counters::channel_credit_stalls));
  out.family("large_transfers_total",
             "Large messages received; resumed ones were meant for READ and finished by chunks.");
  out.sample("via", "read", sum(&Counters::transfers_read));
  out.sample("via", "chunks", sum(&Counters::transfers_chunked));
  out.sample("via", "resumed", sum(&Counters::transfers_resumed));
}

void add_endpoints(Exposition& out, const EndpointTable& endpoints) {
  out.single("endpoints", "Endpoints that have not ended.", endpoints.size());
  out.family("endpoint_states", "Endpoints that have not ended, by their state.");
  std::map<State, std::size_t> states;
  for (const auto& each : endpoints.all())
    if (each->is_listed()) ++states[each->fact(&EndpointCore::Facts::state)];
  for (const State state : {State::connecting, State::connected, State::recovering, State::closing})
    out.sample("state", to_string(state), states[state]);
  out.single("endpoints_failed_total", "Endpoints that have failed.",
             sum_over_loops(endpoints, &Counters::endpoints_failed));
  out.family("recoveries_total", "Broken links that were replaced, by what broke them.");
  constexpr std::array<std::string_view, 6> kNames{"disconnected", "transfer_error", "device_removed",
                                                   "silence",      "replaced",       "other"};
  std::array<std::uint64_t, kNames.size()> counts{};
  for (std::size_t cause = 0; cause < kCauses; ++cause) {
    counts[std::min(cause, counts.size() - 1)] += sum_over_loops(
        endpoints, [&](const Counters& counters) -> const Counter& { return counters.recoveries[cause]; });
  }
  for (std::size_t cause = 0; cause < counts.size(); ++cause)
    out.sample("cause", kNames[cause], counts[cause]);
}

struct CallTotals {
  void add(const CallLedger::Account& account) {
    succeeded += account.succeeded.get();
    served += account.served.get() + account.served_by_workers;
    nanoseconds += account.nanoseconds.get();
    for (std::size_t index = 0; index < buckets.size(); ++index)
      buckets[index] += account.buckets[index].get();
    for (std::size_t index = 0; index < failures.size(); ++index) failures[index] += account.failures[index];
  }
  bool was_called() const { return succeeded != 0 || any_of(failures, std::identity()); }

  std::uint64_t succeeded = 0, served = 0, nanoseconds = 0;
  std::array<std::uint64_t, CallLedger::kBuckets.size() + 1> buckets{};
  std::array<std::uint64_t, CallLedger::kFailures> failures{};
};

void add_call_times(Exposition& out, const std::string& service, const CallTotals& totals) {
  std::uint64_t below = 0;
  for (std::size_t index = 0; index < totals.buckets.size(); ++index) {
    const std::string bound =
        index < CallLedger::kBuckets.size()
            ? fmt::to_string(std::chrono::duration<double>(CallLedger::kBuckets[index]).count())
            : "+Inf";
    out.sample({{"service", service}, {"le", bound}}, below += totals.buckets[index], "_bucket");
  }
  out.sample({{"service", service}}, static_cast<double>(totals.nanoseconds) / 1e9, "_sum");
  out.sample({{"service", service}}, below, "_count");
}

void add_calls(Exposition& out, const CallLedger& ledger) {
  std::map<std::string, CallTotals> services;  // two names can have one printable form
  ledger.for_each([&](const std::string& service, const CallLedger::Account& account) {
    services[printable(service)].add(account);
  });

  out.family("served_calls_total", "Calls that have reached a service of this runtime.");
  for (const auto& [service, totals] : services)
    if (totals.served != 0) out.sample("service", service, totals.served);

  std::erase_if(services, [](const auto& each) { return !each.second.was_called(); });
  out.family("calls_total",
             "Calls that this side made, by how they ended; a moved one went on to another member.");
  for (const auto& [service, totals] : services) {
    out.sample({{"service", service}, {"outcome", "succeeded"}}, totals.succeeded);
    for (std::size_t index = 0; index < totals.failures.size(); ++index)
      out.sample({{"service", service}, {"outcome", CallLedger::kFailureNames[index]}},
                 totals.failures[index]);
  }
  out.family("call_seconds", "Time from a call to its answer; of calls that come fast, a sample is timed.",
             "histogram");
  for (const auto& [service, totals] : services) add_call_times(out, service, totals);
}

void add_transports(Exposition& out, const EndpointTable& endpoints) {
  const auto add = [&](std::string_view label, Scheme scheme, auto member) {
    out.sample(label, scheme_name(scheme),
               sum_over_loops(endpoints, [&](const Counters& counters) -> const Counter& {
                 return (counters.*member)[static_cast<std::size_t>(scheme)];
               }));
  };
  out.family("transport_endpoints", "Endpoints that have not ended, by the transport of their latest link.");
  for (const Scheme scheme : {Scheme::shm, Scheme::rdma, Scheme::tcp})
    add("transport", scheme, &Counters::endpoints_over);
  out.family("transport_moves_total", "Times that an endpoint has gone on over another transport.");
  for (const Scheme scheme : {Scheme::rdma, Scheme::tcp}) add("to", scheme, &Counters::moves_to);
}

void add_transfers(Exposition& out, const Context& context, const EndpointTable& endpoints) {
  out.family("transfers_total", "Paged transfers that this side began and that have ended.");
  out.sample("outcome", "succeeded", context.transfers.succeeded.load());
  out.sample("outcome", "cancelled", context.transfers.cancelled.load());
  out.sample("outcome", "revoked", context.transfers.revoked.load());
  out.sample("outcome", "failed", context.transfers.failed.load());
  out.family("transfer_bytes_total", "Bytes that paged transfers have put into this side's memory.");
  out.sample("via", "read", sum_over_loops(endpoints, &Counters::paged_bytes_read));
  out.sample("via", "frames", sum_over_loops(endpoints, &Counters::paged_bytes_copied));
  out.single("copy_fallbacks_total", "Transfers and large messages that were copied on an RDMA link.",
             sum_over_loops(endpoints, &Counters::copy_fallbacks));
}

void add_rails(Exposition& out, const RailLedger& ledger) {
  using Account = RailLedger::Account;
  const auto add = [&](std::string_view name, std::string_view help,
                       std::atomic<std::uint64_t> Account::*member) {
    out.family(name, help);
    ledger.for_each([&](const std::string& device, const std::string& peer, const Account& account) {
      out.sample({{"device", printable(device)}, {"peer", peer}}, (account.*member).load());
    });
  };
  add("rail_links", "RDMA links that are up and have been read over.", &Account::links);
  add("rail_read_bytes_total", "Bytes that this side has read over them.", &Account::bytes_read);
  add("rail_failures_total", "Times that one of them broke.", &Account::failures);
}

void add_memory(Exposition& out, const Context& context, const EndpointTable& endpoints) {
  const Budget& budget = *context.budget;
  out.family("pool_bytes", "Memory that the pool has mapped.");
  out.sample("use", "floor", budget.mapped(Use::reserved));
  out.sample("use", "elastic", budget.mapped(Use::shared));
  out.sample("use", "buffers", budget.mapped(Use::buffers) + budget.mapped(Use::allocated));
  out.family("pool_used_bytes", "Pool memory in use.");
  out.sample("use", "floor", sum_over_loops(endpoints, &Counters::reserved_bytes));
  out.sample("use", "elastic", sum_over_loops(endpoints, &Counters::shared_bytes));
  out.sample("use", "buffers", context.buffers->used_bytes());
  out.single("pool_limit_bytes", "The most that the pool may map.",
             budget.max_bytes() + budget.max_allocated_bytes);
  out.single("pinned_bytes", "Memory registered with devices, once for each registration.", budget.pinned());
  out.single("heap_buffer_bytes", "Large messages on the heap because the pool was full.",
             budget.heap_bytes.load());
}

void add_mailboxes(Exposition& out, const EndpointTable& endpoints) {
  // Two names can have one printable form, and must then share a series.
  std::multimap<std::string, std::shared_ptr<MailboxState>> mailboxes;
  for (auto& mailbox : endpoints.directory.all()) {
    if (mailbox->spec().name != kProbeMailbox)
      mailboxes.emplace(printable(mailbox->spec().name), std::move(mailbox));
  }
  const auto add = [&](std::string_view name, std::string_view help, auto member, auto show) {
    out.family(name, help);
    for (auto entry = mailboxes.begin(); entry != mailboxes.end();) {
      const std::string& label = entry->first;
      std::uint64_t total = 0;
      for (; entry != mailboxes.end() && entry->first == label; ++entry)
        total += static_cast<std::uint64_t>(entry->second->stats.*member);
      out.sample("mailbox", label, show(total));
    }
  };
  using Stats = MailboxState::Stats;
  add("mailbox_messages", "Messages accepted and not yet taken.", &Stats::messages, std::identity());
  add("mailbox_bytes", "Bytes of those messages.", &Stats::bytes, std::identity());
  add("mailbox_granted_bytes", "The windows of the mailbox's senders together.", &Stats::granted,
      std::identity());
  add("slowest_handler_seconds", "The longest that one run of the handler took, to a few milliseconds.",
      &Stats::slowest_handler,
      [](std::uint64_t ns) { return fmt::format("{}.{:03}", ns / 1'000'000'000, ns / 1'000'000 % 1000); });
}

}  // namespace

std::string RuntimeCore::metrics() const {
  Exposition out(context->is_named ? std::string_view(context->config.name) : "");
  add_traffic(out, endpoints);
  add_endpoints(out, endpoints);
  add_calls(out, context->calls);
  add_transports(out, endpoints);
  add_transfers(out, *context, endpoints);
  add_rails(out, context->rails);
  add_memory(out, *context, endpoints);
  add_mailboxes(out, endpoints);
  out.single("callback_exceptions_total", "Exceptions that left a callback.",
             context->callback_exceptions.load());
  return out.take();
}

}  // namespace verbline::VERBLINE_ABI::detail
