#include "transport/verbs/connection.hpp"

#include <algorithm>
#include <cerrno>

#include "base/failure.hpp"
#include "transport/verbs/queues.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {
namespace {

constexpr std::uint8_t kRetries = 6;  // Soft-RoCE takes 7 for "forever"
constexpr int kFirstResolveMs = 100;
constexpr Duration kFirstKeepalivePause = 25ms;  // it doubles
constexpr unsigned kMostKeepalives = 10;
// Begins a rejection that is the transport's own, so that it is not mistaken for a foreign program's silence.
constexpr std::string_view kTurnedAway = "\xffvl-busy";

// librdmacm holds a lock while it waits for ibacm. In a child that was forked meanwhile, nobody will release
// it.
constinit std::atomic<unsigned> questions_to_ibacm{0};
constinit std::atomic<unsigned> generation_of_questions{0};

// An attempt lasts 4.096 us << exponent. Unless the Config says otherwise, all attempts together fit in
// link_timeout. Past about a second, a longer wait would only make each lost packet dearer.
std::uint8_t ack_timeout_exponent(const Config& config) {
  const auto attempt = [](std::uint8_t exponent) { return Duration(4096LL << exponent); };
  if (config.ack_timeout) {
    constexpr std::uint8_t kMost = 31;
    std::uint8_t exponent = 1;  // 0 would mean "forever"
    while (exponent < kMost && attempt(exponent) < *config.ack_timeout) ++exponent;
    return exponent;
  }
  constexpr std::uint8_t kLeast = 10;
  std::uint8_t exponent = 18;
  while (exponent > kLeast && attempt(exponent) * (kRetries + 1) > config.link_timeout) --exponent;
  return exponent;
}

int resolve_timeout_ms(Duration link_timeout) {
  return static_cast<int>(std::clamp<Duration>(link_timeout, 100ms, 60s) / 1ms);
}

unsigned packet_bytes_of(const rdma_cm_id& id) {
  return id.route.num_paths > 0 && id.route.path_rec != nullptr ? bytes_of_mtu(id.route.path_rec->mtu) : 0;
}

}  // namespace

void turn_away_request(rdma_cm_id* id, std::string_view reason) {
  std::array<char, kMaxRejectionBytes> data{};
  std::size_t size = kTurnedAway.copy(data.data(), data.size());
  size += reason.copy(&data[size], data.size() - size);
  (void)rdma_reject(id, data.data(), static_cast<std::uint8_t>(size));  // if this fails, the peer has gone
}

// What the action throws fails the link.
template <class Action>
void Connection::attempt(Action action) try {
  action();
} catch (const Failure& failure) {
  fail(fault_or_out_of_memory([&] { return failure.fault(); }));
} catch (const std::bad_alloc&) {
  fail(out_of_memory_fault());
}

std::string Connection::explain_silence() const {
  const Step step = step_.load(std::memory_order_acquire);
  if (step == Step::starting)
    return "this host was still opening its RDMA devices; check its load, and see dmesg";
  if (step == Step::resolving_address) return host_silent(peer_).sentence();
  if (step == Step::resolving_path) return path_unresolved(peer_).sentence();
  if (step == Step::requesting) return request_unanswered(peer_).sentence() + suspicion_;
  const DataPath* path = data_path();
  if (path == nullptr) return "";
  std::string words = packets_lost(path->facts.device, path->facts.packet_bytes).sentence();
  add_mtu_mismatch(words, path->facts);
  return words + suspicion_;
}

void Connection::dial(Owner owner, ByteVector hello) {
  owner_ = std::move(owner);
  hello_ = std::move(hello);
  dialled_ = true;
  attempt([this] {
    fabric_.open();
    if (peer_.is_loopback() || peer_.is_wildcard()) return fail(resolution_fault(ENODEV));
    // The kernel would take such a source for "any", or refuse it without a reason.
    const bool has_source = from_.family() != AF_UNSPEC;
    if (has_source && (from_.is_loopback() || from_.is_wildcard() || from_.family() != peer_.family()))
      return fail(resolution_fault(ENODEV));
    resolve_address();
  });
}

