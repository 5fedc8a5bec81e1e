#include "base/process/memory_file.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cerrno>

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr int kSizeSeals = F_SEAL_SHRINK | F_SEAL_GROW;
constexpr int kSealFutureWrite = 0x10;  // F_SEAL_FUTURE_WRITE, which the headers of manylinux lack

}  // namespace

Descriptor make_memory_file(std::size_t bytes) {
  rlimit file_size{};  // growing a file past it raises SIGXFSZ
  errno = EFBIG;
  if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || bytes > file_size.rlim_cur) return {};
  auto file = Descriptor::open([] { return memfd_create("verbline", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  const bool made = file && ftruncate(file.get(), static_cast<off_t>(bytes)) == 0 &&
                    fcntl(file.get(), F_ADD_SEALS, kSizeSeals) == 0;
  return made ? std::move(file) : Descriptor();
}

bool finish_sealing(int file, bool no_new_writers) {
  return fcntl(file, F_ADD_SEALS, F_SEAL_SEAL | (no_new_writers ? kSealFutureWrite : 0)) == 0;
}

FileCheck check_memory_file(int file) {
  if (file < 0) return {.flaw = "is missing"};
  // The seals come first: until they are known, the size could still change.
  constexpr int kNeeded = kSizeSeals | F_SEAL_SEAL;
  const int seals = fcntl(file, F_GET_SEALS);
  if (seals < 0 || (seals & kNeeded) != kNeeded) return {.flaw = "is not sealed"};
  // A hole punched in huge pages may be impossible to fill again.
  struct statfs filesystem {};
  struct stat status {};
  if (fstatfs(file, &filesystem) != 0 || filesystem.f_type != TMPFS_MAGIC || fstat(file, &status) != 0)
    return {.flaw = "is not ordinary memory"};
  return {.bytes = static_cast<std::size_t>(status.st_size)};
}

void Unmap::operator()(const void* memory) const { munmap(const_cast<void*>(memory), bytes); }

std::unique_ptr<std::byte, Unmap> map_memory_file(int file, std::size_t bytes, bool writable) {
  const ForkGuard guard;
  void* memory = mmap(nullptr, bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return nullptr;
  (void)madvise(memory, bytes, MADV_DONTFORK);
  return {static_cast<std::byte*>(memory), Unmap{bytes}};
}

}  // namespace verbline::VERBLINE_ABI::detail
