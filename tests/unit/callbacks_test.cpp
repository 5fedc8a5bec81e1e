// When the application's code runs, and what it may see then.
#include <spdlog/sinks/ringbuffer_sink.h>
#include <spdlog/spdlog.h>

#include "runtime/channel/sending/outbox_state.hpp"
#include "runtime/rpc/call_table.hpp"
#include "tests/unit/helpers.hpp"
#include "verbline/runtime.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

TEST_CASE("a Buffer dropped in a protocol step is released after it, and before its message is confirmed") {
  const auto loop =
      std::make_shared<Loop>(std::make_shared<Context>(Config{.threads = 0}, make_system_platform()));
  const auto outbox = std::make_shared<OutboxState>(*loop, nullptr, OutboxState::Spec{"send", 0, {}});
  std::optional<std::uint64_t> confirmed_at_release;
  {
    const Loop::Inside protocol_step(loop.get());
    heap_buffer(1).slice(0, 1, [&] { confirmed_at_release = outbox->confirmed(); });
    outbox->set_confirmed(1, 1);
    outbox->notify_soon();
    CHECK_FALSE(confirmed_at_release);
  }
  loop->poll(0s);
  CHECK(confirmed_at_release == 0U);
  CHECK(outbox->confirmed() == 1);
  loop->dismantle();
}

TEST_CASE("a blocking call can give up while its failure waits behind another callback") {
  CallTable calls;
  REQUIRE(calls.make_room());
  const std::uint64_t id = calls.next_id();
  int runs = 0;
  Completion done = [&](const Outcome&) { ++runs; };
  calls.add(done, kAtOnce, 0);
  calls.fail_where(
      [](const CallTable::Slot&) { return std::make_shared<const Error>(Errc::timed_out, "late"); });
  CallTable::Unanswered disowned = calls.disown(id);
  CallTable::Unanswered failed = calls.take_failed();
  const Origin origin{};
  failed.done({origin, {}});
  CHECK(runs == 0);
  disowned.done({origin, {}});
  CHECK(runs == 1);
  CHECK(calls.empty());
  CHECK_FALSE(static_cast<bool>(calls.disown(id).done));
}

TEST_CASE("a callback that only the shutdown gets to run may destroy its runtime") {
  std::optional<Runtime> runtime(std::in_place,
                                 Config{.threads = 0, .log = [](LogLevel, std::string_view) {}});
  const Endpoint endpoint = runtime->connect("shm://nobody-listens-here");
  auto outbox = endpoint.outbox<int>("numbers");
  endpoint.close(0s);
  while (runtime->metrics().find("\nverbline_endpoints 0") == std::string::npos) runtime->poll(1ms);
  outbox.on_confirmed([&](std::uint64_t) { runtime.reset(); });
  runtime->shutdown();
  CHECK_FALSE(runtime);
}

TEST_CASE("with no Config::log, a warning goes to spdlog's logger") {
  const auto lines = std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(16);
  spdlog::register_logger(std::make_shared<spdlog::logger>("verbline", lines));
  {
    Runtime runtime(Config{.threads = 0});
    runtime.post(0, [] { throw std::runtime_error("a task gave up"); });
    runtime.poll();
  }
  spdlog::drop("verbline");
  CHECK(any_of(lines->last_formatted(),
               [](const std::string& line) { return line.find("a task gave up") != std::string::npos; }));
}

}  // namespace
}  // namespace verbline::VERBLINE_ABI::detail
