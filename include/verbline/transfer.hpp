// Paged transfers: many blocks at once between one side's Buffer and memory that the other has shared.
#pragma once
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string_view>
#include <tuple>

#include "verbline/buffer.hpp"
#include "verbline/config.hpp"
#include "verbline/detail/callback.hpp"
#include "verbline/detail/owner.hpp"
#include "verbline/detail/waiting/alarm.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

struct ShareName {
  std::uint64_t endpoint = 0;  // these two are random
  std::uint64_t share = 0;
  std::uint64_t size = 0;

  bool operator==(const ShareName&) const = default;
};

class VERBLINE_API ShareCore : public Core {
 public:
  virtual void revoke(PlainFunction<> done) = 0;
  ShareName name;
};

class VERBLINE_API TransferCore : public Interface {
 public:
  virtual void wait(Duration timeout) = 0;
  virtual void on_done(PlainFunction<const std::optional<Error>&>) = 0;
  virtual void cancel() noexcept = 0;
  virtual bool done() const = 0;
  virtual std::shared_ptr<Alarm> make_alarm() = 0;
  const ForkStamp stamp{};
};

}  // namespace detail

// Names a Share at its owner. A message type, also as a field. One from Endpoint::share works only through
// that endpoint. One from Runtime::share works through any endpoint to that runtime.
class RemoteMemory {
 public:
  static constexpr std::string_view message_name = "verbline.RemoteMemory";

  RemoteMemory() = default;
  explicit RemoteMemory(const detail::ShareName& name) : name_(name) {}  // internal

  std::uint64_t size() const { return name_.size; }

 private:
  friend class Endpoint;
  detail::ShareName name_;

 public:
  static constexpr auto message_fields = std::tuple{&RemoteMemory::name_};
};

enum class Permit { read, write, read_write };

// A Buffer that peers may read or write without this application. Move-only and thread-safe. Destroying it
// revokes it, and waits only for a running `admit`. It holds its Buffer until the revoke is complete.
class [[nodiscard]] Share {
 public:
  Share() = default;
  explicit Share(std::shared_ptr<detail::ShareCore> core) : core_(std::move(core)) {}  // internal

  RemoteMemory remote() const { return core_ ? RemoteMemory(core_->name) : RemoteMemory(); }
  // Unfinished transfers fail with `revoked`. It never waits for a peer, but makes a system call for each
  // that reads one-sidedly. Once `done` runs, within link_timeout + 1 s, no transfer changes the memory. That
  // runs on a progress thread, or inside this call after a shutdown.
  VERBLINE_API void revoke(detail::PlainFunction<> done);

 private:
  detail::Owner<detail::ShareCore> core_;
};

// No two extents of a transfer may land on the same bytes: that fails it with bad_config.
struct Extent {
  std::uint64_t local = 0;   // offset in the Buffer
  std::uint64_t remote = 0;  // offset in the RemoteMemory
  std::uint64_t size = 0;
};

// Each ends the transfer as Transfer::cancel does.
struct TransferOptions {
  Timeout timeout = forever;  // it then ends with timed_out in place of `cancelled`
  std::stop_token stop{};     // it may be stopped from any thread, even with threads = 0
};

// A copyable, thread-safe handle; destroying it does not cancel. Once it has ended, for whatever reason, the
// local Buffer is the application's again: nothing changes it, and the peer accepts nothing more from it.
// After a failure the destination's extents hold any bytes.
class VERBLINE_API Transfer {
 public:
  Transfer() = default;
  explicit Transfer(std::shared_ptr<detail::TransferCore> core) : core_(std::move(core)) {}  // internal

  // Throws why it failed. If this `timeout` passes it throws timed_out, and the transfer goes on.
  void wait(Timeout timeout = forever) const;
  // Each callback runs once, after the end, with the error if there was one: on a progress thread, or inside
  // this call if the runtime has shut down.
  void on_done(detail::PlainFunction<const std::optional<Error>&>) const;
  // Never waits. Unless it has succeeded meanwhile, it ends within link_timeout + 1 s. `cancelled` means that
  // both memories are still. A write whose destination has not confirmed that in time ends with
  // `unreachable`.
  void cancel() const;
  bool done() const;

 private:
  friend detail::Inner;

  std::shared_ptr<detail::TransferCore> core_;
};

}  // namespace VERBLINE_ABI
}  // namespace verbline
