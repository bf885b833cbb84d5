#!/bin/sh
# Compiles and links the CUDA library for sm_80 and sm_90a. It fails on any warning, on register spills, and on any
# other use of local memory. It needs nvcc, but no GPU.
#
# Usage: scripts/check_cuda_build.sh BUILD_FOLDER
set -eu

# A folder of its own, so that a build that is already there keeps its settings.
build=${1:?usage: $0 BUILD_FOLDER}/cuda-check

cmake -S "$(dirname "$0")/.." -B "$build" -G Ninja --log-level=WARNING -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON \
  -DQFUSE_CUDA=ON -DCMAKE_CXX_FLAGS=-Werror \
  -DQFUSE_NVCC_FLAGS='--Werror=all-warnings;-Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error'
cmake --build "$build" --target qfuse_cuda
echo "The CUDA library builds for sm_80 and sm_90a without register spills."
