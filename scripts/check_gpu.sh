#!/bin/bash
# Checks the CUDA back end on a machine with a GPU. It uses no network. docs/cuda.md says what each stage needs.
set -euo pipefail

usage() {
  cat >&2 <<END
Usage: scripts/check_gpu.sh [--logs FOLDER] [--rehearse] [STAGE...]

  operators   every operator, scheme and exchange on CUDA tensors, against the CPU; streams and graphs
  model       tiny converted models
  speed       beside torch._scaled_mm, torch._int_mm, bf16 and a device copy
  sanitizers  the kernels under compute-sanitizer
  native      the C++ and CANN tests; needs GoogleTest and RapidCheck, and runs only if named

Each stage builds what it needs, and is stopped after $limit seconds. --rehearse puts the CPU in the GPU's place.
END
  exit 2
}

limit=470
root=$(cd "$(dirname "$0")/.." && pwd)
build=$root/build/gpu
logs=$build/logs
python=${PYTHON:-python3}
tests=$root/tests/cuda/python
export QFUSE_TEST_GPU=real

stages=()
while (($#)); do
  case $1 in
    --logs) (($# > 1)) || usage; logs=$2; shift ;;
    --rehearse) QFUSE_TEST_GPU= ;;
    operators | model | speed | sanitizers | native) stages+=("$1") ;;
    *) usage ;;
  esac
  shift
done
((${#stages[@]})) || stages=(operators model speed sanitizers)

# Runs a command in what is left of the stage's time.
timed() { timeout --foreground --kill-after=5 $((deadline > SECONDS ? deadline - SECONDS : 1)) "$@"; }

# Only what has changed since the last stage is compiled.
build_package() {
  timed "$python" -m pip install --verbose --no-index --no-build-isolation --no-deps --no-compile --upgrade \
    --target "$build/site" --config-settings=build-dir="$build" --config-settings=cmake.define.QFUSE_CUDA=ON \
    --config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_MPI=ON "$root"
}

pytest=("$python" -m pytest --verbose --tb=short -p no:cacheprovider)

stage_operators() {
  build_package
  timed "${pytest[@]}" "$tests/test_gpu_operators.py" "$tests/test_gpu_streams.py"
}

stage_model() {
  build_package
  timed "${pytest[@]}" "$tests/test_gpu_models.py"
}

stage_speed() {
  build_package
  timed "$python" "$root/bench/cuda/speed.py" --device "$([[ $QFUSE_TEST_GPU ]] && echo cuda || echo cpu)"
}

stage_sanitizers() {
  local tool failed=0 sanitizer=()
  build_package
  for tool in memcheck racecheck synccheck; do
    if [[ $QFUSE_TEST_GPU ]]; then
      # Only our own kernels, as cuBLAS's give false reports; and no failed API calls, which libraries use as probes.
      sanitizer=(compute-sanitizer --tool "$tool" --kernel-name kns=qfuse --report-api-errors no --error-exitcode 1)
    fi
    # Without PyTorch's pool each tensor is an allocation of its own, whose ends memcheck knows.
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 timed "${sanitizer[@]}" "${pytest[@]}" -m sanitized \
      "$tests/test_gpu_operators.py" || failed=1
  done
  ((failed == 0)) || echo 'If the sanitizer says "Device not supported", this machine cannot run the stage.'
  return $failed
}

stage_native() {
  timed cmake -S "$root" -B "$build-native" -G Ninja -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON -DQFUSE_CUDA=ON -DQFUSE_TESTS=ON
  timed cmake --build "$build-native" --target kernel_tests door_tests rank_tests
  [[ $QFUSE_TEST_GPU ]] || return 0
  # Without a GPU this fails, where ctest would count the tests as skipped.
  timed "$build-native/door_tests" --gtest_filter='OnGpuRuntime.DevicesAreDealtOut*'
  timed ctest --test-dir "$build-native" --label-regex '^gpu$' --parallel 3 --verbose
}

export PYTHONPATH=$build/site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1
mkdir -p -- "$logs"
summary=
status=0
for stage in "${stages[@]}"; do
  start=$SECONDS
  deadline=$((start + limit))
  # Not as the condition of an `if`, where a stage would go on after a failure.
  set +e
  (
    set -e
    echo "== $stage"
    nvidia-smi --query-gpu=name,driver_version --format=csv,noheader || echo "nvidia-smi finds no GPU"
    "stage_$stage"
  ) 2>&1 | tee -- "$logs/$stage.log"
  code=$?
  set -e
  if ((code == 0)); then
    outcome=$([[ $QFUSE_TEST_GPU ]] && echo passed || echo "rehearsed, without a GPU")
  else
    outcome="$( ((SECONDS >= deadline)) && echo "OUT OF TIME" || echo FAILED), see $logs/$stage.log"
    status=1
  fi
  summary+=$(printf '%-11s %3d s  %s' "$stage" $((SECONDS - start)) "$outcome")$'\n'
done
printf '\n%s' "$summary"
exit $status
