#include "transport/verbs/device/device.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/failure.hpp"
#include "transport/verbs/host/faults.hpp"

namespace verbline::inline VERBLINE_ABI::detail::verbs {
namespace {

constexpr std::uint32_t kSoftIwarpVendor = 0x626d74;
constexpr std::uint32_t kSoftRoceVendor = 0xffffff;
// No attribute gives the inline limit. These fill a 256-byte request on mlx5, and fit irdma, bnxt_re, siw and
// i40iw.
constexpr std::array<unsigned, 5> kInlineSteps{220, 96, 80, 48, 0};
// A TransportWorker's queues grow fourfold, since some devices pin them and none has to be able to resize
// one.
constexpr unsigned kFirstQueueEntries = 2047;
constexpr unsigned kLargestQueueEntries = 32767;
constexpr Duration kSweepPeriod = 1s;

// Soft-iWARP's provider (rdma-core 44) takes the mapping offset 0x90000 for an error, so once a context's
// queues fill the space below it no further one can be made. This unused CQ is large enough to lie across
// that offset.
CqHandle cover_bad_offset(ibv_context* context) {
  constexpr int kEntries = 32768;  // of 32 bytes
  return CqHandle(ibv_create_cq(context, kEntries, nullptr, nullptr, 0));
}

DeviceTraits traits_of(ibv_context* context) {
  ibv_device_attr limits{};
  if (const int error = ibv_query_device(context, &limits))
    throw Failure(setup_fault("query the device", error));
  const auto reads = [](int most) { return static_cast<std::uint8_t>(std::clamp<int>(most, 0, kMaxReads)); };
  return {.name = ibv_get_device_name(context->device),
          .iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP,
          .soft_iwarp = limits.vendor_id == kSoftIwarpVendor,
          .soft_roce = limits.vendor_id == kSoftRoceVendor,
          .max_completions = static_cast<unsigned>(limits.max_cqe),
          .reads_served = reads(limits.max_qp_rd_atom),
          .reads_issued = reads(limits.max_qp_init_rd_atom)};
}

}  // namespace

Device::Device(Devices& owner, rdma_cm_id* id)
    : owner_(owner), context_(id->verbs), traits_(traits_of(context_)) {
  hold_context(id);
  if (traits_.soft_iwarp) offset_cover_ = cover_bad_offset(context_);
  domain_ = std::make_shared<VerbsDomain>(context_, traits_);
  if (!make_nonblocking(context_->async_fd) ||
      !owner_.thread.poller().watch(context_->async_fd, EPOLLIN, *this)) {
    throw Failure(setup_fault("watch the device's events", errno));
  }
}

Device::~Device() {
  owner_.thread.poller().unwatch(context_->async_fd, *this);
  queues_.clear();
  domain_->revoke();
}

// librdmacm closes a removed device's context with its last id. An id of our own keeps the context open under
// our objects, and hears of the removal when no link does.
void Device::hold_context(rdma_cm_id* id) {
  anchor_ = owner_.channel.make_id(*this);
  const SocketAddress local = SocketAddress(rdma_get_local_addr(id)).with_port(0);
  if (rdma_bind_addr(anchor_.get(), raw(local)) == 0 && anchor_->verbs == context_) return;
  anchor_.reset();
  all_contexts_.reset(rdma_get_devices(nullptr));
  for (ibv_context** held = all_contexts_.get(); held != nullptr && *held != nullptr; ++held)
    if (*held == context_) return;
  throw Failure(removal_fault(traits_.name));
}

void Device::detach(DeviceUser& user) {
  users_.erase(&user);
  recall_queues_if_unused();
}

Device::QueuePair Device::create_queue_pair(rdma_cm_id* id, const std::shared_ptr<NoticeBoard>& board) {
  if (removed_) throw Failure(removal_fault(traits_.name));
  CompletionQueue& queue = reserve_completions(board);
  int error = 0;
  for (std::size_t step = inline_step_; step < kInlineSteps.size(); ++step) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = queue.get();
    wanted.qp_type = IBV_QPT_RC;
    wanted.cap = {kSendDepth, kReceiveDepth, 1, 1, kInlineSteps[step]};
    if (rdma_create_qp(id, domain_->pd(), &wanted) == 0) {
      if (error == EINVAL) inline_step_ = step;  // a shortage may pass; a limit stays
      return {&queue, std::min(wanted.cap.max_inline_data, kInlineSteps[step])};
    }
    error = errno;
  }
  queue.abandon(kCompletionsPerLink);
  throw Failure(setup_fault(fmt::format("create a queue pair on {}", traits_.name), error));
}

