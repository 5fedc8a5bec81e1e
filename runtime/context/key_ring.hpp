#pragma once
#include <memory>
#include <mutex>

#include "base/ranges.hpp"
#include "verbline/config.hpp"

namespace verbline::VERBLINE_ABI::detail {

using SharedKey = std::shared_ptr<const Key>;

class Credentials;

// The secrets that a runtime accepts now, and its certificate. Config::secret is a key without a name, also
// when it is empty. A key that stays keeps its address. Thread-safe.
class KeyRing {
 public:
  explicit KeyRing(const Config& config) : unnamed_(std::make_shared<const Key>(Key{"", config.secret})) {
    replace(config.keys);
    if (config.keys.empty() && config.secret.empty()) keys_ = {unnamed_};
  }

  // The one to dial with first.
  std::vector<SharedKey> all() const {
    const std::lock_guard lock(mutex_);
    return keys_;
  }
  bool holds(const SharedKey& key) const {
    const std::lock_guard lock(mutex_);
    return std::ranges::count(keys_, key) != 0;
  }
  void replace(const std::vector<Key>& wanted) {
    const std::lock_guard lock(mutex_);
    std::vector<SharedKey> keys;
    for (const Key& key : wanted) {
      const SharedKey* kept = find_if(
          keys_, [&](const SharedKey& each) { return each->name == key.name && each->secret == key.secret; });
      keys.push_back(kept != nullptr ? *kept : std::make_shared<const Key>(key));
    }
    // An empty list must not open the door to everyone.
    if (!unnamed_->secret.empty()) keys.push_back(unnamed_);
    keys_ = std::move(keys);
  }

  std::shared_ptr<const Credentials> credentials() const {  // null without Config::tls
    const std::lock_guard lock(mutex_);
    return credentials_;
  }
  void set_credentials(std::shared_ptr<const Credentials> wanted) {
    const std::lock_guard lock(mutex_);
    credentials_.swap(wanted);
  }

 private:
  const SharedKey unnamed_;
  mutable std::mutex mutex_;
  std::vector<SharedKey> keys_;
  std::shared_ptr<const Credentials> credentials_;
};

}  // namespace verbline::VERBLINE_ABI::detail
