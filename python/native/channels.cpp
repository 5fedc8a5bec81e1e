#include "python/native/channels.hpp"

namespace verbline::python {
namespace {

py::object decode_copy(const Type& type, const RawCopy& message) {
  return type.decode(
      {.body = message.body, .attachments = message.attachments, .may_allocate = message.may_allocate});
}

// Called without pybind11's dispatch, which would cost more than the send.
PyObject* try_send(PyObject* capsule, PyObject* value) {
  try {
    const auto& sender = *static_cast<const Sender*>(PyCapsule_GetPointer(capsule, nullptr));
    return PyBool_FromLong(sender.put(value, WhenFull::report) ? 1 : 0);
  } catch (const Error& error) {
    raise_in_python(error);
  } catch (const std::exception&) {
    py::detail::translate_exception(std::current_exception());
  }
  return nullptr;
}

// The function must not outlive the Sender.
py::object try_send_of(const Sender& sender) {
  static PyMethodDef method{"try_send", try_send, METH_O, nullptr};
  return py::reinterpret_steal<py::object>(PyCFunction_New(&method, py::capsule(&sender).ptr()));
}

std::optional<std::uint64_t> start_call(const CallingEnd& caller, py::handle value,
                                        std::optional<double> timeout, Metadata metadata, SharedPort port,
                                        Port::Token token) {
  Encoded encoded;
  caller.type->encode(value, caller.host.get(), encoded);
  const RawView request = encoded.view();
  const auto complete = [target = Target{std::move(port), token}](const Outcome& outcome) {
    target([reply = outcome.message<RawCopy>()]() mutable {
      return reply ? py::cast(std::move(*reply)) : to_python(reply.error());
    });
  };
  std::uint64_t id = 0;
  const SendResult result = caller.core().start(erase_type(request, measure(request)),
                                                {from_seconds(timeout), std::move(metadata)}, complete, id);
  if (result == SendResult::closed) throw_error(caller.core().error().value_or(empty_handle_error()));
  return result == SendResult::sent ? std::optional(id) : std::nullopt;
}

template <class Class>
py::class_<Class> bind_end(py::module_& module, const char* name) {
  return py::class_<Class>(module, name)
      .def("alarm", [](const Class& end) { return end.alarm(); })
      .def("close", [](Class& end) { end.close(); });
}

void bind_calls(py::module_& module) {
  py::class_<RawCopy>(module, "Reply");  // NOLINT(bugprone-unused-raii): this registers it
  bind_end<CallingEnd>(module, "Caller")
      .def("start", start_call)
      .def("cancel",
           [](const CallingEnd& caller, std::uint64_t id) {
             if (caller.owner) caller.owner->cancel(id);
           })
      .def("decode", [](const CallingEnd& caller, const RawCopy& reply) {
        return decode_copy(*caller.reply_type, reply);
      });
  py::class_<Incoming>(module, "Request")
      .def("decode", [](const Incoming& call, const Type& type) { return decode_copy(type, *call.request); })
      .def("reply",
           [](Incoming& call, const Type& type, Host& host, py::handle value) {
             Encoded encoded;
             type.encode(value, &host, encoded);
             call.request.reply(encoded.view());
           })
      .def("fail", [](Incoming& call, const py::bytes& reason) { call.request.fail(reason); })
      .def("metadata", [](const Incoming& call) { return to_python(call.request.metadata()); })
      .def("remaining", [](const Incoming& call) { return to_seconds(call.request.remaining()); })
      .def("sender", [](const Incoming& call) { return call.request.sender(); })
      .def("cancelled", [](const Incoming& call) { return call.request.stop_token().stop_requested(); })
      .def("on_cancel", [](Incoming& call, SharedPort port, Port::Token token) {
        call.on_stop = std::make_unique<std::stop_callback<Target>>(call.request.stop_token(),
                                                                    Target{std::move(port), token});
      });
}

}  // namespace

bool Sender::put(py::handle value, WhenFull when_full) const {
  Encoded encoded;
  type->encode(value, host.get(), encoded);
  OutboxCore& outbox = open_core();
  const SendResult result = submit(outbox, encoded.view(), when_full);
  if (result == SendResult::closed) throw_error(outbox.why_closed().value_or(empty_handle_error()));
  return result == SendResult::sent;
}

py::list Receiver::take(Take how_many, bool with_senders) {
  if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
  open_core();
  const std::shared_ptr<MailboxCore> mailbox = owner.shared();  // decoding lets other threads run
  py::list values;
  const auto decode_batch = [&](MessageBatch& batch) {
    BatchReader reader(batch);
    do {
      Decoder message = reader.next(type->stride);
      message.may_allocate = batch.origin->max_decoded_bytes;
      const py::object value = type->decode(message);
      with_senders ? values.append(py::make_tuple(value, batch.origin->sender)) : values.append(value);
    } while (reader.goes_on());
  };
  try {
    if (mailbox->ready() && mailbox->take(how_many, Duration::zero(), decode_batch) == 0) {
      if (const SharedError why = mailbox->why_empty(); why->errc() != Errc::timed_out) throw_error(*why);
    }
  } catch (const std::exception&) {
    if (values.empty()) throw;
    failure = std::current_exception();
  }
  return values;
}

void bind_channels(py::module_& module) {
  bind_end<Sender>(module, "Sender")
      .def("try_send_function", try_send_of)
      .def("send_regardless",
           [](const Sender& sender, py::handle value) { sender.put(value, WhenFull::overfill); })
      .def("sent", [](const Sender& sender) { return sender.core().producer.published.load(); })
      .def("confirmed", [](const Sender& sender) { return sender.core().confirmed(); })
      .def("begin_flush", [](const Sender& sender) { sender.core().begin_flush(); })
      .def("error", [](const Sender& sender) { return to_python(sender.core().error()); });
  bind_end<Receiver>(module, "Receiver")
      .def("take", [](Receiver& receiver, bool all,
                      bool with_senders) { return receiver.take(all ? Take::all : Take::one, with_senders); })
      .def("refuse_more", [](const Receiver& receiver) {
        if (receiver.owner) receiver.owner->close();
      });
  py::class_<StreamCore, std::shared_ptr<StreamCore>>(module, "Stream")
      .def("finish", &StreamCore::finish)
      .def("fail", &StreamCore::fail)
      .def("metadata", [](const StreamCore& stream) { return to_python(stream.metadata); })
      .def("peer", [](const StreamCore& stream) { return stream.peer; });
  bind_calls(module);
}

}  // namespace verbline::python
