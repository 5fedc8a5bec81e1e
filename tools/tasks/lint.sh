# shellcheck shell=bash
# tools/dev lint. Each linter is given every file, and picks those of its language.

is_shell_script() { [[ $1 == *.sh ]] || head -n 1 "$1" | grep -qaE '^#!.*\b(ba)?sh$'; }

lint_format() {
  printf '%s\n' "$@" | { grep -E '\.[ch]pp$' || true; } | xargs -r -d '\n' clang-format --dry-run --Werror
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

# All our Python is under bench/, whose pyproject.toml names the files.
lint_python() {
  [[ " $* " == *" bench/"* ]] || return 0
  if provide_ruff; then
    ruff check --no-cache bench
    ruff format --no-cache --check bench
  else
    say "ruff is not installed and micromamba cannot fetch it, so pyflakes stands in"
    install_packages <(echo pyflakes3)
    pyflakes3 bench
  fi
  env -C bench mypy --cache-dir ../build/mypy
}

# A unit is a source file, or a generated file that includes those of one folder.
sources_in_unit() {
  if [[ $1 == */Unity/* ]]; then sed -nE 's/^#include "(.*)"$/\1/p' "$1"; else echo "$1"; fi
}

# Prints the fewest units of the ASan build, which compiles every file, that hold the given sources.
units_holding() {
  local unit source needed
  local -A unchecked=()
  for source; do
    if [[ $source == *.cpp ]]; then unchecked[$(realpath "$source")]=yes; fi
  done
  while read -r unit; do
    needed=
    while read -r source; do
      needed+=${unchecked[$source]:-}
      unset 'unchecked[$source]'
    done < <(sources_in_unit "$unit")
    if [[ $needed ]]; then echo "$unit"; fi
  done < <(jq -r 'reverse[].file' build/asan/compile_commands.json)
  ((${#unchecked[@]} == 0)) || die "no target compiles ${!unchecked[*]}"
}

# Headers are checked through the files that include them.
lint_tidy() {
  compile build/asan verbline_generated_headers >/dev/null
  units_holding "$@" >build/asan/tidy-units.txt
  xargs -r -a build/asan/tidy-units.txt -d '\n' -n 1 -P "$JOBS" \
    clang-tidy -p build/asan --config-file=.clang-tidy --quiet --extra-arg=-fno-caret-diagnostics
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