// The kernel overlooks an ARP reply that comes before it has queued the request, and then looks again only
// when the wait ends. So the time allowed is spent in waits that begin short.
void Connection::resolve_address() {
  const int left = resolve_timeout_ms(fabric_.context.config.link_timeout) - resolving_ms_;
  if (left <= 0) return fail(resolution_fault(ETIMEDOUT));
  const int wait = std::min(std::max(kFirstResolveMs, resolving_ms_), left);
  resolving_ms_ += wait;
  id_ = fabric_.channel.make_id(*this);
  self_ = shared_from_this();
  set_traffic_class(id_.get(), fabric_.context.config);
  step_ = Step::resolving_address;
  // With no source given, the route picks the device and the GID, for a peer on this host too.
  const SocketAddress source = from_.with_port(0);
  sockaddr* const from = source.family() != AF_UNSPEC ? raw(source) : nullptr;
  if (in_librdmacm([&] { return rdma_resolve_addr(id_.get(), from, raw(peer_), wait); }) != 0)
    fail(resolution_fault(errno));
}

std::shared_ptr<ProtectionDomain> Connection::take_request(const CmEvent& request) try {
  id_.reset(request.id);
  self_ = shared_from_this();
  CmChannel::hand_over(id_.get(), *this);
  step_ = Step::requested;
  join_device();
  // irdma reports only the second number, and gives 1 for a peer that will not read.
  const bool half_reported = device_->traits().iwarp && request.reads_served == 0 && request.reads_issued > 1;
  agree_on_reads(half_reported ? request.reads_issued : request.reads_served, request.reads_issued);
  return device_->domain();
} catch (const std::exception& error) {
  if_memory_allows([&] { fabric_.context.log.warn({}, "cannot take an RDMA connection: {}", error.what()); });
  turn_away(error.what());
  return nullptr;
}

void Connection::accept(Owner owner, const ByteVector& answer, std::span<const Slice> receives) try {
  owner_ = std::move(owner);
  set_ack_timeout();
  create_queue_pair();
  check_mtu();
  if (const int error = post_receives(path_.qp, owner_.key, receives))
    throw Failure(post_fault(error, path_.facts));
  start_queue_pair();
  // The first frame can overtake the rest of the handshake.
  published_.store(true, std::memory_order_release);
  rdma_conn_param terms = parameters(answer);
  if (rdma_accept(id_.get(), &terms) == 0) return;
  fail(fault_or_out_of_memory([error = errno] { return setup_fault("accept the connection", error); }));
} catch (const std::exception& error) {
  turn_away_request(id_.get(), error.what());
  attempt([] { throw; });
}

void Connection::reject(Bytes rejection) {
  // If this fails, the peer has already gone.
  const auto size = static_cast<std::uint8_t>(std::min(rejection.size(), kMaxRejectionBytes));
  (void)rdma_reject(id_.get(), rejection.data(), size);
  close();
}

void Connection::turn_away(std::string_view reason) {
  turn_away_request(id_.get(), reason);
  close();
}

void Connection::retire() {
  retiring_ = true;
  if (is_idle()) return close();
  lingering_ = true;
  fabric_.linger(for_lingering_, peer_);
  // Until it is established, the link has lent it no memory and need not wait.
  if (step_ == Step::established) return;
  tell(Retired{}, std::move(for_retired_));
  owner_ = {};
}

void Connection::on_cm_event(CmEvent& event) {
  if (event.type != RDMA_CM_EVENT_ADDR_CHANGE) answer_due_ = false;
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL && id_->verbs != nullptr) {
    attempt([this] { fail(removal_fault(ibv_get_device_name(id_->verbs->device)), Evidence::cause); });
    fabric_.devices.remove(id_->verbs);
  }
  if (retiring_) return close_if_idle();
  if (!failed_) attempt([&] { advance(event); });
}

void Connection::advance(CmEvent& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED: return on_address_resolved();
    case RDMA_CM_EVENT_ROUTE_RESOLVED: return on_path_resolved();
    case RDMA_CM_EVENT_CONNECT_RESPONSE: return on_answered(event);
    case RDMA_CM_EVENT_ESTABLISHED: return on_established(event);
    case RDMA_CM_EVENT_REJECTED: return on_rejected(event);
    case RDMA_CM_EVENT_DISCONNECTED: return fail(ending_fault());
    case RDMA_CM_EVENT_ADDR_ERROR:
      return event.status == -ETIMEDOUT ? resolve_address() : fail(resolution_fault(-event.status));
    case RDMA_CM_EVENT_ROUTE_ERROR: return fail(resolution_fault(-event.status));
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_CONNECT_ERROR:
      return fail(dialled_ ? request_fault(-event.status) : disconnect_fault());
    case RDMA_CM_EVENT_ADDR_CHANGE:
      return fail(
          {Cause::transfer_error, Errc::unreachable, "the bonded interface failed over to another port"});
    default: return;
  }
}

