"""The examples and the README's program run, and the demo refuses bad checkpoints."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("QFUSE_BUILD", ROOT / "build/release"))


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def errors_in(output):
    return [float(number) for number in re.findall(r"([0-9.]+)%", output)]


@pytest.mark.parametrize(
    "command", [[BUILD / "example_layer"], [BUILD / "example_cann"], [sys.executable, ROOT / "examples/layer.py"]]
)
def test_an_example_gives_its_result(command):
    result = run(*command)
    assert result.returncode == 0, result.stderr
    assert re.search(r"got (\S+), expected \1\n", result.stdout), result.stdout


def test_the_cann_mlp_is_near_floats():
    result = run(BUILD / "example_cann_mlp")
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(re.findall(r"(int8|MXFP8), rank \d: [1-9]\.\d% from floats", result.stdout)) == 4


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/fused_calls.md"])
def test_the_programs_on_a_page_run(page):
    programs = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert programs
    exec("\n".join(programs), {})


def checkpoint(**changes):
    shapes = {
        "wte.weight": (300, 256),
        "h.0.ln_2.weight": (256,),
        "h.0.ln_2.bias": (256,),
        "h.0.mlp.c_fc.weight": (256, 96),
    } | changes
    header, data = {}, b""
    for name, shape in shapes.items():
        if shape is not None:
            values = np.random.default_rng(len(data)).standard_normal(shape, np.float32).tobytes()
            header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
            data += values
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def test_the_demo_is_accurate_on_a_checkpoint(tmp_path):
    (tmp_path / "model").write_bytes(checkpoint())
    output = run(BUILD / "demo", tmp_path / "model").stdout
    assert output.count("the same") == 2
    errors = errors_in(output)
    assert len(errors) == 11
    assert 0 < errors[0] < 2
    assert max(errors) < 20


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (checkpoint()[:-1], "truncated"),
        (checkpoint()[:40], "truncated"),
        (b"", "not a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not a safetensors file"),
        (b"\x02\0\0\0\0\0\0\0{x", "not a safetensors file"),
        (checkpoint(**{"wte.weight": None}), "no tensor wte.weight"),
        (checkpoint(**{"h.0.ln_2.bias": (255,)}), "shapes"),
        (checkpoint().replace(b"F32", b"F16", 1), "F16"),
        (None, "cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_demo_names_what_is_wrong_with_a_file(tmp_path, content, words):
    if content is not None:
        (tmp_path / "model").write_bytes(content)
    result = run(BUILD / "demo", tmp_path / "model")
    assert result.returncode == 1
    assert words in result.stderr
