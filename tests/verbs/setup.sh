#!/usr/bin/env bash
# What goes wrong when RDMA is set up, as the library's errors and the doctor explain it. It runs in two guests:
#   rxe-vm --pair bash tests/verbs/setup.sh BIN STRICT_VERBS [PATTERN]
# PATTERN selects cases by name. A case is a function whose name states what it holds.
# shellcheck disable=SC2317  # the cases are called by name
# shellcheck source=tools/lab/guest.sh
source tools/lab/guest.sh
bin=$1 strict=$2 pattern=${3:-}
peer=$bin/verbline-verbs-peer
doctor=$bin/verbline-doctor
here=192.0.2.$HOST there=192.0.2.$PEER
here1=198.51.100.$HOST there1=198.51.100.$PEER
output=
servers=()

# gives STATUS PHRASE... -- COMMAND...: COMMAND exits with STATUS, and its output holds each PHRASE.
gives() {
  local wanted=$1 phrases=() status=0 phrase faults=
  shift
  while [[ $1 != -- ]]; do phrases+=("$1") && shift; done
  shift
  output=$("$@" 2>&1) || status=$?
  [[ $status == "$wanted" ]] || faults+=" status $wanted (not $status)"
  for phrase in "${phrases[@]}"; do [[ $output == *"$phrase"* ]] || faults+=" \"$phrase\""; done
  [[ -z ${VERBOSE:-} ]] || say "$*"$'\n'"$output"
  [[ -z $faults ]] || flaw "expected$faults from: $*"$'\n'"$output"
}
flaw() { say "$1" && flaws=$((flaws + 1)); }
flawless() {
  local flaws=0
  "$@"
  ((flaws == 0))
}
lacks() { [[ $output != *"$1"* ]] || flaw "did not expect \"$1\" in: $output"; }

# together CHECK...: runs it beside what follows, up to `rejoin`.
together() {
  flawless "$@" &
  beside=$!
}
rejoin() { wait "$beside" || flaws=$((flaws + 1)); }

# both_name ADDRESS ERRC STEP PHRASE...: the library fails with ERRC and the doctor at STEP, in the same words.
both_name() {
  local role=send seconds=30
  [[ $2 != unreachable ]] || role=send-in-vain seconds=4
  together gives 1 "error $2:" "${@:4}" -- "$peer" "$role" "rdma://$1"
  gives 1 "fails: $3." "${@:4}" -- "$doctor" --timeout "$seconds" "$1"
  rejoin
}
both_reach() {
  gives 0 delivered -- "$peer" send "rdma://$1"
  gives 0 "256 KiB arrived" "RDMA is usable" -- "$doctor" --timeout 30 "$1"
}

# serve ROLE ADDRESS: in the background, until the case ends.
serve() {
  served=$TMPDIR/served.$SRANDOM
  "$peer" "$@" >"$served" 2>&1 &
  servers+=($!)
  await 60 grep -qs '^listening' "$served" || flaw "$1 at $2 did not start: $(<"$served")"
}

