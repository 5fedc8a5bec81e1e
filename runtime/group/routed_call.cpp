#include "runtime/group/routed_call.hpp"

namespace verbline::VERBLINE_ABI::detail {

void KeptRequest::keep_large(const ErasedValue& value) {
  auto large = std::make_shared<Large>();
  if (value.take != nullptr) {
    large->body = value.take(value);
  } else {
    const auto body = std::make_shared<ByteVector>(value.size.body);
    Encoder out{body->data(), &large->attachments};
    value.write(value, out);
    large->body = {*body, body};
  }
  large_ = std::move(large);
}

void KeptRequest::write(const ErasedValue& value, Encoder& out) {
  const auto& kept = *static_cast<const KeptRequest*>(value.value);
  if (!kept.large_) return out.put(kept.small_.data(), kept.small_.size());
  out.put(kept.large_->body.bytes.data(), kept.large_->body.bytes.size());
  for (const Buffer& attachment : kept.large_->attachments) out.attach(attachment);
}

// The channel sends from our copy, and shares it for that long.
TakenOver KeptRequest::lend(const ErasedValue& value) {
  return static_cast<const KeptRequest*>(value.value)->large_->body;
}

}  // namespace verbline::VERBLINE_ABI::detail
