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

# Headers are checked through the files that include them. The flags are those of the ASan build, which has
# every file; one that is compiled for two targets is checked once, with its invariants.
lint_tidy() {
  mkdir -p build/tidy
  jq 'group_by(.file) | map(last)' build/asan/compile_commands.json >build/tidy/compile_commands.json
  compile build/asan verbline_generated_headers >/dev/null
  printf '%s\n' "$@" | { grep -E '\.cpp$' || true; } |
    xargs -r -d '\n' -n 1 -P "$JOBS" clang-tidy -p build/tidy --quiet --extra-arg=-fno-caret-diagnostics
}

task_lint() {
  local file files=("$@")
  step "set-up" configure_asan
  if (($# == 0)); then
    while IFS= read -r -d '' file; do
      if [[ -f $file ]]; then files+=("$file"); fi
    done < <(git ls-files -z --cached --others --exclude-standard)
    ((${#files[@]})) || die "git lists no files here; name the files to check"
  fi
  step "clang-format" lint_format "${files[@]}"
  step "shellcheck" lint_shell "${files[@]}"
  step "clang-tidy" lint_tidy "${files[@]}"
}
