# shellcheck shell=bash disable=SC2154,SC2034 # harness.sh shares its variables
# Many endpoints on one runtime. Pinned memory is the kernel's VmPin, on the dialling and the listening side.

sized crowd_size 40 500
crowd_kib=$((crowd_size * 64))

# gather 'STEPS' [OPTION...]
gather() {
  local steps
  read -ra steps <<<"$1"
  shift
  port=$((port + 1))
  steps_taken=0
  on 1 start crowd hub "rdma://192.0.2.1:$port" "$@"
  barrier
  on 2 start crowd crowd "rdma://192.0.2.1:$port" "$@" --steps "${steps[@]}"
}

take_step() {
  barrier
  on 2 signal crowd USR1
  on 2 eventually crowd "steps == $((++steps_taken))"
  barrier
  refresh crowd
  show crowd endpoints calls pinned_kib
}

disperse() {
  barrier
  on 2 signal crowd USR1
  on 2 ends crowd
  barrier
  on 1 signal crowd USR1
  on 1 ends crowd
  expect crowd "qps >= $crowd_size"
}

an_idle_endpoint_pins_at_most_64_kib() {
  gather "$crowd_size"
  take_step
  expect crowd "pinned_kib > 0 && pinned_kib <= $crowd_kib"
  disperse
}

# The lock limit leaves 64 KiB for each. The first fifth bursts and gives back what that took, so that the rest are
# let in. Then all burst, which exhausts the budget, and what is pinned falls well below the limit again.
a_burst_leaves_room_for_newcomers() {
  local idle_kib early=$((crowd_size / 5))
  launcher=(as_user "$crowd_kib")
  gather "$early burst $((crowd_size - early)) burst 0"
  take_step
  remember idle_kib crowd pinned_kib
  take_step
  expect crowd "pinned_kib > $idle_kib"
  eventually crowd "pinned_kib <= $idle_kib"
  take_step
  take_step
  take_step
  eventually crowd "pinned_kib <= $crowd_size * 56"
  show crowd pinned_kib
  disperse
}

scenario an_idle_endpoint_pins_at_most_64_kib
scenario a_burst_leaves_room_for_newcomers
