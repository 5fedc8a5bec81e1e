// lone-pump verbline ADDRESS | ucx | ucx-eager: under callgrind, two ends in one thread bounce one message of
// each size. It dumps a profile for each size, whose title has the size, the messages and the bytes copied.
#include <dlfcn.h>
#include <fmt/core.h>
#include <ucp/api/ucp.h>
#include <valgrind/callgrind.h>

#include <array>
#include <thread>

#include "bench/counts/patience.hpp"
#include "verbline/verbline.hpp"

namespace {

using namespace std::chrono_literals;

constexpr std::array<std::size_t, 4> kSizes{32, 4 << 10, 16 << 10, 64 << 10};
constexpr int kWarmUpMessages = 100;
constexpr int kMessages = 200;

thread_local std::size_t bytes_copied = 0;
// An emulated device takes so long that every timer would fire for every message. So while this is set it
// stands in for the clock, and moves as it would with a NIC.
thread_local std::chrono::nanoseconds slow_clock{};
constexpr auto kTimeOfMessage = 2us;

template <class Function>
Function* of_libc(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

class VerblineEnd {
 public:
  explicit VerblineEnd(std::size_t& received)
      : on_views_(runtime.on<std::string_view>("views", [&](auto& view) { received += view->size(); })),
        on_buffers_(
            runtime.on<verbline::Buffer>("buffers", [&](auto& buffer) { received += buffer->size(); })) {}

  void open(const verbline::Endpoint& endpoint) {
    views_ = endpoint.outbox<std::string_view>("views");
    buffers_ = endpoint.outbox<verbline::Buffer>("buffers");
  }
  void send(std::size_t size) {
    size == memory_.size() ? buffers_.send(memory_)
                           : views_.send({reinterpret_cast<char*>(memory_.data()), size});
  }
  void poll() { runtime.poll(); }

  verbline::Runtime runtime{bench::patient_config()};

 private:
  verbline::Buffer memory_ = runtime.allocate(kSizes.back());
  verbline::Registration on_views_, on_buffers_;
  verbline::Outbox<std::string_view> views_;
  verbline::Outbox<verbline::Buffer> buffers_;
};

void check(ucs_status_t status) {
  if (status != UCS_OK) throw std::runtime_error(ucs_status_string(status));
}

// Active messages from and into registered memory. It lasts until the process ends.
class UcxEnd {
 public:
  UcxEnd(std::size_t& received, bool is_eager) : received_(received) {
    ucp_params_t wanted{};
    wanted.field_mask = UCP_PARAM_FIELD_FEATURES;
    wanted.features = UCP_FEATURE_AM;
    ucp_context_h context = nullptr;
    check(ucp_init(&wanted, nullptr, &context));
    const ucp_worker_params_t single_threaded{};
    check(ucp_worker_create(context, &single_threaded, &worker_));
    ucp_mem_map_params_t map{};
    map.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    map.address = memory_.data();
    map.length = memory_.size();
    check(ucp_mem_map(context, &map, &sending_.memh));
    sending_.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FIELD_FLAGS;
    sending_.flags = is_eager ? UCP_AM_SEND_FLAG_EAGER : 0;
    ucp_am_handler_param_t handler{};
    handler.field_mask =
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.arg = this;
    handler.cb = [](void* self, const void*, std::size_t, void* data, std::size_t size,
                    const ucp_am_recv_param_t* how) {
      return static_cast<UcxEnd*>(self)->take(data, size, (how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0);
    };
    check(ucp_worker_set_am_recv_handler(worker_, &handler));
  }

  void open(const UcxEnd& other) {
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    check(ucp_worker_get_address(other.worker_, &address, &size));
    ucp_ep_params_t peer{};
    peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    peer.address = address;
    check(ucp_ep_create(worker_, &peer, &endpoint_));
  }
  void send(std::size_t size) {
    let_go(ucp_am_send_nbx(endpoint_, 0, nullptr, 0, memory_.data(), size, &sending_));
  }
  void poll() { ucp_worker_progress(worker_); }

 private:
  static void let_go(ucs_status_ptr_t request) {
    UCS_PTR_IS_PTR(request) ? ucp_request_free(request) : check(UCS_PTR_STATUS(request));
  }

  ucs_status_t take(void* data, std::size_t size, bool is_announced) {
    if (!is_announced) return received_ += size, UCS_OK;
    ucp_request_param_t fetching{};
    fetching.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FIELD_CALLBACK |
                            UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    fetching.memh = sending_.memh;
    fetching.user_data = &received_;
    fetching.cb.recv_am = [](void* request, ucs_status_t status, std::size_t bytes, void* received) {
      if (status == UCS_OK) *static_cast<std::size_t*>(received) += bytes;
      ucp_request_free(request);
    };
    ucp_am_recv_data_nbx(worker_, data, &memory_[kSizes.back()], size, &fetching);
    return UCS_INPROGRESS;
  }

  std::size_t& received_;
  std::vector<char> memory_ = std::vector<char>(2 * kSizes.back());
  ucp_worker_h worker_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  ucp_request_param_t sending_{};
};

// The device gets time before each poll, so that hardly any finds nothing. The sender is polled only if the
// message needs that.
template <class End>
void carry(End& from, End& to, std::size_t size, const std::size_t& received) {
  const std::size_t expected = received + size;
  const auto counted = [](auto step) {
    CALLGRIND_TOGGLE_COLLECT;
    step();
    CALLGRIND_TOGGLE_COLLECT;
    std::this_thread::sleep_for(10ms);
  };
  counted([&] { from.send(size); });
  for (int polls = 0; polls < 10'000; ++polls) {
    if (polls > 100 && slow_clock != 0ns) slow_clock += 100us;  // it is waiting for a timer
    counted([&] { (polls % 2 == 0 ? to : from).poll(); });
    if (received == expected) return;
  }
  throw std::runtime_error("a message did not arrive");
}

template <class End>
void count(std::array<End, 2>& ends, const std::size_t& received) {
  const auto bounce = [&](std::size_t size, int messages) {
    for (int message = 0; message < messages; ++message) {
      carry(ends[message % 2], ends[1 - message % 2], size, received);
      if (slow_clock != 0ns) slow_clock += kTimeOfMessage;
    }
  };
  for (const std::size_t size : kSizes) {
    bounce(size, kWarmUpMessages);
    slow_clock = std::chrono::steady_clock::now().time_since_epoch();
    bounce(size, kWarmUpMessages / 10);
    bytes_copied = 0;
    CALLGRIND_ZERO_STATS;
    bounce(size, kMessages);
    const std::string title = fmt::format("{} {} {}", size, kMessages, std::size_t{bytes_copied});
    CALLGRIND_DUMP_STATS_AT(title.c_str());
    slow_clock = {};
  }
}

void count_verbline(const std::string& address) {
  std::size_t received = 0;
  std::array<VerblineEnd, 2> ends{VerblineEnd(received), VerblineEnd(received)};
  const verbline::Listener listener = ends[0].runtime.listen(address);
  ends[1].open(ends[1].runtime.connect(listener.address()));
  carry(ends[1], ends[0], 1, received);
  ends[0].open(ends[0].runtime.endpoints().at(0));
  count(ends, received);
  for (VerblineEnd& end : ends) end.runtime.shutdown(0s);
}

void count_ucx(bool is_eager) {
  std::size_t received = 0;
  std::array<UcxEnd, 2> ends{UcxEnd(received, is_eager), UcxEnd(received, is_eager)};
  ends[0].open(ends[1]);
  ends[1].open(ends[0]);
  count(ends, received);
}

}  // namespace

// These three take the place of libc's, also for the libraries.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] void* memmove(void* to, const void* from,
                                                        std::size_t size) noexcept {
  static auto* const real = of_libc<void*(void*, const void*, std::size_t)>("memmove");
  bytes_copied += size;
  return real(to, from, size);
}

extern "C" [[gnu::visibility("default"), gnu::alias("memmove")]] void* memcpy(void*, const void*,
                                                                              std::size_t) noexcept;

extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock, timespec* time) noexcept {
  static auto* const real = of_libc<int(clockid_t, timespec*)>("clock_gettime");
  if (slow_clock == 0ns || (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE))
    return real(clock, time);
  const auto now = clock == CLOCK_MONOTONIC ? slow_clock : slow_clock - slow_clock % 4ms;
  *time = {now / 1s, (now % 1s).count()};
  return 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

int main(int argc, char** argv) try {
  const std::string_view library = argc > 1 ? argv[1] : "";
  if (argc == 3 ? library != "verbline" : library != "ucx" && library != "ucx-eager")
    throw std::invalid_argument("usage: lone-pump verbline ADDRESS | ucx | ucx-eager");
  argc == 3 ? count_verbline(argv[2]) : count_ucx(library == "ucx-eager");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "lone-pump: %s\n", error.what());
  return 1;
}
