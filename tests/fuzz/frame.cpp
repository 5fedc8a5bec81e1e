// Any bytes are either a frame of well-formed records or `malformed`.
#include "runtime/protocol/flow/link_credit.hpp"
#include "runtime/wire/channel_records.hpp"
#include "runtime/wire/records.hpp"
#include "runtime/wire/transfer_records.hpp"
#include "tests/fuzz/fuzz.hpp"
#include "verbline/detail/encoding/message_batch.hpp"

namespace verbline::fuzz {
namespace {

using namespace detail;  // NOLINT(google-build-using-namespace)

template <class Payload>
void check_round_trip(Bytes payload) {
  const ByteVector encoded = Payload::parse(payload).encode();
  must(encoded.size() <= payload.size(), "a record holds more than its bytes");
  must(Payload::parse(encoded).encode() == encoded, "a record changes when it is encoded and parsed again");
}

// Once check_batch has passed a batch, typed code walks it without looking again.
void walk_batch(const Record& record) {
  const std::uint32_t stride = record.header.id % 64;
  check_batch(record.payload, record.header.count, stride, kMaxEagerBytes, kMostPadding);
  MessageBatch batch{record.payload.data(), record.payload.data() + record.payload.size(),
                     record.header.count};
  const std::byte* walked = batch.next;
  for (BatchReader reader(batch); !reader.empty();) {
    const Bytes body = reader.next(stride).body;
    const auto gap = static_cast<std::size_t>(body.data() - std::exchange(walked, body.data() + body.size()));
    must(stride != 0 ? gap == 0 : gap >= kLengthBytes && gap <= kLengthBytes + kMostPadding,
         "a message does not follow the one before it");
  }
  must(walked == batch.end && batch.next == batch.end, "a checked batch is not exactly its messages");
}

void parse_payload(const Record& record) {
  switch (record.header.kind) {
    case Kind::messages: return walk_batch(record);
    case Kind::open: return check_round_trip<OpenRecord>(record.payload);
    case Kind::closed: return check_round_trip<ClosedRecord>(record.payload);

    case Kind::rendezvous: return check_round_trip<RendezvousRequest>(record.payload);
    case Kind::credit: return void(parse_plain<CreditRecord>(record.payload));
    case Kind::flush: return void(parse_plain<FlushRecord>(record.payload));

    case Kind::accept: return check_round_trip<AcceptRecord>(record.payload);
    case Kind::keys: return check_round_trip<KeysRecord>(record.payload);
    case Kind::transfer: return check_round_trip<TransferRecord>(record.payload);
    case Kind::transfer_end: return void(TransferEnd::parse(record.payload));
    case Kind::fetched: return void(parse_plain<FetchedRecord>(record.payload));
    case Kind::verdict: return void(parse_plain<VerdictRecord>(record.payload));
    case Kind::cancel: return void(parse_plain<CancelRecord>(record.payload));
    case Kind::gap: return void(parse_plain<GapRecord>(record.payload));
    case Kind::finish: return check_round_trip<FinishRecord>(record.payload);
    default: return;
  }
}

}  // namespace

void try_input(Bytes frame) try {
  const FrameHeader header = take_frame_header(frame);
  while (!frame.empty()) parse_payload(take_record(frame));
  LinkCredit credit;
  credit.on_frame(header.credit);
  must(credit.available() >= kReservedReceives, "a frame took link credit away");
} catch (const Error& error) {
  must(error.errc() == Errc::malformed, "a bad frame gave another error than malformed");
}

}  // namespace verbline::fuzz