void Connection::on_async_event(const AsyncEvent& event) {
  if (!qp_) return;
  const bool ours = event.qp == qp_->get() || event.queue == &qp_->queue() ||
                    (event.port != 0 && event.port == id_->port_num);
  if (!ours) return;
  if (event.type != IBV_EVENT_COMM_EST)
    return attempt([&] { fail(async_fault(event.type, path_.facts.device), Evidence::cause); });
  // Data overtook the last message of the handshake. This fails if that has arrived since.
  if (!in_connect_) (void)rdma_notify(id_.get(), IBV_EVENT_COMM_EST);
}

void Connection::on_device_removed() {
  attempt([this] { fail(removal_fault(device_->traits().name), Evidence::cause); });
}

void Connection::on_address_resolved() {
  step_ = Step::starting;
  join_device();
  set_ack_timeout();
  step_ = Step::resolving_path;
  const int timeout = resolve_timeout_ms(fabric_.context.config.link_timeout);
  if (fabric_.has_ibacm() && !device_->traits().iwarp) return ask_ibacm(timeout);
  if (in_librdmacm([&] { return rdma_resolve_route(id_.get(), timeout); }) != 0)
    fail(resolution_fault(errno));
}

// librdmacm asks that daemon first and waits for it, by default up to 6 s. Neither other links nor fork()
// may.
void Connection::ask_ibacm(int timeout_ms) {
  if (questions_to_ibacm != 0 && generation_of_questions != fork_generation)
    return fail(forked_during_look_up().fault());
  if (fabric_.too_many_linger_for(peer_)) return fail(path_unresolved(peer_).fault());
  generation_of_questions = fork_generation;
  fabric_.thread.offload(
      [this, timeout_ms] {
        ++questions_to_ibacm;
        look_up_error_ = rdma_resolve_route(id_.get(), timeout_ms) == 0 ? 0 : errno;
        --questions_to_ibacm;
      },
      [self = shared_from_this()] { self->on_ibacm_answered(); });
  in_look_up_ = true;
}

void Connection::on_ibacm_answered() {
  in_look_up_ = false;
  if (retiring_) return close_if_idle();
  if (look_up_error_ != 0) attempt([this] { fail(resolution_fault(look_up_error_)); });
}

void Connection::on_path_resolved() {
  step_ = Step::requesting;
  if (fabric_.too_many_linger_for(peer_)) return fail(request_unanswered(peer_).fault());
  create_queue_pair();
  auto connect = [id = id_.get(), terms = parameters(hello_)]() mutable {
    return rdma_connect(id, &terms) == 0 ? 0 : errno;
  };
  if (!device_->traits().iwarp) return on_request_sent(connect());
  // Soft-iWARP blocks through TCP's handshake, for minutes if the host is silent.
  fabric_.thread.offload([this, connect]() mutable { connect_error_ = connect(); },
                         [self = shared_from_this()] { self->on_request_sent(self->connect_error_); });
  in_connect_ = answer_due_ = true;
}

void Connection::on_request_sent(int error) {
  in_connect_ = false;
  if (error != 0) answer_due_ = false;
  if (retiring_) return close_if_idle();
  if (error != 0) attempt([&] { fail(request_fault(error)); });
}

// On InfiniBand and RoCE, the dialler has the handshake's last word.
void Connection::on_answered(CmEvent& event) {
  agree_on_reads(event.reads_served, event.reads_issued);
  start_queue_pair();
  if (rdma_establish(id_.get()) != 0) return fail(disconnect_fault());
  on_established(event);
}

void Connection::on_established(CmEvent& event) {
  step_ = Step::established;
  established_at_ = fabric_.context.platform.now();
  if (!dialled_) return;
  // erdma reports neither number. If the peer really will not read, it offers no memory and asks for frames.
  const bool reported = event.reads_served != 0 || event.reads_issued != 0;
  if (device_->traits().iwarp && reported) agree_on_reads(event.reads_served, event.reads_issued);
  published_.store(true, std::memory_order_release);
  tell(Connected{{event.private_data.begin(), event.private_data.end()}});
  if (device_->traits().soft_iwarp) send_keepalive_later();
}

