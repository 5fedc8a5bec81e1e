# shellcheck shell=bash disable=SC2154,SC2034 # harness.sh shares its variables
# Guest 2 loads a group of servers on guest 1, which are restarted and killed in turn.

sized servers 3 5
sized restarts 3 50
sized kills 2 5

# begin_life PLACE: returns once the new server has answered a call, if the client is running.
begin_life() {
  life=$((life + 1))
  on 1 start "server$1" replica "rdma://192.0.2.1:$((port + $1))" --life "$life" --ledger "$TMPDIR/ledger"
  barrier
  ((life <= servers)) || on 2 eventually client "lives == $life"
  barrier
}

drain_server() {
  signal "server$1" USR1
  ends "server$1"
}

no_call_fails_in_a_rolling_restart_and_few_in_a_kill() {
  local place turn life=0 members=() failed_before
  for ((place = 1; place <= servers; place++)); do
    begin_life "$place"
    members+=("rdma://192.0.2.1:$((port + place))")
  done
  on 2 start client balancer "${members[0]}" --others "${members[@]:1}"
  on 2 eventually client "lives == $servers"
  barrier
  for ((turn = 0; turn < restarts; turn++)); do
    on 1 drain_server $((turn % servers + 1))
    begin_life $((turn % servers + 1))
  done
  on 2 expect client 'failed == 0'
  for ((place = 1; place <= kills; place++)); do
    on 2 remember failed_before client failed
    barrier
    on 1 kill_program "server$place"
    begin_life "$place"
    on 2 expect client "failed <= ${failed_before-0} + 40" # the calls in flight
  done
  on 2 signal client USR1
  on 2 ends client
  on 2 show client answered lives failed
  barrier
  for ((place = 1; place <= servers; place++)); do on 1 drain_server "$place"; done
  port=$((port + servers))
}

scenario no_call_fails_in_a_rolling_restart_and_few_in_a_kill
