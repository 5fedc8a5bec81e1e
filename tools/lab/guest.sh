# shellcheck shell=bash
# Helpers for a script that rxe-vm runs: `source tools/lab/guest.sh`. README.md lists them.

PEER=$((3 - HOST))
failed_checks=0
barriers_passed=0

say() { echo "[guest $HOST] $*"; }

# nap SECONDS: sleeps without starting a program, which is slow under emulation. It needs the subshell: if the
# time is over before `read` has begun, bash 5.2 blocks signals at random, and may then never see a program end.
exec {never_readable}<> <(:)
nap() { (read -r -t "$1" -u "$never_readable") || true; }

# await SECONDS COMMAND...: repeats COMMAND until it succeeds, and fails after SECONDS. It asks less and less
# often, since asking takes the emulated CPU from what is awaited.
await() {
  local deadline=$((SECONDS + $1)) pauses=(0.02 0.05 0.1 0.1 0.2 0.2 0.2 0.3 0.3 0.3 0.5) round=0
  shift
  until "$@"; do
    ((SECONDS <= deadline)) || { say "gave up waiting for: $*" && return 1; }
    nap "${pauses[round++]-0.5}"
  done
}

peer_reached() { [[ -e $XCHG/$1.$PEER || -e $XCHG/.status$PEER ]]; }

# barrier [NAME]: returns once the other guest has come to the barrier of that name (by default, to as many unnamed
# ones). Ends the script if the other guest has ended.
barrier() {
  ((HOSTS == 2)) || return 0
  local name=.barrier-${1:-$((++barriers_passed))}
  : >"$XCHG/$name.$HOST"
  await 3600 peer_reached "$name"
  [[ -e $XCHG/$name.$PEER ]] || { say "guest $PEER ended before $name" && exit 1; }
}

# as_user KIB COMMAND...: runs COMMAND as nobody, who may lock KIB of memory. The one privilege kept is to read
# any file, since the checkout may lie in a private folder.
as_user() (
  ulimit -l "$1"
  shift
  exec setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=+dac_read_search \
    --ambient-caps=+dac_read_search "$@"
)

# Loading every provider over 9p would take a second from each program's first dial.
hide_other_providers() {
  mount -t tmpfs providers /etc/libibverbs.d && echo "driver $DRIVER" >"/etc/libibverbs.d/$DRIVER.driver"
}

blackhole() { tc qdisc replace dev "$1" root netem loss 100%; }
lossy() { tc qdisc replace dev "$1" root netem loss "$2" limit 100000; }
heal() { tc qdisc delete dev "$1" root; }
remove_device() { rdma link delete "$DRIVER$1"; }
add_device() { rdma link add "$DRIVER$1" type "$DRIVER" netdev "rail$1"; }

transmitted_all() {
  local queued=/sys/class/net/$1/queues/tx-0/byte_queue_limits/inflight bytes=0
  [[ ! -e $queued ]] || read -r bytes <"$queued"
  ((bytes == 0))
}

# virtio keeps the packets in its ring while it is down, and Soft-RoCE would wait 50 s for them to destroy their QP.
port_down() { blackhole "rail$1" && await 30 transmitted_all "rail$1" && ip link set "rail$1" down && heal "rail$1"; }

# If Soft-RoCE tried to send a connection message while its interface was down, the QP that carries them stays in
# the error state, and only a new device connects again.
port_up() {
  ip link set "rail$1" up || return
  [[ $(rdma resource show qp link "$DRIVER$1/1") == *'type GSI state ERR'* ]] || return 0
  say "  replacing $DRIVER$1, whose QP 1 has failed"
  remove_device "$1" && add_device "$1"
}

# check NAME COMMAND...: runs one check, prints its verdict and goes on. `finish` exits with the overall one.
check() {
  local check_name=$1 check_began=$SECONDS
  shift
  if "$@"; then
    say "ok: $check_name ($((SECONDS - check_began)) s)"
  else
    say "FAILED: $check_name ($((SECONDS - check_began)) s)"
    failed_checks=$((failed_checks + 1))
  fi
}

finish() { exit $((failed_checks > 0)); }
