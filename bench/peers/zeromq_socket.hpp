#pragma once
#include <fmt/core.h>
#include <zmq.h>

#include <memory>
#include <stdexcept>

namespace bench {

inline void require(bool succeeded, const char* call) {
  if (!succeeded) throw std::runtime_error(fmt::format("{}: {}", call, zmq_strerror(zmq_errno())));
}

// A ZeroMQ socket with a context of its own. No call on it waits longer than 30 s.
class ZeromqSocket {
 public:
  ZeromqSocket(int type, int high_water_mark) : socket_(zmq_socket(context_.get(), type), zmq_close) {
    constexpr int kPatienceMs = 30'000;
    require(socket_ != nullptr, "zmq_socket");
    for (const int name : {ZMQ_SNDHWM, ZMQ_RCVHWM}) set(name, high_water_mark);
    for (const int name : {ZMQ_SNDTIMEO, ZMQ_RCVTIMEO, ZMQ_LINGER}) set(name, kPatienceMs);
  }

  void* get() const { return socket_.get(); }
  void set(int name, int value) const {
    require(zmq_setsockopt(get(), name, &value, sizeof value) == 0, "zmq_setsockopt");
  }

 private:
  using Handle = std::unique_ptr<void, int (*)(void*)>;

  Handle context_{zmq_ctx_new(), zmq_ctx_term};
  Handle socket_;
};

}  // namespace bench
