#pragma once
#include <stop_token>
#include <string_view>

#include "verbline/detail/encoding/message_batch.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

inline constexpr std::uint64_t kCallHasMetadata = std::uint64_t{1} << 63;  // in a request's id

// A request that is owed an answer.
struct PendingRequest {
  std::uint64_t call = 0;
  Duration patience{};            // what remained of the timeout when it was sent
  Duration sent{};                // on the runtime's clock, and no earlier than it really was
  std::uint64_t cost = 0;         // that it holds of the channel's credit
  std::uint64_t large_bytes = 0;  // and of the mailbox's room for large messages
};

// The serving end of one Caller's channel.
class VERBLINE_API Responder : public Core {
 public:
  PendingRequest
      blank;  // for the batch being handled: when it was sent, and what each holds besides its body

  // A request that was sent with more time than this has some left, as far as was known at the last
  // has_time().
  Duration surely_enough{};
  virtual bool has_time(const PendingRequest&) noexcept = 0;
  // Its call has ended, or it is a piece of the next one's metadata.
  virtual void skip(const PendingRequest&, Bytes body) = 0;
  virtual std::shared_ptr<const Metadata> take_metadata(
      PendingRequest&) noexcept = 0;  // null without the memory for it
  virtual std::stop_token stop_token(const PendingRequest&) = 0;
  virtual void reply(const PendingRequest&, const ErasedValue&) = 0;
  virtual void fail(const PendingRequest&, Errc, std::string_view reason) noexcept = 0;
  virtual void fail_undecoded(const PendingRequest&, Decoded) noexcept = 0;
  virtual void report_exception() noexcept = 0;  // to the log, from a catch block
  virtual Duration remaining(const PendingRequest&) const = 0;
  virtual Endpoint sender() const = 0;
  virtual std::shared_ptr<Responder> share() = 0;
};

// C++ would convert a fraction to a whole number, and anything to a bool, without a word.
template <class Result, class Reply>
constexpr bool can_answer_with() {
  if constexpr (std::is_void_v<Result> ||
                requires { typename std::coroutine_traits<Result>::promise_type; }) {
    return true;
  } else if constexpr (std::is_same_v<Reply, bool> && std::is_scalar_v<Result>) {
    return std::is_same_v<Result, bool>;
  } else {
    return !std::is_void_v<Reply> && std::is_convertible_v<Result, const Sent<Reply>&> &&
           !(std::is_floating_point_v<Result> && std::is_integral_v<Reply>);
  }
}

template <class T, class Reply, class Handler,
          class Stride = std::integral_constant<std::uint32_t, request_stride_of<T>>>
void visit_requests(MessageBatch&, Handler&, Stride = {});

}  // namespace detail

// Move-only; any thread may use it, one at a time. Move it away to answer later: it holds its channel credit
// until then. Dropped unanswered, the call fails with remote_error. reply and fail never wait, and do nothing
// once the call is answered or the caller is gone.
template <class T, class Reply>
class Request {
 public:
  Request() = default;
  [[gnu::always_inline]] Request(const detail::Origin& origin, const detail::PendingRequest& pending,
                                 detail::Decoder bytes)  // for the runtime
      : viewed_(bytes.body), responder_(origin.responder), pending_(pending) {
    detail::Decoded decoded = detail::Decoded::no_memory;
    if ((pending.call & detail::kCallHasMetadata) == 0 || (metadata_ = responder_->take_metadata(pending_)))
        [[likely]]
      decoded = detail::decode_message(bytes, origin.max_decoded_bytes, value_);
    unanswered_ = decoded == detail::Decoded::whole;
    if (!unanswered_) responder_->fail_undecoded(pending_, decoded);
  }

  // NOLINTBEGIN(performance-noexcept-move-constructor): moving a view copies its bytes, which may throw
  Request(Request&& other) noexcept(detail::moves_safely<T>) { take(other); }
  Request& operator=(Request&& other) noexcept(detail::moves_safely<T>) {
    if (this != &other) {
      drop();
      take(other);
    }
    return *this;
  }
  // NOLINTEND(performance-noexcept-move-constructor)
  ~Request() { drop(); }

  explicit operator bool() const { return value_.has_value(); }
  // These throw closed on an empty Request.
  T& operator*() { return checked(*this); }
  const T& operator*() const { return checked(*this); }
  T* operator->() { return &checked(*this); }
  const T* operator->() const { return &checked(*this); }

