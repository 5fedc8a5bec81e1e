#!/usr/bin/env bash
# In one guest: the verbs work that a message costs, and each command of verbline-bench. Usage: verbs.sh BUILD
set -uo pipefail
source tools/lab/guest.sh
build=$1

# Both sides' work, from connecting to closing. The pump fills frames by backlog, whatever the machine's speed.
packs_a_hundred_messages_a_work_request() {
  local output messages
  output=$(LD_PRELOAD=$build/lib/strict_verbs.so "$build/bin/message-pump" rdma://192.0.2.1:0 100000 2>&1)
  local status=$?
  say "$output"
  ((status == 0)) && [[ $output =~ \"warmup_messages\":([0-9]+),\"messages\":([0-9]+) ]] || return 1
  messages=$((BASH_REMATCH[1] + BASH_REMATCH[2]))
  [[ $output =~ doorbells=([0-9]+)\ requests=([0-9]+) ]] &&
    ((BASH_REMATCH[1] > 0 && BASH_REMATCH[1] * 100 <= messages && BASH_REMATCH[2] * 100 <= messages))
}

# reports KEY COMMAND [OPTION...]
reports() {
  local output
  output=$("$build/bin/verbline-bench" "${@:2}" --json rdma://192.0.2.1:7400) && [[ $output == *"\"$1\":"* ]]
}

check "at most 0.01 work requests and doorbells a message" packs_a_hundred_messages_a_work_request

"$build/bin/verbline-bench" serve rdma://192.0.2.1:7400 &
server=$!
check "rate of Buffers" reports bytes_per_second rate --size 64K --outbox 1M --seconds 0.1 --warmup 0
check "transfer" reports pages_per_second transfer --pages 64 --seconds 0.1 --warmup 0
check "latency" reports round_trip_p50_us latency --seconds 0.1 --warmup 0
check "call" reports calls_per_second call --seconds 0.1 --warmup 0
check "recovery, beside a bare reconnect" reports bare_reconnect_p50_us recovery --breaks 3
kill "$server"
check "the server ends cleanly" wait "$server"
finish
