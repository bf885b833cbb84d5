import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from oracle import BF16, TYPES, assert_product, normalize, values, wide

import qfuse


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("scheme", qfuse.SCHEMES)
@pytest.mark.parametrize("norm", ["layer", "rms"])
def test_a_layer_runs_in_each_scheme(scheme, norm):
    x, residual = normal(2, 2, 3, 200, dtype=BF16)
    gamma, beta = normal(2, 200, dtype=BF16)
    weight = qfuse.quantize(normal(130, 200), scheme)
    q, total = qfuse.add_norm_quant(x, gamma, beta, residual=residual, scheme=scheme, norm=norm)
    np.testing.assert_array_equal(total, x + residual)
    exact = normalize(wide(x) + wide(residual), wide(gamma), wide(beta), rms=norm == "rms")
    apart = qfuse.quantize(exact.astype(np.float32), "int8" if scheme == "int4" else scheme, granularity=q.granularity)
    assert np.isclose(values(q), values(apart), rtol=1e-5).mean() > 0.99
    y = qfuse.linear(q, weight)
    assert y.dtype == BF16
    assert_product(y, values(q), values(weight))
    np.testing.assert_array_equal(qfuse.linear(q, weight.pack()), y)


def test_static_scales_give_codes():
    x, gamma = np.float32([[3, 5]]), np.float32([1, 2])
    codes, total = qfuse.add_norm_quant_static(x, gamma, scales=np.float32([0.1]), zero_points=np.float32([7]))
    assert codes.tolist() == [[-3, 27]]
    assert total is x


def test_the_output_may_be_the_residual():
    x, weight = qfuse.quantize(normal(3, 8), "int8"), qfuse.quantize(normal(5, 8), "int8")
    bias, residual = normal(5), normal(3, 5)
    expected = qfuse.linear(x, weight) + bias + residual
    assert qfuse.linear(x, weight, bias=bias, residual=residual, out=residual) is residual
    np.testing.assert_array_equal(residual, expected)


def check_wrapped(weight, codes, x):
    """The weight is right, and is the checkpoint's own memory."""
    assert np.shares_memory(weight.codes, codes)
    for _ in range(2):
        assert_product(
            qfuse.linear(x, weight, dtype="float32"),
            values(x) if isinstance(x, qfuse.Quantized) else wide(x),
            values(weight),
        )
        codes[0] = codes[1]


def test_deepseeks_block_fp8_layout():
    codes, scale_inv = normal(300, 576).astype(TYPES["e4m3"]), abs(normal(3, 5))
    x = qfuse.quantize(normal(7, 576), "fp8_block", granularity="block_1x128")
    check_wrapped(qfuse.Quantized(codes, scale_inv, "block_128x128"), codes, x)


def test_compressed_tensors_w8a8_layout():
    codes, weight_scale = (normal(50, 96) * 30).astype(np.int8), abs(normal(50, 1, dtype=BF16))
    for granularity in ["row", "tensor"]:
        check_wrapped(
            qfuse.Quantized(codes, weight_scale, "row"),
            codes,
            qfuse.quantize(normal(7, 96), "int8", granularity=granularity),
        )


def test_gpt_oss_mxfp4_layout():
    random = np.random.default_rng(1)
    blocks = random.integers(0, 256, (4, 70, 90, 16), np.uint8)
    scales = random.integers(118, 130, (4, 70, 90), np.uint8)
    weight = qfuse.Quantized(blocks[2].reshape(70, -1), scales[2], "mx", code_type="e2m1")
    assert weight.shape == (70, 2880)
    for x in [normal(3, 2880, dtype=BF16), qfuse.quantize(normal(3, 2880), "mxfp8")]:
        check_wrapped(weight, blocks[2], x)


