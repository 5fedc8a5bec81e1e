// The C API's messages and calls.
#include <climits>

#include "c/conversions.hpp"

namespace verbline::VERBLINE_ABI::detail::c {
namespace {

ChannelType messages_of(verbline_type type) {
  return is_buffer(type) ? message_channel<Buffer>() : message_channel<std::string>();
}

MailboxOptions mailbox_options(const verbline_mailbox_options* from) {
  const verbline_mailbox_options in = options_or(from);
  MailboxOptions options;
  if (in.window_bytes != 0) options.window_bytes = in.window_bytes;
  if (in.max_bytes != 0) options.max_bytes = in.max_bytes;
  options.admit = admitting(in.admit, in.admit_user);
  options.workers = static_cast<unsigned>(std::min<std::size_t>(in.workers, UINT_MAX));
  return options;
}

CallOptions call_options(std::int64_t timeout, const verbline_call_options* from) {
  const verbline_call_options in = options_or(from);
  return {.timeout = Duration(timeout),
          .metadata = pairs<Metadata::value_type>(in.metadata, in.metadata_count),
          .affinity = in.affinity != nullptr ? in.affinity : "",
          .idempotent = in.idempotent != 0};
}

void hand_on(Message<Buffer>& message, verbline_message_callback callback, void* user) {
  if (!message) return callback(user, report(message.error()), nullptr);
  const verbline_message lent = message_from(message);
  callback(user, VERBLINE_OK, &lent);
}

}  // namespace

extern "C" {

verbline_status verbline_outbox_open(const verbline_endpoint* endpoint, const char* mailbox,
                                     verbline_type type, const verbline_outbox_options* from,
                                     verbline_outbox** result) {
  return create(result, [&] {
    OutboxOptions options;
    if (const std::size_t most = options_or(from).max_bytes) options.max_bytes = most;
    return verbline_outbox{
        Owner(Untyped::outbox(of(endpoint), text(mailbox, "the name"), messages_of(type), options)), type};
  });
}
verbline_status verbline_send(verbline_outbox* outbox, verbline_payload payload) {
  return send_payload(outbox, payload, WhenFull::wait);
}
verbline_status verbline_try_send(verbline_outbox* outbox, verbline_payload payload) {
  return send_payload(outbox, payload, WhenFull::report);
}
verbline_status verbline_flush(verbline_outbox* outbox, int64_t timeout) {
  return guarded([&] { of(outbox).flush(Duration(timeout)); });
}
verbline_status verbline_outbox_on_writable(verbline_outbox* outbox, verbline_callback callback, void* user) {
  return guarded([&] { of(outbox).on_writable(bound(callback, user)); });
}
uint64_t verbline_outbox_confirmed(const verbline_outbox* outbox) {
  return outbox != nullptr ? outbox->core->confirmed() : 0;
}
void verbline_outbox_destroy(verbline_outbox* outbox) { delete outbox; }

verbline_status verbline_mailbox_open(verbline_runtime* runtime, const char* name, verbline_type type,
                                      const verbline_mailbox_options* options, verbline_mailbox** result) {
  return create(result, [&] {
    return verbline_mailbox{Mailbox<Buffer>(
        Untyped::mailbox(of(runtime), text(name, "the name"), messages_of(type), mailbox_options(options)))};
  });
}
verbline_status verbline_receive(verbline_mailbox* mailbox, int64_t timeout, verbline_message** result) {
  return receive_message(mailbox, timeout, result);
}
verbline_status verbline_mailbox_on_readable(verbline_mailbox* mailbox, verbline_callback callback,
                                             void* user) {
  return guarded([&] { of(mailbox).on_readable(bound(callback, user)); });
}
void verbline_mailbox_destroy(verbline_mailbox* mailbox) { delete mailbox; }

verbline_status verbline_on(verbline_runtime* runtime, const char* name, verbline_type type,
                            const verbline_mailbox_options* options, verbline_message_callback handler,
                            void* user, verbline_registration** result) {
  return create(result, [&] {
    given(handler, "the handler");
    const auto visit = [=](Message<Buffer>& message) { hand_on(message, handler, user); };
    return verbline_registration{
        Untyped::handler(of(runtime), text(name, "the name"), messages_of(type), mailbox_options(options),
                         [visit](MessageBatch& batch) { visit_messages<Buffer>(batch, visit); })};
  });
}

const verbline_buffer* verbline_message_buffer(const verbline_message* message) {
  return message != nullptr ? &message->body : nullptr;
}
const verbline_endpoint* verbline_message_sender(const verbline_message* message) {
  return message != nullptr ? &message->sender : nullptr;
}
uint64_t verbline_message_missed(const verbline_message* message) {
  return message != nullptr ? message->missed : 0;
}
void verbline_message_destroy(verbline_message* message) { delete message; }

verbline_status verbline_caller_open(const verbline_endpoint* endpoint, const char* service,
                                     verbline_type request, verbline_type reply, verbline_caller** result) {
  return create(result, [&] {
    return verbline_caller{
        Owner(Untyped::caller(of(endpoint), text(service, "the name"), calls_of(request, reply))), request};
  });
}
verbline_status verbline_call(const verbline_caller* caller, verbline_payload payload, int64_t timeout,
                              const verbline_call_options* options, verbline_message** result) {
  return guarded([&] {
    verbline_message*& place = given(result, "the place for the reply");
    CallerCore& core = of(caller);
    const RawView request = view_of(payload, caller->request_type);
    auto handle = std::make_unique<verbline_message>();
    Message<Buffer> reply;
    core.call(erase_type(request, measure(request)), call_options(timeout, options),
              [&reply](const Outcome& outcome) { reply = outcome.message<Buffer>(); });
    *handle = message_from(reply);
    place = handle.release();
  });
}
verbline_status verbline_try_call(const verbline_caller* caller, verbline_payload payload, int64_t timeout,
                                  const verbline_call_options* options, verbline_message_callback done,
                                  void* user, uint64_t* call) {
  return guarded([&] {
    given(done, "the callback");
    CallerCore& core = of(caller);
    const RawView request = view_of(payload, caller->request_type);
    const auto complete = [=](const Outcome& outcome) {
      Message<Buffer> reply = outcome.message<Buffer>();
      hand_on(reply, done, user);
    };
    std::uint64_t id = 0;
    const SendResult result =
        core.start(erase_type(request, measure(request)), call_options(timeout, options), complete, id);
    if (call != nullptr && result == SendResult::sent) *call = id;
    return status_of(result, [&] { return core.error(); });
  });
}
void verbline_caller_cancel(const verbline_caller* caller, uint64_t call) {
  if (caller != nullptr) caller->core->cancel(call);
}
verbline_status verbline_caller_on_writable(const verbline_caller* caller, verbline_callback callback,
                                            void* user) {
  return guarded([&] { of(caller).on_writable(bound(callback, user)); });
}
void verbline_caller_destroy(verbline_caller* caller) { delete caller; }

verbline_status verbline_serve(verbline_runtime* runtime, const char* name, verbline_type request_type,
                               verbline_type reply_type, const verbline_mailbox_options* options,
                               void (*handler)(void*, verbline_request*), void* user,
                               verbline_registration** result) {
  return create(result, [&] {
    given(handler, "the handler");
    const auto visit = [=](Request<Buffer, RawView>& request) {
      handler(user, new verbline_request{{{*request}, {request.sender()}}, std::move(request), reply_type});
    };
    return verbline_registration{Untyped::handler(
        of(runtime), text(name, "the name"), calls_of(request_type, reply_type), mailbox_options(options),
        [visit](MessageBatch& batch) { visit_requests<Buffer, RawView>(batch, visit); })};
  });
}
const verbline_message* verbline_request_message(const verbline_request* request) {
  return request != nullptr ? &request->message : nullptr;
}
const void* verbline_request_metadata_bytes(const verbline_request* request, const char* name, size_t* size) {
  if (request == nullptr || name == nullptr || size == nullptr) return nullptr;
  const auto* pair =
      find_if(request->request.metadata(), [&](const auto& each) { return each.first == name; });
  if (pair == nullptr) return nullptr;
  *size = pair->second.size();
  return pair->second.c_str();
}

const char* verbline_request_metadata(const verbline_request* request, const char* name) {
  std::size_t size = 0;
  const auto* value = static_cast<const char*>(verbline_request_metadata_bytes(request, name, &size));
  return value != nullptr && std::strlen(value) == size ? value : nullptr;
}
int64_t verbline_request_remaining(const verbline_request* request) {
  return request != nullptr ? request->request.remaining().count() : 0;
}
bool verbline_request_is_cancelled(const verbline_request* request) {
  bool stopped = false;
  guarded([&] { stopped = given(request, "the request").request.stop_token().stop_requested(); });
  return stopped;
}
verbline_status verbline_reply(verbline_request* request, verbline_payload payload) {
  const std::unique_ptr<verbline_request> owned(request);
  return guarded([&] { given(request, "the request").request.reply(view_of(payload, request->reply_type)); });
}
verbline_status verbline_fail(verbline_request* request, const char* reason) {
  const std::unique_ptr<verbline_request> owned(request);
  return guarded([&] { given(request, "the request").request.fail(text(reason, "the reason")); });
}

}  // extern "C"
}  // namespace verbline::VERBLINE_ABI::detail::c
