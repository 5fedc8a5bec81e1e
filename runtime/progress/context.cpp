#include "runtime/progress/context.hpp"

#include "runtime/base/probe.hpp"
#include "runtime/base/text.hpp"

namespace verbline::detail {
namespace {

constexpr Duration kPinRefusal = 1s;  // after a failure, before the same memory is tried again

}  // namespace

Context::Context(Config checked_config, std::shared_ptr<Platform> its_platform)
    : config(std::move(checked_config)),
      platform(std::move(its_platform)),
      log(*platform, config.log),
      budget(std::make_shared<Budget>(config.max_pool_bytes, platform)),
      buffers(std::make_shared<BufferPool>(budget)) {
  while (instance == 0) platform->fill_random(std::as_writable_bytes(std::span(&instance, 1)));
}

void Context::report_exception(std::string_view what) noexcept try {
  ++callback_exceptions;
  const std::string topic = text(what, " threw: ");
  try {
    throw;
  } catch (const std::exception& exception) {
    log.write(LogLevel::error, topic + exception.what(), topic);
  } catch (...) {
    log.write(LogLevel::error, topic + "something that is not a std::exception", topic);
  }
} catch (...) {  // out of memory; it has been counted
}

Context::Pinned Context::pin(const Buffer& buffer, const std::shared_ptr<Domain>& domain, Access access,
                             Task retry) {
  std::shared_ptr<Region> region = Storage::region_of(buffer);
  if (!region) return {Pinned::Status::impossible};
  if (const auto keys = region->keys(*domain, access)) return {Pinned::Status::ready, *keys};
  const Region::Turn turn = region->join_pinning(platform->coarse_now(), std::move(retry));
  if (turn == Region::Turn::refused) return {Pinned::Status::impossible};
  if (turn == Region::Turn::wait) return {Pinned::Status::pending};
  try {
    platform->offload(Chore::memory, [this, region, domain, access] {
      region->end_pinning(try_pin(*region, domain, access) ? TimePoint{}
                                                           : after(platform->now(), kPinRefusal));
    });
  } catch (const std::bad_alloc&) {
    region->end_pinning(after(platform->now(), kPinRefusal));
  }
  return {Pinned::Status::pending};
}

bool Context::try_pin(Region& region, const std::shared_ptr<Domain>& domain, Access access) noexcept try {
  for (const bool last_try : {false, true}) {
    try {
      region.pin(domain, access, false);
      return true;
    } catch (const std::exception& error) {
      if (!last_try && buffers->trim_all()) continue;  // empty slabs may have held the pins
      VERBLINE_PROBE("large.pin_failed");
      log.write(LogLevel::info,
                text("a large message is copied through frames instead of read: ", error.what()),
                "cannot pin");
      break;
    }
  }
  return false;
} catch (const std::bad_alloc&) {
  return false;
}

void Context::discard(std::vector<std::shared_ptr<Region>> regions) noexcept try {
  if (regions.empty() || budget->pinned() == 0) return;
  for (const auto& region : regions) region->free_in_place();
  platform->offload(Chore::memory, [doomed = std::move(regions)] {});
} catch (const std::bad_alloc&) {  // then they have been freed here
}

}  // namespace verbline::detail