@pytest.mark.parametrize("granularity", ["block_1x32", "block_1x64", "block_1x128", "row"])
def test_a_checkpoints_unsigned_int4_layout(granularity):
    random = np.random.default_rng(2)
    groups = 1 if granularity == "row" else 384 // int(granularity[8:])
    unsigned, zeros = random.integers(0, 16, (50, 384), np.uint8), random.integers(0, 16, (50, groups), np.int8)
    scales = abs(normal(50, groups, dtype=np.float16))
    codes = (unsigned[:, ::2] | unsigned[:, 1::2] << 4) ^ 0x88
    x = qfuse.quantize(normal(7, 384), "int8_group")
    for zero_points, offsets in [(zeros - 8, wide(zeros)), (None, np.full(zeros.shape, 8))]:
        weight = qfuse.Quantized(codes, scales, granularity, code_type="int4", zero_points=zero_points)
        expected = (unsigned - offsets.repeat(384 // groups, -1)) * wide(scales).repeat(384 // groups, -1)
        np.testing.assert_array_equal(weight.dequantize(), expected)
        assert_product(qfuse.linear(x, weight.pack()), values(x), expected)
    with pytest.raises(ValueError, match="zero_points holds 15, but for int4 must hold -8 to 7"):
        qfuse.Quantized(codes, scales, granularity, code_type="int4", zero_points=zeros).pack()


@pytest.mark.parametrize("k", [256, 2048, 8192])
def test_int4_takes_at_most_4_75_bits_a_weight(k):
    weight = qfuse.quantize(normal(64, k), "int4")
    assert 8 * (weight.codes.nbytes + weight.scales.nbytes + weight.zero_points.nbytes) == 4.75 * 64 * k
    assert 8 * weight.pack().nbytes <= 4.75 * 64 * k


@pytest.mark.parametrize("scheme", ["int8", "int4", "mxfp8_ceil"])
def test_a_rotated_layer_is_near_the_float_one_and_survives_pickling(scheme):
    x, gamma, w = normal(5, 200), abs(normal(200)), normal(30, 200)
    weight = pickle.loads(pickle.dumps(qfuse.quantize(w, scheme, rotate=True)))
    q, _ = qfuse.add_norm_quant(x, gamma, scheme=scheme, rotate=True)
    assert q.rotated and weight.rotated
    y, exact = qfuse.linear(q, weight), normalize(wide(x), wide(gamma)) @ w.T
    assert_product(y, values(q), values(weight))
    assert np.linalg.norm(y - exact) < 0.1 * np.linalg.norm(exact)
    assert np.linalg.norm(weight.dequantize() - w) < 0.1 * np.linalg.norm(w) < np.linalg.norm(values(weight) - w)


ROWS = normal(4, 8)
Q = qfuse.quantize(ROWS, "int8")


@pytest.mark.parametrize(
    ("kind", "words", "call"),
    [
        (TypeError, "values is a list", lambda: qfuse.quantize([1.0], "int8")),
        (ValueError, "values has type float64", lambda: qfuse.quantize(np.ones(4), "int8")),
        (ValueError, "values has type complex64", lambda: qfuse.quantize(np.ones(4, np.complex64), "int8")),
        (ValueError, "byte order", lambda: qfuse.quantize(ROWS.astype(">f4"), "int8")),
        (ValueError, "values has strides", lambda: qfuse.quantize(ROWS[::-1], "int8")),
        (ValueError, "whole elements", lambda: qfuse.quantize(np.zeros(4, "f4,i1")["f0"], "int8")),
        (ValueError, "values has 9 dimensions", lambda: qfuse.quantize(np.ones((1,) * 9, np.float32), "int8")),
        (ValueError, "scheme is 'int3'.*'mxfp4'", lambda: qfuse.quantize(ROWS, "int3")),
        (ValueError, "rotate is 'no'", lambda: qfuse.quantize(ROWS, "int8", rotate="no")),
        (
            ValueError,
            "x is rotated and weight is not",
            lambda: qfuse.linear(qfuse.quantize(ROWS, "int8", rotate=True), Q),
        ),
        (ValueError, "int8 codes with granularity block_1x32", lambda: qfuse.linear(Q, qfuse.quantize(ROWS, "int4"))),
        (ValueError, "for 4-bit codes an even one", lambda: qfuse.quantize(ROWS[:, :7], "mxfp4")),
        (ValueError, "code_type is None", lambda: qfuse.Quantized(Q.codes.view(np.uint8), Q.scales, "row")),
        (TypeError, "weight is a ndarray", lambda: qfuse.linear(Q, ROWS)),
        (ValueError, "x is not quantized", lambda: qfuse.linear(ROWS, Q)),
        (TypeError, "bias is a float", lambda: qfuse.linear(Q, Q, bias=1.0)),
        (ValueError, "dtype is int8", lambda: qfuse.linear(Q, Q, dtype=np.int8)),
        (ValueError, "read-only", lambda: qfuse.linear(Q, Q, out=np.broadcast_to(normal(4, 4), (4, 4)))),
        (ValueError, "exchange is 'fp4'", lambda: qfuse.linear(Q, Q, exchange="fp4")),
        (TypeError, "comm is a int", lambda: qfuse.linear(Q, Q, comm=2)),
        (ValueError, "gamma has shape", lambda: qfuse.add_norm_quant(ROWS, normal(7))),
        (ValueError, "threads is -1", lambda: qfuse.set_threads(-1)),
        (TypeError, "cannot be saved", lambda: pickle.dumps(Q.pack())),
    ],
)
def test_a_bad_argument_is_named(kind, words, call):
    with pytest.raises(kind, match=words):
        call()


def test_a_quantized_tensor_can_be_pickled_and_a_packed_one_copied():
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(Q)).dequantize(), Q.dequantize())
    np.testing.assert_array_equal(qfuse.linear(Q, copy.deepcopy(Q.pack())), qfuse.linear(Q, Q))


def test_info_shows_the_kernels_that_the_setting_leaves():
    settings = os.environ | {"QFUSE_ISA": "portable+none"}
    printed = subprocess.check_output([sys.executable, "-m", "qfuse", "info"], text=True, env=settings)
    assert f"matmul kernels   portable for {', '.join(qfuse.SCHEMES)}\n" in printed


def test_info_shows_the_thread_count_and_needs_no_pytorch():
    program = (
        "import sys, qfuse._cli; qfuse.set_threads(5); qfuse._cli.main(['info']); assert 'torch' not in sys.modules"
    )
    lines = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    names = ["version", "instruction", "threads", "transports", "backends", "matmul", "placement"]
    assert [line.split()[0] for line in lines] == names
    assert lines[0].endswith(qfuse.__version__)
    assert lines[2].endswith(" 5")
