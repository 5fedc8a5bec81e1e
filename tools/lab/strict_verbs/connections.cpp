// Retells Soft-iWARP's connection events as a personality would.
#include <algorithm>
#include <cerrno>
#include <list>
#include <mutex>
#include <string>

#include "checker.hpp"

namespace strict {
namespace {

// Stands in for an event until it is acknowledged.
struct Retold {
  rdma_cm_event event;
  rdma_cm_event* real;  // null if it is made up
  std::string data;
};

// Soft-iWARP refuses at once, where a NIC sends an event later. To wake the channel for that one, a second id
// resolves the same address.
struct OwedReset {
  rdma_cm_id* dialler;
  rdma_cm_id* bell;
  std::string request;
};

struct Events {
  std::recursive_mutex lock;  // librdmacm calls some of these functions itself
  std::list<Retold> retold;
  std::list<OwedReset> owed;
};
Events& events = *new Events;  // outlives every static destructor that may still call verbs

int really_acknowledge(rdma_cm_event* event) {
  return next<decltype(rdma_ack_cm_event)>("rdma_ack_cm_event")(event);
}
int really_destroy(rdma_cm_id* id) { return next<decltype(rdma_destroy_id)>("rdma_destroy_id")(id); }

std::string private_data_of(const rdma_conn_param& terms) {
  if (terms.private_data == nullptr) return {};
  return {static_cast<const char*>(terms.private_data), terms.private_data_len};
}

// An id without a device is a wildcard.
bool refuses_ipv6(rdma_cm_id* id) {
  if (!playing().first_device_lacks_ipv6 || rdma_get_local_addr(id)->sa_family != AF_INET6) return false;
  if (id->verbs != nullptr && !std::string_view(id->verbs->device->name).ends_with('0')) return false;
  ++totals.refused_ipv6;
  errno = EAFNOSUPPORT;
  return true;
}

bool owe_reset(rdma_cm_id* dialler, const rdma_conn_param& terms) {
  constexpr int kPatienceMs = 1000;
  rdma_cm_id* bell = nullptr;
  if (rdma_create_id(dialler->channel, &bell, nullptr, RDMA_PS_TCP) != 0) return false;
  const std::lock_guard guard(events.lock);
  if (rdma_resolve_addr(bell, nullptr, rdma_get_peer_addr(dialler), kPatienceMs) != 0) {
    really_destroy(bell);
    return false;
  }
  events.owed.push_back({dialler, bell, private_data_of(terms)});
  return true;
}

Retold reset_for(const OwedReset& owed) {
  Retold reset{{}, nullptr, playing().echoes_request ? owed.request : ""};
  reset.event.id = owed.dialler;
  reset.event.event = RDMA_CM_EVENT_REJECTED;
  reset.event.status = -ECONNRESET;
  ++totals.resets;
  totals.echoes += playing().echoes_request ? 1 : 0;
  return reset;
}

void retell_read_depths(rdma_cm_event& event) {
  constexpr std::uint8_t kDeviceLimit = 128;
  rdma_conn_param& terms = event.param.conn;
  const bool request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
  if (request && playing().request_lacks_read_depth) {
    terms.initiator_depth = terms.initiator_depth == 0 ? 1 : kDeviceLimit;
    terms.responder_resources = 0;
    ++totals.hidden_depths;
  } else if ((request || event.event == RDMA_CM_EVENT_ESTABLISHED) && playing().answer_lacks_read_depths) {
    terms.initiator_depth = terms.responder_resources = request ? kDeviceLimit : 0;
    ++totals.hidden_depths;
  }
}

Retold retell(rdma_cm_event* real) {
  Retold told{*real, real, private_data_of(real->param.conn)};
  retell_read_depths(told.event);
  if (real->event == RDMA_CM_EVENT_REJECTED && real->status == -ECONNRESET && playing().rejects_by_refusal) {
    told.event.status = -ECONNREFUSED;
    ++totals.refusals;
  }
  if (playing().pads_private_data && !told.data.empty() && told.data.size() + 4 <= UINT8_MAX) {
    told.data += "\x5a\xa5\x5a\xa5";
    ++totals.padded_events;
  }
  return told;
}

}  // namespace

extern "C" int rdma_listen(rdma_cm_id* id, int backlog) {
  return refuses_ipv6(id) ? -1 : next<decltype(rdma_listen)>("rdma_listen")(id, backlog);
}

extern "C" int rdma_connect(rdma_cm_id* id, rdma_conn_param* terms) {
  if (refuses_ipv6(id)) return -1;
  const int result = next<decltype(rdma_connect)>("rdma_connect")(id, terms);
  if (result == 0 || errno != ECONNREFUSED || !playing().resets_without_listener) return result;
  return owe_reset(id, *terms) ? 0 : (errno = ECONNREFUSED, -1);
}

extern "C" int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  const int result = next<decltype(rdma_get_cm_event)>("rdma_get_cm_event")(channel, event);
  if (result != 0) return result;
  const std::lock_guard guard(events.lock);
  const auto owed = std::ranges::find(events.owed, (*event)->id, &OwedReset::bell);
  if (owed == events.owed.end() && !playing().vendor) return 0;
  Retold& told = events.retold.emplace_back(owed == events.owed.end() ? retell(*event) : reset_for(*owed));
  if (owed != events.owed.end()) {
    really_acknowledge(*event);
    really_destroy(owed->bell);
    events.owed.erase(owed);
  }
  told.event.param.conn.private_data = told.data.empty() ? nullptr : told.data.data();
  told.event.param.conn.private_data_len = static_cast<std::uint8_t>(told.data.size());
  *event = &told.event;
  return 0;
}

extern "C" int rdma_ack_cm_event(rdma_cm_event* event) {
  const std::lock_guard guard(events.lock);
  const auto told = std::ranges::find(events.retold, event, [](Retold& each) { return &each.event; });
  if (told == events.retold.end()) return really_acknowledge(event);
  rdma_cm_event* real = told->real;
  events.retold.erase(told);
  return real == nullptr ? 0 : really_acknowledge(real);
}

extern "C" int rdma_destroy_id(rdma_cm_id* id) {
  std::unique_lock guard(events.lock);
  if (const auto owed = std::ranges::find(events.owed, id, &OwedReset::dialler); owed != events.owed.end()) {
    really_destroy(owed->bell);
    events.owed.erase(owed);
  }
  guard.unlock();
  return really_destroy(id);
}

}  // namespace strict
