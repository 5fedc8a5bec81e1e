#pragma once
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "verbline/caller.hpp"
#include "verbline/group.hpp"
#include "verbline/listener.hpp"
#include "verbline/mailbox.hpp"
#include "verbline/request.hpp"
#include "verbline/stream.hpp"
#include "verbline/topic.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {
class RuntimeCore;
}

// Owns the threads and the pool. Move-only. Every call is safe from any thread, except that with threads = 0
// one thread at a time uses the runtime and all its handles. No call waits unless it says so.
//
// Addresses: rdma://HOST:PORT, tcp://HOST:PORT, shm://NAME, or HOST:PORT for the best that works. HOST is a
// name, IPv4 or [IPv6]. Several addresses of one peer are joined by commas.
class VERBLINE_API Runtime {
 public:
  explicit Runtime(Config = {});
  Runtime(Runtime&&) noexcept;
  Runtime& operator=(Runtime&&) noexcept;
  ~Runtime();  // shutdown()

  // Waits for the name look-up and the bind. Port 0 picks a free one.
  Listener listen(std::string_view address);
  Listener listen(std::string_view address, const ListenOptions&);
  // Sends wait in their outboxes until the endpoint is connected. Throws bad_address for what cannot be
  // parsed; any other failure becomes the endpoint's error().
  Endpoint connect(std::string_view address);
  Endpoint connect(std::string_view address, const ConnectOptions&);
  // Dials, and dials again after each endpoint has ended, however it did, with pauses of up to 2 s. Each goes
  // to `connected`, on its progress thread, once it has connected. The last one outlives the Registration.
  Registration keep_connected(std::string_view address, detail::PlainFunction<Endpoint> connected,
                              ConnectOptions = {});

  // Each entry is one server, or a name all of whose addresses are servers. There may be 4,096 of them.
  // Throws bad_address for what cannot be parsed.
  Group group(const std::vector<std::string>& addresses, GroupOptions = {});

  // The five share one space of names, each 1 to 255 bytes; a name in use throws mailbox_exists. Every
  // callable taken as a template argument may be move-only. Handlers run on a progress thread.
  template <class T>
  Mailbox<T> mailbox(std::string_view name, MailboxOptions options = {}) {
    return Mailbox<T>(open_mailbox(name, detail::message_channel<T>(), std::move(options)));
  }
  // Handler(Message<T>&)
  template <class T, class Handler>
  Registration on(std::string_view name, Handler handler, MailboxOptions options = {}) {
    return open_handler(name, detail::for_handler<T>(detail::message_channel<T>()), std::move(options),
                        [handler = std::move(handler)](detail::MessageBatch& batch) mutable {
                          detail::visit_messages<T>(batch, handler);
                        });
  }
  // Handler(Request<T, Reply>&), which returns a Reply or nothing. What it returns is the reply, unless it
  // has answered or moved the request away. The text of an exception goes to this side's log, and not to the
  // caller.
  template <class T, class Reply, class Handler>
  Registration serve(std::string_view name, Handler handler, MailboxOptions options = {}) {
    return open_handler(name, detail::for_handler<T>(detail::call_channel<T, Reply>()), std::move(options),
                        [handler = std::move(handler)](detail::MessageBatch& batch) mutable {
                          detail::visit_requests<T, Reply>(batch, handler);
                        });
  }

  // Handler(Stream<Out, In>), where Out is what this side sends. The options' sizes are for each stream,
  // whose window is 64 KiB unless it is set.
  template <class Out, class In, class Handler>
  Registration accept(std::string_view name, Handler handler, MailboxOptions options = {}) {
    detail::refuse_lazy_coroutine<Handler, Stream<Out, In>>();
    return open_acceptor(name, detail::stream_channel<In, Out>(), std::move(options),
                         [handler = std::move(handler)](std::shared_ptr<detail::StreamCore> core) mutable {
                           handler(Stream<Out, In>(std::move(core)));
                         });
  }

  template <class T>
  Topic<T> topic(std::string_view name, TopicOptions options = {}) {
    return Topic<T>(open_topic(name, detail::topic_channel<T>(), std::move(options)));
  }

  // Replaces Config::keys. An endpoint keeps its key for life: those whose key is gone fail with `refused`,
  // and tell their peers if they can. With no key left and no Config::secret, nobody is admitted.
  void set_keys(std::vector<Key>);
  // Replaces Config::tls for the endpoints that connect from now on; the others go on. It takes a few
  // milliseconds. Throws bad_config, and then changes nothing, for unusable PEM text or a runtime without
  // one.
  void set_tls(const Tls&);