// Soft-iWARP answers a request before it watches the socket for frames (siw_cm.c, siw_accept). A first frame
// that comes in between lies unread until another packet follows.
void Connection::send_keepalive_later() {
  if (keepalives_ < kMostKeepalives)
    fabric_.thread.start_timer(keepalive_, kFirstKeepalivePause * (1 << keepalives_++));
}

void Connection::send_keepalive() {
  if (heard_.load(std::memory_order_relaxed) || failed_ || retiring_) return;
  send_keepalive_later();
  if_memory_allows([this] { tell(Unheard{}); });
}

void Connection::on_rejected(CmEvent& event) {
  if (!dialled_ || step_ == Step::established) return fail(disconnect_fault());
  const std::string_view data = chars_of(event.private_data);
  if (data.starts_with(kTurnedAway)) {
    const std::string_view reason = data.substr(kTurnedAway.size(), data.find('\0') - kTurnedAway.size());
    return fail(disconnect_fault("the peer took no connection: " + printable(reason)));
  }
  // InfiniBand and RoCE pad private data, so none at all arrives as zeros. Where nobody listens, irdma hands
  // our own hello back.
  const bool is_echo = !hello_.empty() && data.starts_with(chars_of(hello_));
  const bool has_reason = !is_echo && data.find_first_not_of('\0') != std::string_view::npos;
  if (!has_reason || !may_be_programs_rejection(event.status))
    return fail(rejection_fault(event.status, peer_));
  failed_ = true;
  tell(Rejected{{event.private_data.begin(), event.private_data.end()}});
}

// A peer whose MTU is too small for our packets can only hang up, so an early end is all that a dialler sees.
Fault Connection::ending_fault() const {
  const bool early =
      fabric_.context.platform.now() < after(established_at_, fabric_.context.config.link_timeout);
  return dialled_ && early ? early_disconnect_fault(path_.facts) : disconnect_fault();
}

Fault Connection::resolution_fault(int error) {
  const bool routed = from_.family() == AF_UNSPEC;
  const Route route = routed ? this_host().route_to(peer_) : Route{};
  const auto examine = [&](const HostReport& host) {
    return routed ? dial_problem(host, peer_, route) : source_problem(host, peer_, from_);
  };
  auto problem = examine(fabric_.host());
  // These errors have a cause on this host, which a report from before it arose does not show.
  const bool local = error == ENODEV || error == ENETDOWN || error == EADDRNOTAVAIL;
  if (local && !problem) problem = examine(fabric_.fresh_host());
  if (problem) return problem->fault();
  if (error == ENOMEM || error == ENODEV)
    return setup_fault(fmt::format("find a device for {}", peer_.host()), error);
  if (!routed && error == ENETUNREACH) return no_route_from(from_, peer_).fault();
  return (step_ == Step::resolving_path ? path_unresolved(peer_) : host_silent(peer_)).fault();
}

Fault Connection::request_fault(int error) {
  const bool iwarp = device_->traits().iwarp;
  if (error == ECONNREFUSED) return nobody_listening(peer_, iwarp).fault();
  if (error == EHOSTUNREACH || error == ENETUNREACH || error == ENETDOWN) return resolution_fault(error);
  if (error == ETIMEDOUT) return request_unanswered(peer_).fault();
  if (error == EAFNOSUPPORT) return ipv4_only(peer_).fault();
  // TCP connected, but the answer was not iWARP's.
  if (iwarp && error == EINVAL && !device_->removed()) return foreign_listener(peer_).fault();
  return setup_fault("connect", error);
}

void Connection::join_device() {
  device_ = &fabric_.devices.of(id_.get());
  device_->attach(*this);
  if (const auto problem = subnet_problem(fabric_.last_host(), SocketAddress(rdma_get_local_addr(id_.get()))))
    suspicion_ = "; also, " + problem->sentence();
  reads_served_ = reads_issued_ = fabric_.context.config.remote_read ? kMaxReads : 0;
  agree_on_reads(device_->traits().reads_served, device_->traits().reads_issued);
}

// Where the option is unknown, the runtime's own deadline still holds.
void Connection::set_ack_timeout() {
  if (device_->traits().iwarp) return;
  (void)set_option(id_.get(), RDMA_OPTION_ID_ACK_TIMEOUT, ack_timeout_exponent(fabric_.context.config));
}

