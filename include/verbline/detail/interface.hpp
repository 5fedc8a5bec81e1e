#pragma once
#include "verbline/export.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// A base for objects that others point at: never copied or moved.
class Immovable {
 public:
  Immovable(const Immovable&) = delete;
  Immovable(Immovable&&) = delete;
  Immovable& operator=(const Immovable&) = delete;
  Immovable& operator=(Immovable&&) = delete;

 protected:
  Immovable() = default;
  ~Immovable() = default;
};

// A base for abstract classes.
class VERBLINE_API Interface {
 public:
  Interface() = default;
  Interface(const Interface&) = delete;
  Interface(Interface&&) = delete;
  Interface& operator=(const Interface&) = delete;
  Interface& operator=(Interface&&) = delete;
  virtual ~Interface() = default;
};

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
