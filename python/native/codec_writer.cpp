// From Python values to messages.

#include "python/native/codec.hpp"

#include <pybind11/stl.h>

#include <cmath>

namespace verbline::python {
namespace {

bool are_equal(py::handle one, py::handle other) {
  const int equal = in_python([&] { return PyObject_RichCompareBool(one.ptr(), other.ptr(), Py_EQ); });
  if (equal < 0) throw py::error_already_set();
  return equal != 0;
}

bool has_attribute(py::handle object, py::handle name) {
  return in_python([&] { return PyObject_HasAttr(object.ptr(), name.ptr()); }) != 0;
}

}  // namespace

class Type::Writer {
 public:
  Writer(const Type& type, Host* host, const Endpoint* peer, Encoded& out)
      : nodes_(type.nodes), host_(host), peer_(peer), out_(out) {}

  void write(const Node& node, py::handle value, unsigned depth) {
    if (depth > kDeepest) throw py::value_error("the message is nested too deeply, or contains itself");
    if (is_lent(value) && !lends_) [[unlikely]]
      return write_lent(node, unwrapped(value), depth);
    value = unwrapped(value);
    if (node.to_wire.is_none()) return write_form(node, value, depth);
    const py::object converted = call_with(node.to_wire, py::reinterpret_borrow<py::object>(value));
    if (depth == 0) out_.owner_of_lent = converted;
    write_form(node, converted, depth);
  }

  // From a catch block. It throws the same again, with the place in the message at which it was raised.
  [[noreturn]] void rethrow_with_path() const {
    if (path_.empty()) throw;
    py::detail::translate_exception(std::current_exception());
    const py::error_already_set error;
    const std::string& root = nodes_.front().name;
    const std::string place = (root.empty() ? "message" : root) + path_;
    for (PyObject* kind : {PyExc_TypeError, PyExc_ValueError, PyExc_OverflowError, PyExc_BufferError}) {
      if (error.type().ptr() != kind) continue;
      PyErr_Format(kind, "%s: %S", place.c_str(), error.value().ptr());
      throw py::error_already_set();
    }
    error.value().attr("add_note")("while encoding " + place);
    throw py::error_already_set(error);
  }

 private:
  void write_lent(const Node& node, py::handle value, unsigned depth) {
    const std::unique_ptr<bool, decltype([](bool* flag) { *flag = false; })> until_return(&(lends_ = true));
    write(node, value, depth);
  }

  // `name` gives the part's step of the path, if that is needed.
  template <class Name>
  void write_part(std::uint32_t part, py::handle value, unsigned depth, Name name) try {
    write(nodes_[part], value, depth + 1);
  } catch (const std::exception&) {
    constexpr std::size_t kLongestPath = 200;
    if (path_.size() < kLongestPath) path_.insert(0, name());
    throw;
  }

  static std::string at_index(std::size_t index) { return "[" + std::to_string(index) + "]"; }

  static std::string at_key(py::handle key) {
    constexpr int kLongest = 60;
    if (!PyUnicode_CheckExact(key.ptr()) && !PyLong_CheckExact(key.ptr())) return "[...]";
    return "[" + std::string(py::str(py::repr(key)[py::slice(0, kLongest, 1)])) + "]";
  }

