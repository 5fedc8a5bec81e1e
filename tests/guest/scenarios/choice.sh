# shellcheck shell=bash disable=SC2154,SC2034 # harness.sh shares its variables
# Which transport a plain HOST:PORT gets.

one_listener_serves_shm_rdma_and_tcp_at_once() {
  port=$((port + 1))
  on 1 start listener listen "0.0.0.0:$port" --peers 3
  on 1 start near dial "192.0.2.1:$port" --small 1000 --text 100 --bulk 4
  barrier
  on 2 start far dial "192.0.2.1:$port"
  on 2 start plain dial "tcp://192.0.2.1:$port"
  on 1 eventually listener 'flowing == 3'
  on 1 expect listener schemes=rdma,shm,tcp
  barrier
  local name names=(far plain)
  ((HOST == 2)) || names=(listener near)
  for name in "${names[@]}"; do signal "$name" USR1; done
  on 1 ends listener closed,closed,closed
  on 1 ends near closed
  on 2 ends far closed
  on 2 ends plain closed
  on 1 expect near schemes=shm
  on 2 expect far schemes=rdma
}

# dial_plainly SCHEME [FAULT...]: the fault strikes guest 1 once it listens.
dial_plainly() {
  local few=(--small 1000 --text 100 --bulk 4)
  (($# == 1)) || few+=(--link-ms 2000) # the default
  port=$((port + 1))
  on 1 start plain listen "192.0.2.1:$port" "${few[@]}"
  (($# == 1)) || on 1 step "${@:2}"
  barrier
  on 2 start plain dial "192.0.2.1:$port" "${few[@]}"
  closes plain
  expect plain "schemes=$1"
  on 2 show plain address connect_ms
}

a_plain_address_picks_rdma_between_hosts() { dial_plainly rdma; }

# With the listener's device gone, its host still answers ARP and TCP, and drops RoCE packets without a word.
a_silently_broken_rdma_path_costs_seconds() {
  dial_plainly tcp remove_device 0
  on 2 expect plain "connect_ms <= 5000 + $LOAD_ALLOWANCE_MS" # of a connect_timeout of 60 s
  on 2 step grep 'over tcp.*not rdma' "$TMPDIR/plain.log"
  on 1 step add_device 0
}

scenario a_plain_address_picks_rdma_between_hosts
# iWARP is carried by TCP on the same port, so neither can be had, or broken, without the other.
if [[ $DRIVER == rxe ]]; then
  scenario one_listener_serves_shm_rdma_and_tcp_at_once
  scenario a_silently_broken_rdma_path_costs_seconds
fi
