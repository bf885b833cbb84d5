"""pip installs the last commit, from a wheel and from a git URL, into fresh virtual environments."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def sources(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pip")
    commit = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
    url = f"qfuse @ git+{ROOT.as_uri()}@{commit}"
    # pip keeps a wheel that it built from a full commit id, so with one cache the library is compiled only once.
    cache = ("--cache-dir", folder / "cache")
    quick = "-DQFUSE_CUDA=OFF -DQFUSE_PORTABLE_ONLY=ON"
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", *cache, "-w", folder, url, CMAKE_ARGS=quick)
    return {"wheel": (*cache, *folder.glob("qfuse-*.whl")), "git": (*cache, url)}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_package_installs_and_runs_both_operators(run, sources, source, tmp_path):
    python = tmp_path / "bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *sources[source])

    assert run(python, ROOT / "examples/layer.py") == "got 128.0, expected 128.0\n"
    version = run(python, "-c", "from importlib.metadata import version; print(version('qfuse'))").strip()
    info = run(tmp_path / "bin/qfuse", "info")
    assert version in info
    assert "mpi" in info
