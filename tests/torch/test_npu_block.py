"""The C API's arithmetic is tested in C++. Here each function must hand it the right tensors, and return them."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from tiny import error, normal
from torch.nn.functional import layer_norm, rms_norm, silu

import qfuse
from qfuse.torch import npu

E8M0, FP4, HIFLOAT8 = 293, 296, 290
X, RESIDUAL = normal(2, 2, 3, 192, dtype=torch.bfloat16)
GAMMA, BETA = normal(2, 192, dtype=torch.bfloat16)
W = normal(40, 192, dtype=torch.bfloat16)
SUM = X.float() + RESIDUAL.float()
NORMED = rms_norm(SUM, [192], GAMMA.float(), 1e-6)
STEPS = torch.full((192,), 0.1)


def from_mx(codes, scales, code_type):
    return qfuse.Quantized(codes.view(torch.uint8), scales.flatten(-2), "mx", code_type=code_type).dequantize()


def test_the_float_norms_return_their_statistics():
    y, rstd, x = npu.npu_add_rms_norm(X, RESIDUAL, GAMMA)
    assert error(y, NORMED) < 4e-3
    assert torch.equal(x, X + RESIDUAL)
    torch.testing.assert_close(rstd, SUM.square().mean(-1, keepdim=True).add(1e-6).rsqrt())
    y, rstd = npu.npu_rms_norm(SUM.transpose(0, 1), GAMMA.float(), epsilon=1)
    torch.testing.assert_close(y, rms_norm(SUM, [192], GAMMA.float(), 1).transpose(0, 1))
    y, mean, rstd, x = npu.npu_add_layer_norm(X, RESIDUAL.float(), GAMMA.float(), BETA.float())
    torch.testing.assert_close(y, layer_norm(SUM, [192], GAMMA.float(), BETA.float()))
    torch.testing.assert_close((mean, x), (SUM.mean(-1, keepdim=True), SUM))


def test_the_quantized_norms_return_codes_sums_and_scales():
    zero_points = torch.full((192,), 3, dtype=torch.int32)
    y1, y2, x = npu.npu_add_rms_norm_quant(X, RESIDUAL, GAMMA, STEPS, zero_points, BETA, 2 * STEPS)
    assert error((y1 - 3) * STEPS, NORMED + BETA) < 0.03 < error(y2 * 2 * STEPS, NORMED + BETA) < 0.06
    y1, y2, x, scale1, scale2 = npu.npu_add_rms_norm_dynamic_quant(
        X, RESIDUAL, GAMMA, smooth_scale2=BETA, output_mask=[False, True]
    )
    assert y1.shape == scale1.shape == ()
    assert error(y2 * scale2[..., None], NORMED * BETA) < 0.03
    y, x, scales, _ = npu.npu_add_rms_norm_dynamic_mx_quant(X, RESIDUAL, GAMMA)
    assert (y.shape, scales.shape) == ((2, 3, 96), (2, 3, 3, 2))
    assert error(from_mx(y, scales, "e2m1"), NORMED) < 0.2
    assert torch.equal(x, X + RESIDUAL)


def test_the_quantizers_give_the_vendors_bits():
    y, scale = npu.npu_dynamic_quant(X, dst_type=torch.float8_e4m3fn)
    assert torch.equal(scale, X.float().abs().amax(-1) * torch.tensor(448.0).reciprocal())
    assert torch.equal(y.float(), (X / scale[..., None]).to(y.dtype).float())
    y, scale, offset = npu.npu_dynamic_quant_asymmetric(X, quant_mode="perchannel")
    assert error((y - offset[:, None]) * scale[:, None], X) < 0.005
    assert npu.npu_dynamic_quant(X, dst_type=HIFLOAT8, quant_mode="pertensor", dst_type_max=16)[1] == X.abs().max() / 16

    y, scales = npu.npu_dynamic_mx_quant(X, dst_type=torch.float8_e4m3fn)
    assert torch.equal(from_mx(y, scales, "e4m3"), qfuse.quantize(X, "mxfp8").dequantize())
    y, scales = npu.npu_dynamic_block_quant(W, dst_type=torch.float8_e4m3fn, row_block_size=128)
    assert torch.equal(scales, qfuse.quantize(W, "fp8_block").scales)

    steps = torch.tensor([0.1, 0.2, 0.4])
    assert torch.equal(npu.npu_quantize(SUM, steps, None, torch.qint8), (SUM / steps[:, None]).round().char())
    assert torch.equal(
        npu.npu_quantize(SUM, 9 + STEPS, STEPS, torch.qint8, -1, False), (SUM * 9.1 + 0.1).round().char()
    )


def test_swiglu_activates_the_half_that_is_asked_for():
    left, right = SUM.chunk(2, -1)
    torch.testing.assert_close(npu.npu_swiglu(SUM), silu(left) * right)
    sums = (SUM * 1e4).int()
    y, scale = npu.npu_dequant_swiglu_quant(sums, weight_scale=STEPS / 1e3, quant_mode=1)
    assert error(y * scale[..., None], silu(right) * left) < 0.02


@pytest.mark.parametrize("code", [torch.float8_e4m3fn, FP4])
def test_mx_products_take_a_weight_as_it_lies(code):
    (x, x_scales), (w, w_scales) = (npu.npu_dynamic_mx_quant(one, dst_type=code) for one in (X, W))
    code_type, held = ("e2m1", FP4) if code == FP4 else ("e4m3", None)
    types = {"x1_dtype": held, "x2_dtype": held, "scale_dtype": E8M0, "pertoken_scale_dtype": E8M0}
    y = npu.npu_quant_matmul(
        x, w.T, w_scales.transpose(0, 1), pertoken_scale=x_scales, output_dtype=torch.float32, **types
    )
    assert error(y, from_mx(x, x_scales, code_type) @ from_mx(w, w_scales, code_type).T) < 1e-6


def test_float_scales_are_packed_where_the_call_needs_it():
    x, w = npu.npu_dynamic_quant(X)[0], npu.npu_format_cast(npu.npu_dynamic_quant(W)[0].T.contiguous(), 29)
    sums, scale = x.int() @ w.int(), torch.full((40,), 2**-10)
    assert torch.equal(npu.npu_quant_matmul(x, w, scale, output_dtype=torch.int32), sums)
    assert torch.equal(npu.npu_quant_matmul(x, w, scale, output_dtype=torch.float16), (sums * scale).half())
    assert torch.equal(npu.npu_quant_matmul(x, w, scale, offset=torch.ones(1)), ((sums * scale).round() + 1).char())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: npu.npu_rms_norm(X, GAMMA[1:]), "gamma has shape"),
        (lambda: npu.npu_rms_norm(X.double(), GAMMA), "self has type DOUBLE"),
        (lambda: npu.npu_rms_norm(X, GAMMA.to(torch.complex64)), "type complex64"),
        (lambda: npu.npu_dynamic_quant(SUM), "input has type FLOAT, but must have FLOAT16 or BF16"),
        (lambda: npu.npu_dynamic_quant(X[0, 0, 0]), r"input has shape \(\)"),
        (lambda: npu.npu_dynamic_quant(X, smooth_scales=GAMMA.half()), "smooth_scales has type"),
        (lambda: npu.npu_dynamic_quant(X, dst_type=torch.quint4x2), "INT4, which qfuse does not support"),
        (lambda: npu.npu_dynamic_mx_quant(X, axis=1), "axis is 1"),
        (lambda: npu.npu_dynamic_mx_quant(X[..., 1:]), "input has shape .* must be even"),
        (lambda: npu.npu_dynamic_block_quant(X, col_block_size=0), "col_block_size is 0"),
        (lambda: npu.npu_swiglu(X, 5), "dim is 5"),
        (lambda: npu.npu_dequant_swiglu_quant(X, swiglu_mode=1), "swiglu_mode is 1"),
        (lambda: npu.npu_quant_matmul(X.char(), W.char(), STEPS[:1]), "x2 has shape"),
        (lambda: npu.npu_quant_matmul(X.char()[0, 0], W.char().T, STEPS[:1]), "x1 has shape"),
        (lambda: npu.npu_format_cast(W, 3), "acl_format is 3"),
    ],
)
def test_a_refusal_is_in_pythons_words(call, words):
    with pytest.raises(qfuse.ArgumentError, match=words):
        call()


def test_each_function_traces():
    codes = npu.npu_dynamic_quant(W)[0]
    calls = {
        "npu_add_layer_norm": (X, X, GAMMA, BETA),
        "npu_add_rms_norm": (X, X, GAMMA),
        "npu_add_rms_norm_dynamic_mx_quant": (X, X, GAMMA),
        "npu_add_rms_norm_dynamic_quant": (X, X, GAMMA),
        "npu_add_rms_norm_quant": (X, X, GAMMA, STEPS, None),
        "npu_dequant_swiglu_quant": (X,),
        "npu_dynamic_block_quant": (X,),
        "npu_dynamic_mx_quant": (X,),
        "npu_dynamic_quant": (X,),
        "npu_dynamic_quant_asymmetric": (X,),
        "npu_format_cast": (W.T, 29),
        "npu_quant_matmul": (codes, codes.T, STEPS[:40]),
        "npu_quantize": (SUM, STEPS, None, 1, -1),
        "npu_rms_norm": (X, GAMMA),
        "npu_swiglu": (X,),
    }
    assert set(npu.__all__) - set(calls) == {"install", "npu_mm_all_reduce_base", "npu_trans_quant_param"}
    for name, arguments in calls.items():
        torch.library.opcheck(getattr(npu, name), arguments, test_utils=["test_schema", "test_faketensor"])

    def layer(x):
        tokens, scales = npu.npu_dynamic_quant(npu.npu_rms_norm(x, GAMMA)[0])
        return npu.npu_swiglu(npu.npu_quant_matmul(tokens, codes.T, STEPS[:40], pertoken_scale=scales, output_dtype=15))

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    assert all(torch.equal(compiled(x), layer(x)) for x in (W, W[:7]))


def test_nothing_is_patched_until_install_which_spares_a_real_torch_npu(tmp_path, monkeypatch):
    (tmp_path / "torch_npu.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(qfuse.Error, match=f"there is a torch_npu already at {re.escape(str(tmp_path))}"):
        npu.install()
    assert "torch_npu" not in sys.modules
    assert not hasattr(torch.Tensor, "npu")
    assert not hasattr(torch.ops.npu, "npu_swiglu")


def test_an_installed_program_obeys_the_chip_profile():
    page = (Path(__file__).parents[2] / "docs/torch_npu.md").read_text()
    program = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)) + textwrap.dedent("""
        qfuse.torch.npu.install()
        layer = torch.nn.Linear(4, 4)
        assert layer.npu() is layer and x.npu(0) is x and torch_npu.float8_e8m0fnu == 293
        assert torch.equal(torch.ops.npu.npu_swiglu(x, dim=0), torch_npu.npu_swiglu(x, 0))

        fp8 = torch.ones(4, 4).to(torch.float8_e4m3fn)
        hcom = qfuse.torch.hcom_of(qfuse.Communicator.for_threads(1)[0])
        ones = torch.ones(4)
        torch_npu.npu_mm_all_reduce_base(fp8, fp8, hcom, dequant_scale=ones, pertoken_scale=ones, y_dtype=6)
    """)
    environment = os.environ | {"QFUSE_SOC": "Ascend910B3"}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    refusal = "ArgumentError: x1 has type FLOAT8_E4M3FN, but must have INT8 under QFUSE_SOC=Ascend910B\n"
    assert result.stderr.endswith(refusal), result.stderr
