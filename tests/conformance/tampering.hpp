// Faults between a runtime and its transport, which therefore work alike on every transport.
#pragma once
#include "tests/conformance/world.hpp"

namespace verbline::test {

struct Tampering {
  // Set these before the runtime dials.
  std::function<void(detail::ByteVector&)> edit_hello{};
  std::function<void(detail::ByteVector&)> edit_answer{};
  std::function<void(detail::ByteVector&)> edit_frame{};  // as it arrives; one that is left empty is lost

  std::atomic<bool> drop_requests{false};
  std::atomic<bool> lose_frames{false};  // a link that has lost one loses all that follow
  std::atomic<bool> cut_frames{false};   // to one byte
  std::atomic<Number> frames_lost{0};
  Collected<detail::ByteVector> hellos{};
};

std::unique_ptr<detail::Transport> tamper_with(std::unique_ptr<detail::Transport>,
                                               std::shared_ptr<Tampering>);

}  // namespace verbline::test
