#include "transport/shm/slabs.hpp"

#include <sys/mman.h>

#include <array>

#include "transport/socket/descriptor_passing.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::uint8_t kIdleTrims = 3;

// Places are numbered from 1, in a key's lowest byte.
std::uint8_t place_in(std::uint32_t key) { return static_cast<std::uint8_t>(key); }
std::uint32_t next_key(std::uint32_t key, std::size_t place) {
  return ((key >> 8) + 1) << 8 | static_cast<std::uint32_t>(place);
}

// Gives the place its next key, if the peer could be told.
bool name_place(int socket, std::size_t place, int file, std::uint32_t& key) {
  if (send_with_descriptor(socket, plain_bytes(static_cast<std::uint8_t>(place)), file) != 1) return false;
  key = next_key(key, place);
  return true;
}

}  // namespace

std::uint32_t LentSlabs::lend(int socket, const std::shared_ptr<const Descriptor>& file) {
  const auto holds_it = [&](const Place& each) { return each.address == file.get() && !each.file.expired(); };
  if (const Place* place = find_if(places_, holds_it)) return place->key;

  Place* place = find_if(places_, [](const Place& each) { return each.file.expired(); });
  if (place == nullptr && places_.size() == kMaxSlabsOnLink) return 0;
  if (place == nullptr) place = &places_.emplace_back();
  if (!name_place(socket, 1 + (place - places_.data()), file->get(), place->key)) return 0;
  place->file = file;
  if (std::exchange(place->address, file.get()) == nullptr) ++lent_;
  return place->key;
}

void LentSlabs::recall_freed(int socket) {
  for (Place& place : places_) {
    if (place.address == nullptr || !place.file.expired()) continue;
    if (!name_place(socket, place_in(place.key), -1, place.key)) return;
    place.address = nullptr;
    --lent_;
  }
}

BorrowedSlabs::~BorrowedSlabs() {
  for (Place& place : places_) unmap(place);
}

void BorrowedSlabs::unmap(Place& place) {
  if (!std::exchange(place.memory, {})) return;
  --mapped_on_thread_.count;
  mapped_on_thread_.bytes -= place.bytes;
}

bool BorrowedSlabs::trim() {
  for (const Place& place : places_) {
    if (place.memory && place.trims_left != 0 && --place.trims_left == 0)
      (void)madvise(place.memory.get(), place.bytes, MADV_DONTNEED);
  }
  return any_of(places_, [](const Place& place) { return place.memory != nullptr; });
}

// The kernel ends a read at a byte that has a descriptor.
ssize_t BorrowedSlabs::receive(int socket, bool wanted) {
  std::array<std::uint8_t, 256> bytes{};
  Passed passed;
  const ssize_t got = receive_with_descriptor(socket, std::as_writable_bytes(std::span(bytes)), &passed);
  for (ssize_t at = 0; wanted && at < got; ++at) {
    if (bytes[at] != 0) replace(bytes[at], at + 1 == got ? passed.file.get() : -1);
  }
  return got;
}

// Messages in a slab that cannot be mapped are pulled through the ring.
void BorrowedSlabs::replace(std::uint8_t number, int file) {
  if (places_.size() < number) places_.resize(number);
  Place& place = places_[number - 1];
  place.key = next_key(place.key, number);
  unmap(place);
  const FileCheck check = check_memory_file(file);
  if (!check.flaw.empty() || check.bytes > kMaxMappedBytes - mapped_on_thread_.bytes ||
      mapped_on_thread_.count == kMaxMappedSlabs)
    return;
  if (auto memory = map_memory_file(file, check.bytes, false)) place.memory = std::move(memory);
  if (!place.memory) return;
  place.bytes = check.bytes;
  ++mapped_on_thread_.count;
  mapped_on_thread_.bytes += place.bytes;
  newly_mapped_ = place.key;
}

const BorrowedSlabs::Place* BorrowedSlabs::place_of(std::uint32_t key) const {
  const std::size_t index = place_in(key) - 1U;
  return index < places_.size() && places_[index].key == key ? &places_[index] : nullptr;
}

const std::byte* BorrowedSlabs::find(std::uint32_t key, std::uint64_t offset, std::uint64_t size) const {
  const Place* place = place_of(key);
  if (place == nullptr || !place->memory) return nullptr;

  place->trims_left = kIdleTrims;
  return lies_within(offset, size, place->bytes) ? place->memory.get() + offset : nullptr;
}

}  // namespace verbline::VERBLINE_ABI::detail
