// Types that differ by appended fields. A sender encodes its own version, and the receiver translates.
#pragma once
#include <boost/container/small_vector.hpp>

#include "runtime/wire/channel_records.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Rewrites the messages of one version of a type as those of another. Immutable.
class Translator {
 public:
  struct Output {
    boost::container::small_vector<std::byte, kMaxEagerBytes + kRequestHeadBytes> bytes;
    std::vector<Buffer> attachments;
  };

  // The two shapes must fit each other.
  Translator(std::shared_ptr<const Shape> theirs, std::shared_ptr<const Shape> ours);

  // Appends the whole of `message`. False if it is not one of theirs, or grows by more than half of
  // `may_allocate`.
  bool translate(Decoder message, std::uint64_t may_allocate, Output&) const;

 private:
  std::shared_ptr<const Shape> theirs_;
  std::shared_ptr<const Shape> ours_;
  // Each is 0 unless that side's message is a vector whose elements have one size.
  std::uint64_t their_element_size_;
  std::uint64_t our_element_size_;
};

// What the side with the mailbox makes of an opener's type.
struct TypeMatch {
  std::string mismatch{};  // why it is refused, if it is
  bool exact = false;
  std::optional<Translator> translator{};
};
TypeMatch match_type(const ChannelType& ours, const OpenRecord&);

// For what comes back to the opener. Throws Errc::malformed if the acceptor's shapes do not fit.
std::optional<Translator> translator_for_answers(const ChannelType& ours,
                                                 const std::shared_ptr<const Shapes>& theirs);

}  // namespace verbline::VERBLINE_ABI::detail
