#include "tests/sim/workload/handover.hpp"

#include <numeric>

namespace verbline::sim {
namespace {

constexpr std::byte kReused{0xee};  // what a source holds is below 0x80, and a destination begins with zeros

std::size_t area_bytes(const TransferPlan& plan) { return (plan.pages + 1) * plan.page_bytes; }

void fill_source(Random& random, std::span<std::byte> bytes) {
  random.fill(bytes);
  for (std::byte& each : bytes) each &= std::byte{0x7f};
}

// One page is left out on each side. Runs in order can merge.
std::vector<Extent> scatter(Random& random, const TransferPlan& plan, std::size_t area) {
  const auto order = [&] {
    std::vector<std::size_t> pages(plan.pages + 1);
    std::iota(pages.begin(), pages.end(), 0);
    for (std::size_t swaps = random.spread(1, 2 * pages.size()); swaps > 0; --swaps)
      std::swap(random.pick_from(pages), random.pick_from(pages));
    return pages;
  };
  const std::vector<std::size_t> local = order();
  const std::vector<std::size_t> remote = order();
  std::vector<Extent> extents;
  for (std::size_t page = 0; page < plan.pages; ++page) {
    const std::size_t size = random.one_in(16) ? random.below(plan.page_bytes) : plan.page_bytes;
    extents.push_back({local[page] * plan.page_bytes, area + remote[page] * plan.page_bytes, size});
  }
  return extents;
}

}  // namespace

void Handover::Memory::lend(Process& process, std::size_t size, MemoryOptions options) {
  bytes = std::make_shared<ByteVector>(size);
  keeps_buffer_ = process.world().random().one_in(2);
  never_copied = options.pin || !options.cpu_access;
  try {
    buffer = process.runtime().register_memory(
        *bytes, [kept = bytes] {}, options);
  } catch (const Error& error) {
    require(options.pin && error.errc() == Errc::out_of_memory, "register_memory threw: ", error.what());
    lend(process, size, {});
  }
}

void Handover::Memory::take_back() {
  as_freed_ = *bytes;
  require(std::ranges::count(as_freed_, kReused) == 0,
          "bytes were taken from memory that its owner had reused");
  std::ranges::fill(*bytes, kReused);
  if (!keeps_buffer_) buffer = {};
}

void Handover::Memory::check_if_free() const {
  require(!is_free() || all_of(*bytes, [](std::byte each) { return each == kReused; }),
          "a byte changed after its owner was told that the memory is free");
}

Handover::Handover(std::uint32_t id, Process& owner, const Endpoint& endpoint, Process& user,
                   HandoverPlan plan)
    : id_(id), owner_(owner), user_(user), owner_endpoint_(endpoint) {
  const std::string mailbox = fmt::format("handover{}", id);
  auto outbox = endpoint.outbox<RemoteMemory>(mailbox);
  Random& random = owner.world().random();
  std::size_t size = 0;
  for (const TransferPlan& each : plan.transfers) {
    runs_.push_back({each, size, scatter(random, each, size)});
    size += area_bytes(each);
  }
  shared_.lend(owner, size, plan.memory);
  for (const Run& run : runs_)
    if (!run.plan.writes)
      fill_source(random, std::span(*shared_.bytes).subspan(run.area, area_bytes(run.plan)));
  share_ = endpoint.share(shared_.buffer, Permit::read_write);
  handler_ = user.runtime().on<RemoteMemory>(mailbox, [this](Message<RemoteMemory>& message) {
    const Shield shield;
    if (message) begin(message.sender(), *message);
  });
  (void)outbox.try_send(share_.remote());
  if (plan.revoke_after != forever) owner.act(plan.revoke_after, [this] { revoke(); });
}

void Handover::begin(const Endpoint& endpoint, const RemoteMemory& remote) {
  user_endpoint_ = endpoint;
  remote_ = remote;
  for (Run& run : runs_) {
    run.local.lend(user_, area_bytes(run.plan), run.plan.memory);
    if (run.plan.writes) fill_source(user_.world().random(), *run.local.bytes);
  }
  for (std::size_t index = 0; index < runs_.size(); ++index)
    if (!runs_[index].plan.follows) start(index);
}

void Handover::start(std::size_t transfer) {
  Run& run = runs_[transfer];
  run.began_after_revoke = revoked_at_ != kNever;
  run.transfer = run.plan.writes ? user_endpoint_.write(run.local.buffer, remote_, run.extents)
                                 : user_endpoint_.read(run.local.buffer, remote_, run.extents);
  run.transfer.on_done([this, transfer](const std::optional<Error>& error) {
    const Shield shield;
    end(transfer, error);
    if (transfer + 1 < runs_.size() && runs_[transfer + 1].plan.follows) start(transfer + 1);
  });
  if (run.plan.cancel_after != forever && !run.ended)
    user_.act(run.plan.cancel_after, [this, transfer] { cancel(transfer); });
}

void Handover::cancel(std::size_t transfer) {
  Run& run = runs_[transfer];
  run.cancelled_at = std::min(run.cancelled_at, user_.world().now());
  run.transfer.cancel();
}

void Handover::revoke() {
  if (revoked_at_ != kNever || share_.remote().size() == 0) return;
  revoked_at_ = owner_.world().now();
  share_.revoke([this] {
    const Shield shield;
    owner_.world().note("revoked", id_);
    require(!shared_.is_free(), "a revoke was done twice");
    check_in_time(revoked_at_, "a revoke");
    shared_.take_back();
  });
}

void Handover::check_in_time(TimePoint asked_at, std::string_view what) const {
  const TimePoint now = owner_.world().now();
  require(now <= after(asked_at, owner_.config().link_timeout + 1s + patience), what, " of handover ", id_,
          " gave the memory back only after ", now - asked_at);
}

void Handover::end(std::size_t transfer, const std::optional<Error>& error) {
  Run& run = runs_[transfer];
  user_.world().note(error ? "transfer failed" : "transferred", id_, transfer);
  require(!std::exchange(run.ended, true) && run.transfer.done(), "a transfer ended twice, or is not done()");
  run.error = error;
  check_in_time(run.cancelled_at, "a cancel");
  has_outwaited_reads_ |= user_.world().now() >= after(run.cancelled_at, user_.config().link_timeout);
  run.local.take_back();
  if (error && error->errc() == Errc::cancelled && run.plan.writes) run.as_cancelled = area_of(run);
  if (error) return;
  require(!run.began_after_revoke, "a transfer that began after a revoke succeeded");
  check_bytes(run);
}

ByteVector Handover::area_of(const Run& run) const {
  const Bytes area = Bytes(shared_.last_contents()).subspan(run.area, area_bytes(run.plan));
  return {area.begin(), area.end()};
}

void Handover::check_bytes(const Run& run) const {
  const Bytes local = run.local.last_contents();
  const Bytes remote = Bytes(shared_.last_contents()).subspan(run.area, local.size());
  ByteVector expected(local.size());
  for (const Extent& extent : run.extents) {
    const std::size_t in_area = extent.remote - run.area;
    std::ranges::copy(
        run.plan.writes ? local.subspan(extent.local, extent.size) : remote.subspan(in_area, extent.size),
        &expected[run.plan.writes ? in_area : extent.local]);
  }
  require(std::memcmp(expected.data(), (run.plan.writes ? remote : local).data(), expected.size()) == 0,
          "a transfer succeeded with wrong bytes, in handover ", id_);
}

bool Handover::settled() const {
  return (revoked_at_ == kNever || shared_.is_free()) && (!has_begun() || all_of(runs_, &Run::ended));
}

bool Handover::all_succeeded() const {
  return all_of(runs_, [](const Run& run) { return run.ended && !run.error; });
}

bool Handover::may_have_cost_a_link() const {
  return has_outwaited_reads_ || (revoked_at_ != kNever && std::ranges::count_if(runs_, [](const Run& run) {
                                                             return !run.plan.writes;
                                                           }) >= 2);
}

void Handover::check_failures_have_causes(bool undisturbed) const {
  if (owner_endpoint_.state() != State::connected || user_endpoint_.state() != State::connected) return;
  for (const Run& run : runs_) {
    if (!run.error) continue;
    const Errc errc = run.error->errc();
    const bool never_copied = shared_.never_copied || run.local.never_copied;
    const bool has_cause = (errc == Errc::cancelled && run.cancelled_at != kNever) ||
                           (errc == Errc::revoked && revoked_at_ != kNever) ||
                           (never_copied && (errc == Errc::unsupported || errc == Errc::out_of_memory ||
                                             errc == Errc::no_device)) ||
                           (errc == Errc::out_of_memory && AllocationFaults::have_struck()) ||
                           (errc == Errc::unreachable && !undisturbed);
    require(has_cause, "a transfer of handover ", id_, " failed without cause: ", run.error->what());
  }
}

void Handover::check_free_memory() const {
  shared_.check_if_free();
  for (const Run& run : runs_) {
    run.local.check_if_free();
    require(run.as_cancelled.empty() || run.as_cancelled == area_of(run),
            "the destination changed after its write had ended as cancelled");
  }
}

void Handover::drop_handles() {
  handler_ = {};
  share_ = {};
  shared_.buffer = {};
  for (Run& run : runs_) run.local.buffer = {};
}

}  // namespace verbline::sim