CompletionQueue& Device::reserve_completions(const std::shared_ptr<NoticeBoard>& board) {
  unsigned entries = kFirstQueueEntries;
  for (const LentQueue& lent : queues_) {
    if (lent.board != board) continue;
    if (lent.queue->reserve(kCompletionsPerLink)) return *lent.queue;
    entries = std::min(entries * 4 + 3, kLargestQueueEntries);
  }
  auto queue = std::make_unique<CompletionQueue>(context_, std::min(entries, traits_.max_completions));
  if (!queue->reserve(kCompletionsPerLink)) {
    throw Failure({Cause::unusable, Errc::no_device,
                   fmt::format("the completion queues of {} hold {} entries, and one link needs {}",
                               traits_.name, traits_.max_completions, kCompletionsPerLink)});
  }
  Spare<Notice> place;
  queues_.push_back({board, std::move(queue)});
  board->post(QueueLent{queues_.back().queue.get()}, std::move(place));
  return *queues_.back().queue;
}

void Device::on_async_event(const AsyncEvent& event) {
  if (event.type == IBV_EVENT_PORT_ERR) {
    ibv_port_attr port{};  // the event may be old
    if (ibv_query_port(context_, event.port, &port) == 0 && port.state == IBV_PORT_ACTIVE) return;
  }
  for (const LentQueue& lent : queues_)
    if (lent.queue->get() == event.cq) lent.queue->condemn();
  for (DeviceUser* user : users_) user->on_async_event(event);
}

void Device::remove() {
  if (std::exchange(removed_, true)) return;
  owner_.thread.poller().unwatch(context_->async_fd, *this);
  for (DeviceUser* user : users_) user->on_device_removed();
  recall_queues_if_unused();
  if_memory_allows([this] { owner_.log.write(LogLevel::warning, removal_fault(traits_.name).text); });
}

void Device::recall_queues_if_unused() {
  if (!removed_ || !users_.empty()) return;
  for (LentQueue& lent : queues_) {
    if (const auto board = std::exchange(lent.board, nullptr))
      board->post(QueueRecalled{lent.queue.get()}, std::move(lent.for_recall));
  }
  owner_.reap_soon();
}

bool Device::finished() const {
  const auto lent = [](const LentQueue& entry) { return entry.queue->lent(); };
  return removed_ && users_.empty() && none_of(queues_, lent);
}

void Device::on_cm_event(CmEvent& event) {
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) remove();
}

void Device::on_ready(std::uint32_t /*epoll_events*/) {
  if (!AsyncSubscription::publish_events_of(context_)) remove();
}

Device* Devices::find(const ibv_context* context) const {
  const auto* found = find_if(devices_, [&](const auto& each) { return each->context() == context; });
  return found == nullptr ? nullptr : found->get();
}

Device& Devices::of(rdma_cm_id* id) {
  if (id->verbs == nullptr) throw Failure(setup_fault("use a device without a node GUID", ENODEV));
  if (Device* device = find(id->verbs))
    return device->removed() ? throw Failure(removal_fault(device->traits().name)) : *device;
  if (!subscription_) {
    // A link whose event is lost still ends, by its completions or its silence.
    subscription_.emplace([this](const AsyncEvent& event) {
      if_memory_allows([&] { thread.post([this, event] { on_async_event(event); }); });
    });
  }
  return *devices_.emplace_back(std::make_unique<Device>(*this, id));
}

void Devices::remove(const ibv_context* context) {
  if (Device* device = find(context)) device->remove();
  sweeping_.unlink();
  thread.start_timer(sweeping_, {});
}

void Devices::reap() {
  if (std::erase_if(devices_, [](const auto& device) { return device->finished(); }) > 0)
    release_removed_contexts();
}

void Devices::on_async_event(const AsyncEvent& event) {
  Device* device = find(event.context);
  if (device == nullptr || device->removed()) return;
  if (event.type == IBV_EVENT_DEVICE_FATAL) return device->remove();
  if (event.qp != nullptr || event.cq != nullptr || event.port != 0) device->on_async_event(event);
}

// Some drivers cannot finish a removal while a context is open, and librdmacm closes one only when asked for
// its list. Asking opens every other device too, whose removal nothing would announce: so from then on, keep
// asking.
void Devices::release_removed_contexts() {
  const ContextListHandle refreshed(rdma_get_devices(nullptr));
  thread.start_timer(sweeping_, kSweepPeriod);
}

}  // namespace verbline::detail::verbs
