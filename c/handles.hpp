// What the C API's handles hold. Whatever is received is decoded as a Buffer, which has the same encoding as
// bytes when it is a whole message.
#pragma once
#include "c/boundary.hpp"
#include "verbline/detail/untyped.hpp"

#pragma GCC visibility push(hidden)
struct verbline_runtime {
  verbline::Runtime runtime;
};
struct verbline_listener {
  verbline::Listener listener;
};
struct verbline_registration {
  verbline::Registration registration;
};
struct verbline_endpoint {
  verbline::Endpoint endpoint;
};
struct verbline_buffer {
  verbline::Buffer buffer;
};
struct verbline_message {
  verbline_buffer body;
  verbline_endpoint sender;
  std::uint64_t missed = 0;
};
struct verbline_outbox {
  verbline::detail::Owner<verbline::detail::OutboxCore> core;
  verbline_type type;
};
struct verbline_mailbox {
  verbline::Mailbox<verbline::Buffer> mailbox;
};
struct verbline_caller {
  verbline::detail::Owner<verbline::detail::CallerCore> core;
  verbline_type request_type;
};
struct verbline_request {
  verbline_message message;
  verbline::Request<verbline::Buffer, verbline::detail::RawView> request;
  verbline_type reply_type;
};
struct verbline_share {
  verbline::Share share;
};
struct verbline_transfer {
  verbline::Transfer transfer;
};
struct verbline_group {
  verbline::Group group;
};
struct verbline_topic {
  verbline::detail::Owner<verbline::detail::TopicCore> core;
  verbline_type type;
};
struct verbline_subscription {
  verbline::Subscription<verbline::Buffer> subscription;
};
#pragma GCC visibility pop

namespace verbline::VERBLINE_ABI::detail::c {

inline Runtime& of(verbline_runtime* handle) { return given(handle, "the runtime").runtime; }
inline const Runtime& of(const verbline_runtime* handle) { return given(handle, "the runtime").runtime; }
inline const Endpoint& of(const verbline_endpoint* handle) { return given(handle, "the endpoint").endpoint; }
inline const Buffer& of(const verbline_buffer* handle) { return given(handle, "the buffer").buffer; }
inline const Transfer& of(const verbline_transfer* handle) { return given(handle, "the transfer").transfer; }
inline Mailbox<Buffer>& of(verbline_mailbox* handle) { return given(handle, "the mailbox").mailbox; }
inline const Group& of(const verbline_group* handle) { return given(handle, "the group").group; }
inline Subscription<Buffer>& of(verbline_subscription* handle) {
  return given(handle, "the subscription").subscription;
}
inline TopicCore& of(const verbline_topic* handle) {
  return usable(given(handle, "the topic").core.shared());
}
inline OutboxCore& of(const verbline_outbox* handle) {
  return usable(given(handle, "the outbox").core.shared());
}
inline CallerCore& of(const verbline_caller* handle) {
  return usable(given(handle, "the caller").core.shared());
}

}  // namespace verbline::VERBLINE_ABI::detail::c
