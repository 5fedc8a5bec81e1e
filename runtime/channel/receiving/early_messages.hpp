#pragma once

#include "runtime/protocol/flow/channel_credit.hpp"
#include "runtime/wire/records.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The messages that a sender sent before it had credit, while they wait for their mailbox or its window. Each
// is a record of its own, so that even the narrowest window is kept to.
class EarlyMessages {
 public:
  bool empty() const { return records_.empty(); }
  // Throws Errc::malformed.
  void push(const Record& record) {
    cost_ += batch_cost(record.payload.size(), 1);
    expect(record.header.count == 1 && cost_ <= kEarlyCredit, "messages sent without channel credit");
    records_.push(Kind::messages, 0, record.payload);
  }
  Bytes front() const { return records_.front().payload; }
  void pop() {
    records_.pop();
    if (records_.empty()) records_ = {};
  }

 private:
  RecordQueue records_;
  std::uint64_t cost_ = 0;  // of all that ever waited here
};

}  // namespace verbline::VERBLINE_ABI::detail
