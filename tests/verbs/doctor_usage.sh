#!/usr/bin/env bash
# The doctor's command line, on any host: doctor_usage.sh DOCTOR
set -u
doctor=$1
failures=0

# expect STATUS PHRASE ARG...
expect() {
  local wanted=$1 phrase=$2 output status=0
  shift 2
  output=$("$doctor" "$@" 2>&1 </dev/null) || status=$?
  [[ $status == "$wanted" && $output == *"$phrase"* ]] && return
  echo "FAILED: verbline-doctor $*: expected status $wanted and \"$phrase\", got $status and: $output"
  failures=$((failures + 1))
}

expect 0 --secret-file --help
expect 2 "not expected" --secret=visible
expect 2 "the port is missing" 127.0.0.1
expect 2 "write HOST:PORT" ""
expect 2 "rdma://HOST:PORT" tcp://127.0.0.1:7000
expect 2 "the listener's port" 127.0.0.1:0
expect 2 "0.1 to 3600" --timeout 0
expect 2 "0.1 to 3600" --timeout nan
expect 2 "cannot read a secret" --secret-file /nonexistent
expect 2 "cannot read a secret" --secret-file /dev/zero
expect 2 "cannot read a secret" --secret-file -
expect 2 "not in range" --cores 0,x
expect 2 excludes --report 127.0.0.1:7000 --serve-report 127.0.0.1:7000
expect 2 "requires --report" --seconds 5
expect 2 "not in range" --report 127.0.0.1:7000 --seconds 0
expect 2 "the port is missing" --report 127.0.0.1
expect 2 "cannot write" --report 127.0.0.1:7000 --output /nonexistent/report.json
expect 1 "this host has no core 1023" --cores 0,1023 127.0.0.1:7000
expect 1 "The first step that fails: route." 127.0.0.1:7000
expect 1 '"usable": false' --json 127.0.0.1:7000
exit $((failures > 0))
