# shellcheck shell=bash disable=SC2154,SC2034 # harness.sh shares its variables
# What someone on the path can see.

# capture_of OPTION...: guest 1 records all that passes rail0 during some traffic.
capture_of() {
  local tap few=(--small 1000 --text 100 --bulk 8 --calls 50)
  rm -f "$TMPDIR/capture"
  if ((HOST == 1)); then
    tcpdump -Z root -B 16384 --immediate-mode -Ui rail0 -w - >"$TMPDIR/capture" 2>"$TMPDIR/tcpdump.log" &
    tap=$!
    step await "$PATIENCE" grep -qs listening "$TMPDIR/tcpdump.log"
  fi
  pair seen "${few[@]}" "$@"
  closes seen
  expect seen 'by_read > 0'
  barrier
  if ((HOST == 1)); then kill "$tap" && wait "$tap"; fi
}

shows() { LC_ALL=C grep -qaF "$1" "$TMPDIR/capture"; }
hides() { ! shows "$1"; }

a_capture_shows_names_and_payloads_only_without_a_secret() {
  local word words=(totals traffic.Small '<payload>')
  capture_of
  for word in "${words[@]}"; do on 1 step shows "$word"; done
  capture_of --secret sesame
  on 1 step shows VBLh
  for word in "${words[@]}"; do on 1 step hides "$word"; done
}

# The rule drops what that port sends, and so stands for a firewall. RDMA is untouched.
a_blocked_tcp_port_keeps_out_a_peer_that_has_no_key() {
  local scheme few=(--small 1000 --text 100 --bulk 4)
  port=$((port + 1))
  on 1 start guarded listen "192.0.2.1:$port" "${few[@]}"
  # Soft-iWARP's kernel would hold the dialler in a silent connect for minutes, so there the wall answers.
  local walled=1 wall=(ipproto tcp sport "$port" blackhole)
  [[ $DRIVER != siw ]] || walled=2 wall=(ipproto tcp dport "$port" unreachable)
  on "$walled" step ip rule add "${wall[@]}"
  barrier
  for scheme in "" rdma://; do
    on 2 start stranger dial "${scheme}192.0.2.1:$port" "${few[@]}" --connect-ms 3000 --link-ms 1000
    on 2 ends stranger unreachable
  done
  barrier
  on 1 expect guarded 'flowing == 0'
  on "$walled" ip rule delete "${wall[@]}"
  barrier
  on 2 start guarded dial "rdma://192.0.2.1:$port" "${few[@]}"
  closes guarded
  expect guarded schemes=rdma
}

scenario a_capture_shows_names_and_payloads_only_without_a_secret
scenario a_blocked_tcp_port_keeps_out_a_peer_that_has_no_key
