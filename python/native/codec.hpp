// Python values to messages and back, with the encoding that C++ gives the same type.
#pragma once
#include <boost/container/small_vector.hpp>

#include "python/native/memory.hpp"

namespace verbline::python {

inline constexpr unsigned kDeepest = 2 * kMaxNesting + 2;

inline py::object call_with(const py::object& callable, const py::object& argument) {
  return made_by([&] { return PyObject_CallOneArg(callable.ptr(), argument.ptr()); });
}

// A message about to be sent. It may point into the value that it was made from.
struct Encoded {
  void put(const void* from, std::size_t size) {
    const auto* first = static_cast<const std::byte*>(from);
    bytes.insert(bytes.end(), first, first + size);
  }
  RawView view() const { return {lent.empty() ? Bytes(bytes.data(), bytes.size()) : lent, attachments}; }

  boost::container::small_vector<std::byte, 256> bytes;
  Bytes lent;
  py::object owner_of_lent{};  // if that is not the value
  std::vector<Buffer> attachments;
};

// One message type, as verbline/types.py describes it. Used and destroyed with the GIL.
class Type {
 public:
  enum class Form {
    signed_integer,
    unsigned_integer,
    real,
    boolean,
    text,
    bytes,
    buffer,
    structure,
    nothing,
    list,
    array,
    optional,
    fields,
    tuple,
    variant,
    map,
    set
  };

  struct Node {
    Form form{};
    std::uint32_t count = 0;  // as in ShapeNode
    std::uint32_t size = 0;   // of its encoding, or 0 if that varies
    std::string name;
    std::vector<std::uint32_t> parts;
    std::vector<Label> labels;
    py::object maker;          // the class of an enum, a ctypes.Structure or a dataclass
    py::tuple defaults;        // of a dataclass's fields past `count`; a ctypes.Structure's are zeros
    py::tuple names;           // of a dataclass's fields
    py::frozenset attributes;  // that an instance may have without losing anything
    py::tuple spare_slots;     // that an instance must not have set
    // Where a ctypes.Structure's values and bools lie in its memory.
    std::size_t memory_size = 0;
    std::vector<std::pair<std::size_t, std::size_t>> runs;  // an offset and a size
    std::vector<std::size_t> bools;
    // Unless they are None, these turn a value into one of this form, and back.
    py::object to_wire;
    py::object from_wire;
    py::object order_for;  // of a variant: gives, for a value's class, the alternatives to try

    bool has_valid_bools(Bytes memory) const {
      return std::ranges::all_of(bools, [&](std::size_t at) { return memory[at] <= std::byte{1}; });
    }
  };

  explicit Type(std::vector<Node>);

  void encode(py::handle value, Host*, const Endpoint& peer,
              Encoded&) const;       // throws TypeError, ValueError or OverflowError
  py::object decode(Decoder) const;  // throws Errc::malformed

  const std::vector<Node> nodes;  // the whole message first
  const Shape shape;
  const std::string signature;
  const std::uint32_t stride;

 private:
  class Writer;
  class Reader;

  Shape make_shape() const;
  void encode_default(const Node&, py::handle value, Encoded&) const;
};

ChannelType channel_of(Carries, const Type& forth, const Type* back = nullptr);

void bind_types(py::module_&);

}  // namespace verbline::python
