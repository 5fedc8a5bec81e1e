// Python values to messages and back, with the encoding that C++ gives the same type.
#pragma once
#include <boost/container/small_vector.hpp>

#include "python/native/memory.hpp"

namespace verbline::python {

// A message about to be sent. It may point into the value that it was made from.
struct Encoded {
  void put(const void* from, std::size_t size) {
    const auto* first = static_cast<const std::byte*>(from);
    bytes.insert(bytes.end(), first, first + size);
  }
  RawView view() const { return {lent.empty() ? Bytes(bytes.data(), bytes.size()) : lent, attachments}; }

  boost::container::small_vector<std::byte, 256> bytes;
  Bytes lent;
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
    raw,
    nothing,
    list,
    array,
    optional,
    fields
  };

  struct Node {
    Form form{};
    std::uint32_t count = 0;  // as in ShapeNode
    std::string name;
    std::vector<std::uint32_t> parts;
    py::object maker;    // the class of an enum, a ctypes.Structure or a dataclass
    py::tuple names;     // of the fields
    py::tuple defaults;  // of those past `count`
  };

  Type(std::vector<Node>, std::string signature, std::uint32_t fixed_size);

  void encode(py::handle value, Host*, Encoded&) const;  // throws Python's TypeError or OverflowError
  py::object decode(Decoder) const;                      // throws Errc::malformed

  const std::string signature;
  const std::uint32_t stride;
  bool has_fields() const;
  Shape shape() const;

 private:
  class Writer;
  class Reader;

  std::vector<Node> nodes_;  // the whole message first
};

ChannelType channel_of(Carries, const Type& forth, const Type* back = nullptr);

void bind_types(py::module_&);

}  // namespace verbline::python
