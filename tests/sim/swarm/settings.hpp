// What a seed decides once: the fabric, the configurations and the taste of the workload.
#pragma once
#include "tests/sim/workload/calls.hpp"
#include "tests/sim/workload/handover.hpp"
#include "tests/sim/workload/talk.hpp"

namespace verbline::sim {

class Settings {
 public:
  explicit Settings(std::uint64_t seed);

  Config config();
  Timeouts timeouts() const;  // for each connect and listen
  std::size_t pin_limit();
  Odds odds();
  SinkPlan sink_plan();
  StreamPlan stream_plan();
  MailboxOptions mailbox_options();
  CallPlan call_plan();
  HandoverPlan handover_plan();
  TalkPlan talk_plan();
  TopicOptions topic_options();
  GroupOptions group_options();
  // These two spend the seed's allowance of bytes, which keeps a run short.
  std::size_t message_size();
  std::size_t burst_length(std::size_t message_size);

  // A dead host is reported within this time.
  Duration loss_bound() const {
    return common.recovery_timeout + 2 * (common.heartbeat + common.link_timeout);
  }

  Fabric fabric;
  Config common;  // what all processes agree on
  std::size_t rails;
  bool cramped;     // small pools and limits, so that a first connect may be refused
  bool has_groups;  // then one more process calls all the others through groups, and no limit is small
  bool has_proxies;
  // Faults come in storms no longer than this, which leaves recovery the time that it needs.
  Duration longest_storm;

 private:
  std::size_t any_size();
  Metadata any_metadata();
  Encryption any_encryption();
  Duration perhaps_soon();  // or forever

  Random random_;
  std::size_t allowance_;
  std::size_t large_odds_;
  bool overrides_timeouts_;
};

}  // namespace verbline::sim
