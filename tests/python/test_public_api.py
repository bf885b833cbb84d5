"""What has been released. Later versions may add to the lists and the programs, and must keep what is there."""

import dataclasses
import importlib
import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import qfuse
from qfuse._cli import main


def parameters_of(function):
    signature = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for name, one in signature.parameters.items() if name != "self"]
    return signature.replace(parameters=bare, return_annotation=signature.empty)


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "qfuse"


def describe(name, thing):
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        yield f"{name}{parameters_of(thing)}"
    elif inspect.isclass(thing) and issubclass(thing, Exception):
        yield f"{name}: {', '.join(base.__name__ for base in thing.__bases__)}"
    elif inspect.isclass(thing):
        yield f"{name}{parameters_of(thing)}"
        if not dataclasses.is_dataclass(thing) and not issubclass(thing, tuple):
            members = {member for base in filter(is_ours, thing.__mro__) for member in vars(base)}
            for member in sorted(member for member in members if not member.startswith("_")):
                yield from describe(f"{name}.{member}", getattr(thing, member))
    elif hasattr(thing, "default"):
        yield str(thing.default._schema).partition("::")[2]
    else:
        yield name


@pytest.mark.parametrize("name", ["qfuse", "qfuse.torch", "qfuse.torch.npu"])
def test_the_names_and_signatures_are_those_listed(name):
    if name != "qfuse":
        pytest.importorskip("torch")
    module = importlib.import_module(name)
    found = [line for public in module.__all__ for line in describe(public, getattr(module, public))]
    assert found == (Path(__file__).parent / "public_api" / f"{name}.txt").read_text().splitlines()


def test_the_commands_flags_are_those_listed(capsys):
    found = []
    for command in ("generate", "quantize", "eval"):
        with pytest.raises(SystemExit):
            main([command, "--help"])
        found += [f"{command} {flag}" for flag in re.findall(r"^  (--[a-z-]+)", capsys.readouterr().out, re.MULTILINE)]
    assert found == (Path(__file__).parent / "public_api/flags.txt").read_text().splitlines()


def test_a_program_for_the_first_release_runs():
    x, gamma = np.tile(np.float32([1, -1]), (4, 64)), np.ones(128, np.float32)
    w, bias = np.tile(np.float32([1, 0]), (8, 64)), np.ones(8, np.float32)
    assert {"version", "instruction_set", "threads", "transports", "backends"} <= set(qfuse.info())

    for scheme in ("int8", "fp8_e4m3", "fp8_e5m2", "hif8", "fp8_block", "mxfp8", "mxfp4"):
        q, total = qfuse.add_norm_quant(x, gamma, residual=x, scheme=scheme, norm="rms", epsilon=1e-30)
        np.testing.assert_array_equal(total, 2 * x)
        y = qfuse.linear(q, qfuse.quantize(w, scheme).pack(), bias=bias, dtype="float16")
        np.testing.assert_array_equal(y, np.full((4, 8), 65, np.float16), strict=True)

    codes, _ = qfuse.add_norm_quant_static(x, gamma, scales=np.float32([0.5]), norm="layer")
    tokens = qfuse.Quantized(codes, np.float32([0.5]), "tensor")
    weight = qfuse.Quantized(w.astype(np.int8), np.ones(8, np.float32), "row")

    def rank(comm):
        partial = qfuse.linear(tokens, weight)
        scales, clipping = qfuse.calibrate(partial, comm=comm)
        assert (clipping.partials, clipping.clipped_partials, clipping.sums, clipping.clipped_sums) == (64, 0, 32, 0)
        return [
            qfuse.all_reduce(partial, comm),
            qfuse.linear(tokens, weight, comm=comm, exchange="fp8"),
            qfuse.linear(tokens, weight, comm=comm, exchange="int8", exchange_scales=scales),
        ]

    np.testing.assert_allclose(qfuse.run_ranks(rank, 2), np.full((2, 3, 4, 8), 128), rtol=1e-6)


def test_a_program_for_the_second_release_runs():
    x, w, gamma = np.ones((3, 128), np.float32), np.full((256, 128), 0.125, np.float32), np.full(256, 3, np.float32)
    assert "int4" in qfuse.info()["matmul_kernels"]
    assert "placement" in qfuse.info()
    np.testing.assert_array_equal(qfuse.quantize(x, "int8", largest=64).codes, 64)

    for scheme, rotate in (("int4", False), ("int8_group", False), ("mxfp8_ceil", False), ("int8", True)):
        q, _ = qfuse.add_norm_quant(x, x[0], scheme=scheme, norm="rms", rotate=rotate)
        weight = qfuse.quantize(w, scheme, rotate=rotate).pack()
        inner = qfuse.linear_act_quant(q, weight, "swiglu", "int8", np.full(256, 4, np.float32), rotate=rotate)
        assert inner.rotated == rotate
        np.testing.assert_allclose(inner.dequantize(), np.full((3, 128), 400), rtol=0.06)

    def rank(comm):
        tokens, weight = qfuse.quantize(x, "int8"), qfuse.quantize(w, "int8")
        residual = np.full((3, 256), 10, np.float32)[qfuse.own_rows(3, comm)]
        q, total = qfuse.linear_add_norm_quant(tokens, weight, gamma, residual=residual, comm=comm, split_rows=True)
        np.testing.assert_allclose(q.dequantize(), np.full((3, 256), 3), rtol=1e-5)
        return total

    np.testing.assert_allclose(np.concatenate(qfuse.run_ranks(rank, 2)), np.full((3, 256), 42), rtol=1e-5)


def test_a_pickle_holds_no_private_name():
    q = qfuse.quantize(np.ones((2, 32), np.float16), "mxfp4")
    saved = pickle.dumps([q, qfuse.ExchangeScales(q.scales, q.scales), qfuse.Clipping(1, 0, 1, 0)])
    assert b"qfuse._" not in saved
    np.testing.assert_array_equal(pickle.loads(saved)[0].dequantize(), q.dequantize(), strict=True)
