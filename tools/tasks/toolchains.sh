# shellcheck shell=bash
# Fetches the compilers and libraries that the soaks in tests/toolchains build with.

# arm64_apt ARG...: apt-get with package lists of its own, so that the machine gains no foreign architecture.
arm64_apt() {
  local state=$PWD/build/unpacked/arm64-apt
  mkdir -p "$state"/{lists,archives}/partial
  touch "$state/status"
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
    -o Dir::State::Lists="$state/lists" -o Dir::State::status="$state/status" -o Dir::Cache="$state" "$@"
}

provide_aarch64() {
  local root=$PWD/build/unpacked/arm64 libraries package
  install_packages tests/toolchains/cross-packages.txt
  [[ $root -nt tests/toolchains/arm64-packages.txt ]] && return
  say "unpacking arm64 libraries into $root"
  mapfile -t libraries <tests/toolchains/arm64-packages.txt
  rm -rf "$root" "$root.new"
  arm64_apt update || true
  arm64_apt install -y --download-only --no-install-recommends "${libraries[@]}"
  for package in build/unpacked/arm64-apt/archives/*.deb; do dpkg-deb -x "$package" "$root.new"; done
  arm64_apt clean
  # Absolute links would lead to this machine's own files.
  find "$root.new" -type l -lname '/*' -printf '%l\n%p\n' | while read -r target && read -r link; do
    ln -sfnr "$root.new$target" "$link"
  done
  mv "$root.new" "$root"
}

# No version is named, so each run moves to the newest.
provide_newest_compilers() {
  local prefix=$PWD/build/unpacked/newest action=create
  if ! command -v micromamba >/dev/null; then
    say "micromamba is not installed, so the tests of the newest compilers will fail"
    return
  fi
  if [[ -d $prefix/conda-meta ]]; then action=update; fi
  micromamba "$action" -q -y -p "$prefix" -c conda-forge --override-channels -f tests/toolchains/conda-packages.txt
}
