# shellcheck shell=bash disable=SC2154,SC2034 # harness.sh shares its variables
# Endpoints that change their transport or their NIC under traffic.

link_ms=2000 # the default
until_stopped=18446744073709551615

# carries NAME SCHEME: both guests have messages of every kind, and calls, arrive that way.
carries() {
  local calls_before
  eventually "$1" "schemes=$2"
  remember calls_before "$1" calls
  flows "$1"
  eventually "$1" "calls > $calls_before + 256"
  expect "$1" "schemes=$2"
  barrier
}

traffic_goes_on_over_tcp_while_the_only_device_is_away() {
  local removals removal reads_before load=(--link-ms "$link_ms" --calls "$until_stopped" --largest 200000 --backlog 200000)
  sized removals 2 20
  port=$((port + 1))
  step remove_device 1
  on 1 start mover listen "192.0.2.1:$port" "${load[@]}"
  barrier
  on 2 start mover dial "192.0.2.1:$port" "${load[@]}"
  carries mover rdma
  for ((removal = 0; removal < removals; ++removal)); do
    on $((removal % 2 + 1)) step timeout "$PATIENCE" rdma link delete "${DRIVER}0"
    carries mover tcp
    on $((removal % 2 + 1)) step add_device 0
    carries mover rdma
  done
  remember reads_before mover by_read
  eventually mover "by_read > $reads_before"
  show mover bytes calls moves_to_tcp moves_to_rdma longest_gap_ms longest_lane_gap_ms
  expect mover "longest_lane_gap_ms <= $link_ms + 2000 + $LOAD_ALLOWANCE_MS" "moves_to_tcp >= $removals" \
    'moves_to_rdma == moves_to_tcp'
  closes mover
  expect mover schemes=rdma
  step add_device 1
}

# The routing table sends everything for the subnet by rail0, so only a dial that names its source gets through.
a_second_nic_on_the_same_subnet_takes_over() {
  local addresses
  port=$((port + 1))
  addresses=rdma://192.0.2.1:$port,rdma://192.0.2.11:$port
  step ip address add "192.0.2.1$HOST/24" dev rail1
  step blackhole rail1
  on 1 start twin listen "$addresses" --link-ms 1500
  barrier
  on 2 start twin dial "$addresses" --link-ms 1500
  flows twin
  barrier
  step heal rail1
  step blackhole rail0
  eventually twin 'recoveries > 0'
  flows twin
  show twin address longest_gap_ms
  closes twin
  step heal rail0
  ip address delete "192.0.2.1$HOST/24" dev rail1
}

scenario traffic_goes_on_over_tcp_while_the_only_device_is_away
# Soft-iWARP's sockets follow the routing table whatever their source.
[[ $DRIVER != rxe ]] || scenario a_second_nic_on_the_same_subnet_takes_over
