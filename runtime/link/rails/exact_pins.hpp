#pragma once
#include <map>

#include "runtime/context/context.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A key reaches all of its registration. So where peers have several identities, a Buffer that one of them
// may reach is registered by itself, and not with the rest of its slab or arena. This keeps those
// registrations, and the Buffers under them. It belongs to one loop.
class ExactPins {
 public:
  // What to pin in its place. Throws std::bad_alloc.
  Buffer of(const Buffer&, const ProtectionDomain&, Platform&);
  bool empty() const { return !held_; }
  // Ends the registrations here, which blocks. The destructor leaves that to a helper thread.
  void free_in_place() noexcept { std::default_delete<Held>()(held_.release()); }

 private:
  struct Pin {
    Buffer whole;
    Buffer exact;  // is destroyed first
  };
  struct Held {
    Platform& platform;
    std::map<std::tuple<const std::byte*, std::size_t, const ProtectionDomain*>, Pin> pins{};
  };
  struct Release {
    void operator()(Held*) const noexcept;
  };

  std::unique_ptr<Held, Release> held_;
};

}  // namespace verbline::VERBLINE_ABI::detail
