# shellcheck shell=bash disable=SC2154,SC2034 # harness.sh shares its variables
# Faults of the network and the device under traffic, with no action by the application.

link_ms=1500
heartbeat_ms=1000
brisk=(--link-ms "$link_ms" --heartbeat-ms "$heartbeat_ms")

# outage NAME HOST 'BREAK' 'MEND': the fault lasts until both guests have given up the link.
outage() {
  flows "$1"
  barrier
  # shellcheck disable=SC2086 # each holds a command and its arguments
  on "$2" step $3
  eventually "$1" state=recovering
  barrier
  # shellcheck disable=SC2086
  on "$2" step $4
  eventually "$1" state=connected
}

recovered() {
  flows "$1"
  closes "$1"
  expect "$1" "recoveries >= $2"
  show "$1" bytes recoveries longest_gap_ms
}

packet_loss_loses_no_message() {
  local amount
  sized amount 3000000 20000000
  step lossy rail0 3%
  pair lossy "${brisk[@]}"
  eventually lossy "bytes > $amount"
  [[ $(tc -s qdisc show dev rail0) =~ dropped\ ([1-9][0-9]*) ]] || wrong "no packet was dropped"
  say "  dropped ${BASH_REMATCH[1]-0} packets"
  recovered lossy 0
  step heal rail0
}

a_blackhole_longer_than_the_retry_budget_heals() {
  pair hole "${brisk[@]}"
  outage hole 1 'blackhole rail0' 'heal rail0'
  recovered hole 1
}

# Every other flap is over before anything times out.
a_flapping_port_loses_no_message() {
  local flaps flap
  sized flaps 2 10
  pair flap "${brisk[@]}"
  for ((flap = 0; flap < flaps; flap += 2)); do
    outage flap $((flap / 2 % 2 + 1)) 'port_down 0' 'port_up 0'
    flows flap
    on 2 step port_down 0
    on 2 step port_up 0
  done
  recovered flap $((flaps / 2))
}

# Removal only returns once the process has let go of the device.
a_device_may_go_and_return_on_either_side() {
  local rounds round
  sized rounds 1 3
  pair device "${brisk[@]}"
  for ((round = 0; round < rounds; ++round)); do
    outage device 2 "timeout $PATIENCE rdma link delete ${DRIVER}0" 'add_device 0'
    outage device 1 "timeout $PATIENCE rdma link delete ${DRIVER}0" 'add_device 0'
  done
  recovered device $((2 * rounds))
}

# fail_over both|acceptor 'BREAK' 'MEND': who sends, and what happens to guest 1's rail0.
fail_over() {
  local hosts=(192.0.2.1 198.51.100.1) dialler_sends=() bound=$((link_ms + 2000 + LOAD_ALLOWANCE_MS))
  if [[ $1 == acceptor ]]; then
    hosts=('[2001:db8::1]' '[2001:db8:1::1]')
    dialler_sends=(--small 0 --text 0 --bulk 0)
    bound=$((bound + heartbeat_ms))
  fi
  port=$((port + 1))
  local addresses="rdma://${hosts[0]}:$port,rdma://${hosts[1]}:$port" receives=on_both
  [[ $1 == both ]] || receives=on_dialler
  on 1 step blackhole rail1 # so that a slow first dial cannot move on to it
  on 1 start moved listen "$addresses" "${brisk[@]}"
  barrier
  on 2 start moved dial "$addresses" "${brisk[@]}" "${dialler_sends[@]}"
  "$receives" flows moved
  on 2 expect moved "address=rdma://${hosts[0]/[/\\[}:*"
  barrier
  on 1 step heal rail1
  # shellcheck disable=SC2086 # a command and its arguments
  on 1 step $2
  eventually moved 'recoveries > 0'
  on 2 eventually moved "address=rdma://${hosts[1]/[/\\[}:*"
  "$receives" flows moved
  "$receives" expect moved "longest_gap_ms <= $bound"
  "$receives" show moved longest_gap_ms recoveries resumed
  closes moved
  # shellcheck disable=SC2086
  on 1 step $3
}

on_both() { "$@"; }
on_dialler() { on 2 "$@"; }

delivery_moves_to_rail1_when_rail0_is_blackholed() {
  fail_over both 'blackhole rail0' 'heal rail0'
  [[ $SIZE != soak ]] || fail_over acceptor 'blackhole rail0' 'heal rail0'
}

delivery_moves_to_rail1_when_rail0_is_set_down() {
  [[ $SIZE != soak ]] || fail_over both 'port_down 0' 'port_up 0'
  fail_over acceptor 'port_down 0' 'port_up 0'
}

scenario packet_loss_loses_no_message
scenario a_blackhole_longer_than_the_retry_budget_heals
scenario a_flapping_port_loses_no_message
scenario delivery_moves_to_rail1_when_rail0_is_blackholed
scenario delivery_moves_to_rail1_when_rail0_is_set_down
scenario a_device_may_go_and_return_on_either_side
