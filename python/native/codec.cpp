#include "python/native/codec.hpp"

#include <pybind11/stl.h>

#include <cmath>

namespace verbline::python {
namespace {

constexpr unsigned kDeepest = 2 * kMaxNesting + 2;
constexpr std::size_t kBytesPerObject = 32;  // roughly, against Config::max_decoded_bytes

py::object call_with(const py::object& callable, const py::object& argument) {
  return made_by([&] { return PyObject_CallOneArg(callable.ptr(), argument.ptr()); });
}

bool are_equal(py::handle one, py::handle other) {
  const int equal = in_python([&] { return PyObject_RichCompareBool(one.ptr(), other.ptr(), Py_EQ); });
  if (equal < 0) throw py::error_already_set();
  return equal != 0;
}

bool has_attribute(py::handle object, py::handle name) {
  return in_python([&] { return PyObject_HasAttr(object.ptr(), name.ptr()); }) != 0;
}

bool has_valid_bools(const Type::Node& structure, Bytes memory) {
  return std::ranges::all_of(structure.bools, [&](std::size_t at) { return memory[at] <= std::byte{1}; });
}

}  // namespace

class Type::Writer {
 public:
  Writer(const Type& type, Host* host, const Endpoint* peer, Encoded& out)
      : nodes_(type.nodes), host_(host), peer_(peer), out_(out) {}

  void write(const Node& node, py::handle value, unsigned depth) {
    if (depth > kDeepest) throw py::value_error("the message is nested too deeply, or contains itself");
    switch (node.form) {
      case Form::signed_integer:
      case Form::unsigned_integer: return integer(node, value);
      case Form::real: return real(node, value);
      case Form::boolean:
        if (py::detail::make_caster<bool> truth; truth.load(value, false)) return flag(truth);
        refuse("a bool", value);
      case Form::text: return text(value, depth);
      case Form::bytes:
        if (PyBytes_CheckExact(value.ptr()) && depth == 0)
          return void(out_.lent = std::as_bytes(
                          std::span(PyBytes_AS_STRING(value.ptr()), PyBytes_GET_SIZE(value.ptr()))));
        return counted(View(value).bytes(), depth);
      case Form::buffer: return buffer(value, depth);
      case Form::structure: return structure(node, value);
      case Form::nothing: return depth == 0 || value.is_none() ? flag(false) : refuse("None", value);
      case Form::optional:
        flag(!value.is_none());
        return value.is_none() ? void() : write(nodes_[node.parts[0]], value, depth + 1);
      case Form::fields: return fields(node, value, depth);
      default: return elements(node, value, depth);
    }
  }

