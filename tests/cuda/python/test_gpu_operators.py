import pytest
import torch
from gpu import REAL, assert_same, needs_back_end, needs_real_gpu, normal, on_gpu
from torch.nn import functional

import qfuse

FLOATS = [torch.bfloat16, torch.float16, torch.float32]
INTEGER_GROUPS = ["int8_group", "int4"]
SCHEMES = [scheme for scheme in qfuse.SCHEMES if scheme not in INTEGER_GROUPS]
# Whole vectors, which have kernels of their own, and ragged rows. The last two fill a GPU.
SHAPES = [(3, 1216), (5, 134)] + REAL * [(300, 4096), (2, 28672)]
# As (m, k, n): a few rows, many rows, ragged sizes, and sizes that fill a GPU or take two chunks.
PRODUCTS = [(1, 640, 40), (11, 256, 20), (40, 128, 136), (35, 134, 27)] + REAL * [
    (1, 4096, 4096),
    (8, 14336, 1024),
    (515, 2048, 1536),
    (4200, 256, 4104),
]


def on_cpu(function, *arguments, **options):
    return function(*arguments, **options)


def tokens_for(scheme, x):
    return qfuse.quantize(x, scheme, granularity="block_1x128" if scheme == "fp8_block" else None)


def values(quantized):
    return (quantized.dequantize("float32") if isinstance(quantized, qfuse.Quantized) else quantized).double()


@pytest.mark.sanitized
@pytest.mark.parametrize("scheme", [*SCHEMES, "int8_group"])
def test_quantizing_gives_the_cpus_bits(scheme):
    def round_trip(x):
        quantized = qfuse.quantize(x, scheme)
        return quantized, quantized.dequantize()

    for dtype in FLOATS:
        for shape in SHAPES:
            x = normal(*shape, dtype=dtype)
            for view in (x, x[:, 2:], x[:, ::2][:, :64]):
                assert_same(on_gpu(round_trip, view), round_trip(view))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_quantizing_takes_zeros_and_huge_tiny_and_bad_values(scheme):
    x = normal(8, 256, dtype=torch.float32) * torch.tensor([0, 1e-44, 1e-38, 1e-20, 1e20, 5e37, 1, 1])[:, None]
    x[6, 3], x[7, 200] = torch.nan, -torch.inf
    assert_same(on_gpu(tokens_for, scheme, x), tokens_for(scheme, x))


@pytest.mark.sanitized
@pytest.mark.parametrize("granularity", ["tensor", "row", "block_1x64", "block_1x128", "block_128x128"])
def test_quantizing_takes_every_granularity(granularity):
    x = normal(130, 264)
    assert_same(*(run(qfuse.quantize, x, "fp8_e4m3", granularity=granularity) for run in (on_gpu, on_cpu)))


def assert_as_near(result, expected, exact):
    """A code may differ from the CPU's only where the value lies on the edge between the two."""
    slack = 1e-4 * exact.abs().amax(-1, keepdim=True)
    assert ((values(result) - exact).abs() <= (values(expected) - exact).abs() + slack).all()


def normalized(x, gamma, beta, norm):
    shape = gamma.shape
    y = functional.layer_norm(x, shape, eps=1e-5) if norm == "layer" else functional.rms_norm(x, shape, eps=1e-5)
    return y * gamma + beta


@pytest.mark.sanitized
@pytest.mark.parametrize("norm", ["layer", "rms"])
@pytest.mark.parametrize("scheme", qfuse.SCHEMES)
def test_the_norm_agrees_with_the_cpu(scheme, norm):
    for dtype in FLOATS:
        for shape in SHAPES:
            x, residual = (normal(*shape, dtype=dtype, seed=seed) for seed in range(2))
            gamma, beta, bias, smoothing = (normal(shape[1], dtype=dtype, seed=seed) for seed in range(4))
            options = {"residual": residual, "bias": bias, "smoothing": smoothing, "scheme": scheme, "norm": norm}
            result, total = on_gpu(qfuse.add_norm_quant, x, gamma, beta, **options)
            expected, expected_total = qfuse.add_norm_quant(x, gamma, beta, **options)
            assert_same(total, expected_total)
            assert_as_near(result, expected, normalized(x.double() + bias + residual, gamma, beta, norm) * smoothing)


@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_static_norm_agrees_with_the_cpu(dtype):
    for shape in SHAPES:
        x, gamma, beta = normal(*shape, dtype=dtype), *(normal(shape[1], dtype=dtype, seed=seed) for seed in range(2))
        scales, zero_points = 0.02 + normal(shape[1], dtype=torch.float32).abs() / 50, beta.float()
        result, expected = (
            run(qfuse.add_norm_quant_static, x, gamma, beta, scales=scales, zero_points=zero_points)[0]
            for run in (on_gpu, on_cpu)
        )
        exact = normalized(x.double(), gamma, beta, "layer") / scales + zero_points
        assert_as_near(result, expected, exact.clamp(-128, 127))


def assert_within_tolerance(result, x, weight, terms=0):
    """The bounds of docs/cuda.md, and two roundings to the result's type."""
    codes = {getattr(x, "code_type", None), weight.code_type}
    fp8 = codes <= {"e4m3", "e5m2"} and weight.granularity != "mx"
    x, weight = values(x), values(weight)
    product = x @ weight.T
    bound = (2**-8 if fp8 else (x.shape[-1] + 8) * 2**-23) * (x.abs() @ weight.abs().T)
    rounding = torch.finfo(result.dtype).eps * (product.abs() + (product + terms).abs() + bound)
    excess = (result - (product + terms)).abs() - bound - rounding
    assert (excess <= 0).all(), f"{(~(excess <= 0)).sum()} of {excess.numel()} elements, by up to {excess.max()}"


