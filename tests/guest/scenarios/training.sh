# shellcheck shell=bash disable=SC2154,SC2034 # harness.sh shares its variables
# Collectives between the two guests.

train() {
  port=$((port + 1))
  "${TRAFFIC%/*}/verbline-training" $((HOST - 1)) "rdma://192.0.2."{1,2}":$port" "$1" >"$TMPDIR/trained" 2>"$TMPDIR/training.log"
}

training_through_broken_links_gives_the_same_weights() {
  local calm stormy recoveries
  step train 0
  read -r calm _ <"$TMPDIR/trained"
  barrier
  step train 50
  read -r stormy recoveries <"$TMPDIR/trained"
  say "weights $calm and $stormy, after $recoveries recoveries"
  step test "$calm" = "$stormy" -a "$recoveries" -ge 5
}

scenario training_through_broken_links_gives_the_same_weights
