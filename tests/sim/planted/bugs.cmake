# plant_bug(NAME FILE RIGHT WRONG): FILE is under runtime/, and holds RIGHT exactly once.

plant_bug(replay-skips-a-frame link/link_driver.cpp
  [[protocol_.resume(peer_last_received)]]
  [[protocol_.resume(std::min(peer_last_received + 1, protocol_.log().last_appended()))]])

plant_bug(pieces-kept-from-an-earlier-link link/link_driver.cpp
  [[joiner_.handle_link_retired();]]
  [[]])

plant_bug(never-returns-to-rdma link/dialling/dialled_links.cpp
  [[dialler_.paths().try_first(path);]]
  [[(void)path; return;]])

plant_bug(frame-reused-before-release link/link_driver.cpp
  [[free_finished(link_->completed());]]
  [[free_finished(UINT64_MAX);]])

plant_bug(buffers-freed-before-retirement endpoint/session_close.cpp
  [[links_->end();]]
  [[if (failure_) if_memory_allows([&] { loop_.remote().post([this] { channels_.end(*failure_); }); }); links_->end();]])

plant_bug(last-credit-spent-on-data protocol/flow/link_credit.hpp
  [[bool may_send_data() const { return available() >= 2; }
  bool may_send_status() const { return available() >= (owed() != 0 ? 1 : 2); }]]
  [[bool may_send_data() const { return available() >= 1; }
  bool may_send_status() const { return available() >= 1; }]]
  link/link_driver.cpp)

