#include "tests/sim/swarm/settings.hpp"

#include "tests/support/certificates.hpp"

namespace verbline::sim {
namespace {

constexpr std::size_t kKiB = 1 << 10;
constexpr std::size_t kMiB = 1 << 20;

Fabric any_fabric(Random& random) {
  Fabric fabric;
  fabric.pins_memory = !random.one_in(3);
  fabric.frame_bytes = random.pick<std::uint32_t>({4 * kKiB, 8 * kKiB, 8 * kKiB, 32 * kKiB});
  fabric.wire_frame_bytes =
      fabric.frame_bytes * (fabric.pins_memory ? 1 : random.pick<std::uint32_t>({1, 2, 8}));
  fabric.inline_bytes = random.pick<std::size_t>({0, 64, 512});
  if (random.one_in(3)) fabric.largest_window = random.pick<std::size_t>({0, 64 << 10});
  fabric.latency = random.pick<Duration>({4us, 40us, 1ms});
  fabric.retry_budget = random.pick<Duration>({20ms, 100ms, 400ms});
  fabric.push_rather_than_read = random.pick<std::uint32_t>({0, 128 * kKiB});
  fabric.posts_by_copy = !fabric.pins_memory && random.one_in(2);
  if (fabric.pins_memory && random.one_in(2))
    fabric.tcp_frame_bytes = random.pick<std::uint32_t>({4 * kKiB, 16 * kKiB});
  if (random.one_in(8)) {
    fabric.gigabits_per_second = random.pick({1.0, 100.0});
    fabric.one_way = fabric.latency;
  }
  return fabric;
}

// One serves every host, by each of its names and addresses.
const Tls& certificate_of_all() {
  static const Tls tls = [] {
    std::string names = "DNS:anyone";
    for (int host = 1; host <= 12; ++host) {
      names += fmt::format(",DNS:host{}", host);
      for (int rail = 0; rail < 3; ++rail) names += fmt::format(",IP:10.0.{}.{}", rail, host);
      for (int other = 1; other <= 12; ++other) names += fmt::format(",DNS:host{}.host{}", host, other);
    }
    return test::Authority().issue({names});
  }();
  return tls;
}

}  // namespace

Settings::Settings(std::uint64_t seed) : random_(~seed) {
  fabric = any_fabric(random_);
  rails = random_.pick<std::size_t>({1, 1, 2, 3});
  common.link_timeout = random_.pick<Duration>({100ms, 200ms});
  common.heartbeat = random_.pick<Duration>({100ms, 500ms, 1s});
  longest_storm = random_.pick<Duration>({20ms, 300ms, 1s});
  common.recovery_timeout = longest_storm + common.heartbeat + 8 * common.link_timeout;
  common.connect_timeout = common.recovery_timeout;
  if (random_.one_in(6)) common.secret = "open sesame";
  if (random_.one_in(4)) common.keys = {{"key0", "secret0"}};
  if (random_.one_in(24)) common.tls = certificate_of_all();
  common.encryption = any_encryption();
  if (random_.one_in(6)) common.allow = {"10.0.0.0/30", "10.0.1.0/30", "10.0.2.0/30"};
  allowance_ = random_.one_in(100) ? 8 * kMiB : random_.spread(32 * kKiB, kMiB);
  large_odds_ = random_.pick<std::size_t>({0, 20, 5, 2});
  cramped = random_.one_in(3) && (fabric.frame_bytes <= 8 * kKiB || !fabric.pins_memory);
  has_groups = !cramped && random_.one_in(3);
  if (has_groups) common.allow.clear();
  has_proxies = random_.one_in(5);
  overrides_timeouts_ = random_.one_in(6);
}

Config Settings::config() {
  Config config = common;
  config.threads = random_.pick({0U, 1U, 1U, 2U});
  config.spin = random_.one_in(8) ? 10us : 0us;
  config.remote_read = !random_.one_in(8);
  if (random_.one_in(4)) config.encryption = std::max(config.encryption, any_encryption());
  config.max_rails = random_.pick({1U, 2U, 4U, 4U, 4U});
  if (overrides_timeouts_) {  // an endpoint that went by these would be too hasty or too slow
    config.heartbeat = 1h;
    config.recovery_timeout = random_.pick<Duration>({common.link_timeout, 30s});
  }
  if (has_groups) return config;
  if (cramped) config.max_pool_bytes = random_.pick({kMiB, 2 * kMiB});
  if (random_.one_in(12)) config.max_message_bytes = random_.pick({2 * kKiB, 40 * kKiB});
  if (random_.one_in(20)) config.max_channels = 2;
  if (cramped && random_.one_in(10)) config.max_endpoints = 2;
  return config;
}

Timeouts Settings::timeouts() const {
  return overrides_timeouts_ ? Timeouts{common.link_timeout, common.heartbeat, common.recovery_timeout}
                             : Timeouts{};
}

std::size_t Settings::pin_limit() {
  return cramped ? random_.pick({2 * kMiB, 8 * kMiB, SIZE_MAX}) : random_.pick({8 * kMiB, SIZE_MAX});
}

// Most storms have only a few kinds of fault, so that no kind hides what another would find.
Odds Settings::odds() {
  const auto sometimes = [&](std::size_t low, std::size_t high) {
    return random_.one_in(3) ? random_.spread(low, high) : 0;
  };
  return {.break_link = random_.one_in(4) ? 0 : random_.spread(4, 100),
          .break_first_send = random_.one_in(8) ? random_.spread(1, 4) : 0,
          .lose_handshake = sometimes(2, 10),
          .delay_handshake = sometimes(2, 10),
          .repeat_hello = sometimes(3, 10),
          .delay = sometimes(4, 100),
          .fail_pin = sometimes(1, 8),
          .fail_queue_pair = sometimes(2, 10),
          .fail_lookup = sometimes(1, 4)};
}

MailboxOptions Settings::mailbox_options() {
  MailboxOptions options;
  if (random_.one_in(2)) options.window_bytes = random_.spread(1, 64 * kKiB);
  if (random_.one_in(3))
    options.max_bytes = std::max(options.window_bytes.value_or(256 * kKiB), random_.spread(kKiB, 256 * kKiB));
  return options;
}

SinkPlan Settings::sink_plan() {
  return {.kind = random_.pick({Kind::tick, Kind::text, Kind::buffer, Kind::parcel}),
          .handler = !random_.one_in(3),
          .shared = random_.one_in(2),
          .keeps_buffers = random_.one_in(3),
          .options = mailbox_options()};
}

StreamPlan Settings::stream_plan() {
  StreamPlan plan{.sends_in_callback = random_.one_in(2), .reuses_buffers = random_.one_in(2)};
  if (random_.one_in(3)) plan.options.max_bytes = random_.spread(1, 256 * kKiB);
  return plan;
}

CallPlan Settings::call_plan() {
  return {
      .request_bytes = message_size(),
      .reply_bytes = message_size(),
      .timeout =
          random_.one_in(3) ? random_.spread(1us, 2 * longest_storm) : random_.pick<Duration>({forever, 1h}),
      .thinking = random_.one_in(3) ? random_.spread(1us, longest_storm) : 0us,
      .answer = random_.one_in(6) ? random_.pick({Answer::fail, Answer::drop, Answer::raise}) : Answer::reply,
      .metadata = any_metadata(),
      .cancel_after = random_.one_in(2) ? perhaps_soon() : forever};
}

HandoverPlan Settings::handover_plan() {
  const auto memory = [&] {
    return MemoryOptions{.pin = random_.one_in(8), .cpu_access = !random_.one_in(16)};
  };
  HandoverPlan plan{{}, memory(), perhaps_soon()};
  for (std::size_t count = random_.spread(1, 4); count > 0; --count) {
    const std::size_t pages = random_.spread(1, 300);
    const std::size_t page_bytes = std::min(random_.spread(1, 300 * kKiB), 1 + allowance_ / 2 / pages);
    allowance_ -= std::min(allowance_, pages * page_bytes);
    plan.transfers.push_back({random_.one_in(2), pages, page_bytes, memory(), perhaps_soon()});
    for (std::size_t more = random_.one_in(2) ? random_.spread(1, 60) : 0; more > 0; --more) {
      plan.transfers.push_back({random_.one_in(16), random_.spread(1, 3), random_.spread(1, 2 * kKiB),
                                random_.one_in(8) ? memory() : MemoryOptions{},
                                random_.one_in(8) ? perhaps_soon() : forever, true});
    }
  }
  return plan;
}

TalkPlan Settings::talk_plan() {
  const auto delay = [&] { return random_.one_in(4) ? random_.spread(1us, longest_storm) : 0us; };
  const auto speaker = [&] {
    SpeakerPlan plan{
        {}, delay(), perhaps_soon(), static_cast<SpeakerPlan::Way>(random_.below(3)), random_.one_in(4)};
    for (std::size_t sizes = random_.below(4); sizes > 0; --sizes) {
      const std::size_t size = message_size();
      plan.sizes.insert(plan.sizes.end(), burst_length(size), size);
    }
    return plan;
  };
  return {speaker(), speaker(), any_metadata(), mailbox_options(), delay()};
}

TopicOptions Settings::topic_options() {
  return {.when_slow = random_.pick({WhenSlow::disconnect, WhenSlow::wait, WhenSlow::skip}),
          .max_bytes = random_.one_in(4) ? TopicOptions().max_bytes : random_.spread(kKiB, 128 * kKiB),
          .history = random_.one_in(2) ? 0 : random_.spread(1, 200),
          .patience = random_.spread(100us, longest_storm)};
}

GroupOptions Settings::group_options() {
  return {.balance = random_.pick({Balance::least_busy, Balance::round_robin, Balance::first}),
          .resolve_every = random_.pick<Duration>({common.heartbeat, 5s}),
          .connect = {.timeouts = timeouts()}};
}

Encryption Settings::any_encryption() {
  return random_.pick({Encryption::automatic, Encryption::automatic, Encryption::automatic,
                       Encryption::messages, Encryption::off});
}

Metadata Settings::any_metadata() {
  if (!random_.one_in(4)) return {};
  return {{"trace", std::string(random_.spread(1, 8000), 't')}, {std::to_string(random_.below(1000)), ""}};
}

Duration Settings::perhaps_soon() {
  if (!random_.one_in(3)) return forever;
  return random_.spread(fabric.latency, random_.one_in(4) ? longest_storm : 40 * fabric.latency);
}

std::size_t Settings::any_size() {
  const auto near = [&](std::size_t edge) { return edge - 48 + random_.below(64); };
  if (random_.one_in(large_odds_)) {
    return random_.one_in(4) ? near(kMaxEagerBytes)
                             : random_.spread(kMaxEagerBytes, std::max(allowance_ / 2, 40 * kKiB));
  }
  if (random_.one_in(10)) return near(fabric.frame_bytes);
  return random_.spread(1, random_.one_in(4) ? kMaxEagerBytes : 256) - 1;
}

std::size_t Settings::message_size() {
  const std::size_t size = any_size();
  if (size > allowance_) return size % 64;
  allowance_ -= size;
  return size;
}

std::size_t Settings::burst_length(std::size_t message_size) {
  constexpr std::size_t kMessageCost = 200;  // in bytes that take as long to simulate
  const std::size_t cost = message_size + kMessageCost;
  const std::size_t more = std::min(random_.spread(1, 400) - 1, allowance_ / 3 / cost);
  allowance_ -= more * cost;
  return 1 + more;
}

}  // namespace verbline::sim
