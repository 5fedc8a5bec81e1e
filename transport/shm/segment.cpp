#include "transport/shm/segment.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cerrno>

#include "base/text.hpp"

namespace verbline::inline VERBLINE_ABI::detail {
namespace {

constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

Fault memory_fault(int error) {
  return {Cause::no_resources, Errc::out_of_memory,
          fmt::format("cannot set up shared memory: {}; check ulimit -n, vm.max_map_count and free memory",
                      errno_text(error))};
}

Fault foreign_fault(std::string_view why) {
  return {Cause::foreign_peer, Errc::version_mismatch,
          fmt::format("the peer's shared memory {}; it is not verbline, or another version of it", why)};
}

MappedSegment map(int file) {
  void* memory = mmap(nullptr, sizeof(ShmSegment), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return nullptr;
  (void)madvise(memory, sizeof(ShmSegment), MADV_DONTFORK);
  return MappedSegment(static_cast<ShmSegment*>(memory));
}

}  // namespace

void Unmap::operator()(ShmSegment* segment) const { munmap(segment, sizeof(ShmSegment)); }

std::variant<MappedSegment, Fault> create_segment(Descriptor& file) {
  file.reset(memfd_create("verbline", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), sizeof(ShmSegment)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, kSeals) != 0) {
    return memory_fault(errno);
  }
  MappedSegment segment = map(file.get());
  if (!segment) return memory_fault(errno);
  segment->layout = ShmSegment::kLayout;
  // Each side rings the bell until the other has begun to poll.
  segment->to_acceptor.reader_asleep = 1;
  segment->to_dialler.reader_asleep = 1;
  return segment;
}

std::variant<MappedSegment, Fault> adopt_segment(int file) {
  if (file < 0) return foreign_fault("is missing");
  // The seals come first: until they are known, the size could still change.
  const int seals = fcntl(file, F_GET_SEALS);
  if (seals < 0 || (seals & kSeals) != kSeals) return foreign_fault("is not sealed");
  // A hole punched in huge pages may be impossible to fill again.
  struct statfs filesystem {};
  if (fstatfs(file, &filesystem) != 0 || filesystem.f_type != TMPFS_MAGIC)
    return foreign_fault("is not ordinary memory");
  struct stat status {};
  if (fstat(file, &status) != 0 || status.st_size != sizeof(ShmSegment))
    return foreign_fault(fmt::format("has {} bytes where ours has {}", status.st_size, sizeof(ShmSegment)));
  MappedSegment segment = map(file);
  if (!segment)
    return errno == EPERM || errno == EACCES ? foreign_fault("is read-only") : memory_fault(errno);
  if (const std::uint64_t layout = segment->layout; layout != ShmSegment::kLayout)
    return foreign_fault(fmt::format("has layout {} where ours has {}", layout, ShmSegment::kLayout));
  return segment;
}

}  // namespace verbline::detail
