#include "python/native/memory.hpp"

#include <thread>

#include "python/native/arrays.hpp"

namespace verbline::python {
namespace {

// What verbline.lend gives. It holds no export, so keeping it does not keep its object from being resized.
struct Lent {
  py::object object;
};

// An export for as long as the library may use its memory.
struct Loan {
  View view;
  Loan* next = nullptr;
};

// Any thread pushes onto this stack, and only the holder of the GIL pops. It has no lock for fork() to copy.
std::atomic<Loan*> returned_loans{nullptr};

thread_local std::vector<Receipt> fresh_receipts;

PyTypeObject* lent_type = nullptr;

int export_lent(PyObject* self, Py_buffer* view, int flags) try {
  return PyObject_GetBuffer(unwrapped(self).ptr(), view, flags);
} catch (const std::exception&) {
  py::detail::translate_exception(std::current_exception());
  return -1;
}

// ctypes describes a union or a packed structure as "B", whatever it holds.
bool holds_only_numbers(const Py_buffer& view) {
  std::string_view format = view.format != nullptr ? view.format : "B";
  if (format == "B") return view.itemsize == 1;
  format.remove_prefix(std::min(format.find_first_not_of("@=<>!"), format.size()));
  if (format.size() != 1) return format == "Zf" || format == "Zd";
  return std::string_view("cbB?hHiIlLqQnNefd").find(format[0]) != std::string_view::npos;
}

// Gives None if there is no padding. The answers for ctypes classes are read without a call into Python,
// because each small structure that is sent asks.
py::object mask_of(const Py_buffer& view) {
  static PyObject* layout = nullptr;
  static PyObject* known = nullptr;
  if (known == nullptr) {
    layout = made_by([] { return PyImport_ImportModule("verbline._base.layout"); }).release().ptr();
    known = py::getattr(layout, "masks_of_classes").release().ptr();
  }
  PyObject* const owner = view.obj != nullptr ? view.obj : Py_None;
  if (PyObject* const mask = PyDict_GetItem(known, py::type::handle_of(owner).ptr()))
    return py::reinterpret_borrow<py::object>(mask);
  return made_by([&] { return PyObject_CallMethod(layout, "mask_of", "Oy", owner, view.format); });
}

// An array on top of bytes does not count, because numpy unpickles writable arrays that way.
bool is_immutable(py::handle object) {
  PyObject* const owner =
      PyMemoryView_Check(object.ptr()) ? PyMemoryView_GET_BASE(object.ptr()) : object.ptr();
  return owner != nullptr && PyBytes_CheckExact(owner);
}

Memory copy_of(py::handle object) {
  const View view(object, View::Padding::kept);
  Memory copy{buffer_of_no_runtime(view.bytes().size())};
  view.copy_values_to(copy.buffer.data());
  return copy;
}

// As for a bytearray, a number is a size. An array has __index__ too, but it is memory.
Memory make_memory(py::handle source) {
  if (!py::isinstance(source, py::module_::import("numbers").attr("Integral")) &&
      (PyObject_CheckBuffer(source.ptr()) != 0 || PackedArray::is_offered_by(source)))
    return copy_of(source);
  const Py_ssize_t size = in_python([&] { return PyNumber_AsSsize_t(source.ptr(), PyExc_OverflowError); });
  if (PyErr_Occurred() != nullptr) throw py::error_already_set();
  if (size < 0) throw py::value_error("a Buffer's size cannot be negative");
  Memory zeros{buffer_of_no_runtime(static_cast<std::size_t>(size))};
  std::fill_n(zeros.buffer.data(), zeros.buffer.size(), std::byte{});
  return zeros;
}

Memory part_of(const Memory& memory, std::size_t offset, std::size_t size) {
  return {memory.buffer.slice(offset, size), memory.read_only, memory.lends};
}

Memory sliced(const Memory& memory, const py::slice& range) {
  py::ssize_t start = 0;
  py::ssize_t stop = 0;
  py::ssize_t step = 0;
  py::ssize_t size = 0;
  if (!range.compute(static_cast<py::ssize_t>(memory.buffer.size()), &start, &stop, &step, &size))
    throw py::error_already_set();
  if (step != 1) throw py::value_error("a slice of a Buffer has no step: take a memoryview for that");
  return part_of(memory, static_cast<std::size_t>(start), static_cast<std::size_t>(size));
}

// From protocol 5 on, a pickler may take the bytes out of band.
py::tuple reduced(const py::object& self, int protocol) {
  constexpr int kOutOfBand = 5;
  const auto wrap = protocol >= kOutOfBand ? PyPickleBuffer_FromObject : PyBytes_FromObject;
  return py::make_tuple(py::type::of(self), py::make_tuple(made_by([&] { return wrap(self.ptr()); })));
}

}  // namespace

bool is_lent(py::handle object) { return Py_TYPE(object.ptr()) == lent_type; }

py::handle unwrapped(py::handle object) {
  return is_lent(object) ? py::handle(object.cast<const Lent&>().object) : object;
}

View::View(py::handle object, Padding padding, bool needs_cpu_access) {
  object = unwrapped(object);
  if (PackedArray::is_offered_by(object)) {
    const PackedArray array(object);
    if (!array.is_on_host && needs_cpu_access)
      throw py::type_error(
          "the memory is on a device; copy it to the CPU, or use register_memory(cpu_access=False) and "
          "transfers");
    const std::span<std::byte> memory = array.contiguous_bytes();
    view_.buf = memory.data();
    view_.len = std::ssize(memory);
    capsule_ = array.capsule;
    return;
  }
  if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0)
    throw py::error_already_set();
  if (holds_only_numbers(view_)) return;
  try {
    if (py::object mask = mask_of(view_); !mask.is_none()) mask_ = std::move(mask);
    if (!is_padded() || padding == Padding::kept) return;
    auto copy = std::make_unique_for_overwrite<std::byte[]>(bytes().size());
    copy_values_to(copy.get());
    copy_ = std::move(copy);
  } catch (const std::exception&) {
    release();
    throw;
  }
}

