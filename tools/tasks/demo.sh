# shellcheck shell=bash
# tools/dev demo: finds the best place to run tools/tasks/demo-run.

demo_on_shared_memory() {
  say "running on shared memory, not RDMA: $1"
  tools/tasks/demo-run here "shm://verbline-demo-$$"
}

# Both return 125 if there is no RDMA to be had their way, having said why.
demo_on_this_host() {
  compgen -G '/sys/class/infiniband/*' >/dev/null || { say "this host has no RDMA device" && return 125; }
  install_packages <(echo ibverbs-providers) || return 125
  say "running on this host's RDMA device"
  tools/tasks/demo-run here rdma://0.0.0.0:0
}

demo_in_guests() {
  install_packages tools/lab/packages.txt || return 125
  tools/lab/rxe-vm --prepare || { refresh_package_lists && tools/lab/rxe-vm --prepare; } || return 125
  say "booting two guests with Soft-RoCE, the kernel's software RDMA device; this takes about half a minute"
  tools/lab/rxe-vm --pair tools/tasks/demo-run guest
}

demo_in_best_place() {
  local place status
  for place in demo_on_this_host demo_in_guests; do
    status=0
    "$place" || status=$?
    ((status == 125)) || return "$status"
  done
  demo_on_shared_memory "no guest can be set up, for the reason above"
}

task_demo() {
  [[ $# == 0 || $* == shm ]] || die "usage: tools/dev demo [shm]"
  step "set-up" set_up_programs
  step "build" compile build verbline-recv verbline-send verbline-hello strict_verbs
  if (($#)); then demo_on_shared_memory "you asked for it"; else demo_in_best_place; fi
}
