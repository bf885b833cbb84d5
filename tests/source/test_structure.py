"""The source follows its layers, and no instruction set's code can leak into another's."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("QFUSE_BUILD", ROOT / "build/release"))

BASE = {"qfuse", "core", "formats", "problem"}
INTERFACE = BASE | {"comm", "exchange", "backend"}
MAY_INCLUDE = {
    "include/qfuse": {"qfuse"},
    "src/formats": {"qfuse", "formats"},
    "src/core": {"qfuse", "formats", "core"},
    "src/problem": BASE,
    "src/comm": BASE | {"comm"},
    "src/exchange": BASE | {"comm", "exchange"},
    "src/backend": INTERFACE,
    "src/cpu": INTERFACE | {"cpu"},
    "src/cuda": INTERFACE | {"cuda"},
    "src/devices": INTERFACE | {"cpu", "cuda", "devices"},
    "src/api": INTERFACE | {"devices", "api"},
    "src/cann": INTERFACE | {"devices", "api", "cann"},
    "python/bindings": BASE | {"cann"},
    "examples": {"qfuse"},
    "tests/reference": {"qfuse"},
}
LAYERS = {"qfuse"} | {folder.name for folder in (ROOT / "src").iterdir() if folder.is_dir()}


def test_every_folder_has_its_place():
    assert {f"src/{layer}" for layer in LAYERS - {"qfuse"}} <= set(MAY_INCLUDE)


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_a_folder_includes_only_the_layers_below_it(folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp", ".cu")]
    # The CANN headers find each other by relative paths.
    files = [path for path in files if not path.is_relative_to(ROOT / "src/cann/include")]
    assert files
    forbidden = (LAYERS | {".."}) - MAY_INCLUDE[folder]
    includes = [(path, first) for path in files for first in re.findall(r'#include ["<]([\w.]+)/', path.read_text())]
    assert [(str(path.relative_to(ROOT)), first) for path, first in includes if first in forbidden] == []


def test_no_header_of_devices_brings_a_back_end_into_the_doors():
    headers = list((ROOT / "src/devices").glob("*.h"))
    assert headers
    assert [path.name for path in headers if re.search(r'#include "(cpu|cuda)/', path.read_text())] == []


def test_each_build_of_the_kernels_defines_functions_only_in_its_own_namespace():
    objects = list(BUILD.glob("src/CMakeFiles/qfuse_kernels_*.dir/**/*.o"))
    assert objects
    strays = []
    for path in objects:
        target = re.search(r"qfuse_kernels_(\w+)\.dir", str(path))[1]
        symbols = subprocess.check_output(["nm", "--demangle", "--defined-only", "--extern-only", path], text=True)
        functions = re.findall(r"^\w+ [TW] (.*)$", symbols, re.MULTILINE)
        strays += [(target, name) for name in functions if f"qfuse::cpu::{target}::" not in name]
    assert strays == []
