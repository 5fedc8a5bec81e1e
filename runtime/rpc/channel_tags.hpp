#pragma once
#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>

#include "verbline/export.hpp"

namespace verbline::VERBLINE_ABI::detail {

class CallerState;

// Where a Caller has several channels, the top bits of a call's id say which one has it. Its user locks it.
class ChannelTags {
 public:
  static constexpr std::uint64_t kOne = std::uint64_t{1} << 48;  // ids below this have no tag

  std::uint64_t add(const std::shared_ptr<CallerState>& channel) {
    if (channels_.size() >= sweep_at_) {
      std::erase_if(channels_, [](const auto& each) { return each.second.expired(); });
      sweep_at_ = 2 * channels_.size() + 8;
    }
    do {
      last_tag_ = std::max(last_tag_ + kOne, kOne);
    } while (channels_.contains(last_tag_) && channels_.size() < kMostChannels);
    channels_[last_tag_] = channel;
    return last_tag_;
  }

  std::shared_ptr<CallerState> find(std::uint64_t id) const {
    const auto found = channels_.find(id - untagged(id));
    return found != channels_.end() ? found->second.lock() : nullptr;
  }
  static std::uint64_t untagged(std::uint64_t id) { return id % kOne; }

 private:
  static constexpr std::size_t kMostChannels = UINT64_MAX / kOne;

  std::map<std::uint64_t, std::weak_ptr<CallerState>> channels_;
  std::uint64_t last_tag_ = 0;
  std::size_t sweep_at_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
