#pragma once
#include <atomic>
#include <map>
#include <mutex>
#include <string>

#include "verbline/detail/interface.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The metrics of RDMA links that READ, by our device and the peer's IP address. Thread-safe.
class RailLedger : Immovable {
 public:
  static constexpr std::size_t kMaxAccounts = 1024;

  struct Account {
    std::atomic<std::uint64_t> links{0}, bytes_read{0}, failures{0};
  };

  Account& account(std::string device, std::string peer) {
    const std::lock_guard lock(mutex_);
    Name name{std::move(device), std::move(peer)};
    if (accounts_.size() >= kMaxAccounts && !accounts_.contains(name)) name.second = "other";
    return accounts_[std::move(name)];
  }
  template <class Visit>
  void for_each(Visit visit) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [name, account] : accounts_) visit(name.first, name.second, account);
  }

 private:
  using Name = std::pair<std::string, std::string>;

  mutable std::mutex mutex_;
  std::map<Name, Account> accounts_;
};

}  // namespace verbline::VERBLINE_ABI::detail
