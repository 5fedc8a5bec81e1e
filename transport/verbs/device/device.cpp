#include "transport/verbs/device/device.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/failure.hpp"
#include "transport/verbs/host/faults.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {
namespace {

// No attribute gives the inline limit. These fill a 256-byte request on mlx5, and fit irdma, bnxt_re, siw and
// i40iw.
constexpr std::array<unsigned, 5> kInlineSteps{220, 96, 80, 48, 0};
// Each of a TransportWorker's queues is larger than the last, since some devices pin them and none has to be
// able to resize one. They grow fourfold up to the second size, and then twofold as far as the device allows.
constexpr unsigned kFirstQueueEntries = 2047;
constexpr unsigned kUsualQueueEntries = 32767;
static_assert(completions_for(kMaxDepth) <= kUsualQueueEntries);
// A link is deepened only while all queues together stay within this part of what may be pinned.
constexpr std::size_t kPartsOfAllowance = 8;
constexpr Duration kSweepPeriod = 1s;
// A tenant's domain outlasts its last link by one to three of these, so a recovery need not pin again.
constexpr Duration kTenantPeriod = 10s;

// Soft-iWARP's provider (rdma-core 44) takes the mapping offset 0x90000 for an error, so once a context's
// queues fill the space below it no further one can be made. This unused CQ is large enough to lie across
// that offset.
CqHandle cover_bad_offset(ibv_context* context) {
  constexpr int kEntries = 32768;  // of 32 bytes
  return CqHandle(ibv_create_cq(context, kEntries, nullptr, nullptr, 0));
}

}  // namespace

Device::Device(Devices& owner, rdma_cm_id* id) : owner_(owner), shared_context_(id->verbs) {
  hold_shared_context(id);
  if (!context_.open([this] { return ibv_open_device(shared_context_->device); }))
    throw Failure(setup_fault("open the RDMA device", errno));
  traits_ = traits_of(context_.get());
  if (traits_.ignores_inline) inline_step_ = kInlineSteps.size() - 1;
  if (traits_.soft_iwarp) offset_cover_ = cover_bad_offset(context_.get());
  domain_ = std::make_shared<VerbsDomain>(context_.get(), traits_, owner_.queue_bytes);
  if (!make_nonblocking(context_->async_fd) ||
      !owner_.thread.poller().watch(context_->async_fd, EPOLLIN, *this)) {
    throw Failure(setup_fault("watch the device's events", errno));
  }
}

void Device::close() noexcept {
  if (!context_) return;
  owner_.thread.poller().unwatch(context_->async_fd, *this);
  queues_.clear();
  domain_->revoke();
  offset_cover_.reset();
  context_.reset();
}

// librdmacm may free a removed device's context with its last id, and then give another the same address. An
// id of our own prevents that, and hears of the removal when no link does.
void Device::hold_shared_context(rdma_cm_id* id) {
  anchor_ = owner_.channel.make_id(*this);
  const SocketAddress local = SocketAddress(rdma_get_local_addr(id)).with_port(0);
  if (bind_id(anchor_.get(), local) && anchor_->verbs == shared_context_) return;
  anchor_.reset();
  all_contexts_ = list_shared_contexts();
  for (ibv_context** held = all_contexts_.get(); held != nullptr && *held != nullptr; ++held)
    if (*held == shared_context_) return;
  throw Failure(removal_fault(ibv_get_device_name(shared_context_->device)));
}

unsigned Device::packet_limit(std::uint8_t port) const {
  ibv_port_attr attributes{};
  return query_port(context_.get(), port, attributes) == 0 ? bytes_of_mtu(attributes.active_mtu) : 0;
}

void Device::detach(DeviceUser& user) {
  users_.erase(&user);
  if (domain_->has_tenants()) owner_.review_tenants_later();
  recall_unused_queues();
}

// Creation does not say which limit it met, so the inline limit is learnt at the depth that every device has.
std::unique_ptr<QueuePair> Device::create_queue_pair(const std::shared_ptr<NoticeBoard>& board, ibv_pd* pd,
                                                     unsigned depth) {
  if (removed_) throw Failure(removal_fault(traits_.name));
  std::unique_ptr<QueuePair> shallow = inline_step_proven_ ? nullptr : create_shallow(board, pd);
  for (; depth > kFirstDepth; depth /= 2) {
    const QueuePair::Shape shape{depth, shallow ? shallow->shape().inline_bytes : kInlineSteps[inline_step_]};
    try {
      if (auto deep = affords(shape) ? try_create(board, pd, shape) : nullptr) return deep;
    } catch (const Failure&) {  // its CQ could not be had, but a smaller one may
    }
  }
  return shallow ? std::move(shallow) : create_shallow(board, pd);
}

