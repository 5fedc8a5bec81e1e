# shellcheck shell=bash
# Starts traffic programs and judges what they report. Both guests run every line of a scenario, so that they
# pass the same barriers: after a failure on either, the remaining steps do nothing rather than return early.

PATIENCE=${PATIENCE:-120} # seconds for any one thing to happen, on a loaded machine
declare -A jobs_by_name
port=7000
scenario_name=
launcher=()

on() {
  local which=$1
  shift
  if ((HOST == which)); then "$@"; fi
}

healthy() { [[ ! -e $XCHG/failed.$scenario_name ]]; }

wrong() {
  say "$scenario_name: $*"
  : >"$XCHG/failed.$scenario_name"
}

step() { if healthy; then "$@" || wrong "failed: $*"; fi; }

uptime_ms() {
  local seconds
  read -r seconds _ </proc/uptime
  printf -v "$1" %d "$((10#${seconds/./} * 10))"
}

# has NAME CONDITION: an arithmetic condition on the program's counters, or WORD=PATTERN for its other words.
has() {
  local words=() word
  [[ -e $TMPDIR/$1.status ]] && read -ra words <"$TMPDIR/$1.status" || return 1
  local "${words[@]}"
  if [[ $2 =~ ^([a-z_]+)=([^=].*)$ ]]; then
    word=${BASH_REMATCH[1]}
    # shellcheck disable=SC2053 # the right side is a pattern
    [[ ${!word-} == ${BASH_REMATCH[2]} ]]
  else
    (($2))
  fi
}

# remember VARIABLE NAME EXPRESSION
remember() {
  printf -v "$1" 0
  step has "$2" "($1 = $3) >= 0"
}

running() { kill -0 "${jobs_by_name[$1]}" 2>/dev/null; }
has_or_cannot() { has "$1" "$2" || ! running "$1" || ! healthy; }
ended_or_cannot() { ! running "$1" || ! healthy; }

expect() {
  local name=$1 condition
  shift
  for condition; do step has "$name" "$condition"; done
}

eventually() {
  local name=$1 condition
  shift
  for condition; do
    step await "$PATIENCE" has_or_cannot "$name" "$condition"
    expect "$name" "$condition"
  done
}

# refresh NAME: waits for counters that were read after this call. Those of the next report may be older.
refresh() {
  local reports_before
  remember reports_before "$1" reports
  eventually "$1" "reports >= $reports_before + 2"
}

# show NAME COUNTER...: prints figures for the record.
show() {
  healthy || return 0
  local words=() word line=
  read -ra words <"$TMPDIR/$1.status"
  local "${words[@]}"
  for word in "${@:2}"; do [[ -z ${!word-} ]] || line+=" $word=${!word}"; done
  say "  $1:$line"
}

# start NAME ROLE ADDRESS [OPTION...]: under strict_verbs and $launcher, with timeouts that load cannot trip.
# It yields to this script, whose faults would otherwise come late.
start() {
  healthy || return 0
  local name=$1
  shift
  rm -f "$TMPDIR/$name.status"
  "${launcher[@]}" nice env LD_PRELOAD="$STRICT_VERBS" "$TRAFFIC" --status "$TMPDIR/$name.status" \
    --connect-ms 60000 --link-ms 15000 --recovery-ms 90000 "$@" 2>"$TMPDIR/$name.log" &
  jobs_by_name[$name]=$!
  eventually "$name" 'pid > 0'
}

# pair NAME [OPTION...]: guest 1 listens on rail0 and guest 2 dials it.
pair() {
  local name=$1
  shift
  port=$((port + 1))
  on 1 start "$name" listen "rdma://192.0.2.1:$port" "$@"
  barrier
  on 2 start "$name" dial "rdma://192.0.2.1:$port" "$@"
}

signal() {
  local target
  remember target "$1" pid
  step kill "-$2" "$target"
}

kill_program() {
  signal "$1" KILL
  if healthy; then wait "${jobs_by_name[$1]}"; fi
} 2>/dev/null # the shell's notice of the kill

# flows NAME: new messages arrive on every mailbox, more than could have been waiting.
flows() {
  local small_before text_before bulk_before
  eventually "$1" 'bulk > 0'
  remember small_before "$1" small
  remember text_before "$1" text
  remember bulk_before "$1" bulk
  eventually "$1" "small > $small_before + 1000 && text > $text_before + 64 && bulk > $bulk_before + 2"
}

# ends NAME STATE: the program exits with its endpoints in that state, and has left nothing behind.
ends() {
  step await "$PATIENCE" ended_or_cannot "$1"
  healthy || return 0
  step wait "${jobs_by_name[$1]}"
  local line words totals='rnr=0 leaked_qps=0 qps=0'
  while read -r line; do [[ $line != 'strict-verbs: qps='* ]] || totals=${line#* }; done <"$TMPDIR/$1.log"
  read -r words <"$TMPDIR/$1.status"
  echo "$words $totals" >"$TMPDIR/$1.status"
  [[ -z ${2-} ]] || expect "$1" "state=$2"
  # librdmacm keeps two descriptors for each device it has opened.
  expect "$1" 'rnr == 0 && leaked_qps == 0' 'pinned_kib == 0 && lent_buffers == 0' \
    'buffer_bytes == 0 && heap_buffer_bytes == 0' 'threads == 1' 'kept_descriptors <= 4'
}

# closes NAME: on both guests, everything sent has arrived and the endpoint closes cleanly.
closes() {
  barrier
  signal "$1" USR1
  ends "$1" closed
}

tidy_up() {
  local name rail
  for name in "${!jobs_by_name[@]}"; do
    if ! healthy; then
      say "--- $name: $(cat "$TMPDIR/$name.status" 2>&1)"
      tail -n 12 "$TMPDIR/$name.log" | sed "s/^/[guest $HOST]     /"
      cp "$TMPDIR/$name.log" "$XCHG/$scenario_name.$name.$HOST.log"
    fi
    if running "$name"; then has "$name" '(target = pid) > 0' && kill -KILL "$target" && wait "${jobs_by_name[$name]}" 2>/dev/null; fi
  done
  jobs_by_name=()
  launcher=()
  healthy && return
  for rail in 0 1; do
    heal "rail$rail" 2>/dev/null
    [[ -e /sys/class/infiniband/$DRIVER$rail ]] || add_device "$rail"
  done
  port_up 0
  return 1
}

play() {
  scenario_name=$1
  barrier "$1"
  "$1"
  barrier "$1.end"
  tidy_up
}

# scenario FUNCTION: runs it unless ONLY, a regular expression, leaves it out.
scenario() { if [[ $1 =~ ${ONLY:-.} ]]; then check "${1//_/ }" play "$1"; fi; }
