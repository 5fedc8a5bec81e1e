# shellcheck shell=bash
# For tests that are scripts. They run in a scratch folder, with the programs of $BUILD on PATH, and whatever
# they start ends with them.
set -euo pipefail

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
BUILD=${BUILD:-$ROOT/build}
PATH=$BUILD/bin:$PATH
SCRATCH=$(mktemp -d)
cd "$SCRATCH"

clean_up() {
  local running
  mapfile -t running < <(jobs -p)
  kill "${running[@]}" 2>/dev/null || true
  wait
  rm -rf "$SCRATCH"
}
trap clean_up EXIT

fail() { echo "FAILED: $*" >&2 && exit 1; }

# expect FILE REGEX
expect() { grep -qE -- "$2" "$1" || fail "nothing matches '$2' in $1: $(cat "$1")"; }

# expect_failure STATUS REGEX COMMAND...: COMMAND exits with STATUS and says why on stderr.
expect_failure() {
  local status=0
  "${@:3}" 2>stderr.txt || status=$?
  ((status == $1)) || fail "${*:3} exited with $status, not $1: $(cat stderr.txt)"
  expect stderr.txt "$2"
}

# start_server LOG COMMAND...: waits for its "listening on" line, and sets SERVER (its process) and ADDRESS.
start_server() {
  local log=$1 deadline=$((SECONDS + 60))
  : >"$log"
  "${@:2}" >>"$log" &
  SERVER=$!
  until read -r _ _ ADDRESS <"$log"; do
    if ! kill -0 "$SERVER" 2>/dev/null || ((SECONDS > deadline)); then fail "${*:2} does not listen"; fi
    sleep 0.02
  done
}

# stop_server PROCESS: it must end cleanly.
stop_server() { kill "$1" && wait "$1"; }

# Sets ADDRESS to a loopback port that was free a moment ago.
find_free_address() {
  start_server free.txt verbline-recv 127.0.0.1:0
  kill "$SERVER"
  wait "$SERVER" || true
}

# exchange_hello COMMAND...: runs a build of examples/hello.cpp as both ends.
exchange_hello() {
  find_free_address
  "$@" listen "$ADDRESS" >hello.txt &
  local listener=$!
  "$@" send "$ADDRESS"
  wait "$listener"
  expect hello.txt '^hello from shm://'
}
