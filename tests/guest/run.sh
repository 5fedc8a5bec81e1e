#!/usr/bin/env bash
# Runs in both guests of `rxe-vm --pair`: run.sh TRAFFIC STRICT_VERBS guest|soak GROUP[:REGEX]...
# A group is a file in scenarios/, and REGEX picks among its scenarios. `soak` runs them at full size.
# shellcheck disable=SC2034 # the sourced files use these
set -u
here=$(dirname "$0")
TRAFFIC=$1
STRICT_VERBS=$2
SIZE=$3
shift 3

# shellcheck source=/dev/null
source "$here/../../tools/lab/guest.sh"
# shellcheck source=/dev/null
source "$here/harness.sh"

# sized VARIABLE QUICK FULL
sized() { if [[ $SIZE == soak ]]; then printf -v "$1" %s "$3"; else printf -v "$1" %s "$2"; fi; }

sized PATIENCE 90 900
# A guest's clock runs on while a busy machine starves it, so only a soak holds the bounds on time exactly.
sized LOAD_ALLOWANCE_MS 10000 0

hide_other_providers

for group; do
  ONLY=
  [[ $group != *:* ]] || ONLY=${group#*:}
  # shellcheck source=/dev/null
  source "$here/scenarios/${group%%:*}.sh" || exit
done
finish
