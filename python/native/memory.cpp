#include "python/native/memory.hpp"

namespace verbline::python {

View::View(py::handle object) {
  if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0)
    throw py::error_already_set();
  if (view_.format == nullptr || std::string_view(view_.format) != "O") return;
  PyBuffer_Release(&view_);
  throw py::type_error("an array of objects holds only pointers, which mean nothing to a peer");
}

Memory Host::lend(py::handle object, const MemoryOptions& options) {
  if (py::isinstance<Memory>(object)) return object.cast<Memory>();
  auto view = std::make_unique<View>(object);
  const auto release = [port = chores, view = view.get()] {
    if (Py_IsInitialized() == 0) return;
    // PyGILState_Check says yes to every thread once there is a second interpreter.
    const PyThreadState* const own = PyGILState_GetThisThreadState();
    if (own != nullptr && own == py::detail::get_thread_state_unchecked()) return delete view;
    port->push(0, [view] {
      delete view;
      return py::none();
    });
  };
  Memory memory{{}, view->read_only()};
  const auto lend_it = [&] { memory.buffer = runtime.register_memory(view->bytes(), release, options); };
  options.pin ? without_gil(lend_it) : lend_it();
  std::ignore = view.release();
  return memory;
}

void bind_memory(py::module_& module) {
  py::class_<Memory>(
      module, "Buffer", py::buffer_protocol(),
      "Bytes that travel without a copy above 32 KiB. memoryview and numpy.frombuffer copy nothing.")
      .def_buffer([](const Memory& memory) {
        static std::uint8_t nothing = 0;
        auto* const data = reinterpret_cast<std::uint8_t*>(memory.buffer.data());
        return py::buffer_info(data != nullptr ? data : &nothing,
                               static_cast<py::ssize_t>(memory.buffer.size()), memory.read_only);
      })
      .def("__len__", [](const Memory& memory) { return memory.buffer.size(); })
      .def(
          "slice",
          [](const Memory& memory, std::size_t offset, std::size_t size) {
            return Memory{memory.buffer.slice(offset, size), memory.read_only};
          },
          py::arg("offset"), py::arg("size"), "A part that shares these bytes.");
}

}  // namespace verbline::python
