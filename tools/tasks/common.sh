# shellcheck shell=bash
# What all of tools/dev's commands share: messages, timing and Debian packages.

JOBS=${JOBS:-$(nproc)}

say() { echo "== $*" >&2; }
die() { echo "tools/dev: $*" >&2 && exit 1; }

# step TITLE COMMAND...: runs COMMAND and says how long it took. A failure ends the script.
step() {
  local title=$1 began=$SECONDS
  shift
  say "$title"
  "$@"
  say "$title: $((SECONDS - began)) s"
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    echo "tools/dev: there is no sudo here; as root, run: $*" >&2
    return 1
  fi
}

is_installed() {
  # Any Boost will do, and Debian's versions of it exclude each other.
  [[ $1 == libboost-dev && -f /usr/include/boost/version.hpp ]] ||
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed* ]]
}

# Once a run. One stale source must not stop it: what cannot be had fails later, by name.
refresh_package_lists() {
  [[ ${package_lists_are_fresh:-} ]] || as_root apt-get -qq update || true
  package_lists_are_fresh=yes
}

# install_packages LIST...: installs what is missing of the packages that these files name.
install_packages() {
  local package missing=()
  if ! command -v apt-get >/dev/null; then
    say "this is not Debian, so nothing is installed; the packages needed are named in: $*"
    return
  fi
  while read -r package; do
    is_installed "$package" || missing+=("$package")
  done < <(sed -E 's/#.*//; /^\s*$/d' "$@" | sort -u)
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  refresh_package_lists
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-remove \
    -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null
}

# unpack_package PACKAGE DIRECTORY: gets a package's files without installing it, or starting its services.
unpack_package() {
  local package=$1 directory=$2
  [[ -d $directory ]] && return
  say "unpacking $package into $directory"
  rm -rf "$directory.new"
  mkdir -p "$directory.new"
  download_package "$package" "$directory.new" 2>/dev/null ||
    { refresh_package_lists && download_package "$package" "$directory.new"; }
  dpkg-deb -x "$directory.new"/*.deb "$directory.new"
  rm "$directory.new"/*.deb
  mv "$directory.new" "$directory"
}

download_package() (cd "$2" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$1")
