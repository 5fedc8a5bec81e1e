#pragma once
#include <memory>
#include <utility>

#include "verbline/detail/fork_stamp.hpp"
#include "verbline/detail/interface.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// The error of an empty handle.
VERBLINE_API const Error& empty_handle_error();
[[noreturn, gnu::cold, gnu::noinline]] inline void throw_error(const Error& error) { throw Error(error); }

// The runtime's side of a handle.
class VERBLINE_API Core : public Interface {
 public:
  virtual void on_handle_destroyed() noexcept = 0;  // the handle is gone
  bool inherited() const { return stamp_.inherited(); }
  void refuse_if_inherited() const {
    if (inherited()) [[unlikely]]
      throw_error(inherited_error());
  }

 private:
  ForkStamp stamp_;
};

// What makes a handle move-only and tells its Core when it is gone.
template <class SomeCore>
class Owner {
 public:
  Owner() = default;
  explicit Owner(std::shared_ptr<SomeCore> core) : core_(std::move(core)) {}
  Owner(Owner&&) noexcept = default;
  Owner& operator=(Owner&& other) noexcept {
    Owner previous(std::move(other));
    core_.swap(previous.core_);
    return *this;
  }
  ~Owner() {
    if (core_) core_->inherited() ? abandon(std::move(core_)) : core_->on_handle_destroyed();
  }

  explicit operator bool() const { return core_ != nullptr; }
  SomeCore* operator->() const { return core_.get(); }
  SomeCore* get() const { return core_.get(); }
  const std::shared_ptr<SomeCore>& shared() const { return core_; }

 private:
  std::shared_ptr<SomeCore> core_;
};

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