 private:
  [[noreturn]] static void refuse(const std::string& wanted, py::handle value) {
    throw py::type_error("expected " + wanted + ", not " + Py_TYPE(value.ptr())->tp_name);
  }
  static std::string name_of(const Node& node) { return py::str(node.maker.attr("__name__")); }
  void flag(bool value) { out_.put(&value, 1); }
  void counted(Bytes bytes, unsigned depth) {
    if (depth != 0) put_varint(out_, bytes.size());
    out_.put(bytes.data(), bytes.size());
  }
  void integer(const Node& node, py::handle value) {
    const py::object number = made_by([&] { return PyNumber_Index(value.ptr()); });
    if (!node.maker.is_none() && !py::type::handle_of(value).is(node.maker))
      require_member(node, value, number);
    const bool is_signed = node.form == Form::signed_integer;
    const std::uint64_t bits =
        is_signed ? PyLong_AsLongLong(number.ptr()) : PyLong_AsUnsignedLongLong(number.ptr());
    const unsigned spare = 64 - 8 * node.count;
    const std::uint64_t kept =
        is_signed ? static_cast<std::int64_t>(bits << spare) >> spare : bits << spare >> spare;
    if (PyErr_Occurred() == nullptr && kept == bits) return out_.put(&bits, node.count);
    PyErr_Clear();
    throw std::overflow_error("the number does not fit in " + node.name);
  }
  // The enum raises ValueError for a number that it lacks.
  static void require_member(const Node& node, py::handle value, const py::object& number) {
    if (has_attribute(py::type::handle_of(value), py::str("__members__"))) refuse(name_of(node), value);
    if (!are_equal(call_with(node.maker, number), number))
      throw py::value_error("the number would arrive as another " + name_of(node));
  }
  void real(const Node& node, py::handle value) {
    // numpy's numbers would round themselves before a comparison, and drop an imaginary part.
    if (!PyFloat_Check(value.ptr()) &&
        has_attribute(py::type::handle_of(value), py::str("__array_interface__"))) {
      if (!are_equal(py::getattr(value, "shape"), py::tuple()) || has_attribute(value, py::str("mask")))
        refuse("a number", value);
      const py::object plain = made_by([&] { return PyObject_CallMethod(value.ptr(), "item", nullptr); });
      if (!py::type::handle_of(plain).is(py::type::handle_of(value))) return real(node, plain);
    }
    const double wide = in_python([&] { return PyFloat_AsDouble(value.ptr()); });
    if (PyErr_Occurred() != nullptr) throw py::error_already_set();
    if (node.count == sizeof wide && !PyFloat_Check(value.ptr()) && !std::isnan(wide) &&
        !are_equal(py::float_(wide), value))
      throw py::value_error("a float cannot hold this number exactly; round it with float() first");
    const auto narrow = static_cast<float>(wide);
    if (node.count == sizeof narrow && std::isinf(narrow) && !std::isinf(wide))
      throw std::overflow_error("the number does not fit in float32");
    node.count == sizeof wide ? out_.put(&wide, sizeof wide) : out_.put(&narrow, sizeof narrow);
  }
  void text(py::handle value, unsigned depth) {
    if (!PyUnicode_Check(value.ptr())) refuse("a str", value);
    Py_ssize_t size = 0;
    const char* const chars = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
    if (chars == nullptr) throw py::error_already_set();
    const Bytes bytes = std::as_bytes(std::span(chars, size));
    depth == 0 ? void(out_.lent = bytes) : counted(bytes, depth);
  }
  void buffer(py::handle value, unsigned depth) {
    const View view(value);
    const bool attached = host_ != nullptr && is_attached(view.bytes().size(), out_.attachments.size());
    if (depth != 0) put_varint(out_, attached ? 0 : view.bytes().size() + 1);
    attached ? out_.attachments.push_back(host_->lend(value, *peer_).buffer) : counted(view.bytes(), 0);
  }
  // A subclass would arrive as its base, and an attribute that is no field would not arrive at all.
  static void require_only_fields(const Node& node, py::handle value) {
    if (!py::type::handle_of(value).is(node.maker)) refuse("exactly " + name_of(node), value);
    const auto refuse_attribute = [&](py::handle name) {
      throw py::type_error(name_of(node) + "." + std::string(py::str(name)) +
                           " is not a field and would be lost: make it one, or name it in message_omitted");
    };
    for (const py::handle slot : node.spare_slots)
      if (has_attribute(value, slot)) refuse_attribute(slot);
    if (Py_TYPE(value.ptr())->tp_dictoffset == 0) return;
    const py::object attributes = made_by([&] { return PyObject_GenericGetDict(value.ptr(), nullptr); });
    PyObject* name = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(attributes.ptr(), &at, &name, nullptr) != 0;)
      if (PyUnicode_CheckExact(name) && PySet_Contains(node.attributes.ptr(), name) != 1)
        refuse_attribute(name);
  }
  void structure(const Node& node, py::handle value) {
    require_only_fields(node, value);
    const View view(value);
    const Bytes memory = view.bytes();
    if (memory.size() != node.memory_size)
      throw py::value_error("this " + name_of(node) + " has been resized");
    if (!has_valid_bools(node, memory))
      throw py::value_error("a c_bool of " + name_of(node) + " is neither 0 nor 1");
    for (const auto& [offset, size] : node.runs) out_.put(memory.data() + offset, size);
  }
  void fields(const Node& node, py::handle value, unsigned depth) {
    require_only_fields(node, value);
    if (node.parts.empty()) flag(false);
    for (std::size_t index = 0; index < node.parts.size(); ++index)
      write(nodes_[node.parts[index]],
            made_by([&] { return PyObject_GetAttr(value.ptr(), PyTuple_GET_ITEM(node.names.ptr(), index)); }),
            depth + 1);
  }
  void elements(const Node& node, py::handle value, unsigned depth) {
    // No other sequence equals the list that arrives, but a numpy array does so element by element.
    if (!PyList_Check(value.ptr()) &&
        (PySequence_Check(value.ptr()) == 0 ||
         !has_attribute(py::type::handle_of(value), py::str("__array_interface__"))))
      refuse("a list", value);
    const py::tuple all =
        made_by([&] { return PySequence_Tuple(value.ptr()); });  // which encoding an element cannot change
    const Node& element = nodes_[node.parts[0]];
    if (node.form == Form::array) {
      if (all.size() != node.count)
        throw py::value_error("expected " + std::to_string(node.count) + " elements");
      if (all.empty()) flag(false);
    } else if (depth != 0 || element.size == 0) {
      put_varint(out_, all.size());
    }
    for (const py::handle each : all) write(element, each, depth + 1);
  }

