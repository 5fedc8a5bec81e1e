// From messages to Python values.

#include "python/native/codec.hpp"

#include <pybind11/stl.h>

#include <cmath>

namespace verbline::python {
namespace {

constexpr std::size_t kBytesPerObject = 32;  // roughly, against Config::max_decoded_bytes

}  // namespace

class Type::Reader {
 public:
  Reader(const Type& type, Decoder& in) : type_(type), in_(in) {}

  py::object read(const Node& node, unsigned depth) {
    require(depth <= kDeepest && in_.allot(kBytesPerObject));
    return node.from_wire.is_none() ? read_form(node, depth)
                                    : call_with(node.from_wire, read_form(node, depth));
  }

  py::object read_form(const Node& node, unsigned depth) {
    switch (node.form) {
      case Form::signed_integer:
      case Form::unsigned_integer:
        return node.maker.is_none() ? integer(node) : call_with(node.maker, integer(node));
      case Form::real: return py::float_(node.count == sizeof(double) ? plain<double>() : plain<float>());
      case Form::boolean: return py::bool_(flag());
      case Form::text:
      case Form::bytes: return counted(node, depth);
      case Form::buffer: return buffer(depth);
      case Form::structure: return structure(node);
      case Form::nothing: take(1); return py::none();
      case Form::optional: return flag() ? read(type_.nodes[node.parts[0]], depth + 1) : py::none();
      case Form::fields: return fields(node, depth);
      case Form::tuple: return tuple(node, depth);
      case Form::variant: return read(type_.nodes[node.parts[number_below(node.parts.size())]], depth + 1);
      case Form::map:
      case Form::set: return keyed(node, depth);
      default: return elements(node, depth);
    }
  }
  void require(bool holds) const {
    if (!holds)
      refuse(in_.over_limit ? "it would take more than max_decoded_bytes" : "its bytes are no such value");
  }
  [[noreturn]] void refuse(const std::string& why) const {
    throw Error(Errc::malformed, "a message does not decode as " + type_.signature + ": " + why, true);
  }

 private:
  static py::object bytes_of(Bytes bytes) {
    return py::bytes(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  Bytes take(std::size_t size) {
    Bytes bytes;
    require(in_.take(size, bytes));
    return bytes;
  }
  template <class T>
  T plain() {
    T value{};
    require(in_.get(&value, sizeof value));
    return value;
  }
  bool flag() {
    bool value = false;
    require(decode_flag(in_, value));
    return value;
  }
  py::object integer(const Node& node) {
    std::uint64_t bits = 0;
    require(in_.get(&bits, node.count));
    const unsigned spare = 64 - 8 * node.count;
    if (node.form == Form::unsigned_integer) return py::int_(bits);
    return py::int_(static_cast<std::int64_t>(bits << spare) >> spare);
  }
  py::object counted(const Node& node, unsigned depth) {
    Bytes bytes;
    require((depth == 0 ? take_sequence<true> : take_sequence<false>)(in_, 1, bytes) &&
            in_.allot(bytes.size()));
    if (node.form == Form::bytes) return bytes_of(bytes);
    return made_by([&] {
      return PyUnicode_DecodeUTF8(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes), nullptr);
    });
  }
  py::object buffer(unsigned depth) {
    std::optional<Buffer> value;
    require((depth == 0 ? decode_buffer<true> : decode_buffer<false>)(in_, value));
    return py::cast(Memory{std::move(*value)});
  }
  py::object structure(const Node& node) {
    require(in_.allot(node.memory_size));
    const py::bytes image(nullptr, node.memory_size);
    const auto memory = std::as_writable_bytes(std::span(PyBytes_AS_STRING(image.ptr()), node.memory_size));
    if (node.size != node.memory_size) std::ranges::fill(memory, std::byte{0});
    for (const auto& [offset, size] : node.runs) require(in_.get(memory.data() + offset, size));
    require(node.has_valid_bools(memory));
    return call_with(node.maker.attr("from_buffer_copy"), image);
  }
  // As with pickle, no __init__ or __post_init__ runs: the sender's has run already.
  py::object fields(const Node& node, unsigned depth) {
    if (node.parts.empty()) flag();
    py::object value = made_by([&] {
      return PyBaseObject_Type.tp_new(reinterpret_cast<PyTypeObject*>(node.maker.ptr()), py::tuple().ptr(),
                                      nullptr);
    });
    for (std::size_t index = 0; index < node.parts.size(); ++index) {
      const py::object field = read(type_.nodes[node.parts[index]], depth + 1);
      PyObject* const name = PyTuple_GET_ITEM(node.names.ptr(), index);
      if (in_python([&] { return PyObject_GenericSetAttr(value.ptr(), name, field.ptr()); }) != 0)
        throw py::error_already_set();
    }
    return value;
  }
  std::uint64_t number_below(std::uint64_t limit) {
    std::uint64_t number = 0;
    require(in_.get_varint(number) && number < limit);
    return number;
  }

  py::object tuple(const Node& node, unsigned depth) {
    if (node.parts.empty()) flag();
    py::tuple all(node.parts.size());
    for (std::size_t index = 0; index < node.parts.size(); ++index)
      all[index] = read(type_.nodes[node.parts[index]], depth + 1);
    return all;
  }

  py::object keyed(const Node& node, unsigned depth) {
    const bool is_map = node.form == Form::map;
    const std::uint64_t count = number_below(in_.body.size());
    py::object all = is_map ? py::object(py::dict()) : py::object(py::set());
    for (std::uint64_t index = 0; index < count; ++index) {
      const py::object key = read(type_.nodes[node.parts[0]], depth + 1);
      const py::object value = is_map ? read(type_.nodes[node.parts[1]], depth + 1) : py::none();
      if (in_python([&] {
            return is_map ? PyDict_SetItem(all.ptr(), key.ptr(), value.ptr())
                          : PySet_Add(all.ptr(), key.ptr());
          }) != 0)
        throw py::error_already_set();
    }
    require(py::len(all) == count);
    return all;
  }

  py::object elements(const Node& node, unsigned depth) {
    const Node& element = type_.nodes[node.parts[0]];
    const bool takes_the_rest = node.form == Form::list && depth == 0 && element.size != 0;
    std::uint64_t count = node.count;
    if (node.form == Form::array && count == 0) flag();
    if (node.form == Form::list && !takes_the_rest)
      require(in_.get_varint(count) && count <= in_.body.size());
    py::list all;
    while (takes_the_rest ? !in_.body.empty() : count-- != 0) all.append(read(element, depth + 1));
    return {std::move(all)};
  }

  const Type& type_;
  Decoder& in_;
};

// An enum or UTF-8 may refuse what the peer sent.
py::object Type::decode(Decoder in) const {
  Reader reader(*this, in);
  try {
    reader.require(in.may_allocate != 0);
    in.may_allocate += kBytesPerObject;
    py::object value = reader.read(nodes.front(), 0);
    reader.require(in.body.empty() && in.attachments.empty());
    return value;
  } catch (py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    reader.refuse(
        py::str("{}: {}").format(error.type().attr("__name__"), error.value()));  // repr quotes the bytes
  }
}

}  // namespace verbline::python
