#include "runtime/stream/stream_acceptor.hpp"

#include "base/failure.hpp"
#include "runtime/stream/stream_use.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

class Arrival final : public HandlerInlet {
 public:
  Arrival(Loop& its_loop, StreamAcceptor& acceptor, std::shared_ptr<StreamState> stream, Task settled)
      : HandlerInlet(its_loop, acceptor, stream->peer),
        stream_(std::move(stream)),
        settled_(std::move(settled)) {}
  ~Arrival() override {
    if (!stream_) return;
    if_memory_allows(
        [&] { stream_->fail("its Registration was destroyed before the handler took the stream"); });
    stream_->out->on_handle_destroyed();
    stream_->in->on_handle_destroyed();
    settled_();
  }

  void withdraw() {
    drop_backlog();
    detach_if_finished();
  }

  std::shared_ptr<StreamState> take() {
    settled_();
    return std::move(stream_);
  }

 private:
  void run_on_worker(const ReceivedBatch& message, ByteVector& taken, Consumer& handler) override {
    const HandlerScope scope(this);
    HandlerInlet::run_on_worker(message, taken, handler);
  }

  std::shared_ptr<StreamState> stream_;
  Task settled_;
};

}  // namespace

StreamAcceptor::StreamAcceptor(std::shared_ptr<Context> shared_context, Spec acceptor,
                               Function<void(std::shared_ptr<StreamCore>)> handler)
    : HandlerMailbox(std::move(shared_context),
                     {acceptor.name, acceptor.type, std::move(acceptor.options), {1}},
                     [handler = std::move(handler)](MessageBatch& batch) mutable {
                       BatchReader(batch).next(1);
                       auto* const arrival = static_cast<Arrival*>(HandlerScope::current);
                       // A worker waits for room, and pauses nobody.
                       const HandlerScope scope(Loop::current() != nullptr ? arrival : nullptr);
                       handler(arrival->take());
                     }) {}

Task StreamAcceptor::offer(Loop& loop, std::shared_ptr<StreamState> stream, Task settled) {
  static constexpr std::byte kMessage{};
  const auto arrival = std::make_shared<Arrival>(loop, *this, std::move(stream), std::move(settled));
  if (!attach(arrival)) return {};
  ReceivedBatch batch{&kMessage, 1, 1};
  try {
    arrival->accept(batch);
  } catch (const std::bad_alloc&) {
    arrival->detach_if_finished();
    throw;
  }
  arrival->detach_if_finished();
  return [offered = std::weak_ptr(arrival)] {
    if (const auto waiting = offered.lock()) waiting->withdraw();
  };
}

Acceptance StreamAcceptor::accept_channel(const ChannelContext& channel, Metadata metadata) {
  MailboxOptions options{spec().options.window_bytes, spec().options.max_bytes};
  if (spec().options.allocate)
    options.allocate = [self = shared_from_this()](std::size_t bytes) { return self->allocate(bytes); };
  auto stream =
      std::make_shared<StreamState>(channel.loop, channel.endpoint, channel.arena, "stream", spec().name,
                                    spec().type.back_stride, spec().type.stride, std::move(options));
  stream->metadata = std::move(metadata);
  return {stream->in->accept_channel(channel, {}).inlet, stream->out,
          std::make_shared<StreamUse>(stream, std::static_pointer_cast<StreamAcceptor>(shared_from_this()))};
}

}  // namespace verbline::VERBLINE_ABI::detail