void View::copy_values_to(std::byte* copy) const {
  const std::span<const std::byte> source = bytes();
  if (!is_padded()) return void(std::ranges::copy(source, copy));
  const Bytes mask = std::as_bytes(std::span(PyBytes_AS_STRING(mask_.ptr()), PyBytes_GET_SIZE(mask_.ptr())));
  for (std::size_t start = 0; start < source.size(); start += mask.size()) {
    const Bytes record = source.subspan(start, std::min(mask.size(), source.size() - start));
    std::ranges::transform(record, mask, copy + start, std::bit_and());
  }
}

// They are taken one by one, since ending one may let another thread run, which must find the rest.
void end_returned_loans() {
  for (Loan* loan = returned_loans.load(); loan != nullptr;) {
    if (!returned_loans.compare_exchange_weak(loan, loan->next)) continue;
    delete loan;
    loan = returned_loans.load();
  }
}

void end_loans(std::span<const Receipt> receipts, Duration patience) {
  const auto are_back = [&] {
    return std::ranges::all_of(receipts, [](const Receipt& receipt) { return !receipt || *receipt; });
  };
  if (!are_back()) {
    without_gil([&] {
      const auto deadline = std::chrono::steady_clock::now() + patience;
      while (!are_back() && std::chrono::steady_clock::now() < deadline)
        std::this_thread::sleep_for(std::chrono::microseconds(10));
    });
  }
  end_returned_loans();
}

std::vector<Receipt> take_receipts() { return std::exchange(fresh_receipts, {}); }

// The GIL is kept during the copy, so that no Python thread changes the value halfway.
Memory Host::lend(py::handle value, const Endpoint& peer, bool is_allowed) {
  if (py::isinstance<Memory>(value) && value.cast<const Memory&>().lends) return value.cast<Memory>();
  const View view(value, View::Padding::kept);
  if (!view.is_padded() && (is_immutable(value) || is_allowed)) {
    Memory lent = borrow(value);
    if (lent.receipt && !PyBytes_CheckExact(value.ptr())) fresh_receipts.push_back(lent.receipt);
    return lent;
  }
  Memory copy{Untyped::scratch(runtime, view.bytes().size(), peer)};
  view.copy_values_to(copy.buffer.data());
  return copy;
}

Memory Host::borrow(py::handle object, const MemoryOptions& options) {
  object = unwrapped(object);
  if (py::isinstance<Memory>(object)) {
    const auto& memory = object.cast<const Memory&>();
    return {memory.buffer, memory.read_only, true};
  }
  std::unique_ptr<Loan> loan(new Loan{View(object, View::Padding::kept, options.cpu_access)});
  const auto returned = std::make_shared<std::atomic<bool>>(false);
  const auto give_back = [port = chores, loan = loan.get(), returned] {
    loan->next = returned_loans.load();
    while (!returned_loans.compare_exchange_weak(loan->next, loan)) {
    }
    *returned = true;
    if (Py_IsInitialized() == 0) return;
    // PyGILState_Check says yes to every thread once there is a second interpreter.
    const PyThreadState* const own = PyGILState_GetThisThreadState();
    if (own != nullptr && own == py::detail::get_thread_state_unchecked()) return end_returned_loans();
    port->push(0);
  };
  Buffer whole;
  const auto register_it = [&] { whole = runtime.register_memory(loan->view.bytes(), {}, options); };
  options.pin || options.dmabuf_fd != -1 ? without_gil(register_it) : register_it();
  // A slice is released as soon as nothing uses it, and the whole only once a device has unpinned it.
  Memory memory{whole.slice(0, whole.size(), give_back), loan->view.read_only(), true, returned};
  std::ignore = loan.release();
  return memory;
}

void bind_memory(py::module_& module) {
  py::class_<Memory>(module, "Buffer", py::buffer_protocol(),
                     "Bytes that were received, allocated or made. Slices and views of them copy nothing.")
      .def_buffer([](const Memory& memory) {
        static std::uint8_t nothing = 0;
        require_cpu_access(memory.buffer);
        auto* const data = reinterpret_cast<std::uint8_t*>(memory.buffer.data());
        return py::buffer_info(data != nullptr ? data : &nothing,
                               static_cast<py::ssize_t>(memory.buffer.size()), memory.read_only);
      })
      .def("__len__", [](const Memory& memory) { return memory.buffer.size(); })
      .def(py::init(&make_memory), py::arg("source") = 0, "So many zeros, or a copy of that memory.")
      .def("__getitem__", sliced)
      .def("__getitem__",
           [](const py::buffer& self, py::ssize_t index) -> py::object {
             return py::memoryview(self)[py::int_(index)];
           })
      .def("__setitem__", [](const py::buffer& self, py::handle where,
                             py::handle value) { py::memoryview{self}[where] = value; })
      .def("__copy__", copy_of)
      .def("__deepcopy__", [](py::handle self, py::handle /*memo*/) { return copy_of(self); })
      .def("__reduce_ex__", reduced)
      .def("slice", part_of, py::arg("offset"), py::arg("size"), "A part that shares these bytes.");
  module.def("size_of_memory", [](py::handle target) {
    const View view(target, View::Padding::kept);
    return view.read_only() ? std::nullopt : std::optional(view.bytes().size());
  });
  module.def("copy_memory", [](py::handle target, const Memory& source) {
    const View view(target, View::Padding::kept);
    without_gil([&] {
      std::copy_n(source.buffer.data(), std::min(source.buffer.size(), view.bytes().size()),
                  view.bytes().data());
    });
  });

  const auto add_buffer_protocol = [](PyHeapTypeObject* type) {
    type->as_buffer.bf_getbuffer = export_lent;
    type->ht_type.tp_as_buffer = &type->as_buffer;
  };
  py::class_<Lent> lent(module, "Lent", py::custom_type_setup(add_buffer_protocol));
  lent.def(py::init([](py::handle object, bool is_memory) {
    if (is_memory) const View checked(object, View::Padding::kept);
    return Lent{py::reinterpret_borrow<py::object>(unwrapped(object))};
  }));
  lent_type = reinterpret_cast<PyTypeObject*>(lent.ptr());
}

}  // namespace verbline::python
