#include "runtime/context/context.hpp"

#include "base/probe.hpp"
#include "base/text.hpp"
#include "runtime/crypto/credentials.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kDefaultPoolBytes = 1 << 30;
constexpr Duration kPinRefusal = 1s;  // after a failure, before the same memory is tried again

}  // namespace

Context::Context(Config checked_config, std::shared_ptr<Platform> its_platform)
    : config(std::move(checked_config)),
      platform(std::move(its_platform)),
      log(*platform, config.log),
      budget(std::make_shared<Budget>(config.max_pool_bytes != 0 ? config.max_pool_bytes : kDefaultPoolBytes,
                                      platform)),
      buffers(std::make_shared<BufferPool>(budget)) {
  if (config.max_pool_bytes == 0) budget->max_allocated_bytes = host_memory_bytes();
  budget->nodes = nodes_of_cores(config.cores);
  if (config.tls || keys.all().size() > 1) buffers->keep_peers_apart();
  if (config.tls) keys.set_credentials(std::make_shared<const Credentials>(*config.tls));
  while (instance == 0) platform->fill_random(std::as_writable_bytes(std::span(&instance, 1)));
  mark = platform->hold_mark(instance);
}

void Context::report_exception(std::string_view what) noexcept try {
  ++callback_exceptions;
  const std::string topic = fmt::format("{} threw: ", what);
  try {
    throw;
  } catch (const std::exception& exception) {
    log.write(LogLevel::error, topic + exception.what(), topic);
  } catch (...) {
    log.write(LogLevel::error, topic + "something that is not a std::exception", topic);
  }
} catch (...) {  // out of memory; it has been counted
}

Context::Pinned Context::pin_if_spare(const Buffer& buffer, const std::shared_ptr<ProtectionDomain>& domain,
                                      Access access, MakeRetry make_retry) {
  const std::shared_ptr<MemoryRange> range = Storage::range_of(buffer);
  if (range && !range->keys(*domain, access) && !range->can_spare_pin(*domain))
    return {Pinned::Status::impossible};
  return pin(buffer, domain, access, std::move(make_retry));
}

Context::Pinned Context::pin(const Buffer& buffer, const std::shared_ptr<ProtectionDomain>& domain,
                             Access access, MakeRetry make_retry) {
  std::shared_ptr<MemoryRange> range = Storage::range_of(buffer);
  if (!range) return {Pinned::Status::impossible};
  if (const auto keys = range->keys(*domain, access)) return {Pinned::Status::ready, *keys};
  if (range->rules_out(*domain)) return {Pinned::Status::impossible};
  const MemoryRange::Turn turn = range->join_pinning(platform->coarse_now(), access, make_retry());
  if (turn == MemoryRange::Turn::refused) return {Pinned::Status::impossible};
  if (turn == MemoryRange::Turn::wait) return {Pinned::Status::pending};
  try {
    platform->offload(Chore::memory, [this, range, domain, access] {
      range->end_pinning(try_pin(*range, domain, access) ? TimePoint{} : after(platform->now(), kPinRefusal));
    });
  } catch (const std::bad_alloc&) {
    range->end_pinning(after(platform->now(), kPinRefusal));
  }
  return {Pinned::Status::pending};
}

bool Context::try_pin(MemoryRange& range, const std::shared_ptr<ProtectionDomain>& domain,
                      Access access) noexcept try {
  for (const bool last_try : {false, true}) {
    try {
      range.pin(domain, access, false);
      return true;
    } catch (const std::exception& error) {
      if (!last_try && buffers->trim_all()) continue;  // empty slabs may have held the pins
      VERBLINE_PROBE("large.pin_failed");
      log.write(
          LogLevel::info,
          fmt::format("{}: {}",
                      range.never_copied()
                          ? "a device cannot use registered memory"
                          : "a large message is copied through frames instead of read, as is a transfer",
                      error.what()),
          "cannot pin");
      break;
    }
  }
  return false;
} catch (const std::bad_alloc&) {
  return false;
}

void Context::discard(std::vector<std::shared_ptr<MemoryRange>> ranges) noexcept try {
  if (ranges.empty() || budget->pinned() == 0) return;
  for (const auto& range : ranges) range->free_in_place();
  platform->offload(Chore::memory, [doomed = std::move(ranges)] {});
} catch (const std::bad_alloc&) {  // then they have been freed here
}

}  // namespace verbline::VERBLINE_ABI::detail
