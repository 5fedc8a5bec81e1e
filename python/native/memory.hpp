// Buffers, and Python's own memory lent as one.
#pragma once
#include "python/native/port.hpp"

namespace verbline::python {

// verbline.Buffer.
struct Memory {
  Buffer buffer;
  bool read_only = false;
};

// The bytes of an object with the buffer protocol. Made and destroyed with the GIL.
class View : Immovable {
 public:
  explicit View(py::handle object);
  ~View() { PyBuffer_Release(&view_); }

  std::span<std::byte> bytes() const {
    return {static_cast<std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }
  bool read_only() const { return view_.readonly != 0; }

 private:
  Py_buffer view_{};
};

// A Runtime, with the Port through which it gives Python's memory back.
struct Host {
  Memory lend(py::handle object, const MemoryOptions& = {});

  std::shared_ptr<Port> chores;
  Runtime runtime;
};

void bind_memory(py::module_&);

}  // namespace verbline::python
