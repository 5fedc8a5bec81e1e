// iceoryx's publishers and subscribers, made lossless. A message is copied once, into a loaned chunk, and
// looked at in place. The serving end runs under `with-roudi`.
#include "bench/pipes/socket.hpp"

extern "C" {
#include <iceoryx_binding_c/log.h>
#include <iceoryx_binding_c/publisher.h>
#include <iceoryx_binding_c/runtime.h>
#include <iceoryx_binding_c/subscriber.h>
}

namespace bench::pipes {
namespace {

class IceoryxPipe {
 public:
  IceoryxPipe(const Options& options, std::uint64_t queue)
      : message_(options.size, kFiller), reads_all_(options.reads_all) {
    const Socket socket(options);
    const char* us = options.serves ? "server" : "client";
    iox_set_loglevel(Iceoryx_LogLevel_Warn);
    iox_runtime_init(us);
    iox_pub_options_t publishing;
    iox_pub_options_init(&publishing);
    publishing.subscriberTooSlowPolicy = ConsumerTooSlowPolicy_WAIT_FOR_CONSUMER;
    publisher_ = iox_pub_init(&publisher_storage_, "bench", "pipe", us, &publishing);
    iox_sub_options_t subscribing;
    iox_sub_options_init(&subscribing);
    subscribing.queueCapacity = std::clamp<std::uint64_t>((16 << 20) / options.size, 1, queue);
    subscribing.queueFullPolicy = QueueFullPolicy_BLOCK_PRODUCER;
    subscriber_ = iox_sub_init(&subscriber_storage_, "bench", "pipe", options.serves ? "client" : "server",
                               &subscribing);
    while (!iox_pub_has_subscribers(publisher_)) continue;
    socket.swap("ready");
  }

  void send(Stamp stamp) {
    void* chunk = nullptr;
    if (iox_pub_loan_chunk(publisher_, &chunk, static_cast<std::uint32_t>(message_.size())) !=
        AllocationResult_SUCCESS)
      throw std::runtime_error("RouDi has no chunk of that size left");
    write_stamp(message_.data(), message_.size(), stamp);
    std::memcpy(chunk, message_.data(), message_.size());
    iox_pub_publish_chunk(publisher_, chunk);
  }

  Stamp receive() {
    const void* chunk = nullptr;
    while (iox_sub_take_chunk(subscriber_, &chunk) != ChunkReceiveResult_SUCCESS) continue;
    const Stamp stamp = look_at(chunk, message_.size(), reads_all_);
    iox_sub_release_chunk(subscriber_, chunk);
    return stamp;
  }

 private:
  std::string message_;
  bool reads_all_;
  iox_pub_storage_t publisher_storage_{};
  iox_sub_storage_t subscriber_storage_{};
  iox_pub_t publisher_ = nullptr;
  iox_sub_t subscriber_ = nullptr;
};

}  // namespace
}  // namespace bench::pipes

int main(int argc, char** argv) {
  using namespace bench::pipes;
  return run_program(argc, argv, "Times iceoryx. A way is the length of the subscriber's queue.",
                     {{"256", way<IceoryxPipe>(256U)}, {"32", way<IceoryxPipe>(32U)}});
}
