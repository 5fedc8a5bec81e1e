// Buffers, and Python's own memory copied into one or lent as one.
#pragma once
#include "python/native/port.hpp"

namespace verbline::python {

// This turns true once the library has let go of an object that it borrowed.
using Receipt = std::shared_ptr<const std::atomic<bool>>;

// verbline.Buffer.
struct Memory {
  Buffer buffer;
  bool read_only = false;
  bool lends = false;  // It came from allocate or register_memory, so a send does not copy it.
  Receipt receipt{};
};

// What verbline.lend gives, and the object inside it.
bool is_lent(py::handle);
py::handle unwrapped(py::handle);  // any other object stands for itself

// The bytes of an object with the buffer protocol or DLPack. Made and destroyed with the GIL. Memory that
// holds pointers is refused with a TypeError.
class View : Immovable {
 public:
  // With `cleared`, records that have padding are seen through a copy in which that is zero.
  enum class Padding { cleared, kept };

  explicit View(py::handle object, Padding = Padding::cleared, bool needs_cpu_access = true);
  ~View() { release(); }

  std::span<std::byte> bytes() const {
    return {static_cast<std::byte*>(copy_ ? copy_.get() : view_.buf), static_cast<std::size_t>(view_.len)};
  }
  bool read_only() const { return view_.readonly != 0; }
  bool is_padded() const { return static_cast<bool>(mask_); }
  void copy_values_to(std::byte*) const;  // It writes zeros for padding.

 private:
  void release() {
    in_python([this] { PyBuffer_Release(&view_); });
  }

  Py_buffer view_{};
  py::object capsule_;
  py::object mask_;  // For padded records, these bytes are 0xff where a record has a value.
  std::unique_ptr<std::byte[]> copy_;
};

// Ends the exports of the objects that the library has let go of. It needs the GIL, which progress threads
// never take, so whatever tells Python that memory is its own again calls this first.
void end_returned_loans();

// The same, for loans whose operation has ended. A link may hold its last frame for one more pass of its
// progress thread, so this waits for them, but not for ever on a link that has stalled.
inline constexpr Duration kAfterSuccess = std::chrono::seconds(1);
inline constexpr Duration kAfterFailure = std::chrono::milliseconds(20);
void end_loans(std::span<const Receipt>, Duration patience);

// Gives the receipts of what Host::lend has borrowed on this thread, since the last call.
std::vector<Receipt> take_receipts();

// A Runtime, with the Port through which it gives Python's memory back.
struct Host {
  // What a message carries for this value: a copy, unless the value may be lent.
  Memory lend(py::handle value, const Endpoint& peer, bool is_allowed);
  // The object's own memory. It has a receipt, unless the object is a Buffer already.
  Memory borrow(py::handle object, const MemoryOptions& = {});

  std::shared_ptr<Port> chores;
  Duration connect_timeout;
  Runtime runtime;
};

void bind_memory(py::module_&);

}  // namespace verbline::python
