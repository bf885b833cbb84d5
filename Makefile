# The project's commands; README.md describes them. Each installs the system packages that it lacks.

PREFIX ?= $(HOME)/.local
# Further flags for CMake, such as -DQFUSE_CUDA=OFF.
CMAKE_FLAGS ?=
JOBS ?= $(shell nproc)
# The folder that holds oneDNN 3's include/ and lib/.
ONEDNN ?= $(CURDIR)/build/onednn
ROUNDS ?= 9

BUILD := build/release
BIN := $(CURDIR)/.venv/bin
NEED := scripts/install_packages.sh g++ cmake ninja-build
MPI := libopenmpi-dev openmpi-bin
TEST_PACKAGES := $(MPI) ccache nlohmann-json3-dev libgtest-dev librapidcheck-dev python3-dev python3-venv
CONFIGURE := cmake --preset release --log-level=WARNING $(CMAKE_FLAGS)
WITH_TESTS := -DQFUSE_TESTS=ON -DQFUSE_EXAMPLES=ON -DQFUSE_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python \
  -DCMAKE_CXX_COMPILER_LAUNCHER=$(CURDIR)/scripts/ccache.sh
CTEST := ctest --parallel $(JOBS) --output-on-failure --no-tests=error --progress --test-dir
PYTEST := PYTHONPATH=$(CURDIR)/python $(BIN)/python -m pytest -q

export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# Through the environment, the shell takes any name as it is.
export MODEL FILTER PREFIX

# The quickest first, and then the longest.
CHECKS := $(addprefix check-,format python lint tsan arm asan torch install)
.PHONY: demo install test test-build test-slow check check-tools check-cuda $(CHECKS) bench
ifndef SIDE_BY_SIDE
.NOTPARALLEL:
endif

demo:
	@$(NEED) nlohmann-json3-dev
	$(CONFIGURE) -DQFUSE_EXAMPLES=ON
	cmake --build $(BUILD) --target demo
	@$(BUILD)/demo $${MODEL:+"$$MODEL"}

install:
	@$(NEED)
	$(CONFIGURE)
	cmake --build $(BUILD) --target qfuse
	cmake --install $(BUILD) --prefix "$$PREFIX"

# These mark the dependency groups that are installed.
.venv/test .venv/check .venv/bench: pyproject.toml
	@$(NEED) $(TEST_PACKAGES)
	@echo "Installing the Python packages for make $(@F) in .venv"
	python3 -m venv .venv
	$(BIN)/pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --no-compile --group $(@F)
	touch $@

test-build: .venv/test
	@$(NEED) $(TEST_PACKAGES)
	$(CONFIGURE) $(WITH_TESTS)
	cmake --build $(BUILD)

test: test-build
	$(CTEST) $(BUILD)
	@echo "The sets of kernels ran natively, unless modelled:" \
	  $$($(BUILD)/kernel_tests --gtest_list_tests --gtest_filter='Quantize.RoundsEveryTie/*' | sed -n 's|^  .*/\([^ ]*\).*|\1|p')
	$(PYTEST) tests/python tests/source

test-slow: test-build
	cmake --build $(BUILD) --target slow_tests
	$(BUILD)/slow_tests

# Two at a time, since some use only one core. check-cuda goes first, as it changes the build that others use.
check: check-cuda
	$(MAKE) --jobs=2 --output-sync=line SIDE_BY_SIDE=1 JOBS=$$((($(JOBS) + 1) / 2)) $(CHECKS)

check-tools: .venv/check
	@$(NEED) git pkg-config clang clang-format clang-tidy libclang-rt-dev libomp-dev \
	  g++-aarch64-linux-gnu qemu-user

check-format: check-tools
	git ls-files -co --exclude-standard '*.h' '*.c' '*.cpp' '*.cu' | xargs clang-format --dry-run --Werror
	$(BIN)/ruff format --check

check-lint: check-tools
	@# Only the headers, for the benchmarks.
	$(BIN)/pip install --quiet --no-deps onednn-devel
	cmake --preset lint --log-level=WARNING $(WITH_TESTS) -DONEDNN_INCLUDE_DIR=$(CURDIR)/.venv/include -DONEDNN_LIBRARY=dnnl
	scripts/lint.sh build/lint $(JOBS)

check-python: check-tools
	$(BIN)/ruff check
	$(BIN)/mypy

# The stand-in for a GPU is slow.
check-asan: check-tools
	cmake --preset asan --log-level=WARNING
	cmake --build build/asan
	$(CTEST) build/asan --label-exclude gpu_stand_in --exclude-regex 'ARowsBits|ManyChunks'

# Emulation is slow, so this leaves out the portable kernels and the longest tests.
check-arm: check-tools
	cmake --preset arm --log-level=WARNING
	cmake --build build/arm
	$(CTEST) build/arm --tests-regex /neon --exclude-regex 'ARowsBits|ManyBlocks|AcrossTilesAndThreads'

# The two tests that it leaves out would take half of its time.
check-tsan: check-tools
	cmake --preset tsan --log-level=WARNING
	cmake --build build/tsan --target door_tests rank_tests
	$(CTEST) build/tsan --label-regex 'door_tests|rank_tests' --exclude-regex 'ManyChunks|KilledAtAnyPoint'

# Warnings include the CUDA kernels' register spills.
check-cuda: check-tools
	$(CONFIGURE) $(WITH_TESTS) -DCMAKE_COMPILE_WARNING_AS_ERROR=ON
	cmake --build $(BUILD)
	@grep -q '^QFUSE_CUDA:BOOL=ON' $(BUILD)/CMakeCache.txt || echo "SKIPPED: this build has no CUDA back end"

check-torch: check-tools test-build
	$(PYTEST) tests/torch tests/python/test_public_api.py

check-install: check-tools test-build
	$(PYTEST) tests/install

$(ONEDNN)/include/oneapi/dnnl/dnnl.hpp:
	@command -v micromamba >/dev/null || { \
	  echo "The benchmarks need oneDNN 3. Install micromamba, which will then fetch it, or give ONEDNN=FOLDER." >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/build/onednn --channel conda-forge 'onednn>=3'

# llama.cpp is compiled for the CPU at hand, which takes minutes. A build for another CPU would crash or flatter us.
CPU_MARK := .venv/cpu-$(firstword $(shell grep -m1 -E '^(flags|Features)' /proc/cpuinfo | cksum))
$(CPU_MARK):
	mkdir -p .venv && rm -f .venv/cpu-*
	if [ -x $(BIN)/pip ]; then $(BIN)/pip uninstall --quiet --yes llama-cpp-python; fi
	touch $@

.venv/bench: $(CPU_MARK)
.venv/bench: export CMAKE_ARGS := -DGGML_NATIVE=ON -DLLAVA_BUILD=OFF
.venv/bench: export PIP_NO_BINARY := llama-cpp-python
.venv/bench: export PIP_NO_CACHE_DIR := 1

bench: $(ONEDNN)/include/oneapi/dnnl/dnnl.hpp .venv/bench
	@$(NEED) $(MPI) nlohmann-json3-dev iproute2 python3-dev
	$(CONFIGURE) -DQFUSE_BENCH=ON -DONEDNN_INCLUDE_DIR=$(ONEDNN)/include -DONEDNN_LIBRARY=$(ONEDNN)/lib/libdnnl.so \
	  -DQFUSE_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python
	cmake --build $(BUILD) --target bench_kernels bench_ranks _native
	PYTHONPATH=$(CURDIR)/python $(BIN)/python bench/run.py $(BUILD) --rounds $(ROUNDS) --filter "$$FILTER"
