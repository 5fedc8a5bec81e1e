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
};

// A message that found no room. It is kept encoded, so that its Buffers are copied only once.
struct Outgoing {
  py::object value;  // The encoding may point into this.
  Encoded encoded;
  std::vector<Receipt> receipts;
};

struct Sender : End<OutboxCore> {
  struct Lending {
    std::uint64_t position;
    Receipt receipt;
  };

  bool put(const Encoded&, WhenFull) const;      // false if it is full
  void note_loans(const std::vector<Receipt>&);  // They belong to the message that was put last.
  void end_loans_up_to(std::uint64_t last, Duration patience);

  std::list<Lending> lendings{};
};

class Receiver : public End<MailboxCore> {
 public:
  explicit Receiver(End<MailboxCore> end) : End(std::move(end)) {}

  // Appends what waits to `values`, which are the caller's, so that an interrupt cannot drop them on their
  // way out. If `runs` is a list, it gets the index and the sender of each run of one sender's messages.
  bool take(Take, const py::list& values, py::handle runs);
  // What take() gave comes again, before anything else.
  void put_back(const py::list& values, const py::list& runs);
  std::shared_ptr<Alarm> alarm();
  // Whether its reader has had all that came, and has asked for more.
  bool is_starved() const { return found_nothing_ && returned_.empty() && !core().ready(); }
  std::uint64_t takes() const { return takes_; }

 private:
  struct Returned {
    py::object value;
    py::object sender;
  };

  void take_returned(Take, const py::list& values, py::handle runs);

  std::vector<Returned> returned_;  // The next to be given is the last.
  std::exception_ptr failure_;      // This belongs to the message after those that were last given.
  std::vector<std::weak_ptr<Alarm>> alarms_;
  std::uint64_t takes_ = 0;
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

void bind_channels(py::module_&);
void bind_runtime(py::module_&);

}  // namespace verbline::python