  void write_form(const Node& node, py::handle value, unsigned depth) {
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
      case Form::tuple: return tuple(node, value, depth);
      case Form::variant: return variant(node, value, depth);
      case Form::map: return map(node, value, depth);
      default: return elements(node, value, depth);
    }
  }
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
    attached ? out_.attachments.push_back(host_->lend(value, *peer_, lends_).buffer)
             : counted(view.bytes(), 0);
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
    if (!node.has_valid_bools(memory))
      throw py::value_error("a c_bool of " + name_of(node) + " is neither 0 nor 1");
    for (const auto& [offset, size] : node.runs) out_.put(memory.data() + offset, size);
  }
  void fields(const Node& node, py::handle value, unsigned depth) {
    require_only_fields(node, value);
    if (node.parts.empty()) flag(false);
    for (std::size_t index = 0; index < node.parts.size(); ++index)
      write_part(node.parts[index], made_by([&] {
                   return PyObject_GetAttr(value.ptr(), PyTuple_GET_ITEM(node.names.ptr(), index));
                 }),
                 depth, [&] { return "." + node.labels[index].name; });
  }

  void tuple(const Node& node, py::handle value, unsigned depth) {
    if (!PyTuple_Check(value.ptr())) refuse("a tuple", value);
    if (py::len(value) != node.parts.size())
      throw py::value_error("expected " + std::to_string(node.parts.size()) + " elements");
    if (node.parts.empty()) flag(false);
    for (std::size_t index = 0; index < node.parts.size(); ++index) {
      write_part(node.parts[index], PyTuple_GET_ITEM(value.ptr(), index), depth,
                 [&] { return node.labels.empty() ? at_index(index) : "." + node.labels[index].name; });
    }
  }

  // The first failure is that of the likeliest alternative.
  void variant(const Node& node, py::handle value, unsigned depth) {
    const std::size_t bytes = out_.bytes.size();
    const std::size_t attachments = out_.attachments.size();
    std::exception_ptr first_failure;
    std::string its_path;
    for (const py::handle index : call_with(node.order_for, py::type::of(value))) {
      try {
        put_varint(out_, index.cast<std::size_t>());
        return write(nodes_[node.parts.at(index.cast<std::size_t>())], value, depth + 1);
      } catch (const py::error_already_set& error) {
        if (!error.matches(PyExc_Exception)) throw;
        if (!first_failure) first_failure = std::current_exception();
      } catch (const std::runtime_error&) {
        if (!first_failure) first_failure = std::current_exception();
      }
      if (its_path.empty()) its_path.swap(path_);
      path_.clear();
      out_.bytes.resize(bytes);
      out_.attachments.resize(attachments);
    }
    path_ = its_path;
    std::rethrow_exception(first_failure);
  }

  // The items are listed first, since encoding one may change the dict. An OrderedDict has an order of its
  // own.
  void map(const Node& node, py::handle value, unsigned depth) {
    if (!PyDict_Check(value.ptr())) refuse("a dict", value);
    const py::list items = made_by([&] { return PyMapping_Items(value.ptr()); });
    put_varint(out_, items.size());
    for (const py::handle item : items) {
      const py::tuple pair = py::reinterpret_borrow<py::object>(item);
      write_part(node.parts[0], pair[0], depth, [] { return std::string(".keys()"); });
      write_part(node.parts[1], pair[1], depth, [&] { return at_key(pair[0]); });
    }
  }

  void elements(const Node& node, py::handle value, unsigned depth) {
    // No other sequence equals the list that arrives, but a numpy array does so element by element.
    if (node.form == Form::set) {
      if (!PyAnySet_Check(value.ptr())) refuse("a set", value);
    } else if (!PyList_Check(value.ptr()) &&
               (PySequence_Check(value.ptr()) == 0 ||
                !has_attribute(py::type::handle_of(value), py::str("__array_interface__")))) {
      refuse("a list", value);
    }
    const py::tuple all =
        made_by([&] { return PySequence_Tuple(value.ptr()); });  // which encoding an element cannot change
    const Node& element = nodes_[node.parts[0]];
    if (node.form == Form::array) {
      if (all.size() != node.count)
        throw py::value_error("expected " + std::to_string(node.count) + " elements");
      if (all.empty()) flag(false);
    } else if (depth != 0 || element.size == 0 || node.form == Form::set) {
      put_varint(out_, all.size());
    }
    for (std::size_t index = 0; index < all.size(); ++index)
      write_part(node.parts[0], PyTuple_GET_ITEM(all.ptr(), index), depth, [&] { return at_index(index); });
  }

  const std::vector<Node>& nodes_;
  Host* host_;  // null: nothing is attached
  const Endpoint* peer_;
  Encoded& out_;
  bool lends_ = false;  // this part of the message is inside verbline.lend
  std::string path_;    // to what has failed
};

void Type::encode(py::handle value, Host* host, const Endpoint& peer, Encoded& out) const {
  Writer writer(*this, host, &peer, out);
  try {
    writer.write(nodes.front(), value, 0);
  } catch (const std::exception&) {
    writer.rethrow_with_path();
  }
}

void Type::encode_default(const Node& node, py::handle value, Encoded& out) const {
  Writer(*this, nullptr, nullptr, out).write(node, value, 1);
}

}  // namespace verbline::python
