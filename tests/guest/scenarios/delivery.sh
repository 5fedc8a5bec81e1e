# shellcheck shell=bash disable=SC2154,SC2034 # harness.sh shares its variables
# Exactly once and in order through QP errors, which strict_verbs injects. Counts are for each direction.

# Soft-iWARP now and then leaves a new link silent, and each such link costs one link_timeout.
many_links=()
[[ $DRIVER != siw ]] || many_links=(--link-ms 1000)

exchange_numbered_messages() {
  local small_count text_count bulk_count largest_size least_breaks every
  sized small_count 50000 490000
  sized text_count 400 10000
  sized bulk_count 12 50
  sized largest_size $((4 << 20)) $((64 << 20))
  sized least_breaks 1 25
  sized every 50 200
  STRICT_BREAK_EVERY=$every pair numbered --small "$small_count" --text "$text_count" --bulk "$bulk_count" \
    --largest "$largest_size" --backlog $((64 << 20)) "${many_links[@]}"
  closes numbered
  expect numbered "small == $small_count && text == $text_count && bulk == $bulk_count" \
    "over_frame >= $text_count / 2 && over_push >= $bulk_count && largest == $largest_size" \
    "breaks >= $least_breaks"
  show numbered small text bulk over_frame over_push largest breaks recoveries rnr leaked_qps
}

numbered_messages_survive_qp_errors() { exchange_numbered_messages; }

an_ordinary_user_needs_only_8_mib_locked() {
  launcher=(as_user 8192)
  exchange_numbered_messages
}

large_messages_resume_by_read() {
  local least_breaks least_transfers largest_size
  sized least_breaks 10 500
  sized least_transfers 2 50
  sized largest_size $((1 << 20)) $((16 << 20))
  STRICT_BREAK_EVERY=256 pair mixed --largest "$largest_size" --backlog $((512 << 10)) --threads 2 \
    "${many_links[@]}"
  eventually mixed "breaks >= $least_breaks" "largest == $largest_size && empty > 0" \
    "by_read >= $least_transfers && by_read > resumed"
  closes mixed
  show mixed small text bulk bytes largest breaks recoveries by_read resumed by_chunks rnr leaked_qps
}

calls_run_once_through_qp_errors() {
  local count least_breaks every
  sized every 8 16
  sized count 2000 50000
  sized least_breaks 1 100
  STRICT_BREAK_EVERY=$every pair calls --small 0 --text 0 --bulk 0 --calls "$count" "${many_links[@]}"
  closes calls
  expect calls "calls == $count && recoveries >= $least_breaks"
  show calls calls breaks recoveries
}

# The mailbox takes one window of text, and the outbox another. The message that crosses each limit, and the one that
# waits in `send`, have up to 32 KiB.
an_unread_mailbox_stops_only_its_own_sender() {
  local warm more memory_before small_before window=$((256 << 10))
  sized warm 100000 200000
  sized more 200000 1000000
  pair held --hold-text --bulk 0
  eventually held "small > $warm && small_sent > $warm && text_bytes_offered > $window"
  refresh held
  remember memory_before held 'resident_kib - pinned_kib' # the link's frames follow the traffic
  remember small_before held small
  eventually held "small > $small_before + $more"
  expect held "text == 0 && text_bytes_offered <= 2 * $window + 3 * (33 << 10)" \
    "resident_kib - pinned_kib < $memory_before + 2048" 'recoveries == 0'
  say "  resident_kib - pinned_kib was $memory_before"
  show held small text text_bytes_offered resident_kib pinned_kib
  closes held
  expect held 'text > 0'
}

scenario numbered_messages_survive_qp_errors
scenario an_ordinary_user_needs_only_8_mib_locked
scenario large_messages_resume_by_read
scenario calls_run_once_through_qp_errors
scenario an_unread_mailbox_stops_only_its_own_sender