  // A reply over either side's max_message_bytes fails the call with too_large.
  void reply(const detail::Sent<Reply>& answer) {
    if (!unanswered_) return;
    responder_->reply(pending_, detail::erase_type(answer, detail::measure(answer)));
    unanswered_ = false;
  }
  // Takes over a string or vector above 32 KiB instead of copying it.
  void reply(detail::Sent<Reply>&& answer) requires detail::CanBeTakenOver<Reply> {
    if (!unanswered_) return;
    responder_->reply(pending_, detail::erase_moved(answer));
    unanswered_ = false;
  }
  void reply() requires std::is_void_v<Reply> { reply({}); }
  // The caller gets remote_error, with the first 1,024 bytes of the reason; or timed_out, if no time remains.
  void fail(std::string_view reason) {
    if (unanswered_) responder_->refuse_if_inherited();
    refuse(Errc::remote_error, reason);
  }
  // Until the caller gives up. It counts all the time that the request has waited, but for the path's least
  // delay.
  Duration remaining() const {
    return responder_ != nullptr ? responder_->remaining(pending_) : Duration::zero();
  }
  const Metadata& metadata() const { return metadata_ ? *metadata_ : detail::no_metadata(); }
  // Stops, on a progress thread, when the caller cancels, times out or is gone before the call is answered.
  std::stop_token stop_token() const {
    return unanswered_ ? responder_->stop_token(pending_) : std::stop_token();
  }
  Endpoint sender() const { return responder_ != nullptr ? responder_->sender() : Endpoint(); }

 private:
  friend detail::Inner;
  template <class, class, class Handler, class Stride>
  friend void detail::visit_requests(detail::MessageBatch&, Handler&, Stride);

  template <class Handler>
  [[gnu::always_inline]] void hand_to(Handler& handler) {
    using Result = std::invoke_result_t<Handler&, Request&>;
    detail::refuse_lazy_coroutine<Handler, Request&>();
    static_assert(detail::can_answer_with<std::remove_cvref_t<Result>, Reply>(),
                  "a service's handler must return its Reply type, or nothing");
    if constexpr (std::is_void_v<Reply>) {
      handler(*this);
      reply();
    } else if constexpr (std::is_convertible_v<Result, const detail::Sent<Reply>&>) {
      Result&& result = handler(*this);
      if constexpr (std::is_same_v<Result, Reply> && detail::CanBeTakenOver<Reply>) {
        reply(std::move(result));
      } else if (unanswered_) {
        reply(static_cast<const Reply&>(result));
      }
    } else {
      handler(*this);
    }
  }
  template <class Self>
  static auto& checked(Self& self) {
    if (!self.value_) [[unlikely]]
      detail::throw_error(detail::empty_handle_error());
    return *self.value_;
  }
  void refuse(Errc errc, std::string_view reason) {
    if (std::exchange(unanswered_, false)) responder_->fail(pending_, errc, reason);
  }
  void drop() {
    refuse(Errc::remote_error, "the handler threw or dropped the request without answering");
    if (kept_ && kept_->inherited()) [[unlikely]]
      detail::abandon(std::move(kept_));
  }
  void take(Request& other) {
    viewed_.keep(other.viewed_);
    other.value_ ? void(value_.emplace(std::move(*other.value_))) : value_.reset();
    viewed_.adopt(value_, other.viewed_);
    responder_ = other.responder_;
    kept_ = responder_ != nullptr ? responder_->share() : nullptr;
    pending_ = other.pending_;
    metadata_ = other.metadata_;
    unanswered_ = std::exchange(other.unanswered_, false);
  }

  std::optional<T> value_;
  detail::ViewedBytes<T> viewed_;
  detail::Responder* responder_ = nullptr;
  std::shared_ptr<detail::Responder> kept_;  // only once moved: the handler's own Request borrows
  detail::PendingRequest pending_;
  std::shared_ptr<const Metadata> metadata_;
  bool unanswered_ = false;
};

namespace detail {

template <class T, class Reply, class Handler, class Stride>
void visit_requests(MessageBatch& batch, Handler& handler, Stride stride) {
  Responder& responder = *batch.origin->responder;
  BatchReader reader(batch);
  do {
    Decoder bytes = reader.next(stride);
    PendingRequest pending{0, {}, responder.blank.sent, responder.blank.cost, responder.blank.large_bytes};
    if (batch.attachments == nullptr) pending.cost += bytes.body.size();
    if (bytes.get(&pending.call, sizeof pending.call) &&
        bytes.get(&pending.patience, sizeof pending.patience) &&
        ((pending.patience > responder.surely_enough && !reader.is_at_check()) ||
         responder.has_time(pending))) [[likely]] {
      Request<T, Reply> request(*batch.origin, pending, bytes);
      if (request) request.hand_to(handler);
    } else {
      responder.skip(pending, bytes.body);
    }
  } while (reader.goes_on());
}

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
