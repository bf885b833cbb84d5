import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("QFUSE_BUILD", ROOT / "build/release"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a command outside the checkout, with nothing that points into it, and gives its output."""
    outside = tmp_path_factory.mktemp("outside")
    clean = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}

    def run(*command, **environment):
        done = subprocess.run(command, cwd=outside, env=clean | environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module")
def prefix(run, tmp_path_factory):
    """An installed tree that has since been moved."""
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")