std::unique_ptr<QueuePair> Device::create_shallow(const std::shared_ptr<NoticeBoard>& board, ibv_pd* pd) {
  int error = 0;
  for (std::size_t step = inline_step_; step < kInlineSteps.size(); ++step) {
    if (auto made = try_create(board, pd, {kFirstDepth, kInlineSteps[step]})) {
      // A shortage may pass, but a limit stays. bnxt_re refuses for its limit without setting errno.
      if (error == EINVAL || error == 0) inline_step_ = step;
      inline_step_proven_ |= inline_step_ == step;
      return made;
    }
    error = errno;
  }
  throw Failure(setup_fault(fmt::format("create a queue pair on {}", traits_.name), error));
}

// Null, with errno set, if the device refuses that shape.
std::unique_ptr<QueuePair> Device::try_create(const std::shared_ptr<NoticeBoard>& board, ibv_pd* pd,
                                              QueuePair::Shape shape) {
  CompletionQueue& queue = reserve_completions(board, completions_for(shape.depth));
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = queue.get();
  wanted.qp_type = IBV_QPT_RC;
  wanted.cap = {send_slots(shape.depth), shape.depth, 1, 1, shape.inline_bytes};
  errno = 0;
  QpHandle qp(ibv_create_qp(pd, &wanted));
  const std::size_t pinned = traits_.pins_queues ? shape.pinned_bytes() : 0;
  shape.inline_bytes = std::min(shape.inline_bytes, wanted.cap.max_inline_data);
  try {
    if (qp) return std::make_unique<QueuePair>(std::move(qp), queue, shape, *owner_.queue_bytes, pinned);
  } catch (const std::bad_alloc&) {
    queue.unreserve(completions_for(shape.depth));
    throw;
  }
  queue.unreserve(completions_for(shape.depth));
  return nullptr;
}

bool Device::affords(QueuePair::Shape shape) const {
  const unsigned completions = completions_for(shape.depth);
  if (shape.depth > traits_.max_requests || completions > traits_.max_completions) return false;
  // Depth is of no use beyond the frames that could be pinned for it.
  if (std::size_t{shape.depth} * kFrameBytes > domain_->pin_limit()) return false;
  return affords_queues(shape.pinned_bytes() + completion_queue_bytes(completions));
}

bool Device::affords_queues(std::size_t more_bytes) const {
  return !traits_.pins_queues || *owner_.queue_bytes + more_bytes <= domain_->allowance() / kPartsOfAllowance;
}

// A size beyond the usual one only saves polls, so it is no reason to fail.
std::unique_ptr<CompletionQueue> Device::create_completion_queue(unsigned entries) {
  const auto create = [this](unsigned size) {
    return std::make_unique<CompletionQueue>(context_.get(), traits_, *owner_.queue_bytes, size);
  };
  for (; entries > kUsualQueueEntries; entries = std::max(entries / 2, kUsualQueueEntries)) {
    try {
      if (affords_queues(completion_queue_bytes(entries))) return create(entries);
    } catch (const Failure&) {
    }
  }
  return create(entries);
}

CompletionQueue& Device::reserve_completions(const std::shared_ptr<NoticeBoard>& board, unsigned needed) {
  unsigned entries = kFirstQueueEntries;
  for (const LentQueue& lent : queues_) {
    if (lent.board != board) continue;
    if (lent.queue->reserve(needed)) return *lent.queue;
    entries =
        std::min(entries < kUsualQueueEntries ? entries * 4 + 3 : entries * 2 + 1, traits_.max_completions);
  }
  entries = std::min(std::max(entries, std::bit_ceil(needed + 1) - 1), traits_.max_completions);
  if (entries < needed) {
    throw Failure({Cause::unusable, Errc::no_device,
                   fmt::format("the completion queues of {} hold {} entries, and one link needs {}",
                               traits_.name, traits_.max_completions, needed)});
  }
  Spare<Notice> place;
  queues_.push_back({board, create_completion_queue(entries)});
  CompletionQueue& queue = *queues_.back().queue;
  (void)queue.reserve(needed);
  board->post(QueueLent{&queue}, std::move(place));
  return queue;
}

void Device::condemn(const CompletionQueue* queue) {
  LentQueue* own = find_if(queues_, [&](const LentQueue& lent) { return lent.queue.get() == queue; });
  if (own == nullptr) return;
  own->queue->condemn();
  tell_users({.type = IBV_EVENT_CQ_ERR, .queue = queue});
  recall_unused_queues();
}

void Device::remove() {
  if (std::exchange(removed_, true)) return;
  owner_.thread.poller().unwatch(context_->async_fd, *this);
  for (DeviceUser* user : users_) user->on_device_removed();
  recall_unused_queues();
  if_memory_allows([this] { owner_.log.write(LogLevel::warning, removal_fault(traits_.name).text); });
}