stop_servers() {
  ((${#servers[@]} == 0)) || { kill "${servers[@]}" && wait "${servers[@]}"; } 2>/dev/null
  servers=()
}

run_case() {
  local status=0
  flawless "$1" || status=1
  stop_servers
  return "$status"
}

cases() {
  local name
  for name; do [[ ! $name =~ $pattern ]] || check "${name//_/ }" run_case "$name"; done
}

# --- On one host

suite_passes() {
  gives 0 "Status: SUCCESS" leaked_qps=0 -- env LD_PRELOAD="$strict" "$bin/verbline-verbs-tests" --test-suite="$1"
}

the_transport_keeps_the_rules_of_verbs() { suite_passes transport; }

identities_are_kept_apart() { suite_passes identities; }

the_transport_follows_its_host() { suite_passes hosts; }

the_transport_copes_with_models_of_nics() {
  if [[ $DRIVER == siw ]]; then suite_passes iwarp-nics; else suite_passes roce-nics; fi
}

# The whole suite under each model is a soak.
a_slice_of_conformance_holds_under_each_model() {
  local nic nics=(mana mlx5 bnxt_re) slice='Buffers of every size*,with remote_read off*,a listener that is not there yet*'
  slice+=',peers with the same secret*,messages arrive once*broken links'
  [[ $DRIVER != siw ]] || nics=(irdma erdma cxgb4)
  for nic in "${nics[@]}"; do
    gives 0 " 5 passed" "Status: SUCCESS" "rnr=0 leaked_qps=0" -- env LD_PRELOAD="$strict" STRICT_PLAY="$nic" \
      VERBLINE_TEST_SCHEME=rdma VERBLINE_TEST_HOST="$here" "$bin/conformance_test" --test-case="$slice"
    lacks ignored_inline
    lacks raced_polls
  done
}

# What the child still holds is librdmacm's one context for the whole process.
a_forked_child_holds_none_of_our_descriptors_and_can_use_rdma() {
  gives 0 "holds 0 of rdma_cm, 1 of devices, 1 of events" "ended with 0, and the parent goes on" -- \
    "$peer" fork "rdma://$here:0"
}

no_descriptor_of_rdma_core_takes_the_place_of_a_standard_stream() {
  gives 0 "0 of the standard streams" -- "$peer" run-as-daemon rdma://0.0.0.0:0 "rdma://$here1:0"
}

a_plug_in_listens_and_connects_inside_dlopen() {
  gives 0 loaded -- env PLUG_IN_ADDRESS="rdma://$here:0" timeout 120 "$peer" load-plug-in "$bin/verbline-plug-in.so"
}

the_doctor_says_what_two_nics_on_one_subnet_need() {
  local second=192.0.2.10$HOST all=/proc/sys/net/ipv4/conf/all
  ip address add "$second/24" dev rail1
  gives 0 "warning  subnet" arp_ignore=1 arp_announce=2 "ip rule add from $second" -- "$doctor" --timeout 30
  echo 1 >"$all/arp_ignore" && echo 2 >"$all/arp_announce"
  ip rule add from "$second" table 9 && ip route add 192.0.2.0/24 dev rail1 table 9
  gives 0 "rail1 shares its subnet with rail0, and ARP and the routes are set up" -- "$doctor" --timeout 30
  lacks warning
  ip rule delete from "$second" table 9 && ip route flush table 9
  echo 0 >"$all/arp_ignore" && echo 0 >"$all/arp_announce"
  ip address delete "$second/24" dev rail1
}

the_transport_survives_failed_allocations() {
  gives 0 "Status: SUCCESS" -- "$bin/verbline-verbs-tests" --test-suite=allocation
}

the_doctor_passes_a_healthy_host_and_mentions_the_firewall() {
  local words=('"usable": true' '"first_failure": null' "${DRIVER}0" "${DRIVER}1" "$here" "MTU 4200" "arrived over RDMA")
  [[ $DRIVER == siw ]] || words+=(iptables "allow list")
  gives 0 "${words[@]}" -- "$doctor" --timeout 30 --json
  lacks warning
}

every_local_address_connects_on_either_device() {
  serve serve "rdma://[::]:7001"
  local all="rdma://$here:7001,rdma://$here1:7001,rdma://[2001:db8::$HOST]:7001,rdma://[2001:db8:1::$HOST]:7001"
  gives 0 "${DRIVER}0 serves rail0" "${DRIVER}1 serves rail1" -- "$doctor" --timeout 30 "$all"
  gives 0 delivered -- "$peer" talk-to-itself "rdma://$here:0" "rdma://$here1:0"
}

an_interface_without_rdma_is_named_with_the_addresses_that_work() {
  ip link add plain0 up type dummy && ip address add 203.0.113.1/24 dev plain0
  gives 1 "error no_device:" "interface plain0" "$here, " "$here1" -- "$peer" serve rdma://203.0.113.1:7002
  both_name 203.0.113.9:7002 no_device device "route to 203.0.113.9 uses interface plain0" "$here, " "$here1"
  ip link delete plain0
  both_name 127.0.0.1:7002 no_device route "interface lo" "$here, " "$here1"
}

a_port_in_use_is_named() {
  serve serve "rdma://$here:7003"
  gives 1 "error address_in_use:" 7003 -- "$peer" serve "rdma://$here:7003"
}

a_low_memlock_limit_is_named_and_nothing_leaks() {
  local words=("RLIMIT_MEMLOCK is 64 KiB" "RDMA needs" "ulimit -l")
  gives 1 "error out_of_memory:" "${words[@]}" "left behind: 0 kB pinned, 0 objects" -- \
    as_user 64 "$peer" talk-to-itself "rdma://$here:0"
  gives 1 "fails: loopback." "${words[@]}" -- as_user 64 "$doctor" --timeout 30
  gives 0 "may lock 8 MiB" -- as_user 8192 "$doctor" --timeout 30
}

a_missing_provider_is_not_a_missing_device() {
  mount -t tmpfs none /etc/libibverbs.d
  both_name "$there:7004" no_device device "${DRIVER}0 is present" "ibverbs-providers"
  lacks "has no RDMA device"
  umount /etc/libibverbs.d
}

a_static_rdma_core_is_named_and_the_advice_works() {
  gives 1 "error no_device:" "links libibverbs statically" -Wl,-u,verbs_provider_all -- \
    "$peer-static" talk-to-itself "rdma://$here:0"
  lacks ibverbs-providers
  gives 0 delivered -- "$peer-static-providers" talk-to-itself "rdma://$here:0"
}

a_device_that_cannot_be_opened_is_skipped_and_reported() {
  mv /dev/infiniband/uverbs0 /dev/hidden
  gives 0 "skipping an RDMA device" "${DRIVER}0 cannot be opened" "at rdma://$here1:" delivered -- \
    "$peer" talk-to-itself rdma://0.0.0.0:0
  gives 0 warning "${DRIVER}0 cannot be opened" skipped -- "$doctor" --timeout 30
  both_name "$here:7005" no_device device "--device /dev/infiniband/uverbs0"
  mv /dev/hidden /dev/infiniband/uverbs0
}

a_first_device_without_an_address_is_passed_over() {
  ip address flush dev rail0 scope global
  gives 0 "at rdma://$here1:" delivered -- "$peer" talk-to-itself rdma://0.0.0.0:0
  gives 0 "${DRIVER}0 (rail0) has no IP address" "a message to $here1 arrived" -- "$doctor" --timeout 30
  ip address add "$here/24" dev rail0
  ip address add "2001:db8::$HOST/64" dev rail0 nodad
}

a_foreign_listener_is_not_an_absent_one() {
  serve refuse-silently "$here:7006"
  if [[ $DRIVER == siw ]]; then # an iWARP NIC reports an absent listener in the same way, so the dial goes on
    both_name "$here:7006" unreachable connect "not verbline"
  else
    both_name "$here:7006" version_mismatch handshake "not verbline"
  fi
  serve accept-anyone "$here:7007"
  both_name "$here:7007" version_mismatch handshake "not verbline"
}

another_version_is_refused_with_both_numbers_and_the_listener_goes_on() {
  serve serve "rdma://$here:7008"
  serve pass-on-as-newer "$here:7009" "$here:7008"
  both_name "$here:7009" version_mismatch handshake version 2 9
  both_reach "$here:7008"
}

the_doctor_takes_a_secret_from_a_file_or_the_environment() {
  VERBLINE_SECRET=sesame serve serve "rdma://$here:7010"
  both_name "$here:7010" refused handshake secret
  gives 0 usable -- "$doctor" --timeout 30 --secret-file - "$here:7010" <<<sesame
  gives 0 usable -- env VERBLINE_SECRET=sesame "$doctor" --timeout 30 "$here:7010"
  lacks sesame
}

no_route_a_silent_host_and_a_port_that_is_down_are_named() {
  both_name 192.0.2.77:7011 unreachable connect "192.0.2.77 is silent"
  ip link set rail1 down
  both_name "$there1:7011" unreachable route "no route to $there1" "${DRIVER}1 (rail1) is down" "ip link set rail1 up"
  ip link set rail1 up
  # Soft-RoCE's QP 1 fails for good if it resends an earlier case's disconnect while the interface is down.
  [[ $DRIVER == siw ]] || { remove_device 1 && add_device 1; }
}

# --- Between two hosts: guest 2 listens, and guest 1 dials

listening() { ((HOST == 2)); }
dialling() { ((HOST == 1)); }

an_absent_listener_is_named_and_a_late_one_is_waited_for() {
  if dialling; then
    both_name "$there:7020" unreachable connect "nobody is listening"
    { nap 1 && barrier late-listener; } &
    gives 0 delivered -- "$peer" send "rdma://$there:7020"
    wait $!
  else
    barrier late-listener
    serve serve "rdma://$here:7020"
  fi
  barrier
}

other_limits_on_the_peer_are_agreed_on_or_named() {
  listening && serve serve-frugally "rdma://$here:7021"
  barrier
  if dialling; then
    gives 0 delivered -- "$peer" send "rdma://$there:7021" 100000
    gives 1 "error too_large:" 200000 131072 -- "$peer" send "rdma://$there:7021" 200000
    gives 0 "warning  large transfer" 131072 -- "$doctor" --timeout 30 "$there:7021"
  fi
  barrier
}

two_doctors_make_a_report() {
  local -x VERBLINE_SECRET=sesame
  if listening; then
    gives 0 "has finished" -- as_user 8192 "$doctor" --timeout 30 --serve-report "rdma://$here:7022,rdma://$here1:7022"
  else
    gives 0 "The trial passed." -- as_user 8192 "$doctor" --timeout 30 --seconds 12 --output "$TMPDIR/report.json" \
      --report "rdma://$there:7022,rdma://$there1:7022"
    gives 0 '"passed": true' '"path": "rdma://' "\"name\": \"${DRIVER}1\"" libibverbs.so.1. pages_per_s -- \
      cat "$TMPDIR/report.json"
    lacks sesame
  fi
  barrier
}

a_peer_without_rdma_is_named() {
  listening && remove_device 1
  barrier
  # On iWARP its TCP answers, just as when nobody listens.
  dialling && both_name "$there1:7023" unreachable connect "RDMA module or device is missing"
  barrier
  listening && add_device 1
}

status_12_is_explained_and_its_flushes_are_not() {
  listening && serve serve "rdma://$here:7025"
  barrier
  if dialling; then
    gives 1 "error peer_lost:" "status 12" "stopped acknowledging" MTU -- \
      "$peer" send-across "rdma://$there:7025" "tc qdisc replace dev rail0 root netem loss 100%"
    lacks "status 5"
    lacks "error state"
    heal rail0
  fi
  barrier
}

# classes_on_the_wire PORT: sends with the class 0x68, and prints each sender with the classes of its packets.
# Those of the connection manager, to QP 1, are the kernel's.
classes_on_the_wire() {
  local packets=$TMPDIR/packets.$1 capture
  timeout 120 tcpdump -Z root -i rail0 -n -t -l -v --immediate-mode \
    'udp dst port 4791 and udp[12:4] & 0xffffff != 1' >"$packets" 2>"$packets.log" &
  capture=$!
  await 60 grep -qs listening "$packets.log" && TRAFFIC_CLASS=104 "$peer" send "rdma://$there:$1" 100000 &&
    await 30 grep -q "^ *$there\." "$packets"
  kill "$capture" && wait "$capture"
  awk '$2 == "(tos" {class = $3} $2 == ">" {sub(/\.[0-9]+$/, "", $1); print $1, class}' "$packets" | sort -u | xargs
}

a_capture_shows_the_traffic_class_in_both_directions() {
  if listening; then
    serve serve "rdma://$here:7026"
    TRAFFIC_CLASS=160 serve serve "rdma://$here:7027"
  fi
  barrier
  if dialling; then
    gives 0 -- classes_on_the_wire 7026
    [[ $output == delivered$'\n'"$here 0x68, $there 0x68," ]] || flaw "expected the dialler's class: $output"
    gives 0 -- classes_on_the_wire 7027
    [[ $output == delivered$'\n'"$here 0x68, $there 0xa0," ]] || flaw "expected each side's own class: $output"
  fi
  barrier
}

both_ends_point_to_the_mtu_when_the_acceptors_is_too_small() {
  if listening; then
    ip link set rail1 mtu 1500
    serve answer-at-length "$here1:7028"
  fi
  barrier
  if dialling; then
    gives 0 "its MTU allows packets of 4096 bytes" -- "$peer" await-long-answer "$there1:7028"
    lacks RNR
  fi
  barrier
  if listening; then
    gives 0 "broken: the dialler chose packets of 4096 bytes, and the MTU of rxe1 allows only 1024" -- cat "$served"
  fi
}

an_endpoint_whose_replies_exceed_the_mtu_backs_off_and_fails() {
  if listening; then
    ip link set rail1 mtu 1500
    serve reply-at-length "rdma://$here1:7029"
  fi
  barrier
  if dialling; then
    gives 1 "error peer_lost:" "recovery_timeout, 6 s" MTU -- "$peer" await-long-reply "rdma://$there1:7029"
    # Pauses that grow fourfold from 2 ms leave room for no more, however fast the guests are.
    [[ $output =~ \ ([0-9]+)\ new\ links\ came\ up && ${BASH_REMATCH[1]} -le 12 ]] ||
      flaw "expected at most 12 links: $output"
  fi
  barrier
  if listening; then
    gives 0 "large messages to and from $there1 will fail" "the MTU of rxe1 allows only 1024" -- cat "$served"
  fi
}

an_mtu_mismatch_is_named() {
  if listening; then
    ip link set rail1 mtu 1500
    serve serve "rdma://$here1:7024"
  fi
  barrier
  if dialling; then
    # A NIC or a switch would drop what exceeds the peer's MTU. The emulated NIC does not, so the route does.
    ip route add "$there1" dev rail1 mtu lock 1500
    together gives 1 "8 bytes arrived" "fails: large transfer." "smaller MTU than rail1 (MTU 4200)" -- \
      "$doctor" --timeout 6 "$there1:7024"
    gives 1 "error peer_lost:" "packets of up to 4096 bytes" MTU -- \
      "$peer" send-in-vain "rdma://$there1:7024" 6000
    rejoin
  fi
  barrier
}

# --- These leave the guest without RDMA

a_missing_module_is_named() {
  rmmod rdma_ucm
  both_name "$there:7030" no_device device "modprobe rdma_ucm"
}

no_device_is_named_and_a_plain_address_passes_over_it_quietly() {
  remove_device 0 && remove_device 1
  gives 1 "fails: kernel." "this host has no RDMA device" -- "$doctor"
  gives 1 "error no_device:" "this host has no RDMA device" -- "$peer" send "rdma://$there:7031"
  gives 1 "error no_device:" "this host has no RDMA device" -- "$peer" serve rdma://0.0.0.0:7031
  gives 0 -- "$peer" talk-to-itself "$here:7031"
  [[ $output == "listening at $here:7031"$'\n'delivered ]] || flaw "expected nothing more than: $output"
}

# What the driver has no bearing on runs on Soft-RoCE only. iWARP's TCP also finds a smaller MTU by itself.
roce_cases() { [[ $DRIVER == siw ]] || cases "$@"; }

if dialling; then
  cases the_transport_keeps_the_rules_of_verbs \
    the_transport_follows_its_host \
    identities_are_kept_apart \
    a_forked_child_holds_none_of_our_descriptors_and_can_use_rdma \
    no_descriptor_of_rdma_core_takes_the_place_of_a_standard_stream \
    the_transport_survives_failed_allocations \
    a_plug_in_listens_and_connects_inside_dlopen \
    a_foreign_listener_is_not_an_absent_one \
    another_version_is_refused_with_both_numbers_and_the_listener_goes_on
  roce_cases the_doctor_takes_a_secret_from_a_file_or_the_environment \
    the_doctor_says_what_two_nics_on_one_subnet_need \
    a_missing_provider_is_not_a_missing_device \
    a_static_rdma_core_is_named_and_the_advice_works
else
  cases the_doctor_passes_a_healthy_host_and_mentions_the_firewall \
    every_local_address_connects_on_either_device \
    an_interface_without_rdma_is_named_with_the_addresses_that_work \
    the_transport_copes_with_models_of_nics \
    a_slice_of_conformance_holds_under_each_model \
    a_port_in_use_is_named \
    a_low_memlock_limit_is_named_and_nothing_leaks \
    no_route_a_silent_host_and_a_port_that_is_down_are_named
  roce_cases a_device_that_cannot_be_opened_is_skipped_and_reported \
    a_first_device_without_an_address_is_passed_over
fi
barrier
cases an_absent_listener_is_named_and_a_late_one_is_waited_for two_doctors_make_a_report a_peer_without_rdma_is_named
roce_cases a_capture_shows_the_traffic_class_in_both_directions other_limits_on_the_peer_are_agreed_on_or_named \
  status_12_is_explained_and_its_flushes_are_not both_ends_point_to_the_mtu_when_the_acceptors_is_too_small \
  an_endpoint_whose_replies_exceed_the_mtu_backs_off_and_fails an_mtu_mismatch_is_named
if dialling; then
  roce_cases a_missing_module_is_named
else
  roce_cases no_device_is_named_and_a_plain_address_passes_over_it_quietly
fi
finish
