/* verbline for C11, and for whatever can call C. Each call is the C++ call of that name, with its rules for
 * threads and waiting; only the differences are stated here.
 *
 * - A call that can fail returns a status, and writes its last argument only on success.
 * - A handle that a call gives you is yours: destroy it once, in any order. Destroying NULL does nothing.
 *   A const handle that a callback gets is lent for that call.
 * - Callbacks run on a progress thread, and must not wait, except for handlers with `workers`. `user` is
 *   passed on untouched.
 * - Text that a call gives through char** is yours, to free(). Text that you give is copied.
 * - Times are nanoseconds.
 * - An options struct starts with its own size, so that it can grow. NULL means the defaults. */
#ifndef VERBLINE_VERBLINE_H
#define VERBLINE_VERBLINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define VERBLINE_FOREVER INT64_MAX
#define VERBLINE_WHILE_PROGRESS INT64_MIN /* as a linger: what C++ does when it is given none */

/* From 1 on these are verbline::Errc. Later releases may add more. */
typedef int verbline_status;
enum {
  VERBLINE_FULL = -1, /* a try_ call found no room, and took nothing */
  VERBLINE_OK = 0,
  VERBLINE_BAD_ADDRESS,
  VERBLINE_BAD_CONFIG,
  VERBLINE_NO_DEVICE,
  VERBLINE_OUT_OF_MEMORY,
  VERBLINE_ADDRESS_IN_USE,
  VERBLINE_UNREACHABLE,
  VERBLINE_REFUSED,
  VERBLINE_VERSION_MISMATCH,
  VERBLINE_NO_SUCH_MAILBOX,
  VERBLINE_MAILBOX_EXISTS,
  VERBLINE_MAILBOX_CLOSED,
  VERBLINE_TYPE_MISMATCH,
  VERBLINE_TOO_LARGE,
  VERBLINE_MALFORMED,
  VERBLINE_TIMED_OUT,
  VERBLINE_CLOSED,
  VERBLINE_PEER_CLOSED,
  VERBLINE_PEER_LOST,
  VERBLINE_PEER_RESTARTED,
  VERBLINE_WOULD_DEADLOCK,
  VERBLINE_REMOTE_ERROR,
  VERBLINE_CANCELLED,
  VERBLINE_REVOKED,
  VERBLINE_UNSUPPORTED,
  VERBLINE_TOO_SLOW
};

/* Of the last failure that this thread was told of, by a call or in a callback. The text lasts until the
 * next. */
const char* verbline_last_error(void);
bool verbline_last_call_may_have_run(void);

typedef struct verbline_runtime verbline_runtime;
typedef struct verbline_listener verbline_listener;
typedef struct verbline_endpoint verbline_endpoint;
typedef struct verbline_outbox verbline_outbox;
typedef struct verbline_mailbox verbline_mailbox;
typedef struct verbline_message verbline_message;
typedef struct verbline_registration verbline_registration;
typedef struct verbline_caller verbline_caller;
typedef struct verbline_request verbline_request;
typedef struct verbline_buffer verbline_buffer;
typedef struct verbline_share verbline_share;
typedef struct verbline_transfer verbline_transfer;
typedef struct verbline_group verbline_group;
typedef struct verbline_topic verbline_topic;
typedef struct verbline_subscription verbline_subscription;

typedef void (*verbline_callback)(void* user);
typedef bool (*verbline_admit)(void* user, const verbline_endpoint*);

/* A name and a value: a key and its secret, or one entry of metadata. */
typedef struct verbline_pair {
  const char* name;
  const char* value;
} verbline_pair;

/* Runtime */

enum { VERBLINE_LOG_DEBUG, VERBLINE_LOG_INFO, VERBLINE_LOG_WARNING, VERBLINE_LOG_ERROR };

/* verbline::Tls: PEM text, not file names. */
typedef struct verbline_tls {
  size_t struct_size;
  const char* certificate_chain;
  const char* private_key;
  const char* trusted_roots;
} verbline_tls;

