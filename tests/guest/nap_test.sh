#!/usr/bin/env bash
# A nap that is over before it has begun, as on a starved guest, must leave the script able to see programs end.
set -eu
export HOST=1
# shellcheck source=/dev/null
source "$(dirname "$0")/../../tools/lab/guest.sh"

blocked_signals() {
  local name value
  while read -r name value; do [[ $name != SigBlk: ]] || printf -v "$1" %s "$value"; done </proc/$$/status
}
has_ended() { ! kill -0 "$1" 2>/dev/null; }

before='' after=''
blocked_signals before
for _ in {1..100}; do nap 0.000001; done
blocked_signals after
[[ $after == "$before" ]] || { echo "the blocked signals went from $before to $after" && exit 1; }
true &
await 20 has_ended $!
