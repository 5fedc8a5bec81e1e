#include "runtime/link/rails/sealed_reads.hpp"

#include "base/probe.hpp"
#include "runtime/link/links.hpp"
#include "runtime/link/sealing/sealed_link.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kMostRailReceives = kFirstDepth - 1;
static_assert(kMostRailReceives <= SealedRead::kMostOwed && kMaxPostedReads <= SealedRead::kMostOwed);

}  // namespace

void SealedReads::read(std::span<const Read> reads) {
  wanted_.set_capacity(kMaxPostedReads);
  for (const Read& read : reads) wanted_.push_back({read});
  ask_more();
}

void SealedReads::ask_more() {
  std::array<std::byte, sizeof(RailId) + kMaxPostedReads * sizeof(SealedRead)> record;
  store(record.data(), rail_);
  std::size_t size = sizeof(RailId);
  for (Wanted& wanted : wanted_) {
    const std::size_t left = wanted.read.into.size - wanted.asked;
    const auto bytes = static_cast<std::uint32_t>(left == 0 ? 0 : make_room(left));
    if (bytes != 0) {
      store(&record[size],
            SealedRead{wanted.read.remote_address + wanted.asked, wanted.read.remote_key, bytes});
      size += sizeof(SealedRead);
      wanted.asked += bytes;
    }
    if (bytes != left) break;
  }
  if (size != sizeof(RailId))
    links_.scheduler.send_control(Kind::sealed_read, links_.epoch(), {record.data(), size});
}

bool SealedReads::on_bytes(Bytes bytes) {
  expect(!wanted_.empty() && !bytes.empty() && bytes.size() <= wanted_.front().asked - wanted_.front().landed,
         "bytes that were not read");
  Wanted& oldest = wanted_.front();
  std::memcpy(oldest.read.into.data + oldest.landed, bytes.data(), bytes.size());
  oldest.landed += static_cast<std::uint32_t>(bytes.size());
  if (oldest.landed != oldest.read.into.size) return false;
  wanted_.pop_front();
  return true;
}

void SealedReads::on_request(Bytes reads) {
  owed_.set_capacity(SealedRead::kMostOwed);
  expect(reads.size() % sizeof(SealedRead) == 0 && reads.size() / sizeof(SealedRead) <= owed_.reserve(),
         "a bad sealed read, or too many at once");
  for (; !reads.empty(); reads = reads.subspan(sizeof(SealedRead))) {
    const auto read = load<SealedRead>(reads.data());
    expect(read.size != 0 && read.size <= kMaxReadBytes, "a sealed read of no bytes, or too many");
    owed_.push_back(read);
  }
  serve();
}

// A source that has stopped has told its reader that nothing counts, but the READs must still end.
Bytes SealedReads::next_owed(std::size_t most) const {
  static constinit std::array<std::byte, 32 << 10> zeros{};
  if (owed_.empty()) return {};
  SealedRead part = owed_.front();
  part.size = static_cast<std::uint32_t>(std::min<std::size_t>({part.size, most, zeros.size()}));
  const Bytes bytes = links_.bytes_for(part);
  if (!bytes.empty()) return bytes;
  VERBLINE_PROBE("seal.read_outlives_source");
  return {zeros.data(), part.size};
}

void SealedReads::on_served(std::size_t bytes) {
  SealedRead& oldest = owed_.front();
  oldest.address += bytes;
  oldest.size -= static_cast<std::uint32_t>(bytes);
  if (oldest.size == 0) owed_.pop_front();
}

void ReadsInRecords::serve() { links_.scheduler.add_and_transmit(*this); }

ReadsInRecords::Left ReadsInRecords::pack(FrameBuilder& frame) {
  if (!links_.scheduler.takes_pulled_bytes()) return Left::held;
  while (frame.room() != 0) {
    const Bytes bytes = next_owed(frame.room());
    if (bytes.empty()) return Left::nothing;
    frame.add_sealed_bytes(links_.epoch(), bytes);
    on_served(bytes.size());
  }
  return Left::more;
}

ReadsInFrames::~ReadsInFrames() {
  while (!posted_.empty())
    if (Frame& frame = take_front(posted_); frame.shared) FramePool::give_back(frame);
}

std::size_t ReadsInFrames::make_room(std::size_t bytes) {
  boost::container::static_vector<Slice, kMostRailReceives> receives;
  while (receives.size() * link_.frame_bytes() < bytes && posted_count_ < kMostRailReceives &&
         (reserve_ != nullptr || store_.shared.can_take())) {
    Frame& frame = reserve_ != nullptr ? *std::exchange(reserve_, nullptr) : store_.shared.take();
    posted_.push_back(frame);
    ++posted_count_;
    receives.push_back({frame.data, store_.frame_bytes, frame.key});
  }
  if (!receives.empty()) link_.post_receives({receives.data(), receives.size()});
  return std::min(bytes, receives.size() * link_.frame_bytes());
}

// It asks again when half of what may be on its way has come, so that one record asks for many frames.
void ReadsInFrames::on_received() {
  Frame& frame = take_front(posted_);
  frame.shared ? FramePool::give_back(frame) : void(reserve_ = &frame);
  if (--posted_count_ == 0 || posted_count_ == kMostRailReceives / 2) ask_more();
}

void ReadsInFrames::serve() {
  link_.post_each([&] { return next_owed(link_.frame_bytes()); },
                  [&](std::size_t bytes) { on_served(bytes); });
}

}  // namespace verbline::VERBLINE_ABI::detail
