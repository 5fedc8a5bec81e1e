#include "runtime/transfer/read_queue.hpp"

#include <boost/container/static_vector.hpp>

namespace verbline::inline VERBLINE_ABI::detail {

void ReadQueue::post_more(Link& link) {
  boost::container::static_vector<Read, kMaxReads> reads;
  // Without a device, this thread copies each READ, and other links wait meanwhile.
  const std::size_t longest =
      path_.read_bytes() > kFirstReadBytes && link.domain() ? path_.read_bytes() : kFirstReadBytes;
  while (!waiting_.empty() && in_flight_.size() < kMaxReads) {
    Transfer& transfer = *waiting_.front();
    const std::span<std::byte> rest = transfer.requested.rest(transfer.parts);
    if (rest.empty() || transfer.abandoned) {
      waiting_.pop_front();
      continue;
    }
    const std::size_t bytes = std::min(rest.size(), longest);
    const RendezvousRequest::Part& source = transfer.request.parts[transfer.requested.part];
    reads.push_back(
        {{rest.data(), static_cast<std::uint32_t>(bytes), transfer.local_keys[transfer.requested.part]},
         source.address + transfer.requested.within,
         source.key});
    transfer.requested.advance(bytes);
    in_flight_.push_back({waiting_.front(), bytes});
  }
  if (!reads.empty()) link.read({reads.data(), reads.size()});
}

std::size_t ReadQueue::on_read(unsigned count, Link& link) {
  const auto first = std::make_move_iterator(in_flight_.begin());
  const boost::container::static_vector<Piece, kMaxReads> landed(first, first + count);
  in_flight_.erase(in_flight_.begin(), in_flight_.begin() + count);
  if (in_flight_.size() <= kMaxReads / 2) post(link);  // before any handler runs, to keep the wire busy
  std::size_t bytes = 0;
  for (const Piece& piece : landed) {
    bytes += piece.bytes;
    Transfer& transfer = *piece.transfer;
    transfer.arrived.rest(transfer.parts);
    transfer.arrived.advance(piece.bytes);
    if (transfer.events != nullptr) transfer.events->on_read(transfer, piece.bytes);
  }
  return bytes;
}

void ReadQueue::on_link_retired() {
  waiting_.clear();
  in_flight_.clear();
}

}  // namespace verbline::detail
