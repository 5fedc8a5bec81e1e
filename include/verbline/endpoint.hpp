#pragma once
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "verbline/outbox.hpp"
#include "verbline/transfer.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {
class CallerCore;
class EndpointCore;
class StreamCore;
class SubscriptionCore;

}  // namespace detail

template <class T, class Reply>
class Caller;  // in <verbline/caller.hpp>
template <class Out, class In>
class Stream;  // in <verbline/stream.hpp>
template <class T>
class Subscription;  // in <verbline/topic.hpp>

enum class State { connecting, connected, recovering, closing, closed, failed };
VERBLINE_API std::string_view to_string(State) noexcept;

struct EndpointStats {
  std::uint64_t messages_sent = 0;      // put on the wire; a replay does not count again
  std::uint64_t messages_received = 0;  // accepted by a mailbox
  std::uint64_t recoveries = 0;
  std::uint64_t frames_replayed = 0;
  std::uint64_t credit_stalls = 0;  // times that data had to wait for link or channel credit
};

struct StreamOptions {
  Metadata metadata{};
  // How much the peer may send ahead of our reading, from 1 byte to 1 GiB. None: 64 KiB, and as much more as
  // the path needs while we keep up.
  std::optional<std::size_t> window_bytes{};
};

// One peer. A copyable, thread-safe handle; only wait_connected waits. The endpoint lives until it is closed
// or fails; both are final, so connect again and make new outboxes. What had arrived is still delivered.
class VERBLINE_API Endpoint {
 public:
  Endpoint() = default;
  explicit Endpoint(std::shared_ptr<detail::EndpointCore> core) : core_(std::move(core)) {}  // internal

  // A name is 1 to 255 bytes. Past Config::max_channels these throw out_of_memory. The peer's verdict
  // (no_such_mailbox, type_mismatch) comes later, as the handle's error().
  template <class T>
  Outbox<T> outbox(std::string_view mailbox, OutboxOptions options = {}) const {
    return Outbox<T>(open_outbox(mailbox, detail::message_channel<T>(), options));
  }
  template <class T, class Reply>
  Caller<T, Reply> caller(std::string_view service) const {
    return Caller<T, Reply>(open_caller(service, detail::call_channel<T, Reply>()));
  }

  // Opens a stream to Runtime::accept<In, Out>. Throws out_of_memory past Config::max_streams, and
  // too_large for too much metadata.
  template <class Out, class In, std::same_as<StreamOptions> Options = StreamOptions>
  Stream<Out, In> stream(std::string_view name, Options options = {}) const {
    return Stream<Out, In>(open_stream(name, detail::stream_channel<Out, In>(), std::move(options)));
  }
  // The same with metadata alone: a Metadata, or its pairs in braces. The empty pack makes g++ 12, which
  // takes
  // {.metadata = ...} for such pairs too, prefer the form above.
  template <class Out, class In,
            std::convertible_to<Metadata> Pairs = std::initializer_list<Metadata::value_type>, class... None>
  requires(sizeof...(None) == 0) Stream<Out, In> stream(std::string_view name, Pairs metadata,
                                                        None... /*none*/)
  const { return stream<Out, In>(name, StreamOptions{std::move(metadata)}); }

  // Subscribes to the peer's Runtime::topic. It counts as a stream, and throws as that does.
  template <class T>
  Subscription<T> subscribe(std::string_view topic) const {
    return Subscription<T>(open_subscription(topic, detail::topic_channel<T>()));
  }

  // Lets this peer read or write the Buffer; send it Share::remote(). Throws out_of_memory past 1,048,576.
  Share share(Buffer, Permit) const;
  // Both copy the extents, up to 1,048,576, and keep the Buffer until the Transfer has ended. Whatever is
  // wrong with the arguments fails the Transfer. A write succeeds only once all its bytes are in the peer's
  // memory.
  Transfer read(Buffer into, const RemoteMemory& from, std::span<const Extent>,
                const TransferOptions& = {}) const;
  Transfer write(Buffer from, const RemoteMemory& into, std::span<const Extent>,
                 const TransferOptions& = {}) const;

  // Waits through connecting and recovering. Throws timed_out, or the reason why the endpoint ended.
  void wait_connected(Timeout timeout = forever) const;
  // Refuses new sends, and closes once both sides' messages are confirmed. It fails with timed_out once
  // nothing has moved for 5 s, or for Config::connect_timeout while the peer or its mailbox has yet to
  // answer.
  void close() const;
  void close(Timeout linger) const;  // the same, but it fails when `linger` has passed, and not before
  void replace_link() const;         // breaks the link as a fault would, for drills

  std::uint64_t id() const;             // never reused in a runtime; 0 for an empty handle
  std::string peer_name() const;        // its Config::name, once connected
  std::uint64_t peer_instance() const;  // changes when the peer restarts
  std::string peer_key() const;  // our name of the Key that it proved; empty for Config::secret or none
  // Its certificate's first URI, else its first DNS name, IP address or common name. Without Config::tls it
  // is the same as peer_key().
  std::string peer_identity() const;
  bool encrypted() const;  // false until it has connected, and on shared memory without Config::shm_any_user
  State state() const;
  std::optional<Error> error() const;  // why it failed
  std::string peer_address() const;    // with the scheme of the transport in use
  EndpointStats stats() const;

  bool operator==(const Endpoint&) const = default;

 private:
  friend detail::Inner;
  friend detail::Untyped;
  friend detail::EndpointCore;

  bool is_connected() const;  // throws as wait_connected does
  // Equal at both ends of one TLS handshake, and of no other, as in RFC 9266. Empty if there was none.
  std::string channel_binding() const;
  std::shared_ptr<detail::Alarm> make_alarm() const;
  std::shared_ptr<detail::StreamCore> open_stream(std::string_view, detail::ChannelType, StreamOptions) const;
  std::shared_ptr<detail::OutboxCore> open_outbox(std::string_view, detail::ChannelType, OutboxOptions) const;
  std::shared_ptr<detail::CallerCore> open_caller(std::string_view, detail::ChannelType) const;

  std::shared_ptr<detail::SubscriptionCore> open_subscription(std::string_view, detail::ChannelType) const;

  std::shared_ptr<detail::EndpointCore> core_;
};

}  // namespace VERBLINE_ABI
}  // namespace verbline
