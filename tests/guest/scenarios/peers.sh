# shellcheck shell=bash disable=SC2154,SC2034 # harness.sh shares its variables
# Peers that stop, die and come back.

link_ms=1500
heartbeat_ms=1000
sized recovery_ms 3000 10000
brisk=(--link-ms "$link_ms" --heartbeat-ms "$heartbeat_ms")

# The kernel still acknowledges for a stopped process, so only heartbeats can tell.
a_frozen_peer_resumes_when_it_thaws() {
  local frozen
  pair frozen "${brisk[@]}"
  for frozen in 1 2; do
    flows frozen
    barrier
    on "$frozen" signal frozen STOP
    on $((3 - frozen)) eventually frozen state=recovering
    barrier
    on "$frozen" signal frozen CONT
  done
  flows frozen
  closes frozen
  show frozen recoveries longest_gap_ms
}

# Its host refuses the redial, which is proof. The recovery_timeout is longer than the script would wait.
a_killed_listener_is_lost_at_once_and_its_successor_serves() {
  pair old "${brisk[@]}" --recovery-ms 3600000
  flows old
  barrier
  on 1 kill_program old
  on 2 ends old peer_lost
  barrier
  on 1 start new listen "rdma://192.0.2.1:$port"
  on 2 expect old 'interrupted == 3'
  on 2 start new dial "rdma://192.0.2.1:$port"
  flows new
  closes new
}

a_killed_dialler_is_lost_and_its_successor_is_served() {
  on 1 start first listen "rdma://192.0.2.1:$((port + 1))" --peers 2 --heartbeat-ms "$heartbeat_ms" \
    --link-ms "$link_ms" --recovery-ms $((recovery_ms + LOAD_ALLOWANCE_MS / 4))
  port=$((port + 1))
  barrier
  on 2 start first dial "rdma://192.0.2.1:$port" "${brisk[@]}"
  flows first
  barrier
  on 2 kill_program first
  on 2 start first dial "rdma://192.0.2.1:$port" "${brisk[@]}" --small 1000 --text 100 --bulk 4
  on 1 eventually first 'state=*peer_lost*'
  barrier
  signal first USR1
  on 1 ends first closed,peer_lost
  on 2 ends first closed
}

# Each guest is dead to the other. One endpoint is busy, with threads blocked in send, flush and call; one is idle.
a_dead_host_is_reported_within_the_bound() {
  local died_ms name took bound=$((recovery_ms + 2 * (heartbeat_ms + link_ms) + LOAD_ALLOWANCE_MS))
  pair idle "${brisk[@]}" --recovery-ms "$recovery_ms" --small 0 --text 0 --bulk 0
  pair busy "${brisk[@]}" --recovery-ms "$recovery_ms" --block
  flows busy
  expect idle state=connected
  barrier
  step blackhole rail0
  barrier
  uptime_ms died_ms
  eventually busy 'interrupted == 5'
  for name in busy idle; do
    eventually "$name" state=peer_lost "failed_ms > $died_ms"
    remember took "$name" "failed_ms - $died_ms"
    step test "$took" -le "$bound"
    say "  $name: lost after $took ms, of at most $bound"
  done
  barrier
  step heal rail0 # first, since on Soft-iWARP a runtime's end waits for the kernel's TCP connect
  ends busy peer_lost
  ends idle peer_lost
}

scenario a_frozen_peer_resumes_when_it_thaws
scenario a_killed_listener_is_lost_at_once_and_its_successor_serves
scenario a_killed_dialler_is_lost_and_its_successor_is_served
scenario a_dead_host_is_reported_within_the_bound
