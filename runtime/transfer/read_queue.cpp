#include "runtime/transfer/read_queue.hpp"

#include <array>

namespace verbline::inline VERBLINE_ABI::detail {

void ReadQueue::post_more(Link& link) {
  std::array<Read, kMaxReads> reads;
  std::size_t count = 0;
  while (!waiting_.empty() && in_flight_.size() < kMaxReads) {
    Transfer& transfer = *waiting_.front();
    const std::span<std::byte> rest = transfer.requested.rest(transfer.parts);
    if (rest.empty() || transfer.abandoned) {
      waiting_.pop_front();
      continue;
    }
    const std::size_t bytes = std::min(rest.size(), kMaxReadBytes);
    const RendezvousRequest::Part& source = transfer.request.parts[transfer.requested.part];
    reads[count++] = {
        {rest.data(), static_cast<std::uint32_t>(bytes), transfer.local_keys[transfer.requested.part]},
        source.address + transfer.requested.within,
        source.key};
    transfer.requested.advance(bytes);
    in_flight_.push_back({waiting_.front(), bytes});
  }
  if (count != 0) link.read(std::span(reads).first(count));
}

void ReadQueue::on_read(unsigned count, Link& link) {
  std::array<Piece, kMaxReads> landed{};
  std::move(in_flight_.begin(), in_flight_.begin() + count, landed.begin());
  in_flight_.erase(in_flight_.begin(), in_flight_.begin() + count);
  if (in_flight_.size() <= kMaxReads / 2) post(link);  // before any handler runs, to keep the wire busy
  for (const Piece& piece : std::span(landed).first(count)) {
    Transfer& transfer = *piece.transfer;
    transfer.arrived.rest(transfer.parts);
    transfer.arrived.advance(piece.bytes);
    if (transfer.events != nullptr) transfer.events->on_read(transfer, piece.bytes);
  }
}

void ReadQueue::on_link_retired() {
  waiting_.clear();
  in_flight_.clear();
}

}  // namespace verbline::detail
