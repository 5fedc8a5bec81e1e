#pragma once
#include <map>

#include "runtime/group/redialler.hpp"
#include "runtime/group/roster.hpp"
#include "runtime/link/dialling/name_look_up.hpp"
#include "verbline/group.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The entries of a group, the servers that they stand for, and an endpoint to each. Its user locks it.
class ServerList {
 public:
  static constexpr std::size_t kMaxServers = 4096;

  ServerList(Loop& loop, EndpointTable& endpoints, GroupOptions options)
      : loop_(loop), endpoints_(endpoints), options_(std::move(options)) {}

  void set(const std::vector<std::string>& addresses);  // from any thread; if it throws, nothing has changed
  // On the loop: looks names up, and dials. Returns when to call it again at the latest.
  TimePoint review(Routine& watcher);
  void clear() noexcept;

  Roster roster() const;
  std::string troubles() const;

 private:
  struct Entry {
    std::vector<Address> addresses;
    bool is_name = false;  // of any number of servers
    std::vector<SocketAddress> found{};
    std::shared_ptr<NameLookUp> look_up{};
    TimePoint look_up_at = kAtOnce;
    std::optional<Error> error{};
  };

  struct Server {
    std::vector<Address> addresses;
    std::string found_by{};  // the name that it is an address of, which its certificate must have
    std::optional<Redialler> redialler{};  // from the first review
    TimePoint starting_until = kNever;
  };
  using Servers = std::map<std::string, Server>;  // by address

  void follow(const std::vector<Entry>&);
  bool take_look_ups();
  TimePoint look_up(Entry&, Routine& watcher);
  static Seat seat_of(const Servers::value_type&);
  static void dismiss(Server&) noexcept;

  Loop& loop_;
  EndpointTable& endpoints_;  // for review() alone, since a group may outlive its runtime
  const GroupOptions options_;
  std::vector<Entry> entries_;
  Servers servers_;
  std::vector<Servers::value_type*> in_order_;
  bool is_behind_names_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
