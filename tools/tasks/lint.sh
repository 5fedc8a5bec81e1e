# shellcheck shell=bash
# tools/dev lint. Each linter is given every file, and picks those of its language.

is_shell_script() { [[ $1 == *.sh ]] || head -n 1 "$1" | grep -qaE '^#!.*\b(ba)?sh$'; }

lint_format() {
  printf '%s\n' "$@" | { grep -E '\.[ch](pp)?$' || true; } | xargs -r -d '\n' clang-format --dry-run --Werror
}

lint_shell() {
  local file scripts=()
  for file; do
    if is_shell_script "$file"; then scripts+=("$file"); fi
  done
  ((${#scripts[@]} == 0)) || shellcheck "${scripts[@]}"
}

# Debian 12 has no ruff, so it comes from conda-forge.
provide_ruff() {
  PATH=$PATH:$PWD/build/unpacked/ruff/bin
  command -v ruff >/dev/null && return
  command -v micromamba >/dev/null &&
    micromamba create -q -y -p "$PWD/build/unpacked/ruff" -c conda-forge --no-deps 'ruff=0.16'
}

# bench/ has settings of its own.
lint_python() {
  [[ " $* " =~ \.pyi?\ |\ bench/ ]] || return 0
  local folders=(bench examples python setup.py)
  if provide_ruff; then
    ruff check --no-cache "${folders[@]}"
    ruff format --no-cache --check "${folders[@]}"
  else
    say "ruff is not installed and micromamba cannot fetch it, so pyflakes stands in"
    install_packages <(echo pyflakes3)
    pyflakes3 "${folders[@]}"
  fi
  env -C bench mypy --cache-dir ../build/mypy
  MYPYPATH=python mypy --cache-dir build/mypy python/verbline setup.py examples/*.py bench/python
}

# A unit is a source file, or a generated file that includes those of one folder.
sources_in_unit() {
  if [[ $1 == */Unity/* ]]; then sed -nE 's/^#include "(.*)"$/\1/p' "$1"; else echo "$1"; fi
}

# Prints the units of the ASan build, which compiles every file, with the largest first.
units_by_size() {
  local unit
  jq -r 'reverse[].file' build/asan/compile_commands.json | while read -r unit; do
    echo "$(sources_in_unit "$unit" | wc -l) $unit"
  done | sort -s -k 1,1nr | cut -d ' ' -f 2-
}

# plan_tidy FOLDER FILE...: prints the fewest units that hold the given sources, each with the file to check in its
# place. For a generated unit that is a copy in FOLDER with only those sources, so that one file is checked quickly.
plan_tidy() {
  local folder=$1 unit source needed copies=0
  local -A unchecked=()
  for source in "${@:2}"; do
    if [[ $source == *.cpp || $source == *.c ]]; then unchecked[$(realpath "$source")]=yes; fi
  done
  while read -r unit; do
    needed=()
    while read -r source; do
      [[ ! ${unchecked[$source]:-} ]] || needed+=("$source")
      unset 'unchecked[$source]'
    done < <(sources_in_unit "$unit")
    ((${#needed[@]})) || continue
    source=$unit
    if [[ $unit == */Unity/* ]]; then
      source=$folder/$((++copies)).cpp
      printf '#include "%s"\n' "${needed[@]}" >"$source"
    fi
    printf '%s\t%s\n' "$unit" "$source"
  done < <(units_by_size)
  ((${#unchecked[@]} == 0)) || die "no target compiles ${!unchecked[*]}"
}

# Headers are checked through the files that include them.
lint_tidy() {
  local folder=$PWD/build/asan/tidy
  compile build/asan verbline_generated_headers >/dev/null
  rm -rf "$folder"
  mkdir "$folder"
  plan_tidy "$folder" "$@" >"$folder/plan.txt"
  jq -nR --slurpfile units build/asan/compile_commands.json '[inputs / "\t" | . as [$unit, $file]
    | last($units[0][] | select(.file == $unit)) | .file = $file | .command |= (split($unit) | join($file))]' \
    "$folder/plan.txt" >"$folder/compile_commands.json"
  cut -f 2 "$folder/plan.txt" | xargs -r -d '\n' -n 1 -P "$JOBS" \
    clang-tidy -p "$folder" --config-file=.clang-tidy --quiet --extra-arg=-fno-caret-diagnostics
}

task_lint() {
  local file files=("$@") linter failed=()
  step "set-up" configure_asan
  if (($# == 0)); then
    while IFS= read -r -d '' file; do
      if [[ -f $file ]]; then files+=("$file"); fi
    done < <(git ls-files -z --cached --others --exclude-standard)
    ((${#files[@]})) || die "git lists no files here; name the files to check"
  fi
  # All run, whichever fails. Each has a subshell, since `set -e` does not hold on the left of ||.
  set +e
  for linter in format shell python tidy; do
    (set -e && step "lint $linter" "lint_$linter" "${files[@]}")
    case $? in 0) ;; *) failed+=("$linter") ;; esac
  done
  ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
}