plant_bug(credit-without-a-receive link/frame_supply.cpp
  [[if (count != 0) link.post_receives(]]
  [[if (count > 1) link.post_receives(]])

plant_bug(key-used-on-a-later-link channel/receiving/incoming_larges.cpp
  [[request.epoch == links_.epoch()]]
  [[request.epoch <= links_.epoch()]])

plant_bug(resumed-transfer-starts-over bulk/reader.cpp
  [[extents[piece.extent].remote + piece.within]]
  [[extents[piece.extent].remote]])

plant_bug(grant-ends-with-reads-in-flight bulk/paged/grant.cpp
  [[for (GrantedRead& read : reads_) read.stop(*failure_);]]
  [[while (is_used()) leave(reads_.front(), nullptr);]])

plant_bug(destination-freed-with-reads-in-flight bulk/paged/side.cpp
  [[if (!decided || memory_is_in_use()) return;]]
  [[if (!decided || (memory_is_in_use() && !(handle_ && record_.direction == Direction::read))) return;]])
caught_by(destination-freed-with-reads-in-flight "changed after its owner was told")

plant_bug(source-freed-while-it-is-read bulk/source.cpp
  [[peer_has_keys = true;]]
  [[]])

plant_bug(lost-reads-are-forgotten link/rails/read_queue.cpp
  [[fetch->put_back(piece);
    if (!fetch->is_linked())]]
  [[if (rail.id == 0) fetch->put_back(piece);
    if (!fetch->is_linked() && fetch->has_pieces())]])
caught_by(lost-reads-are-forgotten "succeeded with wrong bytes")

plant_bug(small-overtakes-large channel/receiving/incoming_larges.cpp
  [[if (larges_.empty()) return false;]]
  [[if (larges_.empty() || larges_.back()->id % 3 == 2) return false;]])

plant_bug(segment-reused-before-its-ack channel/sending/outbox_queue.cpp
  [[sent_ && Storage::is_only_copy(sent_->bytes)]]
  [[sent_]])

plant_bug(push-never-refunded channel/receiving/incoming_larges.cpp
  [[if (incoming->request.pushed) receiver_.refund_unused(bytes);]]
  [[]])

plant_bug(goodbye-before-confirmation endpoint/session_close.cpp
  [[channels_.settled()]]
  [[true]])

plant_bug(idle-link-never-judged protocol/liveness.hpp
  [[probing_ = true;]]
  [[return {Action::wait, after(now, config_.heartbeat)};]]
  link/links.cpp)

plant_bug(window-never-returned protocol/flow/mailbox_room.cpp
  [[set_window(sender, 0, 0);]]
  [[set_window(sender, sender.window_ > first_window_ ? first_window_ : 0, 0);]])

plant_bug(departed-senders-not-counted protocol/flow/mailbox_room.cpp
  [[used() <= max_bytes_ || left_behind_ == 0]]
  [[true]])

plant_bug(window-grows-only-when-read channel/receiving/channel_receiver.cpp
  [[window_.note_demand(refunded + (]]
  [[if (refunded != window_.refunded_when_granted()) window_.note_demand(refunded + (]])

plant_bug(idle-windows-kept protocol/flow/receive_window.hpp
  [[if (!room_is_scarce_ || credit_.available() <= keep)]]
  [[if (true)]]
  channel/receiving/channel_receiver.cpp)

plant_bug(first-large-sender-keeps-the-turn protocol/flow/mailbox_room.cpp
  [[sender.large_served_ += sender.large_wanted_;]]
  [[sender.large_served_ = large_clock_ = 0; for (Account& other : large_line_) other.large_served_ = 1;]])

plant_bug(handler-sends-without-warning channel/sending/outbox_state.cpp
  [[warned_ = true;]]
  [[return;]])

plant_bug(replica-taken-for-a-restart link/dialling/dialled_links.cpp
  [[if (on_peers_host && ]]
  [[if (!dialler_.paths().has_reached_peer(path) || on_peers_host && ]])
caught_by(replica-taken-for-a-restart "gave up a living peer early")

plant_bug(sent-call-reported-as-not-run rpc/caller_state.cpp
  [[fail_where(is_late, channel_->sender()->window().packed(),]]
  [[fail_where(is_late, channel_->sender()->window().packed() - 1,]])

plant_bug(cancelled-call-still-runs rpc/caller_state.cpp
  [[may_have_run = !withdrawn_.insert(id).second;]]
  [[may_have_run = false;]])

plant_bug(finish-overtakes-a-large-message channel/channel.cpp
  [[receiver_->accepted() >= life_.peer_finish()->messages]]
  [[true]])

plant_bug(removed-key-keeps-its-endpoints endpoint/session_close.cpp
  [[context_.keys.holds(core_->key())]]
  [[true]])

plant_bug(sleeps-without-arming progress/loop.cpp
  [[!worker->arm()]]
  [[passes_ % 16 != 0 && !worker->arm()]])

plant_bug(request-read-after-its-call-ended rpc/caller_state.cpp
  [[if (call.loan) take_back(*call.loan);]]
  [[]])
caught_by(request-read-after-its-call-ended "arrived damaged")

plant_bug(write-cancelled-before-its-destination-knows bulk/paged/side.cpp
  [[(failure_ && !awaits_destination())]]
  [[failure_]])
caught_by(write-cancelled-before-its-destination-knows "after its write had ended as cancelled")

plant_bug(backlog-dropped-with-its-handler mailbox/handler_mailbox.cpp
  [[if (owes_backlog_ && !paused_ && !backlogs_.empty()]]
  [[if (false && !paused_ && !backlogs_.empty()]])
plant_bug(cancelled-outbox-tells-nobody channel/channel.cpp
  [[if (!last) return;]]
  [[if (!last || sender_->cancelled()) return;]])

plant_bug(first-stranger-is-believed link/dialling/dialled_links.cpp
  [[if (on_peers_host && ]]
  [[if (dialler_.paths().has_reached_peer(path) || on_peers_host && ]])
caught_by(first-stranger-is-believed "gave up a living peer early")

plant_bug(proxy-speaks-for-its-peer link/links_doubt.cpp
  [[greeting.path == path_digest_]]
  [[true]])
caught_by(proxy-speaks-for-its-peer "gave up a living peer early")

plant_bug(dialler-shows-the-end-of-its-link link/links_doubt.cpp
  [[old_link_ = link_->keep_open();]]
  [[]])
caught_by(dialler-shows-the-end-of-its-link "gave up a living peer early")

plant_bug(mark-never-looked-at link/links_doubt.cpp
  [[context_.mark->is_gone(handshake_.peer_instance())]]
  [[false]])
caught_by(mark-never-looked-at "after its peer died")

plant_bug(gap-not-announced topic/feed.cpp
  [[channel_->send(Kind::gap,]]
  [[if (false) channel_->send(Kind::gap,]])
caught_by(gap-not-announced "left a gap unreported")

plant_bug(slow-subscriber-told-that-all-is-well topic/feed.cpp
  [[if (why.errc() == Errc::closed) return {};]]
  [[if (why.errc() == Errc::closed || why.errc() == Errc::too_slow) return {};]])
caught_by(slow-subscriber-told-that-all-is-well "left a gap unreported")

plant_bug(any-call-runs-again group/router.cpp
  [[journey.runs_left == 0 ||]]
  [[]])
caught_by(any-call-runs-again "ran 2 times")

plant_bug(call-stays-with-a-draining-member group/router.cpp
  [[  if (error.may_have_run()) {]]
  [[  if (errc == Errc::peer_closed) return false; if (error.may_have_run()) {]])
caught_by(call-stays-with-a-draining-member "failed though it could have moved")

plant_bug(drain-cuts-calls-off endpoint/session_close.cpp
  [[channels_.is_wound_down()]]
  [[true]])
caught_by(drain-cuts-calls-off "was lost though no server died")

plant_bug(caller-never-revives rpc/caller_revival.cpp
  [[errc == Errc::mailbox_closed ||]]
  [[]])
caught_by(caller-never-revives "a Caller stays dead")

plant_bug(links-share-their-keys protocol/handshake_keys.cpp
  [[master.derive(label, context)]]
  [[master.derive(label)]])
caught_by(links-share-their-keys "a key and a nonce were used twice")

plant_bug(tag-never-checked crypto/frame_cipher.cpp
  [[return !spoilt_;]]
  [[spoilt_ = false; return true;]])
