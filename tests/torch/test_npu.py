import pytest
import torch
from tiny import error, normal

import qfuse
from qfuse.torch import hcom_of, npu_mm_all_reduce_base, npu_trans_quant_param

HIFLOAT8, E8M0, FP4 = 290, 293, 296
ALONE = hcom_of(qfuse.Communicator.for_threads(1)[0])
X, W = normal(2, 130, 320), normal(150, 320)


def call_for(scheme, granularity=None):
    """The arguments in a scheme, and the exact result."""
    x, w = qfuse.quantize(X, scheme, granularity=granularity), qfuse.quantize(W, scheme)
    call = {"x1": x.codes, "x2": w.codes.T, "hcom": ALONE, "dequant_scale": w.scales, "pertoken_scale": x.scales}
    if scheme != "int8":
        call["y_dtype"] = torch.float32
    if scheme in ("hif8", "mxfp4"):
        call["x1_dtype"] = call["x2_dtype"] = HIFLOAT8 if scheme == "hif8" else FP4
    if scheme.startswith("mx"):
        call |= {"pertoken_scale": x.scales.view(260, 5, 2), "dequant_scale": w.scales.view(150, 5, 2)}
        call |= {"pertoken_scale_dtype": E8M0, "dequant_scale_dtype": E8M0}
    elif scheme == "fp8_block":
        call["group_sizes"] = [128] * 3
    else:
        call["pertoken_scale"] = x.scales.flatten()
    return call, x.dequantize().double() @ w.dequantize().double().T


# The vendor's operator has no mode for integers in groups.
@pytest.mark.parametrize("scheme", [scheme for scheme in qfuse.SCHEMES if scheme not in ("int8_group", "int4")])
def test_each_mode_sums_over_ranks_with_x3_inside(scheme):
    call, exact = call_for(scheme)
    x3 = normal(*exact.shape, dtype=call.get("y_dtype", torch.float16))
    first, second = qfuse.run_ranks(lambda comm: npu_mm_all_reduce_base(**call | {"hcom": hcom_of(comm)}, x3=x3), 2)
    assert first.dtype == x3.dtype
    assert torch.equal(first, second)
    assert error(first, 2 * (exact + x3)) < (1e-3 if scheme == "int8" else 1e-6)


@pytest.mark.parametrize("packed", [False, True])
def test_int8_without_token_scales_is_exact(packed):
    call, bias = call_for("int8")[0], torch.arange(150, dtype=torch.int32)
    scale = -call["dequant_scale"].bfloat16()
    given = npu_trans_quant_param(scale.float()) if packed else scale
    result = npu_mm_all_reduce_base(call["x1"], call["x2"].contiguous(), ALONE, dequant_scale=given, bias=bias)
    exact = (call["x1"].int() @ call["x2"].int() + bias).float() * scale.float()
    assert torch.equal(result, exact.to(torch.float16 if packed else torch.bfloat16))


def test_every_layout_of_scales_gives_the_same_result():
    block, mx = call_for("fp8_block")[0], call_for("mxfp8")[0]
    mx["pertoken_scale"] = mx["pertoken_scale"][:130].repeat(2, 1, 1)
    for call, changes in [
        (block, {"dequant_scale": block["dequant_scale"].T}),
        (block, {"x2": block["x2"].contiguous(), "dequant_scale": block["dequant_scale"].T.contiguous()}),
        (mx, {"dequant_scale": mx["dequant_scale"].transpose(0, 1), "group_sizes": [1, 1, 32]}),
        (mx, {"dequant_scale": mx["dequant_scale"].view(torch.float8_e8m0fnu), "dequant_scale_dtype": None}),
        (mx, {"pertoken_scale": mx["pertoken_scale"][:130], "y_dtype": 256}),
    ]:
        assert error(npu_mm_all_reduce_base(**call | changes), npu_mm_all_reduce_base(**call)) < 1e-6


def test_the_low_bit_exchanges_are_taken():
    call, steps = call_for("int8")[0], torch.ones(1, 150, dtype=torch.float16)
    result = npu_mm_all_reduce_base(**call, comm_quant_scale_1=steps, comm_quant_scale_2=steps)
    assert torch.equal(result, npu_mm_all_reduce_base(**call).round())
    call, exact = call_for("fp8_e4m3")
    assert 0.01 < error(npu_mm_all_reduce_base(**call, comm_quant_mode=1), exact) < 0.04


