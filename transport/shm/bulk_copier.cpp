#include "transport/shm/bulk_copier.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr unsigned kTrials = 2;  // of each way; the better one counts, since either may be interrupted
static_assert(BulkCopier::kRound % kTrials == 0);

// Writes the whole cache lines of `to` past the cache, where the processor can.
void stream(std::byte* to, Bytes from) {
  std::size_t at = 0;
#ifdef __SSE2__
  constexpr std::size_t kLine = 64;
  at = std::min(-reinterpret_cast<std::uintptr_t>(to) % kLine, from.size());
  std::memcpy(to, from.data(), at);
  for (; from.size() - at >= kLine; at += kLine) {
#pragma GCC unroll 4
    for (std::size_t part = 0; part < kLine; part += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + at + part),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from.data() + at + part)));
    }
  }
  _mm_sfence();
#endif
  std::memcpy(to + at, from.data() + at, from.size() - at);
}

}  // namespace

void BulkCopier::copy(Way way, std::byte* to, Bytes from) {
  if (way == streamed) return stream(to, from);
  std::memcpy(to, from.data(), from.size());
}

void BulkCopier::copy_long(std::byte* to, Bytes from) {
  const unsigned turn = copies_++ % kRound;
  if (turn < kRound - 2 * kTrials) return copy(way_, to, from);

  const Way other = way_ == cached ? streamed : cached;
  const Way way = turn < kRound - kTrials ? way_ : other;
  const TimePoint began = clock_();
  copy(way, to, from);
  const double cost = static_cast<double>((clock_() - began).count()) / static_cast<double>(from.size());
  cost_[way] = turn % kTrials == 0 ? cost : std::min(cost_[way], cost);
  if (turn == kRound - 1 && cost_[other] < cost_[way_]) way_ = other;
}

}  // namespace verbline::VERBLINE_ABI::detail