void Device::recall_unused_queues() {
  const bool all = removed_ && users_.empty();
  for (LentQueue& lent : queues_) {
    if (!all && !lent.queue->spent()) continue;
    if (const auto board = std::exchange(lent.board, nullptr))
      board->post(QueueRecalled{lent.queue.get()}, std::move(lent.for_recall));
  }
  if (all) owner_.reap_soon();
}

void Device::reap_queues() {
  std::erase_if(queues_, [](const LentQueue& lent) { return !lent.board && !lent.queue->lent(); });
}

void Device::on_cm_event(CmEvent& event) {
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) remove();
}

// Only this thread destroys what an event names, so the event can be acknowledged first.
void Device::on_ready(std::uint32_t /*epoll_events*/) {
  constexpr int kBatch = 64;
  for (int taken = 0; taken < kBatch && !removed_; ++taken) {
    ibv_async_event event{};
    if (ibv_get_async_event(context_.get(), &event) != 0) {
      if (errno != EAGAIN && errno != EINTR) remove();
      return;
    }
    ibv_ack_async_event(&event);
    on_async_event(event);
  }
}

void Device::on_async_event(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_DEVICE_FATAL: return remove();
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST: return tell_users({.type = event.event_type, .qp = event.element.qp});
    case IBV_EVENT_CQ_ERR: return condemn(static_cast<CompletionQueue*>(event.element.cq->cq_context));
    case IBV_EVENT_PORT_ERR: {
      const auto number = static_cast<std::uint8_t>(event.element.port_num);
      ibv_port_attr port{};  // the event may be old
      if (query_port(context_.get(), number, port) == 0 && port.state == IBV_PORT_ACTIVE) return;
      return tell_users({.type = event.event_type, .port = number});
    }
    default: return;
  }
}

void Device::tell_users(const AsyncEvent& event) {
  for (DeviceUser* user : users_) user->on_async_event(event);
}

Device* Devices::find(const ibv_context* shared) const {
  const auto* found = find_if(devices_, [&](const auto& each) { return each->shared_context() == shared; });
  return found == nullptr ? nullptr : found->get();
}

Device& Devices::of(rdma_cm_id* id) {
  if (id->verbs == nullptr) throw Failure(setup_fault("use a device without a node GUID", ENODEV));
  if (Device* device = find(id->verbs))
    return device->removed() ? throw Failure(removal_fault(device->traits().name)) : *device;
  return *devices_.emplace_back(std::make_unique<Device>(*this, id));
}

std::vector<std::shared_ptr<ProtectionDomain>> Devices::all_domains() {
  struct Deaf final : CmHandler {
    void on_cm_event(CmEvent& /*event*/) override {}
  } deaf;
  std::vector<std::shared_ptr<ProtectionDomain>> domains;
  std::optional<Fault> unusable;
  for (const InterfaceAddress& each : interface_addresses()) {
    if (each.address.is_loopback()) continue;
    const IdHandle id = channel.make_id(deaf);
    try {
      if (bind_id(id.get(), each.address) && id->verbs != nullptr) add_once(domains, of(id.get()).domain());
    } catch (const Failure& failure) {
      unusable = failure.fault();
    }
  }
  if (unusable && domains.empty()) throw Failure(*unusable);
  return domains;
}

void Devices::remove(const ibv_context* shared) {
  if (Device* device = find(shared)) device->remove();
  sweeping_.unlink();
  thread.start_timer(sweeping_, {});
}

void Devices::condemn(const CompletionQueue* queue) {
  for (const auto& device : devices_) device->condemn(queue);
}

void Devices::reap() {
  const auto close_if_finished = [](const std::unique_ptr<Device>& device) {
    device->reap_queues();
    if (!device->finished()) return false;
    device->close();
    SharedContexts::let_go(device->shared_context());
    return true;
  };
  if (std::erase_if(devices_, close_if_finished) > 0) sweep();
}

void Devices::review_tenants_later() { thread.start_timer(reviewing_tenants_, kTenantPeriod); }

// Unpinning an arena can take seconds.
void Devices::review_tenants() {
  for (const auto& device : devices_) {
    if (!device->domain()->has_tenants()) continue;
    review_tenants_later();
    if_memory_allows([&] {
      for (const auto& tenant : device->domain()->give_up_idle_tenants())
        thread.offload([tenant] { tenant->revoke(); }, [] {});
    });
  }
}

void Devices::sweep() {
  shared_contexts_.sweep();
  thread.start_timer(sweeping_, kSweepPeriod);
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs
