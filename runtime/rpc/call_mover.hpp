#pragma once
#include "base/bytes.hpp"
#include "base/time.hpp"
#include "verbline/caller.hpp"

namespace verbline::VERBLINE_ABI::detail {

class CallerState;

// What a channel keeps of a short request, so that another can send it if it fails here.
struct SpareRequest {
  static constexpr std::size_t kMaxBytes = 1024;

  std::uint64_t call = 0;  // its id; 0 if no call has a spare here
  std::uint64_t affinity = 0;
  std::size_t size = 0;
  bool is_cancelled = false;
  ByteVector room{};
};

// A group's router, which lies in a later layer. It hears only of the failures among such calls, so the
// others cost it nothing.
class CallMover : public Interface {
 public:
  // On the loop. It takes `done` over unless it throws std::bad_alloc.
  virtual void on_unanswered(CallerState&, const SpareRequest&, TimePoint deadline, Completion& done,
                             const Outcome&) = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