@pytest.mark.parametrize(
    ("scheme", "changes", "words"),
    [
        ("int8", {"x1": X}, "dequant_scale is given, but must be None where x1 has type float32"),
        ("int8", {"x2": W.T.to(torch.float8_e5m2)}, "x2 has type FLOAT8_E5M2, but must have INT8"),
        ("int8", {"x2": W.char()}, r"x2 has shape \(150, 320\)"),
        ("int8", {"x2": W.char().T[:, ::2]}, "x2 has strides"),
        ("int8", {"x1": X.char()[:0]}, "empty"),
        ("int8", {"x1": X.char()[0, 0]}, "must have 2 or 3 dimensions"),
        ("int8", {"hcom": "world"}, "hcom is 'world'"),
        ("int8", {"hcom": hcom_of(qfuse.Communicator.for_threads(3)[0])}, "hcom has 3 ranks"),
        ("int8", {"reduce_op": "max"}, 'reduce_op is "max"'),
        ("int8", {"comm_turn": 1}, "comm_turn is 1"),
        ("int8", {"comm_mode": "aiv"}, 'comm_mode is "aiv"'),
        ("int8", {"antiquant_scale": W}, "antiquant_scale is given"),
        ("int8", {"dequant_scale": None}, "dequant_scale is None"),
        ("int8", {"dequant_scale": W[:, 0].half()}, "dequant_scale has type FLOAT16, but must have FLOAT or BF16"),
        ("int8", {"pertoken_scale": None}, "must have INT64, UINT64 or BF16 for int8 without pertoken_scale"),
        ("int8", {"pertoken_scale": X[..., 0]}, r"pertoken_scale has shape \(2, 130\)"),
        ("int8", {"bias": W[:, 0]}, "bias has type"),
        ("int8", {"x3": X.half()}, "x3 has shape"),
        ("int8", {"comm_quant_scale_1": W[:, 0].half()}, "only one of comm_quant_scale_1"),
        ("int8", {"comm_quant_mode": 1}, "comm_quant_mode is 1"),
        ("int8", {"group_sizes": [1, 1, 32]}, "outside block and MX"),
        ("hif8", {"x1_dtype": None}, "x1 has type UINT8"),
        ("hif8", {"x2_dtype": 999}, "x2_dtype is 999"),
        ("hif8", {"x2_dtype": torch.float16}, "x2_dtype is float16, but x2 has type uint8"),
        ("fp8_e4m3", {"y_dtype": None}, "y_dtype is None"),
        ("fp8_e4m3", {"y_dtype": torch.int8}, "output has type INT8"),
        ("fp8_block", {"group_sizes": None}, "K = 128, N = 128, M = 128"),
        ("fp8_block", {"group_sizes": [128]}, r"group_sizes is \[128\]"),
        ("fp8_block", {"bias": W[:, 0]}, "bias is given"),
        ("mxfp8", {"x2": W.T.contiguous().to(torch.float8_e4m3fn)}, "must be transposed"),
        ("mxfp4", {"dequant_scale_dtype": None}, "dequant_scale has type UINT8, but must have FLOAT8_E8M0"),
    ],
)
def test_a_refusal_names_the_argument_and_spares_the_group(scheme, changes, words):
    call, exact = call_for(scheme)
    with pytest.raises(qfuse.ArgumentError, match=words):
        npu_mm_all_reduce_base(**call | changes)
    assert npu_mm_all_reduce_base(**call).shape == exact.shape


def test_floats_and_quantized_weights_sum_over_ranks():
    x, bias, w = X.bfloat16(), W[:, 0].bfloat16(), qfuse.quantize(W, "int8")
    scales = w.scales.bfloat16()

    def both(comm):
        return (
            npu_mm_all_reduce_base(x, W.bfloat16().T, hcom_of(comm), bias=bias),
            npu_mm_all_reduce_base(x, w.codes.T, hcom_of(comm), antiquant_scale=scales),
        )

    floats, decoded = qfuse.run_ranks(both, 2)[1]
    assert error(floats, 2 * (x.double() @ W.bfloat16().double().T + bias)) < 4e-3
    assert error(decoded, 2 * x.double() @ (w.codes * scales[:, None]).double().T) < 4e-3


def test_scales_are_packed():
    scales = torch.tensor([1, 0.1, -1])
    assert npu_trans_quant_param(scales).tolist() == [0x4000_3F800000, 0x4000_3DCCC000, 0x4000_BF800000]
    ties = torch.tensor([[1 + 2**-11, 1 + 3 * 2**-11]])
    assert npu_trans_quant_param(ties, round_mode=1).tolist() == [[0x4000_3F800000, 0x4000_3F804000]]
    words = npu_trans_quant_param(scales[:1], torch.tensor([-1, 2.5, 999]))
    assert (words >> 32).tolist() == [0x7FE0, 0x4040, 0x5FE0]
    for words, arguments in [
        ("round_mode is 2", (scales, None, 2)),
        ("scale has type", (scales.half(),)),
        ("scale has shape", (scales[:0],)),
        ("offset has 2 elements", (scales, scales[:2])),
    ]:
        with pytest.raises(qfuse.ArgumentError, match=words):
            npu_trans_quant_param(*arguments)


def test_opcheck_passes():
    call = call_for("mxfp4")[0]
    arguments = call.pop("x1"), call.pop("x2"), call.pop("hcom")
    assert set(torch.library.opcheck(npu_mm_all_reduce_base, arguments, call).values()) == {"SUCCESS"}
    assert set(torch.library.opcheck(npu_trans_quant_param, (W[0], W[1])).values()) == {"SUCCESS"}
