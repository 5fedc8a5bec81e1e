// One copy for a large message: the receiver maps the sender's slab of Buffers, and copies from there.
//
// A link has numbered places for slabs. A byte on its socket names a place, which from then on holds the
// file that came with the byte, or nothing. A key is the place and how often it has been named.
#pragma once
#include <vector>

#include "base/process/memory_file.hpp"
#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline constexpr std::size_t kMaxSlabsOnLink = 255;   // the byte 0 is the bell
inline constexpr std::size_t kMaxMappedSlabs = 1024;  // on one thread, since a process has 65,530 mappings

inline constexpr std::size_t kMaxMappedBytes = std::size_t{1} << 43;  // likewise, of 128 TiB of addresses

// Ours that the peer has.
class LentSlabs {
 public:
  bool empty() const { return lent_ == 0; }
  // The slab's key, or 0 if it cannot be passed now.
  std::uint32_t lend(int socket, const std::shared_ptr<const Descriptor>& file);
  // Has the peer unmap those that we have freed, which gives their memory back.
  void recall_freed(int socket);

 private:
  struct Place {
    std::weak_ptr<const Descriptor> file;
    const Descriptor* address = nullptr;  // null if the place is empty
    std::uint32_t key = 0;
  };

  std::vector<Place> places_;
  std::size_t lent_ = 0;
};

// What all links of one thread have mapped.
struct MappedSlabs {
  std::size_t count = 0;
  std::size_t bytes = 0;
};

// The peer's that we have.
class BorrowedSlabs : Immovable {
 public:
  explicit BorrowedSlabs(MappedSlabs& mapped_on_thread) : mapped_on_thread_(mapped_on_thread) {}
  ~BorrowedSlabs();

  // Takes bytes from the socket, bells among them, with recv()'s result. Unless `wanted`, maps nothing.
  ssize_t receive(int socket, bool wanted);
  bool has_heard_of(std::uint32_t key) const { return place_of(key) != nullptr; }
  // The key of the slab that the last receive() mapped, or 0.
  std::uint32_t take_newly_mapped() { return std::exchange(newly_mapped_, 0); }
  // Keeps a slab that find() has found mapped, whatever the peer says of it meanwhile.
  std::shared_ptr<const std::byte> hold(std::uint32_t key) const { return place_of(key)->memory; }
  // Null unless all of the range is mapped.
  const std::byte* find(std::uint32_t key, std::uint64_t offset, std::uint64_t size) const;

  // Now and then. The pages of a slab that has not been read for a while stop counting as this process's;
  // they stay the peer's, and come back when they are next read. True while any slab is mapped.
  bool trim();

 private:
  struct Place {
    std::shared_ptr<std::byte> memory;
    std::size_t bytes = 0;
    std::uint32_t key = 0;
    mutable std::uint8_t trims_left = 0;  // until its pages are dropped; 0 once they have been
  };

  const Place* place_of(std::uint32_t key) const;
  void replace(std::uint8_t number, int file);
  void unmap(Place&);

  MappedSlabs& mapped_on_thread_;
  std::uint32_t newly_mapped_ = 0;
  std::vector<Place> places_;
};

}  // namespace verbline::VERBLINE_ABI::detail
