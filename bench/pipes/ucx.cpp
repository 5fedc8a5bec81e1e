// UCX on work that ucx_perftest does not offer: requests with replies, and the scattered pages of
// `verbline-bench transfer`. The environment chooses its transports.
#include <ucp/api/ucp.h>

#include <deque>

#include "bench/pipes/socket.hpp"
#include "bench/program/pages.hpp"

namespace bench::pipes {
namespace {

void check(ucs_status_t status) {
  if (status != UCS_OK) throw std::runtime_error(ucs_status_string(status));
}

// One worker, connected to that of the other end. It lasts until the process ends.
class Connection {
 public:
  Connection(const Options& options, std::uint64_t features) : socket(options) {
    ucp_params_t wanted{};
    wanted.field_mask = UCP_PARAM_FIELD_FEATURES;
    wanted.features = features;
    check(ucp_init(&wanted, nullptr, &context));
    ucp_worker_params_t single{};
    single.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    single.thread_mode = UCS_THREAD_MODE_SINGLE;
    check(ucp_worker_create(context, &single, &worker));
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    check(ucp_worker_get_address(worker, &address, &size));
    const std::string theirs = socket.swap({reinterpret_cast<const char*>(address), size});
    ucp_ep_params_t peer{};
    peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    peer.address = reinterpret_cast<const ucp_address_t*>(theirs.data());
    check(ucp_ep_create(worker, &peer, &endpoint));
  }

  void await(ucs_status_ptr_t request) const {
    if (!UCS_PTR_IS_PTR(request)) return check(UCS_PTR_STATUS(request));
    while (ucp_request_check_status(request) == UCS_INPROGRESS) ucp_worker_progress(worker);
    check(ucp_request_check_status(request));
    ucp_request_free(request);
  }

  // Works for the other end until that has come here too.
  void meet() const {
    char mark = 0;
    socket.write(&mark, 1);
    while (!socket.is_readable())
      for (int count = 0; count < 1000; ++count) ucp_worker_progress(worker);
    socket.read(&mark, 1);
  }

  const Socket socket;
  ucp_context_h context = nullptr;
  ucp_worker_h worker = nullptr;
  ucp_ep_h endpoint = nullptr;
};

// Eager active messages, looked at where they arrive.
class MessagePipe {
 public:
  explicit MessagePipe(const Options& options)
      : connection_(options, UCP_FEATURE_AM), message_(options.size, kFiller) {
    ucp_am_handler_param_t handler{};
    handler.field_mask =
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.arg = &arrived_;
    handler.cb = [](void* arrived, const void*, std::size_t, void* data, std::size_t size,
                    const ucp_am_recv_param_t*) {
      static_cast<std::deque<Stamp>*>(arrived)->push_back(read_stamp(data, size));
      return UCS_OK;
    };
    check(ucp_worker_set_am_recv_handler(connection_.worker, &handler));
    eager_.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    eager_.flags = UCP_AM_SEND_FLAG_EAGER;
    connection_.meet();
  }

  void send(Stamp stamp) {
    write_stamp(message_.data(), message_.size(), stamp);
    connection_.await(
        ucp_am_send_nbx(connection_.endpoint, 0, nullptr, 0, message_.data(), message_.size(), &eager_));
  }

  Stamp receive() {
    while (arrived_.empty()) ucp_worker_progress(connection_.worker);
    const Stamp stamp = arrived_.front();
    arrived_.pop_front();
    return stamp;
  }

  void finish() const { connection_.meet(); }

 private:
  Connection connection_;
  std::string message_;
  std::deque<Stamp> arrived_;
  ucp_request_param_t eager_{};
};

void time_messages(const Options& options) {
  MessagePipe pipe(options);
  drive(pipe, options);
  pipe.finish();
}

class Pages {
 public:
  // With `registered` the memory is the application's, and else UCX allocates it.
  Pages(const Options& options, bool registered)
      : connection_(options, UCP_FEATURE_RMA),
        layout_{Layout::kUsualPages, options.size, 1},
        own_(registered ? layout_.bytes() : 0) {
    ucp_mem_map_params_t map{};
    map.field_mask =
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    map.address = own_.data();
    map.length = layout_.bytes();
    map.flags = registered ? 0 : UCP_MEM_MAP_ALLOCATE;
    ucp_mem_h memory = nullptr;
    check(ucp_mem_map(connection_.context, &map, &memory));
    ucp_mem_attr_t mapped{};
    mapped.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    check(ucp_mem_query(memory, &mapped));
    local_ = {static_cast<std::byte*>(mapped.address), layout_.bytes()};
    fill_with_noise(local_);
    void* key = nullptr;
    std::size_t size = 0;
    check(ucp_rkey_pack(connection_.context, memory, &key, &size));
    check(ucp_ep_rkey_unpack(connection_.endpoint,
                             connection_.socket.swap({static_cast<char*>(key), size}).data(), &key_));
    remote_ =
        std::stoull(connection_.socket.swap(std::to_string(reinterpret_cast<std::uintptr_t>(local_.data()))));
  }

  void run(const Options& options, bool writes) const {
    if (!options.serves) {
      move_for(options.warmup_seconds, writes);
      const auto start = Clock::now();
      const std::size_t rounds = move_for(options.seconds, writes);
      print_rate("bytes", static_cast<double>(rounds * layout_.bytes()), Clock::now() - start);
    }
    connection_.meet();
    if (options.serves == writes && wrong_pages(local_, layout_, writes) != 0)
      throw std::runtime_error("pages are wrong");
  }

 private:
  std::size_t move_for(double seconds, bool writes) const {
    const ucp_request_param_t plain{};
    std::size_t rounds = 0;
    for (const auto end = Clock::now() + from_seconds(seconds); rounds == 0 || Clock::now() < end; ++rounds) {
      for (const auto& [local, remote, size] : extents_) {
        ucs_status_ptr_t request =
            writes ? ucp_put_nbx(connection_.endpoint, &local_[local], size, remote_ + remote, key_, &plain)
                   : ucp_get_nbx(connection_.endpoint, &local_[local], size, remote_ + remote, key_, &plain);
        UCS_PTR_IS_PTR(request) ? ucp_request_free(request) : check(UCS_PTR_STATUS(request));
      }
      connection_.await(ucp_ep_flush_nbx(connection_.endpoint, &plain));
    }
    return rounds;
  }

  Connection connection_;
  Layout layout_;
  std::vector<verbline::Extent> extents_ = layout_.extents();
  std::vector<std::byte> own_;
  std::span<std::byte> local_;
  std::uint64_t remote_ = 0;
  ucp_rkey_h key_ = nullptr;
};

auto pages(bool writes, bool registered) {
  return [=](const Options& options) { Pages(options, registered).run(options, writes); };
}

}  // namespace
}  // namespace bench::pipes

int main(int argc, char** argv) {
  using namespace bench::pipes;
  return run_program(argc, argv, "Times UCX. For get and put, --size is that of a page.",
                     {{"messages", time_messages},
                      {"get", pages(false, false)},
                      {"put", pages(true, false)},
                      {"get-registered", pages(false, true)},
                      {"put-registered", pages(true, true)}});
}
