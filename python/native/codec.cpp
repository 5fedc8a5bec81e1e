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

// Whether a vector of these is its elements' bytes, which as a whole message has no count.
bool is_plain_node(const std::vector<Type::Node>& nodes, const Type::Node& node) {
  using enum Type::Form;
  if (node.form == array) return node.count != 0 && is_plain_node(nodes, nodes[node.parts[0]]);
  return node.form == signed_integer || node.form == unsigned_integer || node.form == real ||
         node.form == raw;
}

}  // namespace

class Type::Writer {
 public:
  Writer(const Type& type, Host* host, Encoded& out) : nodes_(type.nodes_), host_(host), out_(out) {}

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
      case Form::raw: return raw(node, value);
      case Form::nothing: return flag(false);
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
  void flag(bool value) { out_.put(&value, 1); }
  void counted(Bytes bytes, unsigned depth) {
    if (depth != 0) put_varint(out_, bytes.size());
    out_.put(bytes.data(), bytes.size());
  }
  void integer(const Node& node, py::handle value) {
    const py::object number = made_by([&] { return PyNumber_Index(value.ptr()); });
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
  void real(const Node& node, py::handle value) {
    const double wide = in_python([&] { return PyFloat_AsDouble(value.ptr()); });
    if (PyErr_Occurred() != nullptr) throw py::error_already_set();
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
    attached ? out_.attachments.push_back(host_->lend(value).buffer) : counted(view.bytes(), 0);
  }
  void raw(const Node& node, py::handle value) {
    if (!py::type::handle_of(value).is(node.maker)) refuse(py::str(node.maker.attr("__name__")), value);
    counted(View(value).bytes().first(node.count), 0);
  }
  void fields(const Node& node, py::handle value, unsigned depth) {
    if (!py::isinstance(value, node.maker)) refuse(py::str(node.maker.attr("__name__")), value);
    if (node.parts.empty()) flag(false);
    for (std::size_t index = 0; index < node.parts.size(); ++index)
      write(nodes_[node.parts[index]],
            made_by([&] { return PyObject_GetAttr(value.ptr(), PyTuple_GET_ITEM(node.names.ptr(), index)); }),
            depth + 1);
  }
  void elements(const Node& node, py::handle value, unsigned depth) {
    // A full outbox encodes again, which would find an iterator empty.
    if (PyUnicode_Check(value.ptr()) || PySequence_Check(value.ptr()) == 0) refuse("a list", value);
    const py::tuple all =
        made_by([&] { return PySequence_Tuple(value.ptr()); });  // which encoding an element cannot change
    const Node& element = nodes_[node.parts[0]];
    if (node.form == Form::array) {
      if (all.size() != node.count)
        throw py::value_error("expected " + std::to_string(node.count) + " elements");
      if (all.empty()) flag(false);
    } else if (depth != 0 || !is_plain_node(nodes_, element)) {
      put_varint(out_, all.size());
    }
    for (const py::handle each : all) write(element, each, depth + 1);
  }

  const std::vector<Node>& nodes_;
  Host* host_;  // null: nothing is attached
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
      case Form::raw: return call_with(node.maker.attr("from_buffer_copy"), bytes_of(take(node.count)));
      case Form::nothing: take(1); return py::none();
      case Form::optional: return flag() ? read(type_.nodes_[node.parts[0]], depth + 1) : py::none();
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
  py::object fields(const Node& node, unsigned depth) {
    if (node.parts.empty()) flag();
    const py::tuple values(node.parts.size());
    for (std::size_t index = 0; index < node.parts.size(); ++index)
      PyTuple_SET_ITEM(values.ptr(), index, read(type_.nodes_[node.parts[index]], depth + 1).release().ptr());
    return made_by([&] {
      return PyObject_Vectorcall(node.maker.ptr(), PySequence_Fast_ITEMS(values.ptr()), 0, node.names.ptr());
    });
  }
  py::object elements(const Node& node, unsigned depth) {
    const Node& element = type_.nodes_[node.parts[0]];
    const bool takes_the_rest = node.form == Form::list && depth == 0 && is_plain_node(type_.nodes_, element);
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

Type::Type(std::vector<Node> nodes, std::string its_signature, std::uint32_t fixed_size)
    : signature(std::move(its_signature)),
      stride(fixed_size <= kMaxPushedBytes ? fixed_size : 0),
      nodes_(std::move(nodes)) {}

void Type::encode(py::handle value, Host* host, Encoded& out) const {
  Writer(*this, host, out).write(nodes_.front(), value, 0);
}

// An enum, a dataclass or UTF-8 may refuse what the peer sent.
py::object Type::decode(Decoder in) const {
  Reader reader(*this, in);
  try {
    reader.require(in.may_allocate != 0);
    in.may_allocate += kBytesPerObject;
    py::object value = reader.read(nodes_.front(), 0);
    reader.require(in.body.empty() && in.attachments.empty());
    return value;
  } catch (py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    reader.refuse(py::repr(error.value()));
  }
}

bool Type::has_fields() const {
  return std::ranges::any_of(nodes_, [](const Node& node) { return node.form == Form::fields; });
}

Shape Type::shape() const {
  using Kind = ShapeNode::Kind;
  if (!has_fields()) return {{Kind::counted, 0, signature}};
  constexpr std::array kKinds{Kind::fixed,   Kind::fixed,    Kind::fixed, Kind::fixed, Kind::counted,
                              Kind::counted, Kind::buffer,   Kind::fixed, Kind::fixed, Kind::vector,
                              Kind::array,   Kind::optional, Kind::fields};
  Shape shape;
  for (const Node& node : nodes_) {
    shape.push_back({kKinds.at(static_cast<std::size_t>(node.form)), node.count, node.name, node.parts});
    for (std::size_t index = 0; index < node.defaults.size(); ++index) {
      Encoded out;
      Writer(*this, nullptr, out).write(nodes_[node.parts.at(node.count + index)], node.defaults[index], 1);
      shape.back().defaults.emplace_back(out.bytes.begin(), out.bytes.end());
    }
  }
  return shape;
}

ChannelType channel_of(Carries carries, const Type& forth, const Type* back) {
  ChannelType channel{forth.signature, forth.stride, carries};
  if (forth.has_fields() || (back != nullptr && back->has_fields()))
    channel.shapes =
        std::make_shared<const Shapes>(Shapes{forth.shape(), back != nullptr ? back->shape() : Shape()});
  if (back == nullptr) return channel;
  channel.signature =
      (carries == Carries::calls ? "call " : "stream ") + forth.signature + " -> " + back->signature;
  if (carries == Carries::calls && channel.stride != 0) channel.stride += kRequestHeadBytes;
  if (carries == Carries::stream) channel.back_stride = back->stride;
  return channel;
}

void bind_types(py::module_& module) {
  const auto make = [](const py::list& described, std::string signature, std::uint32_t fixed_size) {
    std::vector<Type::Node> nodes;
    for (const py::handle node : described) {
      nodes.push_back({static_cast<Type::Form>(node.attr("form").cast<int>()),
                       node.attr("count").cast<std::uint32_t>(), node.attr("name").cast<std::string>(),
                       node.attr("parts").cast<std::vector<std::uint32_t>>(), node.attr("maker"),
                       node.attr("names"), node.attr("defaults")});
    }
    return std::make_shared<Type>(std::move(nodes), std::move(signature), fixed_size);
  };
  py::class_<Type, std::shared_ptr<Type>>(module, "Type")
      .def(py::init(make))
      .def_readonly("signature", &Type::signature);
}

}  // namespace verbline::python
