// The part of ReceiveStream that pulls large messages, by READ or by chunks.
#include "base/probe.hpp"
#include "base/text.hpp"
#include "runtime/mailbox/receive_stream.hpp"

namespace verbline::detail {
namespace {

// Enough to keep a link busy, and little enough for the pool's share of a low pin limit.
constexpr std::uint64_t kMaxBytesInTransit = 2 << 20;

using Phase = Transfer::Phase;

}  // namespace

void ReceiveStream::on_descriptor(Bytes bytes) {
  expect(stride_ == 0 && credit_.available() != 0, "a large message without channel credit");
  auto transfer = std::make_shared<Transfer>();
  transfer->descriptor = RendezvousRequest::parse(bytes);
  expect(transfer->descriptor.total() <= longest_, "a message over max_message_bytes");
  transfer->stream = this;
  transfer->number = transfers_announced_++;
  transfer->cost = rendezvous_cost(bytes.size());
  transfer->announced_at = context_.loop.now();
  credit_.spend(transfer->cost);
  transfers_.push_back(std::move(transfer));
  if (first_waiting_ == transfers_.end()) --first_waiting_;
  begin_transfers();
}

void ReceiveStream::begin_transfers() {
  VERBLINE_INVARIANT(!taking() || first_waiting_ != transfers_.begin() || bytes_in_transit_ == 0);
  while (taking() && first_waiting_ != transfers_.end() && bytes_in_transit_ < kMaxBytesInTransit) {
    const std::shared_ptr<Transfer> transfer = *first_waiting_;
    if (!mailbox_.claim_large(*sender_, transfer->descriptor.total())) {
      VERBLINE_PROBE("large.waits_for_mailbox");
      return;
    }
    ++first_waiting_;
    bytes_in_transit_ += transfer->descriptor.total() - transfer->descriptor.inline_body.size();
    transfer->phase = Phase::pinning;
    // The application's allocator is asked in the order of the messages, whichever way each then comes.
    if (mailbox_.spec().options.allocate && !make_room_for(*transfer)) return;
    choose_route(transfer);
  }
}

void ReceiveStream::resume_transfers() {
  for (auto next = transfers_.begin(); taking() && next != first_waiting_;) {
    if (const std::shared_ptr<Transfer> transfer = *next++; transfer->phase == Phase::pinning)
      choose_route(transfer);
  }
  begin_transfers();
}

// As late as can be, so that chunks land in the memory of the message before, which is still in the cache.
// False if that stopped the stream.
bool ReceiveStream::make_room_for(Transfer& transfer) {
  if (!transfer.parts.empty()) return true;
  try {
    transfer.parts.reserve(transfer.descriptor.parts.size());
    for (const RendezvousRequest::Part& part : transfer.descriptor.parts) {
      transfer.parts.push_back(landing_place(part.size, !transfer.parts.empty()));
    }
  } catch (const std::bad_alloc&) {
    stop(Errc::out_of_memory,
         fmt::format("the receiver has no memory for a message of {} bytes", transfer.descriptor.total()));
  }
  return !stopped_;
}

Buffer ReceiveStream::landing_place(std::size_t bytes, bool attached) {
  if (const auto& allocate = mailbox_.spec().options.allocate; attached && allocate) {
    Buffer chosen;
    context_.context.guard("MailboxOptions::allocate", [&] { chosen = mailbox_.allocate(bytes); });
    if (chosen.size() >= bytes) return chosen.slice(0, bytes);
    if (chosen.size() != 0) {
      context_.context.log.write(
          LogLevel::warning,
          fmt::format("MailboxOptions::allocate of {} gave {} bytes for {}; the pool is used instead",
                      quote(mailbox_.spec().name), chosen.size(), bytes),
          "short allocate");
    }
  }
  return context_.context.buffers->allocate_or_use_heap(bytes);
}

// Keys are good only on the link that they were announced on.
void ReceiveStream::choose_route(const std::shared_ptr<Transfer>& transfer) {
  Link* link = context_.carrier.reading_link();
  transfer->meant_for_read = transfer->descriptor.epoch != 0 && context_.context.config.remote_read;
  if (link == nullptr || transfer->descriptor.epoch != context_.carrier.epoch()) return pull(*transfer);
  if (!make_room_for(*transfer)) return;
  const std::shared_ptr<ProtectionDomain> domain = link->domain();
  transfer->local_keys.clear();
  for (const Buffer& part : transfer->parts) {
    Context::Pinned pinned{Context::Pinned::Status::ready};
    if (part.size() != 0)
      pinned = context_.context.pin(part, domain, Access::read_target, [inlet = sender_] { inlet->wake(); });
    if (pinned.status == Context::Pinned::Status::pending) return;
    if (pinned.status == Context::Pinned::Status::impossible) {
      transfer->meant_for_read = false;
      return pull(*transfer);
    }
    transfer->local_keys.push_back(pinned.keys.local);
  }
  transfer->phase = Phase::reading;
  context_.reads.add(transfer);
  context_.carrier.transmit_soon();
}

void ReceiveStream::pull(Transfer& transfer) {
  transfer.phase = Phase::pulling;
  context_.send_control(Kind::chunk_request, id_, ChunkRequest{transfer.number, transfer.arrived.offset});
}

void ReceiveStream::on_link_retired() {
  for (const auto& transfer : transfers_) {
    if (transfer->phase != Phase::reading) continue;
    transfer->requested = transfer->arrived;
    if (transfer->abandoned) continue;
    VERBLINE_PROBE("large.read_resumed_by_chunks");
    pull(*transfer);
  }
  if (stopped_) context_.loop.schedule(review_);
}

void ReceiveStream::on_read(Transfer& transfer, std::size_t bytes) {
  if (transfer.abandoned) {
    VERBLINE_PROBE("large.read_outlives_mailbox");
    return context_.loop.schedule(review_);
  }
  bytes_in_transit_ -= bytes;
  if (!transfer.all_arrived()) return begin_transfers();
  context_.loop.counters.transfers_read.add();
  transfer.phase = Phase::complete;
  deliver_complete();
}

void ReceiveStream::on_chunk(Bytes payload) {
  const auto number = parse_plain<std::uint64_t>(payload);
  const Bytes chunk = payload.subspan(sizeof number);
  const auto found = std::find_if(transfers_.begin(), transfers_.end(),
                                  [&](const auto& each) { return each->number == number; });
  expect(found != transfers_.end() && (*found)->phase == Phase::pulling, "a chunk that was not asked for");
  const std::shared_ptr<Transfer> held = *found;  // a stop would drop it
  Transfer& transfer = *held;
  if (!make_room_for(transfer)) return;
  const std::span<std::byte> rest = transfer.arrived.rest(transfer.parts);
  expect(!chunk.empty() && chunk.size() <= rest.size(), "a chunk that does not fit its message");
  std::memcpy(rest.data(), chunk.data(), chunk.size());
  transfer.arrived.advance(chunk.size());
  bytes_in_transit_ -= chunk.size();
  if (!transfer.all_arrived()) return begin_transfers();
  Counters& counters = context_.loop.counters;
  (transfer.meant_for_read ? counters.transfers_resumed : counters.transfers_chunked).add();
  transfer.phase = Phase::complete;
  deliver_complete();
}

void ReceiveStream::deliver_complete() {
  while (!stopped_ && !transfers_.empty() && transfers_.front()->phase == Phase::complete) {
    const std::shared_ptr<Transfer> transfer = transfers_.front();
    const ByteVector& inline_body = transfer->descriptor.inline_body;
    const auto large = std::make_shared<ReceivedLarge>();
    large->attachments = std::exchange(transfer->parts, {});
    large->body = inline_body.empty() ? large->attachments.front() : copy_to_buffer(inline_body);
    large->attachments.erase(large->attachments.begin());
    large->bytes = transfer->descriptor.total();
    large->cost = transfer->cost;
    transfers_.pop_front();  // from here on the message holds its claim
    ReceivedBatch arrival{large->body.data(), large->body.size(), 1, transfer->announced_at, large.get()};
    accept(arrival);
    hurry_credit();  // the sender's Buffers wait for it
    if (transfer->follower_count != 0 && !stopped_)
      accept_run(transfer->followers, transfer->follower_count, transfer->announced_at);
  }
  begin_transfers();
}

// Those with READs under way stay, because the sender must not hear of the stop before they have ended.
void ReceiveStream::abandon_transfers() {
  for (const auto& transfer : transfers_) {
    if (!std::exchange(transfer->abandoned, true) && transfer->phase != Phase::waiting) {
      mailbox_.release_large(transfer->descriptor.total());
    }
  }
  transfers_.remove_if([](const auto& transfer) { return !transfer->reads_in_flight(); });
  first_waiting_ = transfers_.end();
}

bool ReceiveStream::reads_in_flight() const {
  return std::any_of(transfers_.begin(), transfers_.end(),
                     [](const auto& transfer) { return transfer->reads_in_flight(); });
}

}  // namespace verbline::detail