enum { VERBLINE_ENCRYPTION_AUTOMATIC, VERBLINE_ENCRYPTION_MESSAGES, VERBLINE_ENCRYPTION_OFF };

/* verbline::Config. Begin with verbline_config_init(&config, sizeof config). A secret, keys or an allow list
 * that is not NULL must not be empty. */
typedef struct verbline_config {
  size_t struct_size;
  const char* name;
  const int* cores;
  size_t core_count;
  const char* secret;
  const verbline_pair* keys;
  size_t key_count;
  const char* const* allow;
  size_t allow_count;
  void (*log)(void* user, int level, const char* line, size_t size); /* no NUL ends the line */
  void* log_user;
  size_t max_pool_bytes;
  size_t max_message_bytes;
  int64_t spin;
  int64_t connect_timeout;
  int64_t link_timeout;
  int64_t heartbeat;
  int64_t recovery_timeout;
  int64_t ack_timeout; /* 0: derived from link_timeout */
  unsigned threads;
  unsigned max_endpoints;
  unsigned max_channels;
  unsigned max_rails;
  int traffic_class; /* -1: the system's */
  uint16_t remote_read;
  uint16_t shm_any_user;
  const verbline_tls* tls;
  int64_t encryption;
} verbline_config;

void verbline_config_init(verbline_config*, size_t struct_size);
verbline_status verbline_runtime_create(const verbline_config*, verbline_runtime**);
/* It always shuts down. A failure means that messages were lost which no other call has reported. */
verbline_status verbline_runtime_shutdown(verbline_runtime*, int64_t linger);
void verbline_runtime_destroy(verbline_runtime*);
verbline_status verbline_runtime_poll(verbline_runtime*, int64_t wait, size_t* work); /* `work` may be NULL */
verbline_status verbline_runtime_fd(const verbline_runtime*, int* fd);
verbline_status verbline_runtime_metrics(const verbline_runtime*, char** text);
verbline_status verbline_runtime_status(const verbline_runtime*, char** json);
/* `admit` may be NULL, which admits every peer. */
verbline_status verbline_serve_status(verbline_runtime*, verbline_admit admit, void* user,
                                      verbline_registration**);
verbline_status verbline_runtime_drain(verbline_runtime*,
                                       int64_t limit); /* VERBLINE_TIMED_OUT stands for false */
verbline_status verbline_after(verbline_runtime*, int64_t delay, verbline_callback, void* user,
                               verbline_registration**);
verbline_status verbline_every(verbline_runtime*, int64_t period, verbline_callback, void* user,
                               verbline_registration**);
verbline_status verbline_runtime_set_keys(verbline_runtime*, const verbline_pair* keys, size_t count);
verbline_status verbline_runtime_set_tls(verbline_runtime*, const verbline_tls*);

/* verbline::Timeouts. A time of 0 means the config's. */
typedef struct verbline_endpoint_options {
  size_t struct_size;
  int64_t link_timeout;
  int64_t heartbeat;
  int64_t recovery_timeout;
  const char* expect_identity; /* of ConnectOptions; NULL for a listener */
} verbline_endpoint_options;

verbline_status verbline_listen(verbline_runtime*, const char* address, verbline_listener**);
verbline_status verbline_listen_with(verbline_runtime*, const char* address, const verbline_endpoint_options*,
                                     verbline_listener**);
verbline_status verbline_listener_address(const verbline_listener*, char** text);
void verbline_listener_destroy(verbline_listener*);

void verbline_registration_destroy(verbline_registration*); /* waits for a running callback */

/* Endpoints */

enum {
  VERBLINE_STATE_CONNECTING,
  VERBLINE_STATE_CONNECTED,
  VERBLINE_STATE_RECOVERING,
  VERBLINE_STATE_CLOSING,
  VERBLINE_STATE_CLOSED,
  VERBLINE_STATE_FAILED
};

verbline_status verbline_connect(verbline_runtime*, const char* address, verbline_endpoint**);
verbline_status verbline_connect_with(verbline_runtime*, const char* address,
                                      const verbline_endpoint_options*, verbline_endpoint**);
