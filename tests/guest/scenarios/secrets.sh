# shellcheck shell=bash disable=SC2154,SC2034 # harness.sh shares its variables
# What someone on the path can see.

# capture_of OPTION...: guest 1 records all that passes rail0 during some traffic.
capture_of() {
  local tap few=(--small 1000 --text 100 --bulk 8 --calls 50)
  rm -f "$TMPDIR/capture"
  if ((HOST == 1)); then
    tcpdump -Z root -B 16384 --immediate-mode -Ui rail0 -w - >"$TMPDIR/capture" 2>"$TMPDIR/tcpdump.log" &
    tap=$!
    step await "$PATIENCE" grep -qs listening "$TMPDIR/tcpdump.log"
  fi
  pair seen "${few[@]}" "$@"
  closes seen
  expect seen 'by_read > 0'
  barrier
  if ((HOST == 1)); then kill "$tap" && wait "$tap"; fi
}

shows() { LC_ALL=C grep -qaF "$1" "$TMPDIR/capture"; }
hides() { ! shows "$1"; }

a_capture_shows_names_and_payloads_only_without_a_secret() {
  local word words=(totals traffic.Small '<payload>')
  capture_of
  for word in "${words[@]}"; do on 1 step shows "$word"; done
  capture_of --secret sesame
  on 1 step shows VBLh
  for word in "${words[@]}"; do on 1 step hides "$word"; done
}

scenario a_capture_shows_names_and_payloads_only_without_a_secret
