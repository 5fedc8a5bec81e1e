// How progress threads reach Python without its lock: they leave events here, and a descriptor turns
// readable.
#pragma once
#include <cxxabi.h>
#include <pybind11/pybind11.h>
#include <unistd.h>

#include <mutex>

#include "verbline/detail/untyped.hpp"

namespace verbline::python {

namespace py = pybind11;
using namespace detail;  // NOLINT(google-build-using-namespace): this module is a part of the library

py::object to_python(const Error&);
py::object to_python(const std::optional<Error>&);
void raise_in_python(const Error&);
py::str to_text(std::string_view);    // whatever bytes a peer gave
py::list to_python(const Metadata&);  // It gives pairs of bytes.
// None, and any time too long to count, is forever. Functions that also take a request or metadata take
// their times as handles, because pybind11's error for a wrong type would show every argument.
Duration from_seconds(py::handle);
std::optional<double> to_seconds(Duration);

// For a call that may run Python code, and so give up the GIL. An exiting interpreter then ends a daemon
// thread by unwinding it, which would drop our references without the GIL; it sleeps here instead.
template <class Call>
auto in_python(Call call) try {
  return call();
} catch (const abi::__forced_unwind&) {
  while (true) pause();
}

// The same for one that gives a new reference, or else has raised.
template <class Call>
py::object made_by(Call call) {
  PyObject* const made = in_python(call);
  if (made == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(made);
}

// Not a scope guard, whose destructor would abort a daemon thread that the exiting interpreter ends.
template <class Work>
void without_gil(Work work) {
  std::exception_ptr failure;
  PyThreadState* const thread = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  in_python([thread] { PyEval_RestoreThread(thread); });
  if (failure) std::rethrow_exception(failure);
}

// Thread-safe. An event holds no Python object, since any thread may destroy it.
class Port : Immovable {
 public:
  using Token = std::uint64_t;
  using Value = Function<py::object()>;  // runs when Python takes the event

  static std::shared_ptr<Port> make();

  int fd() const;  // -1 after close()
  void close();    // Later events wake nobody.
  void push(Token, Value = {});
  std::size_t waiting() const { return waiting_; }
  py::list take();  // pairs of token and value

 private:
  class Signal;

  Port();

  struct Event {
    Token token;
    Value value;
  };

  const ForkStamp stamp_;
  std::mutex mutex_;
  std::shared_ptr<const Signal> signal_;  // A thread that is writing to it keeps it open.
  std::vector<Event> events_;
  std::atomic<std::size_t> waiting_{0};
};

// One of a Port's recipients.
struct Target {
  void operator()(Port::Value value = {}) const { port->push(token, std::move(value)); }

  std::shared_ptr<Port> port;
  Port::Token token;
};

void bind_ports(py::module_&);

}  // namespace verbline::python
