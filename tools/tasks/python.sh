# shellcheck shell=bash
# The commands of tools/dev that need environments from conda-forge.

# provide_environment FOLDER PACKAGE...
provide_environment() {
  local wanted=${*:2}
  [[ -f $1/wanted.txt && $(<"$1/wanted.txt") == "$wanted" ]] && return
  command -v micromamba >/dev/null || die "this needs micromamba, to fetch $2 and others from conda-forge"
  rm -rf "$1"
  micromamba create -q -y -p "$1" -c conda-forge --override-channels "${@:2}"
  echo "$wanted" >"$1/wanted.txt"
}

# An old glibc lets the wheel load on most hosts. All else but rdma-core is compiled or linked in.
build_wheel() {
  local prefix=$1 work=$2 library
  local settings=(-GNinja "-DCMAKE_PREFIX_PATH=$prefix" -DVERBLINE_SPDLOG_HEADER_ONLY=ON -DOPENSSL_USE_STATIC_LIBS=ON)
  for library in ssl crypto; do settings+=("-DOPENSSL_${library^^}_LIBRARY=$prefix/lib/lib$library.a"); done
  rm -rf "$work/plain"
  PATH=$prefix/bin:$PATH CXX=$prefix/bin/$(uname -m)-conda-linux-gnu-g++ CMAKE_ARGS="${settings[*]}" \
    LDFLAGS="-static-libstdc++ -s -Wl,--as-needed" VERBLINE_WHEEL_WORK=$work \
    python -m pip wheel -q --no-build-isolation --no-deps --no-index -w "$work/plain" .
  PATH=$prefix/bin:$PATH patch_and_check "$work"/plain/*.whl
}

# The compiler writes its own folder into the extension's search path. auditwheel would bundle any library that
# manylinux does not allow, so one that it has bundled is a failure.
patch_and_check() {
  local unpacked wheel
  unpacked=$(dirname "$1")/unpacked
  python -m wheel unpack -d "$unpacked" "$1" >/dev/null
  patchelf --remove-rpath "$unpacked"/*/verbline/_native*.so
  python -m wheel pack -d "$(dirname "$1")" "$unpacked"/* >/dev/null
  auditwheel repair --only-plat --plat "manylinux_2_28_$(uname -m)" -w "$unpacked/checked" "$1" 2>"$unpacked/log" ||
    die "$(cat "$unpacked/log")"
  wheel=$(echo "$unpacked"/checked/*.whl)
  if python -m zipfile -l "$wheel" | grep '\.libs/.'; then die "the wheel needs more than manylinux allows"; fi
  install -D -m 644 -t build/wheels "$wheel"
  say "made build/wheels/${wheel##*/}"
}

task_wheel() {
  local version=${1:-3.11} platform=linux-64
  [[ $(uname -m) == x86_64 ]] || platform=linux-$(uname -m)
  local prefix=$PWD/build/unpacked/wheel-$version
  step "toolchain" provide_environment "$prefix" "python=$version" "gxx_impl_$platform=13" "sysroot_$platform=2.28" \
    auditwheel cmake libboost-headers libopenssl-static ninja patchelf pip pybind11 rdma-core setuptools spdlog wheel
  step "wheel" build_wheel "$prefix" "$PWD/build/wheel-$version"
}

# Installs the package beside PyTorch as a user would, in the active environment and with the system's compiler.
provide_torch() {
  TORCH=$PWD/build/unpacked/torch
  install_packages packages.txt
  provide_environment "$TORCH" "pytorch-cpu>=2.14" numpy pip psutil pybind11 pytest pytest-timeout setuptools wheel
  # pip clones a URL into a new folder each time, so only the checkout's build can be kept.
  local kept=()
  (($# > 0)) || kept=("VERBLINE_WHEEL_WORK=$PWD/build/wheel-torch")
  env "${kept[@]}" micromamba run -p "$TORCH" \
    pip install -q --no-index --no-build-isolation --force-reinstall --no-deps "${1:-.}"
}

task_torch() {
  step "PyTorch and the package" provide_torch
  step "tests" "$TORCH/bin/python" -B -m pytest -q python/tests/torch "$@"
}
