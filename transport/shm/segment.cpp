#include "transport/shm/segment.hpp"

#include <cerrno>

#include "base/text.hpp"
#include "transport/socket/socket_link.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

Fault memory_fault(int error) {
  return {
      Cause::no_resources, Errc::out_of_memory,
      fmt::format("cannot set up shared memory: {}; check ulimit -n and -f, vm.max_map_count and free memory",
                  errno_text(error))};
}

// After a failed make_memory_file(). A filter may answer with any errno, so all but the shortages count.
std::optional<Fault> ban_behind(int error) {
  if (is_exhaustion(error) || error == EFBIG) return std::nullopt;
  return Fault{Cause::unusable, Errc::bad_config,
               fmt::format("memfd_create is blocked ({}), most likely by a seccomp filter; allow it in the "
                           "container's profile or the service's SystemCallFilter, or use a tcp:// address",
                           errno_text(error))};
}

Fault foreign_fault(std::string_view why) {
  return {Cause::foreign_peer, Errc::version_mismatch,
          fmt::format("the peer's shared memory {}; it is not verbline, or another version of it", why)};
}

MappedSegment map(int file) {
  std::byte* memory = map_memory_file(file, sizeof(ShmSegment), true).release();
  return {reinterpret_cast<ShmSegment*>(memory), Unmap{sizeof(ShmSegment)}};
}

}  // namespace

std::optional<Fault> memory_file_ban() { return make_memory_file(0) ? std::nullopt : ban_behind(errno); }

std::variant<MappedSegment, Fault> create_segment(Descriptor& file) {
  file = make_memory_file(sizeof(ShmSegment));
  if (const int error = errno; !file) return ban_behind(error).value_or(memory_fault(error));
  if (!finish_sealing(file.get(), false)) return memory_fault(errno);
  MappedSegment segment = map(file.get());
  if (!segment) return memory_fault(errno);
  segment->layout = ShmSegment::kLayout;
  // Each side rings the bell until the other has begun to poll.
  segment->to_acceptor.reader_asleep = 1;
  segment->to_dialler.reader_asleep = 1;
  return segment;
}

std::variant<MappedSegment, Fault> adopt_segment(int file) {
  const FileCheck check = check_memory_file(file);
  if (!check.flaw.empty()) return foreign_fault(check.flaw);
  if (check.bytes != sizeof(ShmSegment))
    return foreign_fault(fmt::format("has {} bytes where ours has {}", check.bytes, sizeof(ShmSegment)));
  MappedSegment segment = map(file);
  if (!segment)
    return errno == EPERM || errno == EACCES ? foreign_fault("is read-only") : memory_fault(errno);
  if (const std::uint64_t layout = segment->layout; layout != ShmSegment::kLayout)
    return foreign_fault(fmt::format("has layout {} where ours has {}", layout, ShmSegment::kLayout));
  return segment;
}

}  // namespace verbline::VERBLINE_ABI::detail