verbline_status verbline_on_state_change(verbline_runtime*,
                                         void (*changed)(void* user, const verbline_endpoint*, int state),
                                         void* user, verbline_registration**);
verbline_status verbline_endpoint_copy(const verbline_endpoint*, verbline_endpoint**);
void verbline_endpoint_destroy(verbline_endpoint*); /* the handle: this does not close it */
verbline_status verbline_endpoint_wait_connected(const verbline_endpoint*, int64_t timeout);
verbline_status verbline_endpoint_close(const verbline_endpoint*, int64_t linger);
verbline_status verbline_endpoint_replace_link(const verbline_endpoint*);
verbline_status verbline_endpoint_error(const verbline_endpoint*); /* why it failed, or VERBLINE_OK */
int verbline_endpoint_state(const verbline_endpoint*);
uint64_t verbline_endpoint_id(const verbline_endpoint*);
verbline_status verbline_endpoint_peer_name(const verbline_endpoint*, char** text);
verbline_status verbline_endpoint_peer_address(const verbline_endpoint*, char** text);
verbline_status verbline_endpoint_peer_key(const verbline_endpoint*, char** text);
verbline_status verbline_endpoint_peer_identity(const verbline_endpoint*, char** text);
bool verbline_endpoint_encrypted(const verbline_endpoint*);

/* Buffers */

typedef struct verbline_memory_options {
  size_t struct_size;
  uint64_t dmabuf_offset;
  int dmabuf_fd; /* counts only with has_dmabuf */
  bool has_dmabuf;
  bool pin;
  uint16_t no_cpu_access;
  const char* const* devices; /* none: any that accepts the memory */
  size_t device_count;
} verbline_memory_options;

verbline_status verbline_allocate(verbline_runtime*, size_t size, verbline_buffer**); /* zeros */
verbline_status verbline_allocate_uninitialised(verbline_runtime*, size_t size, verbline_buffer**);
/* Here and in a slice, `released` may be NULL. It runs once, on any thread, unless the call fails. */
verbline_status verbline_register_memory(verbline_runtime*, void* data, size_t size,
                                         verbline_callback released, void* user,
                                         const verbline_memory_options*, verbline_buffer**);
verbline_status verbline_buffer_slice(const verbline_buffer*, size_t offset, size_t size,
                                      verbline_callback released, void* user, verbline_buffer**);
void* verbline_buffer_data(const verbline_buffer*);
size_t verbline_buffer_size(const verbline_buffer*);
void verbline_buffer_destroy(verbline_buffer*);

/* Messages */

/* What a channel carries, which both ends must agree on. */
typedef int verbline_type;
enum {
  VERBLINE_BYTES, /* std::string in C++; bytes or str in Python */
  VERBLINE_BUFFER /* verbline::Buffer */
};

/* What to send. Bytes are copied. A buffer above 32 KiB is not, on a channel of VERBLINE_BUFFER. */
typedef struct verbline_payload {
  const void* data;
  size_t size;
  const verbline_buffer* buffer; /* if this is set, the other two are ignored */
} verbline_payload;

static inline verbline_payload verbline_bytes(const void* data, size_t size) {
  const verbline_payload payload = {data, size, NULL};
  return payload;
}
static inline verbline_payload verbline_whole(const verbline_buffer* buffer) {
  const verbline_payload payload = {NULL, 1, buffer}; /* so that a NULL buffer is an error */
  return payload;
}

/* In these two, 0 means the default. */
typedef struct verbline_mailbox_options {
  size_t struct_size;
  size_t window_bytes;
  size_t max_bytes;
  verbline_admit admit;
  void* admit_user;
  size_t workers; /* the handler then runs on so many threads of its own, and may wait */
} verbline_mailbox_options;

typedef struct verbline_outbox_options {
  size_t struct_size;
  size_t max_bytes;
} verbline_outbox_options;

verbline_status verbline_outbox_open(const verbline_endpoint*, const char* mailbox, verbline_type,
                                     const verbline_outbox_options*, verbline_outbox**);
