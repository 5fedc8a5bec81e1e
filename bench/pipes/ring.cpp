// The limit on shared memory: a ring with one copy and no protocol. The receiver looks at a message in place.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "bench/pipes/socket.hpp"

namespace bench::pipes {
namespace {

constexpr std::size_t kLine = 64;

// One direction. A slot ends with the number of its message, so a short one is a single cache line.
class Ring {
 public:
  static std::size_t slot_bytes(std::size_t size) {
    return (size + sizeof(Count) + kLine - 1) / kLine * kLine;
  }
  static std::size_t bytes(std::size_t size, std::size_t slots) {
    return 2 * kLine + slots * slot_bytes(size);
  }

  Ring(char* memory, std::size_t size, std::size_t slots)
      : memory_(memory), size_(size), slots_(slots), slot_bytes_(slot_bytes(size)) {}

  void put(const std::string& message) {
    while (count_ - taken_ == slots_) taken_ = taken().load(std::memory_order_acquire);
    std::memcpy(slot(), message.data(), size_);
    number().store(count_ + 1, std::memory_order_release);
    step();
  }

  Stamp take(bool reads_all) {
    while (number().load(std::memory_order_acquire) != count_ + 1) continue;
    const Stamp stamp = look_at(slot(), size_, reads_all);
    step();
    if (4 * (count_ - taken_) >= slots_) taken().store(taken_ = count_, std::memory_order_release);
    return stamp;
  }

 private:
  using Count = std::atomic<std::uint64_t>;

  char* slot() const { return memory_ + 2 * kLine + place_ * slot_bytes_; }
  Count& number() const { return reinterpret_cast<Count*>(slot() + slot_bytes_)[-1]; }
  Count& taken() const { return *reinterpret_cast<Count*>(memory_); }
  void step() {
    ++count_;
    if (++place_ == slots_) place_ = 0;
  }

  char* memory_;
  std::size_t size_;
  std::size_t slots_;
  std::size_t slot_bytes_;
  std::size_t place_ = 0;
  std::uint64_t count_ = 0;
  std::uint64_t taken_ = 0;  // as far as the sender knows
};

char* map_together(const Options& options, std::size_t bytes) {
  const Socket socket(options);
  const int ours = static_cast<int>(checked(memfd_create("ring", MFD_CLOEXEC), "memfd_create"));
  checked(ftruncate(ours, static_cast<off_t>(bytes)), "ftruncate");
  const std::string theirs = socket.swap("/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(ours));
  const int fd =
      options.serves ? ours : static_cast<int>(checked(open(theirs.c_str(), O_RDWR | O_CLOEXEC), "open"));
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
  checked(memory == MAP_FAILED ? -1 : 0, "mmap");
  return static_cast<char*>(memory);
}

class RingPipe {
 public:
  RingPipe(const Options& options, std::size_t kib)
      : message_(options.size, kFiller),
        reads_all_(options.reads_all),
        slots_(std::max<std::size_t>(2, (kib << 10) / Ring::slot_bytes(options.size))),
        bytes_(Ring::bytes(options.size, slots_)),
        memory_(map_together(options, 2 * bytes_)),
        out_(memory_ + (options.serves ? bytes_ : 0), options.size, slots_),
        in_(memory_ + (options.serves ? 0 : bytes_), options.size, slots_) {}

  void send(Stamp stamp) {
    write_stamp(message_.data(), message_.size(), stamp);
    out_.put(message_);
  }
  Stamp receive() { return in_.take(reads_all_); }

 private:
  std::string message_;
  bool reads_all_;
  std::size_t slots_;
  std::size_t bytes_;
  char* memory_;
  Ring out_;
  Ring in_;
};

}  // namespace
}  // namespace bench::pipes

int main(int argc, char** argv) {
  using namespace bench::pipes;
  return run_program(
      argc, argv, "Times a bare ring in shared memory. A way is its size in KiB.",
      {{"256", way<RingPipe>(256U)}, {"1024", way<RingPipe>(1024U)}, {"4096", way<RingPipe>(4096U)}});
}
