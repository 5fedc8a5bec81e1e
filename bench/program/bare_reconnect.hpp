// The yardstick for recovery: the least that rdma_cm needs to replace an RC connection. Protection domain and
// completion queue are kept, no memory is registered and no message is sent. All of it throws on failure.
#pragma once
#include <rdma/rdma_cma.h>

#include <cstdint>
#include <memory>
#include <string>
#include <thread>

namespace bench {

struct BareRelease {
  void operator()(rdma_event_channel*) const;
  void operator()(rdma_addrinfo*) const;
  void operator()(rdma_cm_id*) const;  // with its QP
  void operator()(ibv_pd*) const;
  void operator()(ibv_cq*) const;
};

template <class T>
using Bare = std::unique_ptr<T, BareRelease>;

// What the two ends have in common. Its ids must be destroyed first.
class BareSide {
 public:
  struct Event {
    rdma_cm_event_type type;
    rdma_cm_id* id;
  };

  BareSide();
  Bare<rdma_cm_id> make_id() const;
  void make_queue_pair(rdma_cm_id*);
  bool has_event(int wait_ms) const;
  Event take_event() const;

 private:
  Bare<rdma_event_channel> channel_;
  Bare<ibv_pd> domain_;
  Bare<ibv_cq> queue_;
};

// Accepts on a thread of its own, and keeps one connection at a time.
class BareListener {
 public:
  explicit BareListener(const std::string& host);
  std::uint16_t port() const;

 private:
  void accept_all(const std::stop_token&);

  BareSide side_;
  Bare<rdma_cm_id> listener_;
  std::jthread thread_;
};

class BareDialler {
 public:
  BareDialler(const std::string& host, std::uint16_t port);  // connects
  void reconnect();

 private:
  void expect(rdma_cm_event_type) const;

  BareSide side_;
  Bare<rdma_addrinfo> address_;
  Bare<rdma_cm_id> id_;
};

}  // namespace bench