  const std::vector<Node>& nodes_;
  Host* host_;  // null: nothing is attached
  const Endpoint* peer_;
  Encoded& out_;
};

class Type::Reader {
 public:
  Reader(const Type& type, Decoder& in) : type_(type), in_(in) {}

  py::object read(const Node& node, unsigned depth) {
    require(depth <= kDeepest && in_.allot(kBytesPerObject));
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
    require(has_valid_bools(node, memory));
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

Type::Type(std::vector<Node> described)
    : nodes(std::move(described)),
      shape(make_shape()),
      signature(signature_of(shape)),
      stride(nodes.front().size <= kMaxEagerBytes ? nodes.front().size : 0) {}

void Type::encode(py::handle value, Host* host, const Endpoint& peer, Encoded& out) const {
  Writer(*this, host, &peer, out).write(nodes.front(), value, 0);
}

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

Shape Type::make_shape() const {
  using Kind = ShapeNode::Kind;
  constexpr std::array kKinds{Kind::fixed,   Kind::fixed,    Kind::fixed,  Kind::fixed, Kind::counted,
                              Kind::counted, Kind::buffer,   Kind::fields, Kind::fixed, Kind::vector,
                              Kind::array,   Kind::optional, Kind::fields};
  Shape made;
  for (const Node& node : nodes) {
    Kind kind = kKinds.at(static_cast<std::size_t>(node.form));
    if (kind == Kind::fixed && !node.maker.is_none()) kind = Kind::enumeration;
    made.push_back({kind, node.count, node.name, node.parts, node.labels});
    for (std::size_t index = 0; kind == Kind::fields && node.count + index < node.parts.size(); ++index) {
      Encoded out;
      if (node.form == Form::structure) {
        out.bytes.resize(nodes[node.parts.at(node.count + index)].size);
      } else {
        Writer(*this, nullptr, nullptr, out)
            .write(nodes[node.parts.at(node.count + index)], node.defaults[index], 1);
      }
      made.back().defaults.emplace_back(out.bytes.begin(), out.bytes.end());
    }
  }
  return made;
}

ChannelType channel_of(Carries carries, const Type& forth, const Type* back) {
  if (back == nullptr) return channel_type(carries, {forth.shape}, forth.stride);
  return channel_type(carries, {forth.shape, back->shape}, forth.stride, back->stride);
}

void bind_types(py::module_& module) {
  const auto make = [](const py::list& described) {
    std::vector<Type::Node> nodes;
    for (const py::handle node : described) {
      std::vector<Label> labels;
      for (auto& [name, value] :
           node.attr("labels").cast<std::vector<std::pair<std::string, std::int64_t>>>())
        labels.push_back({std::move(name), value});
      nodes.push_back(
          {static_cast<Type::Form>(node.attr("form").cast<int>()), node.attr("count").cast<std::uint32_t>(),
           node.attr("size").cast<std::uint32_t>(), node.attr("name").cast<std::string>(),
           node.attr("parts").cast<std::vector<std::uint32_t>>(), std::move(labels), node.attr("maker"),
           node.attr("defaults"), node.attr("names"), node.attr("attributes"), node.attr("spare_slots"),
           node.attr("memory_size").cast<std::size_t>(), node.attr("runs").cast<decltype(Type::Node::runs)>(),
           node.attr("bools").cast<std::vector<std::size_t>>()});
    }
    return std::make_shared<Type>(std::move(nodes));
  };
  py::class_<Type, std::shared_ptr<Type>>(module, "Type")
      .def(py::init(make))
      .def_readonly("signature", &Type::signature);
}

}  // namespace verbline::python
