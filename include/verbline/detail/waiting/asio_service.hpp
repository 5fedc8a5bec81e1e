// Serves calls by Asio coroutines.
#pragma once
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "verbline/detail/waiting/asio_context.hpp"
#include "verbline/request.hpp"

#ifdef BOOST_ASIO_HAS_CO_AWAIT
namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// The coroutines of one service that wait for a request, since co_spawn costs several calls. They are for the
// thread of an AsioDriver.
class IdleWorkers final : public AsioWaits::Member {
 public:
  static constexpr std::size_t kMost = 1024;

  void join(AsioWaits& waits) {
    if (std::exchange(joined_, true)) return;
    waits.add(*this);
    waits_ = &waits;
  }
  void close() noexcept {
    if (waits_ != nullptr) waits_->remove(*this);
    on_shutdown();
  }

  bool has_room() const { return waits_ != nullptr && idle_.size() < kMost; }
  auto wait() {
    const auto park = [this](Resume&& resume) { idle_.push_back(std::move(resume)); };
    return asio::async_initiate<const Token&, void()>(park, asio::use_awaitable);
  }
  bool resume_one() {
    if (idle_.empty()) return false;
    Resume resume = std::move(idle_.back());
    idle_.pop_back();
    resume();
    return true;
  }

 private:
  using Token = asio::use_awaitable_t<>;
  using Resume = asio::async_result<Token, void()>::handler_type;

  void on_shutdown() noexcept override {
    waits_ = nullptr;
    idle_.clear();
  }

  bool joined_ = false;
  AsioWaits* waits_ = nullptr;  // while it is listed there
  std::vector<Resume> idle_;
};

// A handler for serve().
template <class T, class Reply, class Coroutine>
class CoroutineService {
 public:
  CoroutineService(asio::any_io_executor executor, Coroutine&& coroutine)
      : executor_(std::move(executor)), shared_(std::make_shared<Shared>(std::move(coroutine))) {
    if (const PlainExecutor* plain = plain_in(executor_)) waits_ = &AsioWaits::of(*plain);
  }
  CoroutineService(CoroutineService&&) noexcept = default;
  CoroutineService& operator=(CoroutineService&&) = delete;
  ~CoroutineService() {
    if (shared_) shared_->idle.close();
  }

  void operator()(Request<T, Reply>& request) {
    const bool driven = waits_ != nullptr && DriverTurn::of(*waits_) != nullptr;
    if (driven) {
      shared_->next = &request;
      if (shared_->idle.resume_one())
        return request.fail("no memory to keep the request");  // if it is still here
      shared_->idle.join(*waits_);
    }
    asio::co_spawn(executor_, work(shared_, std::move(request), driven), asio::detached);
  }

 private:
  struct Shared {
    explicit Shared(Coroutine&& given) : coroutine(std::move(given)) {}
    const Coroutine coroutine;
    IdleWorkers idle;
    Request<T, Reply>* next = nullptr;
  };

  static asio::awaitable<void> work(std::shared_ptr<Shared> shared, std::optional<Request<T, Reply>> request,
                                    bool may_stay) {
    using Result = typename std::invoke_result_t<const Coroutine&, Request<T, Reply>&>::value_type;
    static_assert(can_answer_with<Result, Reply>(),
                  "a service's coroutine must give its Reply type, or nothing");
    while (true) {
      try {
        if constexpr (std::is_void_v<Result>) {
          co_await shared->coroutine(*request);
          if constexpr (std::is_void_v<Reply>) request->reply();
        } else {
          Result result = co_await shared->coroutine(*request);
          request->reply(std::move(result));
        }
      } catch (...) {  // dropping the request fails its call, as it does for a plain handler
        Inner::report_exception(*request);
      }
      request.reset();
      if (!may_stay || !shared->idle.has_room()) co_return;
      co_await shared->idle.wait();
      request.emplace(std::move(*shared->next));
    }
  }

  asio::any_io_executor executor_;
  AsioWaits* waits_ = nullptr;
  std::shared_ptr<Shared> shared_;
};

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
#endif
