// MemoryOptions::dmabuf_fd, against the checker's stand-in for a dma-buf.
#include <fcntl.h>
#include <sys/mman.h>

#include <verbline/verbline.hpp>

#include "base/descriptor.hpp"
#include "tests/verbs/guest.hpp"

namespace verbline::test {

TEST_SUITE_BEGIN("roce-nics");

TEST_CASE("a dma-buf is read into and written from, at an address that is not mapped") {
  constexpr std::size_t kBytes = 64 << 10;
  constexpr std::size_t kOffset = 8 << 10;
  const Config patient{.spin = {}, .link_timeout = std::chrono::seconds(30)};
  Runtime owner(patient);
  Runtime mover(patient);
  const Buffer theirs = owner.allocate(2 * kBytes);
  std::memset(theirs.data(), 0, theirs.size());
  std::memset(theirs.data(), 'x', kBytes);
  Share share;
  const auto sharer = owner.serve<int, RemoteMemory>("share", [&](auto& request) {
    share = request.sender().share(theirs, Permit::read_write);
    return share.remote();
  });
  const Listener listener = owner.listen("rdma://" + kRail0 + ":0");
  const Endpoint endpoint = mover.connect(listener.address());
  const RemoteMemory remote = endpoint.caller<int, RemoteMemory>("share").call(0, forever);

  void* nowhere = mmap(nullptr, kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const auto register_file = [&](int file, std::uint64_t offset) {
    return mover.register_memory({static_cast<std::byte*>(nowhere), kBytes}, {},
                                 {.cpu_access = false, .dmabuf_fd = file, .dmabuf_offset = offset});
  };
  const auto file = detail::Descriptor::open([] { return memfd_create("device", MFD_CLOEXEC); });
  REQUIRE(ftruncate(file.get(), kOffset + kBytes) == 0);
  const Buffer device = register_file(file.get(), kOffset);
  endpoint.read(device, remote, std::array{Extent{0, 0, kBytes}}).wait();
  std::string landed(kOffset + kBytes, '?');
  REQUIRE(pread(file.get(), landed.data(), landed.size(), 0) == kOffset + kBytes);
  CHECK((landed == std::string(kOffset, '\0') + std::string(kBytes, 'x')));
  endpoint.write(device, remote, std::array{Extent{0, kBytes, kBytes}}).wait();
  CHECK(std::memcmp(theirs.data(), theirs.data() + kBytes, kBytes) == 0);

  CHECK_THROWS_WITH_AS(register_file(file.get(), 1), doctest::Contains("dmabuf_offset"), Error);
  // Any other file reaches the real driver.
  const auto other = detail::Descriptor::open([] { return open("/dev/null", O_RDONLY | O_CLOEXEC); });
  CHECK_THROWS_WITH_AS(register_file(other.get(), 0), doctest::Contains("cannot register a dma-buf"), Error);
  munmap(nowhere, kBytes);
}

TEST_SUITE_END();

}  // namespace verbline::test
