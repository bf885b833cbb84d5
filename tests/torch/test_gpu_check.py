"""Keeps the checks that are meant for a GPU working without one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
STAND_IN = Path(os.environ.get("QFUSE_BUILD", ROOT / "build/release")) / "stand_in"


@pytest.mark.skipif(not STAND_IN.exists(), reason="this build has no CUDA back end")
def test_the_operators_agree_with_the_cpu_on_the_stand_in():
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", ROOT / "tests/cuda/python/test_gpu_operators.py"]
    subprocess.run(command, env=os.environ | {"QFUSE_TEST_GPU": "sm_90", "LD_LIBRARY_PATH": str(STAND_IN)}, check=True)