void Connection::join_domain() try {
  std::shared_ptr<ProtectionDomain> wanted = std::move(owner_.domain);
  if (!wanted)
    wanted = owner_.tenant.empty() ? device_->domain() : device_->domain()->for_tenant(owner_.tenant);
  const auto domain = std::static_pointer_cast<VerbsDomain>(wanted);
  if (!domain->add_user()) throw Error(Errc::unreachable, "its protection domain had just been given up");
  domain_ = domain;
} catch (const Error& error) {
  throw Failure({Cause::no_resources, error.errc(), error.what()});
}

void Connection::create_queue_pair() {
  join_domain();
  qp_ = device_->create_queue_pair(owner_.board, domain_->pd(), owner_.depth);
  qp_->prepare(id_.get());
  const DeviceTraits& traits = device_->traits();
  path_.qp = qp_->get();
  path_.queue = &qp_->queue();
  path_.depth = qp_->shape().depth;
  path_.inline_bytes = qp_->shape().inline_bytes;
  path_.domain = domain_;
  path_.facts = {traits.name, traits.iwarp ? 0 : packet_bytes_of(*id_), traits.iwarp};
  // Soft-iWARP lends an unsignalled frame's pages to TCP, which may still send them after a later completion.
  path_.signal_each = traits.soft_iwarp;
  path_.guard_reads = traits.soft_roce && path_.facts.packet_bytes != 0;
}

void Connection::start_queue_pair() {
  qp_->start(id_.get(), {reads_served_, reads_issued_, fabric_.context.config.traffic_class});
}

// On RoCE the dialler's MTU sets the size of packets both ways, and no kernel checks it against the
// acceptor's. Small messages still pass, so the link is not refused.
void Connection::check_mtu() {
  if (path_.facts.iwarp) return;
  path_.facts.packet_limit = device_->packet_limit(id_->port_num);
  if (!path_.facts.mtu_too_small()) return;
  fabric_.context.log.warn("RDMA MTU", "large messages to and from {} will fail: {}", peer_.host(),
                           mtu_mismatch(path_.facts));
}

rdma_conn_param Connection::parameters(Bytes private_data) const {
  rdma_conn_param terms{};
  terms.private_data = private_data.data();
  terms.private_data_len = static_cast<std::uint8_t>(private_data.size());
  terms.responder_resources = reads_served_;
  terms.initiator_depth = reads_issued_;
  terms.qp_num = path_.qp->qp_num;
  terms.retry_count = kRetries;
  terms.rnr_retry_count = 0;  // credits rule a missing receive out, and retries would hide a mistake in them
  return terms;
}

// READs go both ways or neither, so that the two ends of a link agree on can_read().
void Connection::agree_on_reads(std::uint8_t served, std::uint8_t issued) {
  reads_served_ = std::min(reads_served_, served);
  reads_issued_ = std::min(reads_issued_, issued);
  path_.can_read = reads_served_ > 0 && reads_issued_ > 0;
  if (!path_.can_read) reads_served_ = reads_issued_ = 0;
}

void Connection::fail(Fault fault, Evidence evidence) noexcept {
  failed_ = true;
  if (retiring_) return;
  tell(Broken{std::move(fault), evidence}, std::move(for_broken_));
  if_memory_allows([this] { for_broken_ = {}; });  // a later fault may say more
}

void Connection::tell(decltype(LinkNotice::news) news, Spare<Notice>&& place) noexcept {
  if (owner_.board) owner_.board->post(LinkNotice{owner_.key, std::move(news)}, std::move(place));
}

void Connection::destroy_queue_pair() {
  if (!qp_) return;
  qp_->stop();
  windows_.close();  // Soft-RoCE would wait for them before it destroys their queue pair
  // On iWARP this would wait for the peer, and the error state has closed the connection anyway.
  if (!device_->traits().iwarp) (void)rdma_disconnect(id_.get());
  const int error = std::exchange(qp_, nullptr)->destroy();
  if (error != 0 && error != EIO && !device_->removed()) {  // EIO may come before the news of a removal
    if_memory_allows(
        [&] { fabric_.context.log.write(LogLevel::error, setup_fault("destroy a queue pair", error).text); });
  }
}

void Connection::close_if_idle() {
  if (is_idle()) close();
}

void Connection::close() {
  const std::shared_ptr<Connection> alive = std::move(self_);
  keepalive_.unlink();
  destroy_queue_pair();
  if (domain_) std::exchange(domain_, nullptr)->remove_user();
  tell(Retired{}, std::move(for_retired_));
  id_.reset();
  if (lingering_) fabric_.stop_lingering(peer_);
  if (device_ != nullptr) std::exchange(device_, nullptr)->detach(*this);
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs
