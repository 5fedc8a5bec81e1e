#include "python/native/arrays.hpp"

namespace verbline::python {
namespace {

// The layout of DLPack's DLTensor, with which its capsules begin.
struct DlTensor {
  std::byte* data;
  std::int32_t device_type;
  std::int32_t device_id;
  std::int32_t dimensions;
  std::uint8_t type_code;
  std::uint8_t bits;
  std::uint16_t lanes;
  const std::int64_t* shape;
  const std::int64_t* strides;  // in items; null for C order
  std::uint64_t byte_offset;
};

struct Integers {
  const std::byte* data;
  bool is_signed;
  std::size_t item_bytes;
  std::span<const std::int64_t> shape;
  std::span<const std::int64_t> strides;
};

[[noreturn]] void refuse_shape(std::size_t columns) {
  throw py::value_error(columns == 0 ? "page numbers must be a flat array" : "an extent is three numbers");
}

[[noreturn]] void refuse_negative() {
  throw py::value_error("an offset, size or page number cannot be negative");
}

std::vector<std::uint64_t> read_integers(const Integers& array, std::size_t columns) {
  if (!array.shape.empty() && array.shape[0] == 0) return {};
  if (array.shape.size() != (columns == 0 ? 1 : 2) ||
      (columns != 0 && std::cmp_not_equal(array.shape[1], columns)))
    refuse_shape(columns);
  const auto width = static_cast<std::int64_t>(std::max<std::size_t>(columns, 1));
  const std::int64_t column_step = columns == 0 ? 0 : array.strides[1];
  std::vector<std::uint64_t> numbers(static_cast<std::size_t>(array.shape[0] * width));
  std::uint64_t* next = numbers.data();
  std::uint64_t all_bits = 0;
  for (std::int64_t row = 0; row < array.shape[0]; ++row) {
    for (std::int64_t column = 0; column < width; ++column, ++next) {
      std::memcpy(next, array.data + row * array.strides[0] + column * column_step, array.item_bytes);
      all_bits |= *next;
    }
  }
  if (array.is_signed && all_bits >> (8 * array.item_bytes - 1) != 0) refuse_negative();
  return numbers;
}

std::vector<std::uint64_t> integers_in_buffer(py::handle object, std::size_t columns) {
  const py::buffer_info view = py::reinterpret_borrow<py::buffer>(object).request();
  std::string_view format = view.format;
  format.remove_prefix(std::min(format.find_first_not_of("@=<"), format.size()));
  if (view.size == 0) return {};
  if (format.size() != 1 || std::string_view("bhilqnBHILQN").find(format[0]) == std::string_view::npos)
    throw py::type_error("expected an array of integers in this host's byte order");
  return read_integers({static_cast<const std::byte*>(view.ptr), format[0] >= 'a',
                        static_cast<std::size_t>(view.itemsize), view.shape, view.strides},
                       columns);
}

void add_integers(py::handle sequence, std::vector<std::uint64_t>& numbers) {
  for (const py::handle each : made_by([&] { return PySequence_Tuple(sequence.ptr()); })) {
    const py::int_ number = made_by([&] { return PyNumber_Index(each.ptr()); });
    numbers.push_back(PyLong_AsUnsignedLongLong(number.ptr()));
    if (PyErr_Occurred() != nullptr) throw py::error_already_set();
  }
}

}  // namespace

bool PackedArray::is_offered_by(py::handle object) {
  return PyObject_CheckBuffer(object.ptr()) == 0 &&
         in_python([&] { return PyObject_HasAttrString(object.ptr(), "__dlpack__"); }) != 0;
}

// torch exports no tensor that takes part in autograd, though the bytes are the same.
PackedArray::PackedArray(py::handle object) {
  constexpr std::array kHostDevices{1, 3, 11};  // the CPU, and host memory that CUDA or ROCm has pinned
  const auto call = [](py::handle self, const char* name) {
    return made_by([&] { return PyObject_CallMethod(self.ptr(), name, nullptr); });
  };
  const bool is_in_graph = py::getattr(object, "requires_grad", py::none()).is(py::handle(Py_True));
  capsule = is_in_graph ? call(call(object, "detach"), "__dlpack__") : call(object, "__dlpack__");
  const auto* tensor = static_cast<const DlTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (tensor == nullptr) throw py::error_already_set();
  data = tensor->data + tensor->byte_offset;
  is_on_host = std::ranges::count(kHostDevices, tensor->device_type) != 0;
  if (tensor->type_code <= 1 && tensor->lanes == 1 && tensor->bits % 8 == 0 && tensor->bits <= 64)
    kind = tensor->type_code == 0 ? 'i' : 'u';
  item_bytes = (std::size_t{tensor->bits} * tensor->lanes + 7) / 8;
  shape.assign(tensor->shape, tensor->shape + tensor->dimensions);
  strides.resize(shape.size());
  auto dense = static_cast<std::int64_t>(item_bytes);
  for (std::size_t axis = shape.size(); axis-- != 0; dense *= shape[axis])
    strides[axis] =
        tensor->strides != nullptr ? tensor->strides[axis] * static_cast<std::int64_t>(item_bytes) : dense;
}

std::span<std::byte> PackedArray::contiguous_bytes() const {
  if (std::ranges::count(shape, 0) != 0) return {};
  auto bytes = static_cast<std::int64_t>(item_bytes);
  for (std::size_t axis = shape.size(); axis-- != 0; bytes *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != bytes)
      throw py::buffer_error("the tensor is not contiguous; call contiguous() first");
  }
  return {data, static_cast<std::size_t>(bytes)};
}

std::vector<std::uint64_t> integers_in(py::handle object, std::size_t columns) {
  if (PyObject_CheckBuffer(object.ptr()) != 0) return integers_in_buffer(object, columns);
  if (PackedArray::is_offered_by(object)) {
    const PackedArray array(object);
    if (std::ranges::count(array.shape, 0) != 0) return {};
    if (array.kind == 0 || !array.is_on_host)
      throw py::type_error("expected a tensor of integers on the CPU");
    return read_integers({array.data,
                          array.kind == 'i',
                          array.item_bytes,
                          {array.shape.data(), array.shape.size()},
                          {array.strides.data(), array.strides.size()}},
                         columns);
  }
  std::vector<std::uint64_t> numbers;
  if (columns == 0) {
    add_integers(object, numbers);
    return numbers;
  }
  for (const py::handle row : made_by([&] { return PySequence_Tuple(object.ptr()); })) {
    const std::size_t before = numbers.size();
    add_integers(row, numbers);
    if (numbers.size() - before != columns) refuse_shape(columns);
  }
  return numbers;
}

}  // namespace verbline::python
