// What a pending wait needs of the Asio context that its handler belongs to.
#pragma once
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/associated_executor.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/io_context_strand.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/system_executor.hpp>
#include <boost/intrusive/list.hpp>
#include <mutex>
#include <thread>
#if __has_include(<boost/asio/associated_cancellation_slot.hpp>)
#include <boost/asio/associated_cancellation_slot.hpp>
#define VERBLINE_ASIO_CANCELS 1
#endif

#include "verbline/detail/waiting/thread_slot.hpp"
#include "verbline/message.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

namespace asio = boost::asio;

using PlainExecutor = asio::io_context::executor_type;

// Posting to the others, such as a bare callback's or a future's, would start Asio's own threads.
template <class Executor>
inline constexpr bool has_loop = std::is_same_v<Executor, asio::io_context::strand> ||
                                 (!std::is_same_v<Executor, asio::system_executor> &&
                                  !std::is_same_v<Executor, asio::associated_executor_t<Nothing>> &&
                                  std::is_constructible_v<asio::any_io_executor, Executor>);

inline const PlainExecutor* plain_in(const asio::any_io_executor& executor) {
  return executor.target_type() == typeid(PlainExecutor) ? executor.target<PlainExecutor>() : nullptr;
}

// Looks inside an any_io_executor, which is slow to copy and to use.
template <class Handler, class Use>
[[gnu::always_inline]] inline void with_executor_of(const Handler& handler, const Use& use) {
  const auto executor = asio::get_associated_executor(handler);
  if constexpr (std::is_same_v<decltype(executor), const asio::any_io_executor>) {
    if (const PlainExecutor* plain = plain_in(executor)) return use(*plain);
  }
  use(executor);
}

// Under an AsioDriver a handler runs inside poll(), which would only log what it throws.
template <class Executor, class Work>
void keep_exceptions_for(const Executor& executor, Work work) try {
  work();
} catch (...) {
  asio::post(executor, [thrown = std::current_exception()] { std::rethrow_exception(thrown); });
}

// The waits of one execution context, which must destroy their handlers when it shuts down. Thread-safe.
class AsioWaits : public std::enable_shared_from_this<AsioWaits>, Immovable {
 public:
  struct Member : boost::intrusive::list_base_hook<>, Interface {
    virtual void on_shutdown() noexcept = 0;  // it is no longer listed
  };

  struct Unlist {
    void operator()(Member* member) const {
      waits->remove(*member);
      delete member;
    }
    AsioWaits* waits;
  };
  template <class SomeMember>
  using Listed = std::unique_ptr<SomeMember, Unlist>;

  // The look-up takes a lock. Another context may take the address of one that has shut down.
  template <class Executor>
  static AsioWaits& of(const Executor& executor) {
    auto& last =
        ThreadSlot<std::pair<const asio::execution_context*, std::shared_ptr<AsioWaits>>, Executor>::get();
    asio::execution_context& context = context_of(executor);
    if (last.first == &context && !last.second->shut_down_) return *last.second;
    if constexpr (std::is_same_v<Executor, asio::any_io_executor>) {  // the next may hold a strand
      if (!asio::has_service<Service<Executor>>(context)) asio::make_strand(executor);
    }
    last = {&context, asio::use_service<Service<Executor>>(context).waits};
    return *last.second;
  }

  void add(Member& member) {
    const std::lock_guard lock(mutex_);
    members_.push_back(member);
  }
  void remove(Member& member) {  // not while another thread may shut the context down
    const std::lock_guard lock(mutex_);
    members_.erase(members_.iterator_to(member));
  }
  // The lock holds a shutdown off. There is none if that has begun, and the member is left to it.
  std::unique_lock<std::mutex> remove_unless_shut_down(Member& member) {
    std::unique_lock lock(mutex_);
    if (shut_down_) return {};
    members_.erase(members_.iterator_to(member));
    return lock;
  }
  template <class Use>
  void use_unless_shut_down(Use use) {
    ++users_;
    const auto leave = [](std::atomic<unsigned>* users) { --*users; };
    const std::unique_ptr<std::atomic<unsigned>, decltype(leave)> inside(&users_, leave);
    if (!shut_down_) use();
  }

 private:
  // One for each kind of executor, so that it is made after that one's own service, and shut down before it.
  template <class Executor>
  struct Service final : asio::execution_context::service, Immovable {
    using key_type = Service;
    static inline asio::execution_context::id id;

    explicit Service(asio::execution_context& context) : service(context) {}
    ~Service() override { waits->shut_down(); }  // for waits that the destructors of other handlers began
    void shutdown() override { waits->shut_down(); }
    const std::shared_ptr<AsioWaits> waits = std::make_shared<AsioWaits>();
  };

  static asio::execution_context& context_of(const asio::io_context::strand& strand) {
    return strand.context();
  }
  template <class Executor>
  static asio::execution_context& context_of(const Executor& executor) {
    return asio::query(executor, asio::execution::context);
  }

  // No thread runs the context any more, so only one that is posting to it can be inside.
  void shut_down() {
    std::unique_lock lock(mutex_);
    shut_down_ = true;
    lock.unlock();
    while (users_ != 0) std::this_thread::yield();
    while (!members_.empty()) members_.pop_front_and_dispose([](Member* member) { member->on_shutdown(); });
  }

  std::mutex mutex_;
  boost::intrusive::list<Member> members_;
  std::atomic<unsigned> users_{0};
  std::atomic<bool> shut_down_{false};
};

// One poll by an AsioDriver on a plain executor. Its context is running meanwhile, so a call ends without a
// lock, and leaves its place in the list, its work guard and its memory to the next that begins.
class DriverTurn : Immovable {
 public:
  explicit DriverTurn(AsioWaits* waits) : outer_(std::exchange(current_, this)), spare_(nullptr, {waits}) {}
  ~DriverTurn() { current_ = outer_; }

  static DriverTurn* of(const AsioWaits& waits) {
    return current_ != nullptr && current_->spare_.get_deleter().waits == &waits ? current_ : nullptr;
  }

  template <class Member>
  void keep_spare(Member* listed) {
    spare_.reset(listed);
    spare_kind_ = &kind_of<Member>;
  }
  template <class Member>
  Member* take_spare() {
    return spare_kind_ == &kind_of<Member> ? static_cast<Member*>(spare_.release()) : nullptr;
  }

 private:
  template <class Member>
  static inline char kind_of = 0;  // typeid may confuse the lambdas of two files
  static inline constinit thread_local DriverTurn* current_ = nullptr;

  DriverTurn* const outer_;
  AsioWaits::Listed<AsioWaits::Member> spare_;
  const char* spare_kind_ = nullptr;
};

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
