#include "runtime/progress/context.hpp"

#include "runtime/base/probe.hpp"
#include "runtime/base/text.hpp"

namespace verbline::detail {

Context::Context(Config checked_config, std::shared_ptr<Platform> its_platform)
    : config(std::move(checked_config)),
      platform(std::move(its_platform)),
      log(*platform, config.log),
      budget(std::make_shared<Budget>(config.max_pool_bytes)),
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
  platform->offload([this, region, domain, access] {
    TimePoint refuse_until{};
    for (const bool last_try : {false, true}) {
      try {
        region->pin(domain, access, false);
        break;
      } catch (const std::exception& error) {
        if (!last_try && !buffers->trim_all().empty()) continue;  // empty slabs may have held the pins
        VERBLINE_PROBE("large.pin_failed");
        refuse_until = after(platform->now(), 1s);
        log.write(LogLevel::info,
                  text("a large message is copied through frames instead of read: ", error.what()),
                  "cannot pin");
        break;
      }
    }
    region->end_pinning(refuse_until);
  });
  return {Pinned::Status::pending};
}

void Context::discard(std::vector<std::shared_ptr<Region>> regions) {
  if (!regions.empty() && budget->pinned() != 0) platform->offload([doomed = std::move(regions)] {});
}

}  // namespace verbline::detail