verbline_status verbline_send(verbline_outbox*, verbline_payload);
verbline_status verbline_try_send(verbline_outbox*, verbline_payload);
verbline_status verbline_flush(verbline_outbox*, int64_t timeout);
verbline_status verbline_outbox_on_writable(verbline_outbox*, verbline_callback, void* user);
uint64_t verbline_outbox_confirmed(const verbline_outbox*);
void verbline_outbox_destroy(verbline_outbox*);

verbline_status verbline_mailbox_open(verbline_runtime*, const char* name, verbline_type,
                                      const verbline_mailbox_options*, verbline_mailbox**);
verbline_status verbline_receive(verbline_mailbox*, int64_t timeout, verbline_message**);
verbline_status verbline_mailbox_on_readable(verbline_mailbox*, verbline_callback, void* user);
void verbline_mailbox_destroy(verbline_mailbox*);

/* The message is NULL unless the status is VERBLINE_OK. */
typedef void (*verbline_message_callback)(void* user, verbline_status, const verbline_message*);
verbline_status verbline_on(verbline_runtime*, const char* name, verbline_type,
                            const verbline_mailbox_options*, verbline_message_callback, void* user,
                            verbline_registration**);

/* Both are lent for as long as the message lasts. Slice the one, or copy the other, to keep it. */
const verbline_buffer* verbline_message_buffer(const verbline_message*);
const verbline_endpoint* verbline_message_sender(const verbline_message*);
uint64_t verbline_message_missed(const verbline_message*);
void verbline_message_destroy(verbline_message*);

/* Calls */

typedef struct verbline_call_options {
  size_t struct_size;
  const verbline_pair* metadata;
  size_t metadata_count;
  const char* affinity; /* NULL: none */
  size_t idempotent;    /* 0 or 1 */
} verbline_call_options;

verbline_status verbline_caller_open(const verbline_endpoint*, const char* service, verbline_type request,
                                     verbline_type reply, verbline_caller**);
verbline_status verbline_call(const verbline_caller*, verbline_payload, int64_t timeout,
                              const verbline_call_options*, verbline_message** reply);
/* After VERBLINE_OK, `done` runs exactly once. `call`, which may be NULL, gets a number for cancelling it. */
verbline_status verbline_try_call(const verbline_caller*, verbline_payload, int64_t timeout,
                                  const verbline_call_options*, verbline_message_callback done, void* user,
                                  uint64_t* call);
void verbline_caller_cancel(const verbline_caller*, uint64_t call);
verbline_status verbline_caller_on_writable(const verbline_caller*, verbline_callback, void* user);
void verbline_caller_destroy(verbline_caller*);

/* The handler owns each request. It may keep it, and answer from any thread. */
verbline_status verbline_serve(verbline_runtime*, const char* name, verbline_type request,
                               verbline_type reply, const verbline_mailbox_options*,
                               void (*handler)(void* user, verbline_request*), void* user,
                               verbline_registration**);
/* These three are lent for as long as the request lasts. A value is NULL if its name is absent, and as a C
 * string also if it holds a NUL. */
const verbline_message* verbline_request_message(const verbline_request*);
const char* verbline_request_metadata(const verbline_request*, const char* name);
const void* verbline_request_metadata_bytes(const verbline_request*, const char* name, size_t* size);
int64_t verbline_request_remaining(const verbline_request*);
bool verbline_request_is_cancelled(const verbline_request*);
/* Each of these destroys the request, whatever it returns. */
verbline_status verbline_reply(verbline_request*, verbline_payload);
verbline_status verbline_fail(verbline_request*, const char* reason);

/* Groups */

enum { VERBLINE_BALANCE_LEAST_BUSY, VERBLINE_BALANCE_ROUND_ROBIN, VERBLINE_BALANCE_FIRST };

/* In this, 0 and NULL mean the default. */
typedef struct verbline_group_options {
  size_t struct_size;
  int64_t balance;
  int64_t resolve_every;
  const verbline_endpoint_options* endpoints;
} verbline_group_options;

verbline_status verbline_group_open(verbline_runtime*, const char* const* addresses, size_t count,
                                    const verbline_group_options*, verbline_group**);