  // Runs the task on that progress thread, as a callback, after those posted there before. With threads = 0
  // the thread is 0, and the call is safe from any thread. Throws out_of_memory when 1,048,576 wait.
  void post(unsigned thread, detail::PlainFunction<> task);
  static std::optional<unsigned> this_thread();  // the progress thread that is calling, of whichever runtime

  // These run the task as a callback: on the calling progress thread, or else on the first. It runs once
  // after the time, or once in each period, until the Registration is destroyed or the runtime shuts down.
  // Periods that have passed unused are left out, and one of no length throws bad_config.
  Registration after(Timeout delay, detail::PlainFunction<> task);
  Registration every(Timeout period, detail::PlainFunction<> task);

  const Config& config() const;             // as it was made, whatever set_keys and set_tls have done since
  std::vector<Endpoint> endpoints() const;  // those that have not ended, oldest first
  // Dialled and accepted endpoints, in order: `connected` before any of their messages, and one final state.
  Registration on_state_change(detail::PlainFunction<const Endpoint&, State>);

  // Zeros, aligned to 64 bytes. Throws out_of_memory past the host's memory, or past half of
  // Config::max_pool_bytes if that is set.
  Buffer allocate(std::size_t bytes);
  // The same without the cost of clearing. It may hold any earlier message, so write all of it.
  Buffer allocate_uninitialised(std::size_t bytes);
  // Lends the application's memory, outside max_pool_bytes. `released` runs once, on any thread, when the
  // last Buffer over it is gone and no device can touch it.
  Buffer register_memory(std::span<std::byte>, detail::PlainFunction<> released);
  // With `pin` it waits for the devices, even in a callback. If it throws, `released` never runs.
  Buffer register_memory(std::span<std::byte>, detail::PlainFunction<> released, MemoryOptions);
  // Lets every peer read or write the Buffer, so Share::remote() may be passed on. `admit` is asked for each
  // transfer, on a progress thread, one call at a time; if it returns false or throws, the transfer gets
  // `refused`. Never waits, and throws out_of_memory past 1,048,576 such Shares.
  Share share(Buffer, Permit, detail::AnyFunction<bool(const Endpoint&)> admit = {});

  // With threads = 0 only, else bad_config. Does the work that is due, waiting up to `wait` for some, and
  // returns a count that is 0 when there was none. Calls that wait drive the loop themselves.
  std::size_t poll(Timeout wait = {});
  // With threads = 0 only. Readable whenever poll() has work; the runtime owns it, so never read or close it.
  int fd() const;

  std::string metrics() const;  // Prometheus text
  // JSON: each endpoint with its state, path, channels, backlog and last error, and each mailbox.
  std::string status() const;
  // Lets peers read status(), as verbline-top does. It serves "verbline.status", from bool to std::string.
  Registration serve_status(detail::AnyFunction<bool(const Endpoint&)> admit = {});

  // Closes the listeners, and tells the peers that they accepted to go elsewhere. Each peer finishes its
  // calls and streams, and then closes its endpoint. It waits until all have, and the addresses are free.
  // False if the time ran out: the work then goes on until a shutdown. Endpoints that this side dialled are
  // left alone.
  bool drain(Timeout limit);

  // Handlers take no more messages and run those that they have. Then it closes every endpoint as
  // Endpoint::close does, waits for them, closes the mailboxes and ends the threads. It returns an error if
  // messages were lost that no send, flush or error() has reported.
  std::optional<Error> shutdown();
  std::optional<Error> shutdown(Timeout linger);  // gives up on what is left when `linger` has passed

 private:
  friend class detail::RuntimeCore;
  Runtime(std::in_place_t, std::shared_ptr<detail::RuntimeCore>);

  friend detail::Inner;
  friend detail::Untyped;

  detail::RuntimeCore& core() const;
  Duration spin() const;
  // For a copy of what is sent to that peer. It is uninitialised, and on the heap if the pool is full.
  Buffer scratch(std::size_t bytes, const Endpoint& peer);
  std::size_t poll_unarmed();  // cheaper, but fd() then tells nothing until poll() or make_fd_ready()
  void make_fd_ready() const noexcept;
  std::shared_ptr<detail::MailboxCore> open_mailbox(std::string_view, detail::ChannelType, MailboxOptions);
  std::shared_ptr<detail::TopicCore> open_topic(std::string_view, detail::ChannelType, TopicOptions);
  Registration open_handler(std::string_view, detail::ChannelType, MailboxOptions, detail::Consumer);
  Registration open_acceptor(std::string_view, detail::ChannelType, MailboxOptions,
                             detail::Function<void(std::shared_ptr<detail::StreamCore>)>);

  std::shared_ptr<detail::RuntimeCore> core_;
};

}  // namespace VERBLINE_ABI
}  // namespace verbline
