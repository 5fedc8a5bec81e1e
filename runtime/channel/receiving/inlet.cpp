#include "runtime/channel/receiving/inlet.hpp"

#include "base/failure.hpp"
#include "runtime/channel/receiving/channel_receiver.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

// Nothing decodes under this Origin. If memory is short, it goes without its mailbox's name.
Origin undecodable_like(const Origin& origin) noexcept {
  Origin copy{origin.sender, {}, 0, origin.responder, origin.replies, origin.missed};
  if_memory_allows([&] { copy.mailbox = origin.mailbox; });
  return copy;
}

}  // namespace

Errc errc_of(Decoded why) { return why == Decoded::no_memory ? Errc::out_of_memory : Errc::malformed; }

std::string why_undecoded(const Origin& origin, Decoded why) {
  if (why == Decoded::malformed)
    return "does not decode; check that both ends use the same Codec, and that it is nested at most 256 deep";
  if (why == Decoded::no_memory) return "does not fit in the receiver's memory once it is decoded";
  return fmt::format(
      "would decode to more than the receiver's Config::max_decoded_bytes, {}; split it, or raise the limit "
      "there",
      size_text(origin.max_decoded_bytes));
}

SharedError undecodable_error(const Origin& origin, Decoded why) noexcept {
  const auto words = [&] {
    return fmt::format("{} {} from {} {}", origin.replies ? "a reply of" : "a message for",
                       quote(origin.mailbox), origin.sender.peer_address(), why_undecoded(origin, why));
  };
  return share(make_error(errc_of(why), words, origin.replies));
}

const Metadata& no_metadata() noexcept {
  alignas(Metadata) static std::array<std::byte, sizeof(Metadata)> space;
  static const Metadata& none = *new (space.data()) Metadata;  // never destroyed
  return none;
}

SharedError no_memory_error() noexcept { return share(bare_error(Errc::out_of_memory)); }

Inlet::Inlet(Loop& loop, std::shared_ptr<MailboxState> mailbox, Endpoint sender, Responder* responder)
    : loop_(loop.shared_from_this()),
      mailbox_(std::move(mailbox)),
      origin_{std::move(sender), mailbox_->spec().name, loop.context().config.max_decoded_bytes, responder} {}

void Inlet::translate_with(Translator translator, std::uint32_t peer_stride) {
  translator_ = std::make_unique<const Translator>(std::move(translator));
  format_.stride = peer_stride;
}

// One at a time, each in the form of a large message, which has no length before it.
[[gnu::noinline]] void Inlet::consume_translated(MessageBatch& batch, Consumer& consumer) {
  BatchReader reader(batch);
  do {
    Decoder message = reader.next(format_.stride);
    const Content content = inspect(message, batch);
    if (content == Content::nothing_to_hand_on) continue;
    Translator::Output out;
    MessageBatch one = batch;
    std::optional<Origin> undecodable;
    if (content == Content::value) {
      Bytes head;
      bool whole = false;
      message.take(format_.head_bytes, head);
      out.bytes.assign(head.begin(), head.end());
      if_memory_allows([&] { whole = translator_->translate(message, origin_.max_decoded_bytes, out); });
      if (!whole) {
        out.bytes.resize(std::max<std::size_t>(head.size(), mailbox_->spec().format.stride));
        one.origin = &undecodable.emplace(undecodable_like(*batch.origin));
      }
      message.body = {out.bytes.data(), out.bytes.size()};
    }
    one.next = message.body.data();
    one.end = one.next + message.body.size();
    one.count = 1;
    one.attachments = &out.attachments;
    consumer(one);
  } while (reader.goes_on());
}

void Inlet::on_woken() {
  if (receiver != nullptr) receiver->on_wake();
}

[[gnu::flatten]] void Inlet::settle(const ReceivedBatch& batch) {
  batch.large != nullptr ? settle_large(*batch.large) : refund(batch_cost(batch.length, batch.count));
}

[[gnu::noinline]] void Inlet::settle_large(const ReceivedLarge& large) {
  mailbox_->release_large(large.bytes);
  refund(large.cost);
}

void Inlet::refund(std::uint64_t cost) {
  if (loop_->is_mine()) {
    refunded_here_ += cost;
    if (sender_left_) on_sender_left();
    if (receiver != nullptr) receiver->on_refund();
  } else if (refunded_elsewhere_.fetch_add(cost) + cost >= report_from_.load()) {
    report_refunds();
  }
}

void Inlet::report_refunds_from(std::uint64_t total) {
  if (loop_->manual()) return;
  const std::uint64_t threshold = total - std::min(total, refunded_here_);
  report_from_ = threshold;
  if (refunded_elsewhere_.load() >= threshold) report_refunds();
}

[[gnu::noinline]] void Inlet::report_refunds() {
  if (report_from_.exchange(kReported) != kReported) refunds_reported_.post(shared_from_this());
}

void Inlet::on_refunds_reported() {
  if (sender_left_) on_sender_left();
  if (receiver != nullptr) receiver->on_refunds_reported();
}

[[gnu::noinline]] void Inlet::on_sender_left() {
  sender_left_ = sealed = true;
  const std::uint64_t taken = std::min(refunded(), accepted_cost);
  mailbox_->with_room([&](MailboxRoom& room) { room.leave(*this, accepted_cost - taken); });
  if (taken != accepted_cost) report_refunds_from(taken + 1);
}

}  // namespace verbline::VERBLINE_ABI::detail
