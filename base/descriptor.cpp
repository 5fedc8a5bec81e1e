#include "base/descriptor.hpp"

#include <fcntl.h>

#include <bitset>
#include <cerrno>
#include <mutex>

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr int kStandardStreams = 3;

constinit std::mutex plugs_mutex;  // for the next two; only taken under a ForkGuard
constinit std::bitset<kStandardStreams> plugs;
constinit unsigned openings = 0;

void plug_closed_streams() {
  for (int stream = 0; stream < kStandardStreams; ++stream) {
    if (fcntl(stream, F_GETFD) >= 0) continue;
    const int plug = open("/", O_PATH | O_CLOEXEC);
    if (plug >= kStandardStreams) {
      close(plug);
    } else if (plug >= 0) {
      plugs.set(plug);
    }
  }
}

// The host may have put a file of its own in a plug's place.
void pull_plugs() {
  for (int stream = 0; stream < kStandardStreams; ++stream) {
    const int flags = plugs[stream] ? fcntl(stream, F_GETFL) : -1;
    if (flags >= 0 && (flags & O_PATH) != 0) close(stream);
  }
  plugs.reset();
}

// A descriptor is still low if the host closed that stream during the Opening.
bool take_charge(int& fd, InChild fate) {
  if (fd < kStandardStreams) {
    const int moved = fcntl(fd, F_DUPFD_CLOEXEC, kStandardStreams);
    if (moved < 0) return false;
    close(std::exchange(fd, moved));
  }
  return set_fate(fd, fate);
}

}  // namespace

Opening::Opening() noexcept {
  const std::lock_guard lock(plugs_mutex);
  ++openings;
  plug_closed_streams();
}

Opening::~Opening() {
  const int error = errno;
  if (const std::lock_guard lock(plugs_mutex); --openings == 0) pull_plugs();
  errno = error;
}

Descriptor::Descriptor(int fd) noexcept : fd_(fd) {
  if (fd_ < 0 || take_charge(fd_, InChild::closed)) return;
  close();
  fd_ = -1;
}

void Descriptor::close() const noexcept {
  if (stamp_.inherited()) return;  // the fork closed it, and the number may be another file's by now
  const int error = errno;
  const ForkGuard guard;
  set_fate(fd_, InChild::untouched);
  ::close(fd_);
  errno = error;
}

LibraryDescriptor::LibraryDescriptor(int& fd) noexcept {
  if (take_charge(fd, InChild::disabled)) fd_ = fd;
}

LibraryDescriptor::~LibraryDescriptor() {
  if (fd_ >= 0 && !stamp_.inherited()) set_fate(fd_, InChild::untouched);
}

std::string read_kernel_file(const std::string& path) {
  const auto file = Descriptor::open([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  std::string content(16 << 10, '\0');
  std::size_t size = 0;
  for (ssize_t got = 0; (got = read(file.get(), &content[size], content.size() - size)) > 0;) size += got;
  content.resize(size);
  return content;
}

}  // namespace verbline::VERBLINE_ABI::detail
