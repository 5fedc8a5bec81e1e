// The ends of channels. Nothing here waits: verbline/_waits.py does, with their alarms.
#pragma once
#include <pybind11/stl.h>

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
  std::shared_ptr<SomeCore> closed{};  // for what can still be asked
};

struct Sender : End<OutboxCore> {
  bool put(py::handle value, WhenFull) const;  // false if it is full
};

struct Receiver : End<MailboxCore> {
  py::list take(Take, bool with_senders);  // empty if nothing waits

  std::exception_ptr failure{};  // of the message after those that were last given
};

struct CallingEnd : End<CallerCore> {
  SharedType reply_type{};
};

struct Incoming {
  Request<RawCopy, RawView> request;
  std::unique_ptr<std::stop_callback<Target>> on_stop{};
};

void bind_channels(py::module_&);
void bind_runtime(py::module_&);

}  // namespace verbline::python
