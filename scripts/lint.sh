#!/bin/sh
# Runs clang-tidy on all the code that Clang can read, which leaves out the one .cu file.
#
# Usage: scripts/lint.sh BUILD_FOLDER JOBS
set -eu

# One set of kernels over the model of x86 reaches all of that model but the tiles, which a test of its own does.
sed -n 's/^ *"file": "\(.*\)",\{0,1\}$/\1/p' "$1/compile_commands.json" |
  grep -v -e nanobind-static -e kernels_model_avx512 | sort -u |
  xargs -d '\n' -n 1 -P "$2" clang-tidy --quiet -p "$1"

# What that build does not hold.
flags="-std=c++20 -Iinclude -Isrc"
# shellcheck disable=SC2086
printf '%s\n' src/cpu/isa/neon/*.cpp src/cpu/isa/entries_arm.cpp src/cpu/isa/entries_portable.cpp |
  xargs -I '{}' -P "$2" clang-tidy --quiet '{}' -- $flags --target=aarch64-linux-gnu -march=armv8.2-a+dotprod+i8mm \
    -Isrc/cpu/isa/neon -DQFUSE_TARGET=neon -DQFUSE_VECTOR_BYTES=16
# shellcheck disable=SC2086
clang-tidy --quiet tests/install/native/*.cpp -- $flags
clang-tidy --quiet tests/install/cann/*.c -- -Isrc/cann/include
