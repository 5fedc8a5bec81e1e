#!/usr/bin/env bash
# A report between two doctors on this host, and the system calls that they make: doctor_report.sh DOCTOR OPERATIONS_PAGE
set -euo pipefail
doctor=$1 page=$2
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill 2>/dev/null; rm -rf "$work"' EXIT
cd "$work"
export VERBLINE_SECRET=sesame-$SRANDOM

fail() {
  echo "FAILED: $*"
  tail -n 40 ./*.txt
  exit 1
}

# holds EXPRESSION: in Python, of the report `r`.
holds() { python3 -c "import json; r = json.load(open('report.json')); exit(not ($1))" || fail "the report lacks: $1"; }

traced() { strace -f -qq -c -U name -o "calls.$SRANDOM" timeout 100 "$doctor" --timeout 20 "$@"; }

for address in tcp://127.0.0.1:0 "shm://doctor-$$" 127.0.0.1:0; do
  : >server.txt
  traced --serve-report "$address" >server.txt &
  server=$!
  until grep -q -e --report server.txt; do kill -0 "$server" && sleep 0.05; done
  peer=$(awk '{print $NF}' server.txt)

  VERBLINE_SECRET=other-secret "$doctor" --report "$peer" --output report.json >stranger.txt && fail "a stranger passed"
  holds "not r['passed'] and r['steps'][-1]['step'] == 'connect' and r['peer'] is None and r['host']['versions']['kernel']"
  ! grep -e other-secret report.json || fail "a failed report holds the secret"

  traced --report "$peer" --seconds 2 --output report.json >client.txt || fail "no report over $address"
  wait "$server" || fail "the server failed over $address"
  grep -q 'passed, but not over RDMA' client.txt || fail "the transport goes unmentioned"
  holds "r['passed'] and r['peer']['versions'] == r['host']['versions']"
  holds "len(r['figures']) == 11 and all(value > 0 for value in r['figures'].values())"
  ! grep -e "$VERBLINE_SECRET" report.json ./*.txt || fail "the secret is shown"
done

# The loader, timeout(1), strace and the doctor itself make these.
not_ours=" access alarm arch_prctl clone execve exit_group getppid ioctl kill pread64 readlink readlinkat restart_syscall "
not_ours+="rt_sigaction rt_sigreturn rt_sigsuspend set_tid_address setpgid timer_create timer_settime total wait4 "
listed=$(sed -n '/^## System calls/,/^## M/p' "$page")
missing=
while read -r call; do
  [[ $call == syscall || $not_ours == *" $call "* || $listed == *"\`$call\`"* ]] || missing+=" $call"
done < <(grep -hE '^[a-z0-9_]+ *$' calls.* | sort -u)
grep -q '^epoll_ctl' calls.* || fail "strace saw nothing"
[[ -z $missing ]] || fail "operations.md does not list:$missing"
