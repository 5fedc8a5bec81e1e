// The whole public API, but for the optional await.hpp, asio.hpp and protobuf.hpp.
//
// - Failures throw Error; back-pressure and an empty mailbox are return values. Destructors never throw.
// - Every handle is default-constructible as empty, and may outlive its Runtime: it is then closed.
// - Callbacks run on a progress thread, and those of one handle never overlap. There, a call that would
//   have to wait (send, receive, flush, call, wait_connected, shutdown) throws would_deadlock; Outbox::send
//   has one exception. An exception that leaves a callback is logged and counted, and the runtime goes on.
// - With threads = 0, one thread at a time uses the runtime and its handles. To peers, not polling for
//   link_timeout looks like an outage.
// - Later releases may append struct members and enum values, and add overloads and defaulted arguments.
//   Nothing in verbline::detail, and no constructor that takes a type from it, is public.
#pragma once
#include "verbline/buffer.hpp"
#include "verbline/caller.hpp"
#include "verbline/codec.hpp"
#include "verbline/config.hpp"
#include "verbline/endpoint.hpp"
#include "verbline/error.hpp"
#include "verbline/group.hpp"
#include "verbline/listener.hpp"
#include "verbline/mailbox.hpp"
#include "verbline/message.hpp"
#include "verbline/outbox.hpp"
#include "verbline/request.hpp"
#include "verbline/runtime.hpp"
#include "verbline/stream.hpp"
#include "verbline/tensor.hpp"
#include "verbline/topic.hpp"
#include "verbline/transfer.hpp"
