#pragma once
#include "base/failure.hpp"
#include "base/platform.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The addresses of a name, which a helper thread fills in.
struct NameLookUp {
  // `wake` runs on that thread, once it is done.
  static std::shared_ptr<NameLookUp> start(Platform& platform, const Address& address, Task wake) {
    auto result = std::make_shared<NameLookUp>();
    platform.offload(Chore::look_up, [&platform, address, result, wake = std::move(wake)]() mutable {
      try {
        result->found = platform.resolve(address.host, address.port);
      } catch (const Error& failure) {
        result->error = failure;
      } catch (const std::bad_alloc&) {
        result->error = bare_error(Errc::out_of_memory);
      }
      result->done = true;
      wake();
    });
    return result;
  }

  std::vector<SocketAddress> found;
  std::optional<Error> error;
  std::atomic<bool> done{false};
};

}  // namespace verbline::VERBLINE_ABI::detail
