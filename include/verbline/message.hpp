#pragma once
#include <memory>
#include <optional>

#include "verbline/detail/encoding/views.hpp"
#include "verbline/endpoint.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

using SharedError = std::shared_ptr<const Error>;

class Responder;

// Where a channel's messages come from.
struct Origin {
  Endpoint sender;
  std::string mailbox;
  std::uint64_t max_decoded_bytes = 0;
  Responder* responder = nullptr;  // if they are requests
  bool replies = false;
  std::uint64_t missed = 0;  // by a subscription, just before this message
};

VERBLINE_API SharedError undecodable_error(const Origin&, Decoded) noexcept;

VERBLINE_API SharedError share(const Error&) noexcept;
VERBLINE_API SharedError no_memory_error() noexcept;
VERBLINE_API const Metadata& no_metadata() noexcept;

}  // namespace detail

// A value, or the reason why there is none. It may be moved away and kept, also past the Runtime.
// Used by one thread at a time; nothing blocks.
template <class T>
class Message {
 public:
  Message() = default;
  // These two are for the runtime.
  [[gnu::always_inline]] Message(const detail::Origin& origin, detail::Decoder bytes)
      : viewed_(bytes.body), lent_origin_(&origin) {
    const detail::Decoded decoded = detail::decode_message(bytes, origin.max_decoded_bytes, value_);
    if (decoded != detail::Decoded::whole) [[unlikely]]
      error_ = detail::undecodable_error(origin, decoded);
  }
  explicit Message(detail::SharedError error, Endpoint sender = {})
      : error_(std::move(error)), sender_(std::move(sender)) {}

  // NOLINTBEGIN(performance-noexcept-move-constructor): moving a view copies its bytes, which may throw
  Message(Message&& other) noexcept(detail::moves_safely<T>) { take(other, std::move(other.value_)); }
  Message& operator=(Message&& other) noexcept(detail::moves_safely<T>) {
    if (this != &other) take(other, std::move(other.value_));
    return *this;
  }
  // NOLINTEND(performance-noexcept-move-constructor)
  Message(const Message& other) requires std::is_copy_constructible_v<T> { take(other, other.value_); }
  Message& operator=(const Message& other) requires std::is_copy_constructible_v<T> {
    if (this != &other) *this = Message(other);
    return *this;
  }
  [[gnu::always_inline]] ~Message() = default;

  explicit operator bool() const { return value_.has_value(); }
  // These throw error() when there is no value.
  T& operator*() { return checked(*this); }
  const T& operator*() const { return checked(*this); }
  T* operator->() { return &checked(*this); }
  const T* operator->() const { return &checked(*this); }

  // When there is no value: timed_out, closed, a failed call's cause, or from decoding it malformed or
  // out_of_memory.
  const Error& error() const { return error_ ? *error_ : detail::empty_handle_error(); }
  Endpoint sender() const { return lent_origin_ != nullptr ? lent_origin_->sender : sender_; }
  // How many messages of its topic this subscription has missed just before this one.
  std::uint64_t missed() const { return lent_origin_ != nullptr ? lent_origin_->missed : missed_; }

 private:
  template <class Value>
  void take(const Message& other, Value&& value) {
    viewed_.keep(other.viewed_);
    value ? void(value_.emplace(*std::forward<Value>(value))) : value_.reset();
    viewed_.adopt(value_, other.viewed_);
    error_ = other.error_;
    sender_ = other.sender();
    missed_ = other.missed();
    lent_origin_ = nullptr;
  }

  template <class Self>
  [[gnu::always_inline]] static auto& checked(Self& self) {
    if (!self.value_) [[unlikely]]
      detail::throw_error(self.error());
    return *self.value_;
  }

  std::optional<T> value_;
  detail::ViewedBytes<T> viewed_;
  detail::SharedError error_;
  // Lent while a callback runs, so that a message costs no reference count unless it is kept.
  const detail::Origin* lent_origin_ = nullptr;
  Endpoint sender_;
  std::uint64_t missed_ = 0;
};

// The reply of a call that returns nothing. It is true if the call succeeded.
template <>
class Message<void> : public Message<detail::Nothing> {
 public:
  using Message<detail::Nothing>::Message;

  void operator*() const { (void)Message<detail::Nothing>::operator*(); }
};

}  // namespace VERBLINE_ABI
}  // namespace verbline