def packed_linear(x, weight, **options):
    return qfuse.linear(x, weight.pack(), **options)


@pytest.mark.parametrize(
    "sizes",
    [pytest.param(sizes, id=str(sizes), marks=[pytest.mark.sanitized] * (max(sizes) < 1000)) for sizes in PRODUCTS],
)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_linear_agrees_with_the_cpu(scheme, sizes):
    m, k, n = sizes
    x, weight = normal(m, k), qfuse.quantize(normal(n, k, seed=1), scheme)
    for tokens in [tokens_for(scheme, x)] + [x] * (scheme != "int8"):
        for linear, dtype, has_terms in [
            (qfuse.linear, torch.float32, False),
            (packed_linear, torch.bfloat16, False),
            (packed_linear, torch.float16, True),
        ]:
            terms = {"bias": normal(n, dtype=dtype), "residual": normal(m, n, dtype=dtype)} if has_terms else {}
            result = on_gpu(linear, tokens, weight, dtype=dtype, **terms)
            if scheme == "int8":
                assert_same(result, linear(tokens, weight, dtype=dtype, **terms))
            else:
                assert_within_tolerance(result, tokens, weight, sum(term.double() for term in terms.values()))


@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize(("of_x", "of_weight"), [("fp8_e5m2", "fp8_e4m3"), ("fp8_e4m3", "hif8"), ("mxfp8", "mxfp4")])
def test_linear_takes_two_kinds_of_codes(of_x, of_weight, rows):
    x, weight = qfuse.quantize(normal(rows, 192), of_x), qfuse.quantize(normal(24, 192), of_weight)
    assert_within_tolerance(on_gpu(packed_linear, x, weight, dtype=torch.float32), x, weight)


@pytest.mark.parametrize("rows", [2, 40])
def test_linear_takes_the_vendors_terms_and_strided_tensors(rows):
    def run(x, weight, accumulator_bias, out):
        return qfuse.linear(x, weight, accumulator_bias=accumulator_bias, partial_addend=out[:, ::2], out=out[:, ::2])

    x, weight = qfuse.quantize(normal(rows, 96), "int8"), qfuse.quantize(normal(24, 96), "int8")
    arguments = x, weight, (1000 * normal(24)).int(), normal(rows, 48)
    assert_same(on_gpu(run, *arguments), run(*arguments))


@needs_real_gpu
@pytest.mark.parametrize("k", [57632, 65536 + 16])
@pytest.mark.parametrize("scheme", ["int8", "fp8_e4m3", "fp8_e5m2"])
def test_a_deep_product_keeps_the_end_of_k(scheme, k):
    """cuBLASLt can drop it when it splits k. Only the last 16 terms are not 0, so the loss would be all of the sum."""
    x = torch.zeros(40, k)
    x[:, -16:] = 1
    x, weight = qfuse.quantize(x, scheme), qfuse.quantize(torch.ones(8, k), scheme)
    assert_within_tolerance(on_gpu(qfuse.linear, x, weight), x, weight)


@pytest.mark.parametrize("ranks", [1, 2, pytest.param(3, marks=pytest.mark.sanitized)])
@pytest.mark.parametrize("exchange", ["plain", "int8", "fp8"])
def test_an_exchange_gives_the_cpus_bits(exchange, ranks):
    def on_ranks(xs, weights, partials, bias, scales):
        options = {"exchange": exchange, "exchange_scales": qfuse.ExchangeScales(*scales) if scales else None}

        def on_rank(comm):
            product = qfuse.linear(xs[comm.rank], weights[comm.rank], bias=bias, comm=comm, **options)
            return product, qfuse.all_reduce(partials[comm.rank], comm, **options)

        return qfuse.run_ranks(on_rank, ranks)

    # One step, and two.
    for m, n in [(2, 200), (130, 520)]:
        xs = [qfuse.quantize(normal(m, 64, seed=rank), "int8") for rank in range(ranks)]
        weights = [qfuse.quantize(normal(n, 64, seed=rank), "int8") for rank in range(ranks)]
        partials = [qfuse.linear(x, weight) for x, weight in zip(xs, weights, strict=True)]
        arguments = xs, weights, partials, normal(n), list(qfuse.calibrate(partials)[0]) * (exchange == "int8")
        assert_same(on_gpu(on_ranks, *arguments), on_ranks(*arguments))


@needs_back_end
def test_what_only_the_cpu_has_is_refused_by_name():
    x = normal(2, 64)
    groups = qfuse.quantize(x, "int8_group")
    for words, call in [
        ("int4", lambda: on_gpu(qfuse.quantize, x, "int4")),
        ("int4", lambda: on_gpu(qfuse.linear, groups, qfuse.quantize(x, "int4"))),
        ("int8 in groups", lambda: on_gpu(qfuse.linear, groups, groups)),
        ("rotation", lambda: on_gpu(qfuse.quantize, x, "int8", rotate=True)),
        ("rotation", lambda: on_gpu(qfuse.add_norm_quant, x, x[0], rotate=True)),
        ("calibration", lambda: on_gpu(qfuse.calibrate, [x])),
    ]:
        with pytest.raises(qfuse.Error, match=words):
            call()


@needs_real_gpu
def test_a_tensor_on_the_cpu_is_named():
    assert "cuda" in qfuse.info()["backends"]
    with pytest.raises(qfuse.ArgumentError, match="gamma is on cpu"):
        qfuse.add_norm_quant(normal(2, 64).cuda(), normal(64))
