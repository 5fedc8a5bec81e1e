# shellcheck shell=bash
# The commands of tools/dev that build and run tests.

# Debian's Python, since the packages that the tests need are installed for that one.
WITH_PYTHON=(-DVERBLINE_BUILD_PYTHON=ON -DPython_EXECUTABLE=/usr/bin/python3)

# configure DIRECTORY [CMAKE_ARG...]
configure() {
  local directory=$1 first_time=()
  shift
  if [[ ! -f $directory/CMakeCache.txt ]]; then
    first_time=(-G Ninja)
    if command -v ccache >/dev/null; then first_time+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  fi
  cmake -S . -B "$directory" --log-level=WARNING "${first_time[@]}" "$@" >/dev/null
}

# compile DIRECTORY [TARGET...]
compile() {
  local directory=$1
  shift
  cmake --build "$directory" -j "$JOBS" ${1:+--target "$@"}
}

# set_up_programs [CMAKE_ARG...]: leaves the tests, and the packages that they need, out of a new build/.
set_up_programs() {
  install_packages packages.txt
  [[ -f build/CMakeCache.txt ]] || set -- -DVERBLINE_BUILD_TESTS=OFF "$@"
  configure build "$@"
}

install_test_packages() {
  local lists
  mapfile -t lists < <(find packages.txt bench python tests tools transport -name packages.txt)
  install_packages "${lists[@]}" "$@"
}

# Debian ships promtool only with the Prometheus server, which installing would start.
provide_promtool() {
  command -v promtool >/dev/null && return
  unpack_package prometheus build/unpacked/prometheus
  PATH=$PATH:$PWD/build/unpacked/prometheus/usr/bin
}

# The images are made here, so that no test spends its time limit on a download.
prepare_guests() {
  local driver
  for driver in rxe siw; do
    DRIVER=$driver tools/lab/rxe-vm --prepare 2>&1 ||
      { refresh_package_lists && DRIVER=$driver tools/lab/rxe-vm --prepare; } ||
      say "no $driver guest can be set up, so the tests that need one will fail"
  done
}

set_up_tests() {
  install_test_packages
  provide_promtool
  configure build -DVERBLINE_BUILD_TESTS=ON -DVERBLINE_WERROR=ON "${WITH_PYTHON[@]}"
}

# run_tests DIRECTORY [CTEST_ARG...]: a test that was skipped or disabled fails the run.
run_tests() {
  local directory=$1 report=$PWD/$1/tests.xml
  shift
  ctest --test-dir "$directory" -j "$JOBS" --output-on-failure --no-tests=error --output-junit "$report" "$@"
  if grep -E 'status="(notrun|disabled)"' "$report" >&2; then die "these tests did not run, which is no pass"; fi
}

# Prints the programs and libraries that the tests with a label run. targets_of_tests DIRECTORY LABEL_REGEX
targets_of_tests() {
  ctest --test-dir "$1" -N -V -L "$2" 2>&1 | grep -oE '/(bin|lib)/[[:alnum:]_.-]+' | cut -c 2- | sort -u |
    comm -12 - <(ninja -C "$1" -t targets all | sed 's/: .*//' | sort -u)
}

# compile_for_tests DIRECTORY LABEL_REGEX
compile_for_tests() {
  local targets
  mapfile -t targets < <(targets_of_tests "$@")
  compile "$1" "${targets[@]}"
}

# configure_clang DIRECTORY [CMAKE_ARG...]
configure_clang() {
  configure "$@" -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_CXX_FLAGS_RELEASE='-O1 -gline-tables-only' \
    -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld -DVERBLINE_WERROR=ON -DVERBLINE_WIDE_UNITY=ON
}

configure_asan() {
  install_test_packages .ci/packages.txt
  configure_clang build/asan -DVERBLINE_SANITIZE=address,undefined -DVERBLINE_FUZZ=ON "${WITH_PYTHON[@]}"
}

task_build() {
  step "set-up" set_up_programs
  step "build" compile build
}

# build_and_test [CTEST_ARG...]
build_and_test() {
  step "set-up" set_up_tests
  step "guest images" prepare_guests
  step "build" compile build
  step "tests" run_tests build "$@"
}

task_test() { build_and_test -LE soak "$@"; }

# The simulator runs the whole runtime and the conformance suite, and needs the library compiled only once.
task_check() {
  step "set-up" set_up_tests
  step "build" compile build verbline-sim verbline-sim-scenarios
  step "tests" run_tests build -R '^(sim\.(scenarios|conformance|first_seeds)|product\.includes_respect_the_layers)$'
}

task_soak() {
  step "aarch64 toolchain" provide_aarch64
  step "newest compilers" provide_newest_compilers
  build_and_test -L soak "$@"
}

task_bench() {
  install_packages bench/*packages.txt python/packages.txt tools/lab/packages.txt packages.txt
  set_up_programs "${WITH_PYTHON[@]}"
  step "build" compile build bench/all tools/lab/all
  exec bench/compare "$@"
}

build_asan() {
  step "set-up" configure_asan
  step "build in build/asan" compile_for_tests build/asan 'sanitize|fuzz'
  step "Python package in build/asan" compile build/asan verbline_venv
}

task_asan() {
  build_asan
  UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1} step "tests" run_tests build/asan -L 'sanitize|fuzz' "$@"
}

configure_tsan() {
  local boost=$PWD/build/unpacked/boost-1.81
  install_test_packages .ci/packages.txt
  unpack_package libboost1.81-dev "$boost"
  configure_clang build/tsan -DVERBLINE_SANITIZE=thread -DBUILD_SHARED_LIBS=ON -DBoost_NO_BOOST_CMAKE=ON \
    -DBoost_INCLUDE_DIR="$boost/usr/include"
}

build_tsan() {
  step "set-up" configure_tsan
  step "build in build/tsan" compile_for_tests build/tsan sanitize
}

task_tsan() {
  build_tsan
  TSAN_OPTIONS="suppressions=$PWD/tests/tsan-suppressions.txt ${TSAN_OPTIONS:-}" \
    step "tests" run_tests build/tsan -L sanitize "$@"
}