verbline_status verbline_group_set(const verbline_group*, const char* const* addresses, size_t count);
verbline_status verbline_group_wait_ready(const verbline_group*, size_t members, int64_t timeout);
/* Calls `visit`, which may be NULL, for each member, on this thread. `count` may be NULL too. */
verbline_status verbline_group_members(const verbline_group*,
                                       void (*visit)(void* user, const verbline_endpoint*), void* user,
                                       size_t* count);
verbline_status verbline_group_on_change(const verbline_group*, verbline_callback, void* user,
                                         verbline_registration**);
verbline_status verbline_group_caller_open(const verbline_group*, const char* service, verbline_type request,
                                           verbline_type reply, verbline_caller**);
void verbline_group_destroy(verbline_group*); /* its callers go on working */

/* Topics */

enum { VERBLINE_WHEN_SLOW_DISCONNECT, VERBLINE_WHEN_SLOW_WAIT, VERBLINE_WHEN_SLOW_SKIP };

/* In this, 0 and NULL mean the default. */
typedef struct verbline_topic_options {
  size_t struct_size;
  int64_t when_slow;
  size_t max_bytes;
  size_t history;
  int64_t patience;
  verbline_admit admit;
  void* admit_user;
} verbline_topic_options;

verbline_status verbline_topic_open(verbline_runtime*, const char* name, verbline_type,
                                    const verbline_topic_options*, verbline_topic**);
verbline_status verbline_publish(verbline_topic*, verbline_payload);
verbline_status verbline_try_publish(verbline_topic*, verbline_payload);
verbline_status verbline_topic_on_writable(verbline_topic*, verbline_callback, void* user);
size_t verbline_topic_subscribers(const verbline_topic*);
void verbline_topic_destroy(verbline_topic*);

verbline_status verbline_subscribe(const verbline_endpoint*, const char* topic, verbline_type,
                                   verbline_subscription**);
verbline_status verbline_subscription_wait_subscribed(verbline_subscription*, int64_t timeout);
verbline_status verbline_subscription_receive(verbline_subscription*, int64_t timeout, verbline_message**);
verbline_status verbline_subscription_on_readable(verbline_subscription*, verbline_callback, void* user);
void verbline_subscription_destroy(verbline_subscription*);

/* Transfers */

enum { VERBLINE_PERMIT_READ, VERBLINE_PERMIT_WRITE, VERBLINE_PERMIT_READ_WRITE };

/* verbline::RemoteMemory, byte for byte. Send it to the peer in any message. */
typedef struct verbline_remote_memory {
  uint64_t name[2];
  uint64_t size;
} verbline_remote_memory;

typedef struct verbline_extent {
  uint64_t local;
  uint64_t remote;
  uint64_t size;
} verbline_extent;

verbline_status verbline_share_open(const verbline_endpoint*, const verbline_buffer*, int permit,
                                    verbline_share**);
/* For every peer that `admit` accepts, or for all if that is NULL. */
verbline_status verbline_runtime_share(verbline_runtime*, const verbline_buffer*, int permit,
                                       verbline_admit admit, void* user, verbline_share**);
verbline_remote_memory verbline_share_remote(const verbline_share*);
verbline_status verbline_share_revoke(verbline_share*, verbline_callback done, void* user);
void verbline_share_destroy(verbline_share*);

verbline_status verbline_read(const verbline_endpoint*, const verbline_buffer* into,
                              verbline_remote_memory from, const verbline_extent*, size_t count,
                              verbline_transfer**);
verbline_status verbline_write(const verbline_endpoint*, const verbline_buffer* from,
                               verbline_remote_memory into, const verbline_extent*, size_t count,
                               verbline_transfer**);
verbline_status verbline_transfer_wait(const verbline_transfer*, int64_t timeout);
verbline_status verbline_transfer_on_done(const verbline_transfer*, void (*done)(void* user, verbline_status),
                                          void* user);
void verbline_transfer_cancel(const verbline_transfer*);
void verbline_transfer_destroy(verbline_transfer*);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
