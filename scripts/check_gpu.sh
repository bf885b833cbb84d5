#!/bin/sh
# Checks the CUDA back end on a machine with a GPU: builds it, runs the operators' tests on it, runs some again under
# compute-sanitizer, and times it. It uses no network. It needs CMake, Ninja, GoogleTest, RapidCheck and CUDA 13.
#
# Usage: scripts/check_gpu.sh [BUILD_FOLDER]
set -eu

source=$(dirname "$0")/..
build=${1:-$source/build/gpu}
logs=$build/logs
results=
status=0

# step NAME COMMAND... keeps the command's output in a log, and adds a line to the results.
step() {
  name=$1
  shift
  echo "== $name"
  if "$@" >"$logs/$name.log" 2>&1; then
    outcome=passed
  else
    outcome="FAILED, see $logs/$name.log"
    status=1
    tail -n 20 "$logs/$name.log"
  fi
  results="$results$(printf '| %-10s | %s |' "$name" "$outcome")
"
}

cmake -S "$source" -B "$build" -G Ninja --log-level=WARNING -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON \
  -DQFUSE_CUDA=ON -DQFUSE_TESTS=ON
cmake --build "$build"
mkdir -p "$logs"

export QFUSE_TEST_GPU=real
# ctest would count the tests as skipped.
if ! "$build/door_tests" --gtest_brief=1 --gtest_filter='OnGpuRuntime.DevicesAreDealtOut*'; then
  echo "The CUDA back end does not start on this machine." >&2
  exit 1
fi

step tests ctest --test-dir "$build" --label-regex '^gpu$' --parallel 3 --output-on-failure

# sanitize TOOL FILTER
sanitize() {
  step "$1" timeout 120 compute-sanitizer --tool "$1" --error-exitcode 1 "$build/kernel_tests" \
    --gtest_brief=1 --gtest_filter="$2"
}
norms='Norm.GivesEvery*:Norm.TheSum*:Norm.Aligned*'
sanitize memcheck "$norms:Quantize.TakesHuge*:Product.IsExactAtOdd*:Product.Extreme*:Codec.EveryExchangeTakes*"
sanitize racecheck "$norms:Quantize.TakesHuge*"
sanitize synccheck "$norms:Quantize.TakesHuge*:Codec.EveryExchangeTakes*"

step speed "$build/bench_cuda" --gtest_brief=1

echo
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader || true
printf '%s\n' "$results"
echo "| case                     |       qfuse | yardstick     |        time | ratio | target       |"
grep '^|' "$logs/speed.log" || true
exit $status
