# plant_bug(NAME FILE RIGHT WRONG): FILE is under runtime/, and holds RIGHT exactly once.

plant_bug(replay-skips-a-frame endpoint/link_driver.cpp
  [[log_.resume_after(peer_last_received)]]
  [[log_.resume_after(std::min(peer_last_received + 1, log_.last_appended()))]])

plant_bug(frame-reused-before-release endpoint/link_driver.cpp
  [[free_finished(link_->completed())]]
  [[free_finished(UINT64_MAX)]])

plant_bug(buffers-freed-before-retirement endpoint/session_close.cpp
  [[on_ending();]]
  [[on_ending(); if (failure_) loop_.post([this] { channels_.end(*failure_); });]])

plant_bug(last-credit-spent-on-data protocol/link_credit.hpp
  [[bool may_send_data() const { return available() >= 2; }
  bool may_send_status() const { return available() >= (owed() != 0 ? 1 : 2); }]]
  [[bool may_send_data() const { return available() >= 1; }
  bool may_send_status() const { return available() >= 1; }]]
  endpoint/link_driver.cpp)

plant_bug(credit-without-a-receive endpoint/frame_supply.cpp
  [[if (count != 0) link.post_receives(]]
  [[if (count > 1) link.post_receives(]])

plant_bug(key-used-on-a-later-link mailbox/receive_large.cpp
  [[transfer->descriptor.epoch != context_.carrier.epoch()]]
  [[transfer->descriptor.epoch == 0]])

plant_bug(resumed-transfer-starts-over mailbox/send_large.cpp
  [[skip = pull.offset;]]
  [[skip = 0;]])

plant_bug(small-overtakes-large mailbox/receive_stream.cpp
  [[if (transfers_.empty())]]
  [[if (transfers_.size() != 2)]])

plant_bug(goodbye-before-confirmation endpoint/session_close.cpp
  [[channels_.settled()]]
  [[true]])

plant_bug(idle-link-never-judged endpoint/session_outage.cpp
  [[probing_ = true;]]
  [[return loop_.start(liveness_, after(now, config_.heartbeat));]])

plant_bug(window-never-returned protocol/mailbox_room.cpp
  [[set_window(sender, 0, 0);]]
  [[set_window(sender, sender.window_ > first_window_ ? first_window_ : 0, 0);]])

plant_bug(departed-senders-not-counted protocol/mailbox_room.cpp
  [[used() <= max_bytes_ || left_behind_ == 0]]
  [[true]])

plant_bug(window-grows-only-when-read mailbox/receive_credit.cpp
  [[if (has_sent &&]]
  [[if (has_sent && inlet_->refunded() != refunded_when_granted_ &&]])

plant_bug(idle-windows-kept mailbox/receive_credit.cpp
  [[if (room_is_scarce_ && credit_.available() > keep)]]
  [[if (false)]])

plant_bug(first-large-sender-keeps-the-turn protocol/mailbox_room.cpp
  [[sender.large_served_ += sender.large_wanted_;]]
  [[sender.large_served_ = large_clock_ = 0; for (Account& other : large_line_) other.large_served_ = 1;]])

plant_bug(handler-sends-without-warning mailbox/outbox_state.cpp
  [[warned_ = true;]]
  [[return;]])

plant_bug(replica-taken-for-a-restart endpoint/dialled_session.cpp
  [[stranger_in_its_place_ |= dialler_.current_has_worked();]]
  [[stranger_in_its_place_ = true; give_up();]])

plant_bug(sent-call-reported-as-not-run mailbox/caller_state.cpp
  [[fail_where(is_late, left,]]
  [[fail_where(is_late, left - 1,]])

plant_bug(sleeps-without-arming progress/loop.cpp
  [[!port->arm()]]
  [[passes_ % 16 != 0 && !port->arm()]])
