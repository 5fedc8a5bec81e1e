#include "python/native/channels.hpp"

namespace verbline::python {
namespace {

void append(py::handle list, const py::object& item) {
  if (PyList_Append(list.ptr(), item.ptr()) != 0) throw py::error_already_set();
}

py::object decode_copy(const Type& type, const RawCopy& message) {
  return type.decode(
      {.body = message.body, .attachments = message.attachments, .may_allocate = message.may_allocate});
}

// A call's metadata, its affinity and whether it is idempotent. Most calls have none of them.
using Extras = std::optional<std::tuple<Metadata, std::string, bool>>;

// Gives the call's id, or none if there is no room.
std::optional<std::uint64_t> start_encoded(const CallingEnd& caller, const Encoded& encoded,
                                           const std::vector<Receipt>& receipts, py::handle timeout,
                                           Extras extras, SharedPort port, Port::Token token) {
  CallOptions options{from_seconds(timeout)};
  if (extras) std::tie(options.metadata, options.affinity, options.idempotent) = std::move(*extras);
  const RawView request = encoded.view();
  const auto complete = [target = Target{std::move(port), token}, receipts](const Outcome& outcome) {
    target([reply = outcome.message<RawCopy>(), receipts]() mutable {
      if (!receipts.empty()) end_loans(receipts, reply ? kAfterSuccess : kAfterFailure);
      return reply ? py::cast(std::move(*reply)) : to_python(reply.error());
    });
  };
  std::uint64_t id = 0;
  const SendResult result = caller.core().start(erase_type(request, measure(request)), options, complete, id);
  if (result == SendResult::closed) throw_error(caller.core().error().value_or(empty_handle_error()));
  return result == SendResult::sent ? std::optional(id) : std::nullopt;
}

// Gives the call's id, or an Outgoing.
py::object start_call(const CallingEnd& caller, py::handle value, py::handle timeout, Extras extras,
                      SharedPort port, Port::Token token) {
  Encoded encoded;
  caller.type->encode(value, caller.host.get(), caller.peer, encoded);
  std::vector<Receipt> receipts = take_receipts();
  const auto id =
      start_encoded(caller, encoded, receipts, timeout, std::move(extras), std::move(port), token);
  if (id) return py::int_(*id);
  return keep(value, encoded, std::move(receipts));
}

void bind_calls(py::module_& module) {
  py::class_<RawCopy>(module, "Reply");  // NOLINT(bugprone-unused-raii): this registers it
  bind_end<CallingEnd>(module, "Caller")
      .def("start", start_call)
      .def("start_waiting",
           [](const CallingEnd& caller, const Outgoing& request, py::handle timeout, Extras extras,
              SharedPort port, Port::Token token) {
             return start_encoded(caller, request.encoded, request.receipts, timeout, std::move(extras),
                                  std::move(port), token);
           })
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
             if (call.failed) return;
             Encoded encoded;
             type.encode(value, &host, call.request.sender(), encoded);
             std::ignore = take_receipts();  // Nothing waits for a reply to be read.
             call.request.reply(encoded.view());
           })
      .def("fail",
           [](Incoming& call, const py::bytes& reason) {
             call.request.fail(reason);
             call.failed = true;
           })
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

py::object keep(py::handle value, Encoded& encoded, std::vector<Receipt> receipts) {
  return py::cast(
      Outgoing{py::reinterpret_borrow<py::object>(value), std::move(encoded), std::move(receipts)});
}

void Sender::note_loans(const std::vector<Receipt>& receipts) {
  while (!lendings.empty() && *lendings.front().receipt) lendings.pop_front();
  for (const Receipt& receipt : receipts) lendings.push_back({core().producer.published, receipt});
}

// They are forgotten only afterwards, since another thread may flush meanwhile.
void Sender::end_loans_up_to(std::uint64_t last, Duration patience) {
  std::vector<Receipt> receipts;
  for (const auto& [position, receipt] : lendings) {
    if (position > last) break;
    receipts.push_back(receipt);
  }
  end_loans(receipts, patience);
  while (!lendings.empty() && lendings.front().position <= last) lendings.pop_front();
}

bool Receiver::take(Take how_many, const py::list& values, py::handle runs) {
  open_core();
  found_nothing_ = false;
  if (!returned_.empty()) {
    ++takes_;
    take_returned(how_many, values, runs);
    if (how_many == Take::one || failure_) return true;
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  const std::shared_ptr<MailboxCore> mailbox = owner.shared();  // decoding lets other threads run
  std::optional<Endpoint> sender;
  const auto decode_batch = [&](MessageBatch& batch) {
    missed_ += batch.origin->missed;
    if (!runs.is_none() && runs_by_ == RunsBy::missed) {
      append(runs, py::make_tuple(values.size(), batch.origin->missed));
    } else if (!runs.is_none() && sender != batch.origin->sender) {
      sender = batch.origin->sender;
      append(runs, py::make_tuple(values.size(), *sender));
    }
    BatchReader reader(batch);
    do {
      Decoder message = reader.next(type->stride);
      message.may_allocate = batch.origin->max_decoded_bytes;
      append(values, type->decode(message));
    } while (reader.goes_on());
  };
  try {
    if (mailbox->ready() && mailbox->take(how_many, Duration::zero(), decode_batch) == 0) {
      const SharedError why = mailbox->why_empty();
      has_told_end = why->errc() != Errc::timed_out;
      if (has_told_end) throw_error(*why);
    }
  } catch (const py::error_already_set&) {  // An interrupt does not wait for its turn.
    throw;
  } catch (const std::exception&) {
    if (values.empty()) throw;
    failure_ = std::current_exception();
  }
  found_nothing_ = values.empty();
  if (!found_nothing_) ++takes_;
  return !found_nothing_;
}

std::optional<bool> Receiver::has_failed_unseen() {
  if (found_nothing_ || has_told_end || failure_ || !returned_.empty()) return false;
  if (!core().ready()) return std::nullopt;
  const py::list values;
  const py::list runs;
  try {
    take(Take::one, values, runs);
  } catch (const Error& error) {
    if (std::exchange(has_told_end, false)) return error.errc() != Errc::closed;
    failure_ = std::current_exception();  // The reader gets it in its turn.
  }
  put_back(values, runs);
  return false;
}

void Receiver::take_returned(Take how_many, const py::list& values, py::handle runs) {
  py::object label;
  do {
    const Returned next = std::move(returned_.back());
    returned_.pop_back();
    if (!runs.is_none() && !label.is(next.label))
      append(runs, py::make_tuple(values.size(), label = next.label));
    append(values, next.value);
  } while (how_many == Take::all && !returned_.empty());
}

void Receiver::put_back(const py::list& values, const py::list& runs) {
  if (values.empty()) return;
  std::size_t index = values.size();
  for (std::size_t run = runs.size(); run-- != 0;) {
    const auto [first, label] = runs[run].cast<std::pair<std::size_t, py::object>>();
    while (index > first) returned_.push_back({values[--index], label});
  }
  for (const std::weak_ptr<Alarm>& weak : alarms_) {  // Other threads may be waiting for these messages.
    if (const std::shared_ptr<Alarm> waiting = weak.lock()) waiting->ring();
  }
}

std::shared_ptr<Alarm> Receiver::alarm() {
  std::shared_ptr<Alarm> made = End::alarm();
  if (alarms_.size() == alarms_.capacity())
    std::erase_if(alarms_, [](const std::weak_ptr<Alarm>& weak) { return weak.expired(); });
  alarms_.push_back(made);
  return made;
}

void bind_channels(py::module_& module) {
  py::class_<Outgoing>(module, "Outgoing").def("discard", [](Outgoing& message) { message = {}; });
  bind_sending<Sender>(module, "Sender")
      .def("send_regardless",
           [](Sender& sender, py::handle value) {
             Encoded encoded;
             sender.type->encode(value, sender.host.get(), sender.peer, encoded);
             put(sender, encoded, WhenFull::overfill);
             sender.note_loans(take_receipts());
           })
      .def("sent", [](const Sender& sender) { return sender.core().producer.published.load(); })
      .def("confirmed",
           [](Sender& sender) {
             const std::uint64_t confirmed = sender.core().confirmed();
             sender.end_loans_up_to(confirmed, kAfterSuccess);
             return confirmed;
           })
      .def("cancel", [](const Sender& sender) { sender.core().cancel(); })
      .def("begin_flush", [](const Sender& sender) { sender.core().begin_flush(); })
      .def("error", [](Sender& sender) {
        const std::optional<Error> error = sender.core().error();
        sender.has_told_end |= error.has_value();
        if (error) sender.end_loans_up_to(UINT64_MAX, kAfterFailure);
        return to_python(error);
      });
  bind_end<Receiver>(module, "Receiver")
      .def("take", [](Receiver& receiver, bool all, const py::list& values,
                      py::handle runs) { return receiver.take(all ? Take::all : Take::one, values, runs); })
      .def("put_back", &Receiver::put_back)
      .def("is_starved", &Receiver::is_starved)
      .def("has_failed_unseen", &Receiver::has_failed_unseen)
      .def("missed", &Receiver::missed)
      .def("takes", &Receiver::takes)
      .def("refuse_more", [](const Receiver& receiver) {
        if (receiver.owner) receiver.owner->close();
      });
  using OnStop = std::stop_callback<Target>;
  py::class_<OnStop>(module, "OnStop");  // NOLINT(bugprone-unused-raii): this registers it
  py::class_<StreamCore, std::shared_ptr<StreamCore>>(module, "Stream")
      .def("finish", &StreamCore::finish)
      .def("fail", &StreamCore::fail)
      .def("cancel", &StreamCore::cancel)
      .def("on_stop",
           [](StreamCore& stream, SharedPort port, Port::Token token) {
             return std::make_unique<OnStop>(stream.stop_token(), Target{std::move(port), token});
           })
      .def("metadata", [](const StreamCore& stream) { return to_python(stream.metadata); })
      .def("peer", [](const StreamCore& stream) { return stream.peer; });
  bind_calls(module);
}

}  // namespace verbline::python
