#pragma once
#include "runtime/endpoint/endpoint_table.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Keeps one endpoint to one server, and dials again whenever that has ended or is winding down. One thread at
// a time uses it.
class Redialler {
 public:
  explicit Redialler(EndpointTable::Dial dial) : dial_(std::move(dial)) {}

  // On the loop of the `watcher`, which each endpoint wakes. Returns when to call it again at the latest.
  TimePoint review(EndpointTable&, Loop&, const std::weak_ptr<Routine>& watcher);
  void dial(EndpointTable&, Loop&, const std::weak_ptr<Routine>& watcher);  // from any thread; throws

  const std::string& address() const { return dial_.address; }
  const std::shared_ptr<EndpointCore>& endpoint() const { return endpoint_; }  // null during a pause
  bool has_failed() const { return last_failure_.has_value(); }                // ever
  std::string trouble() const;                                                 // why it takes no calls now

 private:
  void rest(Loop&, const Error& why) noexcept;

  EndpointTable::Dial dial_;
  std::shared_ptr<EndpointCore> endpoint_;
  std::optional<Error> last_failure_;
  TimePoint dialled_at_{};
  TimePoint dial_at_ = kAtOnce;
  unsigned brief_lives_ = 0;  // how many endpoints in a row ended soon after they were dialled
};

}  // namespace verbline::VERBLINE_ABI::detail
