#!/bin/bash
# Checks the C++ under the sanitizers. Builds go to build/, and leave the installed package alone.
#
#   check.sh asan [PYTEST_ARG...]     the quick tests of all native code, under AddressSanitizer and UBSan
#   check.sh fuzz SECONDS [NAME...]   each tests/native/fuzz_*.cpp for so long, with libFuzzer and the same two
#   check.sh tsan [NAME...]           each tests/native/race_*.cpp under ThreadSanitizer
#
# PYTHON (.venv/bin/python) is what `make test` sets up. fuzz and tsan need clang and its OpenMP library.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/../.."
PYTHON=$("${PYTHON:-.venv/bin/python}" -c 'import sys; print(sys.executable)')
PATH=$(dirname "$PYTHON"):$PATH
export UBSAN_OPTIONS=print_stacktrace=1 OMP_WAIT_POLICY=passive

# The tests that call native code directly.
NATIVE_TESTS=(tests/native tests/stages tests/actions/{quantizers,families} tests/text/{families,patterns}
  tests/actions/test_{tokenizer,search,sampling}.py tests/text/pretrained tests/analysis/test_occurrences.py
  tests/store/test_damage.py)

configure() {
  local folder=build/$1
  shift
  cmake -S . -B "$folder" -G Ninja --log-level=WARNING -DTOKEXP_WERROR=ON "$@"
}

# Sets `programs` to the given names, or else to all drivers of one kind.
choose_programs() {
  local kind=$1 source
  shift
  programs=("$@")
  if [ $# -eq 0 ]; then
    for source in tests/native/"$kind"_*.cpp; do programs+=("$(basename "$source" .cpp)"); done
  fi
}

asan() {
  configure asan -DCMAKE_CXX_COMPILER=g++ -DTOKEXP_SANITIZE=address,undefined -DSKBUILD=ON \
    -DPython_EXECUTABLE="$PYTHON" -Dpybind11_DIR="$("$PYTHON" -m pybind11 --cmakedir)"
  cmake --build build/asan
  [ $# -gt 0 ] || set -- --numprocesses auto --maxprocesses 8 -m "not slow" "${NATIVE_TESTS[@]}"
  # Python is not built with the sanitizer: its runtime must load first, and Python frees little at exit.
  LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0 \
    TOKEXP_SANITIZED_MODULES=$(echo "$PWD"/build/asan/_native.*.so) PYTHONPATH=$PWD/tests/native/sanitized \
    "$PYTHON" -m pytest -q --capture=sys "$@"
}

fuzz() {
  local seconds=${1:?Say how many seconds each target gets.} program
  shift
  choose_programs fuzz "$@"
  configure fuzz -DCMAKE_CXX_COMPILER=clang++ -DTOKEXP_SANITIZE=fuzzer-no-link,address,undefined -DTOKEXP_DRIVERS=fuzz
  cmake --build build/fuzz --target "${programs[@]}"
  for program in "${programs[@]}"; do
    echo "== $program"
    # libFuzzer learns from every string that the process compares, so the environment is kept from it.
    env -i PATH="$PATH" UBSAN_OPTIONS=$UBSAN_OPTIONS "build/fuzz/$program" -seed=1 -max_total_time="$seconds" \
      -timeout=20 -artifact_prefix="build/fuzz/$program-" 2>"build/fuzz/$program.log" ||
      { tail -n 80 "build/fuzz/$program.log" >&2 && exit 1; }
    grep DONE "build/fuzz/$program.log"
  done
}

tsan() {
  local program
  choose_programs race "$@"
  configure tsan -DCMAKE_CXX_COMPILER=clang++ -DTOKEXP_SANITIZE=thread -DTOKEXP_DRIVERS=race \
    -DCMAKE_REQUIRE_FIND_PACKAGE_OpenMP=ON
  cmake --build build/tsan --target race_planted "${programs[@]}"
  # Archer, which comes with LLVM's OpenMP, tells the sanitizer where teams start and join.
  OMP_TOOL_LIBRARIES=$(clang++ -print-resource-dir)/../../libarcher.so
  export OMP_TOOL_LIBRARIES TSAN_OPTIONS=halt_on_error=1:ignore_noninstrumented_modules=1

  if build/tsan/race_planted unguarded 2>build/tsan/planted.log || ! grep -q "data race" build/tsan/planted.log; then
    cat build/tsan/planted.log >&2
    echo "ThreadSanitizer missed a planted race, so its silence would mean nothing." >&2
    exit 1
  fi
  for program in "${programs[@]}"; do
    echo "== $program"
    "build/tsan/$program"
  done
}

case ${1:-} in
  asan | fuzz | tsan) "$@" ;;
  *) sed -n '2,8s/^# \?//p' tests/native/check.sh >&2 && exit 2 ;;
esac
