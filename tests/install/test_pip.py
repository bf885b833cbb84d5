"""pip installs the last commit, from a wheel and from a git URL, into fresh virtual environments."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import BUILD, ROOT


@pytest.fixture(scope="module")
def sources(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pip")
    commit = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
    url = f"qfuse @ git+{ROOT.as_uri()}@{commit}"
    # pip keeps a wheel that it built from a full commit id, so with one cache the library is compiled only once.
    cache = ("--cache-dir", folder / "cache")
    # The wheel has all that a user's would. With the checkout's flags and folders, ccache has its objects already.
    same_flags = {
        "CMAKE_ARGS": "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON",
        "CMAKE_CXX_COMPILER_LAUNCHER": str(ROOT / "scripts/ccache.sh"),
        "CXX": os.environ.get("CXX", "c++"),  # pip's build would say g++, which ccache takes for another compiler.
        "SKBUILD_BUILD_DIR": "build/wheel",
    }
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", *cache, "-w", folder, url, **same_flags)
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
    assert info == run(sys.executable, "-m", "qfuse", "info", PYTHONPATH=str(ROOT / "python"))


def test_the_wheel_has_every_library_that_the_checkout_builds(sources):
    names = {Path(name).name for name in zipfile.ZipFile(sources["wheel"][-1]).namelist()}
    assert {path.name for path in BUILD.glob("libqfuse*.so")} == {name for name in names if name.startswith("lib")}
