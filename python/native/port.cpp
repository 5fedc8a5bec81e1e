#include "python/native/port.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "python/native/memory.hpp"

namespace verbline::python {

namespace {

// It is looked up with the extension and kept for good, since nothing can be imported while Python exits.
py::handle error_class;

}  // namespace

py::object to_python(const Error& error) {
  const py::handle kind = error_class;
  const py::tuple arguments =
      py::make_tuple(to_string(error.errc()), to_text(error.what()), error.may_have_run());
  return made_by([&] { return PyObject_CallObject(kind.ptr(), arguments.ptr()); });
}

py::object to_python(const std::optional<Error>& error) { return error ? to_python(*error) : py::none(); }

void raise_in_python(const Error& error) try {
  const py::object raised = to_python(error);
  PyErr_SetObject(py::type::handle_of(raised).ptr(), raised.ptr());
} catch (const std::exception&) {
  py::detail::translate_exception(std::current_exception());
}

py::str to_text(std::string_view bytes) {
  PyObject* const text = PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace");
  if (text == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::str>(text);
}

py::list to_python(const Metadata& metadata) {
  py::list pairs;
  for (const auto& [name, value] : metadata) pairs.append(py::make_tuple(py::bytes(name), py::bytes(value)));
  return pairs;
}

Duration from_seconds(py::handle time) {
  constexpr double kLongest = 9e9;
  if (time.is_none()) return forever;
  const double seconds = in_python([&] { return PyFloat_AsDouble(time.ptr()); });
  if (PyErr_Occurred() != nullptr) {
    if (PyErr_ExceptionMatches(PyExc_OverflowError) == 0) throw py::error_already_set();
    PyErr_Clear();
    if (time > py::int_(0)) return forever;
  }
  if (seconds > kLongest) return forever;
  if (!(seconds >= 0))
    throw Error(Errc::bad_config, "a time must be seconds from 0 up, or None for no limit");
  return std::chrono::ceil<Duration>(std::chrono::duration<double>(seconds));
}

std::optional<double> to_seconds(Duration time) {
  return time == forever ? std::nullopt : std::optional(std::chrono::duration<double>(time).count());
}

class Port::Signal : Immovable {
 public:
  Signal() : fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (const int low = fd_; low >= 0 && low <= STDERR_FILENO) {  // a daemon has closed that stream
      fd_ = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
      ::close(low);
    }
    if (fd_ < 0) throw Error(Errc::out_of_memory, "cannot open an eventfd; raise ulimit -n");
  }
  ~Signal() { ::close(fd_); }

  int fd() const { return fd_; }

 private:
  int fd_;
};

Port::Port() : signal_(std::make_shared<const Signal>()) {}

// Only close() changes the signal, and it holds the GIL as Python does here.
int Port::fd() const { return signal_ ? signal_->fd() : -1; }

void Port::close() {
  if (stamp_.inherited()) return;
  const std::lock_guard lock(mutex_);
  signal_.reset();
}

// In a child of fork() its lock may be held for ever, and its descriptor is the parent's too.
std::shared_ptr<Port> Port::make() {
  return {new Port, [](Port* port) {
            if (!port->stamp_.inherited()) delete port;
          }};
}

void Port::push(Token token, Value value) {
  if (stamp_.inherited()) return;
  std::unique_lock lock(mutex_);
  events_.push_back({token, std::move(value)});
  if (waiting_++ != 0) return;
  const std::shared_ptr<const Signal> signal = signal_;
  lock.unlock();
  if (signal) eventfd_write(signal->fd(), 1);
}

py::list Port::take() {
  if (stamp_.inherited()) throw_error(inherited_error());
  eventfd_t ignored = 0;
  if (signal_) eventfd_read(fd(), &ignored);
  std::unique_lock lock(mutex_);
  std::vector<Event> events = std::exchange(events_, {});
  waiting_ = 0;
  lock.unlock();
  end_returned_loans();
  py::list taken;
  for (auto& [token, value] : events) taken.append(py::make_tuple(token, value ? value() : py::none()));
  return taken;
}

void bind_ports(py::module_& module) {
  py::class_<Port, std::shared_ptr<Port>>(module, "Port")
      .def(py::init(&Port::make))
      .def("fileno", &Port::fd)
      .def("close", &Port::close)
      .def("wake", [](Port& port, Port::Token token) { port.push(token); })
      .def("take", &Port::take);
  error_class = py::getattr(py::module_::import("verbline.errors"), "Error").release();
  py::class_<Alarm, std::shared_ptr<Alarm>>(module, "Alarm")
      .def("prepare", &Alarm::prepare)
      .def("ring", &Alarm::ring)
      .def("set", [](Alarm& alarm, std::shared_ptr<Port> port, Port::Token token) {
        alarm.set([target = Target{std::move(port), token}] { target(); }, forever);
      });
}

}  // namespace verbline::python
