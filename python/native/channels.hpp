// The ends of channels. Nothing here waits: verbline/_waits.py does, with their alarms.
#pragma once
#include <pybind11/stl.h>

#include <list>

#include "python/native/codec.hpp"

namespace verbline::python {

using SharedHost = std::shared_ptr<Host>;
using SharedType = std::shared_ptr<Type>;
using SharedPort = std::shared_ptr<Port>;

// A core until its handle is closed or collected.
template <class SomeCore>
struct End {
  SomeCore& core() const { return usable(owner ? owner.shared() : closed); }
  SomeCore& open_core() const {
    if (!owner) throw Error(Errc::closed, "close() has been called");
    return core();
  }
  std::shared_ptr<Alarm> alarm() const { return core().make_alarm(); }
  void close() {
    if (owner && !owner->inherited()) closed = owner.shared();
    owner = {};
  }

  Owner<SomeCore> owner;
  SharedType type;
  SharedHost host{};
  Endpoint peer{};
  std::shared_ptr<SomeCore> closed{};  // for what can still be asked
  bool has_told_end = false;           // Python has been given the error with which the channel ended.
};

// A message that found no room. It is kept encoded, so that its Buffers are copied only once.
struct Outgoing {
  py::object value;  // The encoding may point into this.
  Encoded encoded;
  std::vector<Receipt> receipts;
};

py::object keep(py::handle value, Encoded&, std::vector<Receipt>);  // It makes an Outgoing.

struct Sender : End<OutboxCore> {
  struct Lending {
    std::uint64_t position;
    Receipt receipt;
  };

  void note_loans(const std::vector<Receipt>&);  // They belong to the message that was put last.
  void end_loans_up_to(std::uint64_t last, Duration patience);

  std::list<Lending> lendings{};
};

class Receiver : public End<MailboxCore> {
 public:
  // What the messages of a run share: their sender, or how many were missed before each.
  enum class RunsBy : std::uint8_t { sender, missed };

  explicit Receiver(End<MailboxCore> end, RunsBy runs_by = RunsBy::sender)
      : End(std::move(end)), runs_by_(runs_by) {}

  // Appends what waits to `values`, which are the caller's, so that an interrupt cannot drop them on their
  // way out. If `runs` is a list, it gets the index and the label of each run.
  bool take(Take, const py::list& values, py::handle runs);
  // What take() gave comes again, before anything else.
  void put_back(const py::list& values, const py::list& runs);
  std::shared_ptr<Alarm> alarm();
  // Whether its reader has had all that came, and has asked for more.
  bool is_starved() const { return found_nothing_ && returned_.empty() && !core().ready(); }
  // Whether it has failed with nothing left to read, while its reader neither knows nor waits. None: it is
  // still open.
  std::optional<bool> has_failed_unseen();
  std::uint64_t takes() const { return takes_; }
  std::uint64_t missed() const { return missed_; }

 private:
  struct Returned {
    py::object value;
    py::object label;
  };

  void take_returned(Take, const py::list& values, py::handle runs);

  RunsBy runs_by_;
  std::vector<Returned> returned_;  // The next to be given is the last.
  std::exception_ptr failure_;      // This belongs to the message after those that were last given.
  std::vector<std::weak_ptr<Alarm>> alarms_;
  std::uint64_t takes_ = 0;
  std::uint64_t missed_ = 0;
  bool found_nothing_ = false;
};

struct CallingEnd : End<CallerCore> {
  SharedType reply_type{};
};

struct Incoming {
  Request<RawCopy, RawView> request;
  std::unique_ptr<std::stop_callback<Target>> on_stop{};
  bool failed = false;
};

// False if it is full.
template <class SomeSender>
bool put(SomeSender& sender, const Encoded& encoded, WhenFull when_full) {
  SenderCore& core = sender.open_core();
  const SendResult result = submit(core, encoded.view(), when_full);
  if (result != SendResult::closed) return result == SendResult::sent;
  sender.has_told_end = true;
  throw_error(core.why_closed().value_or(empty_handle_error()));
}

// Called without pybind11's dispatch, which would cost more than the send. The result says whether it was
// sent; or with `keeps`, it is None if it was sent and else an Outgoing.
template <class SomeSender, bool keeps>
PyObject* try_send(PyObject* capsule, PyObject* value) {
  try {
    auto& sender = *static_cast<SomeSender*>(PyCapsule_GetPointer(capsule, nullptr));
    Encoded encoded;
    sender.type->encode(value, sender.host.get(), sender.peer, encoded);
    const bool sent = put(sender, encoded, WhenFull::report);
    if (!encoded.attachments.empty() && (sent || !keeps)) {
      const std::vector<Receipt> receipts = take_receipts();
      if (sent) sender.note_loans(receipts);
    }
    if (!keeps) return Py_NewRef(sent ? Py_True : Py_False);
    return sent ? Py_NewRef(Py_None) : keep(value, encoded, take_receipts()).release().ptr();
  } catch (const Error& error) {
    raise_in_python(error);
  } catch (const std::exception&) {
    py::detail::translate_exception(std::current_exception());
  }
  return nullptr;
}

// The function must not outlive the sender.
template <class SomeSender, bool keeps>
py::object try_send_of(SomeSender& sender) {
  static PyMethodDef method{"try_send", try_send<SomeSender, keeps>, METH_O, nullptr};
  return py::reinterpret_steal<py::object>(PyCFunction_New(&method, py::capsule(&sender).ptr()));
}

template <class Class>
py::class_<Class> bind_end(py::module_& module, const char* name) {
  return py::class_<Class>(module, name)
      .def("alarm", [](Class& end) { return end.alarm(); })
      .def("has_told_end", [](const Class& end) { return end.has_told_end; })
      .def("close", [](Class& end) { end.close(); });
}

// What an outbox and a topic both do.
template <class SomeSender>
py::class_<SomeSender> bind_sending(py::module_& module, const char* name) {
  return bind_end<SomeSender>(module, name)
      .def("try_send_function", try_send_of<SomeSender, false>)
      .def("offer_function", try_send_of<SomeSender, true>)
      .def("try_send_waiting", [](SomeSender& sender, const Outgoing& message) {
        if (!put(sender, message.encoded, WhenFull::report)) return false;
        sender.note_loans(message.receipts);
        return true;
      });
}

void bind_channels(py::module_&);

}  // namespace verbline::python
