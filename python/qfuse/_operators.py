"""The fused operators and the all-reduce."""

from qfuse import _native
from qfuse._arrays import Array, empty, empty_like, float_type_name, shape_of, type_name
from qfuse._communicator import Communicator, ExchangeScales, abandon, handle_of, pair_of
from qfuse._errors import ArgumentError, choice, wrong_kind
from qfuse._quantized import Packed, Quantized, allocate
from qfuse._schemes import token_form

EXCHANGES = _native.EXCHANGES
_NORMS = _native.NORMS


def _expect_type_of(out: Array, dtype: object) -> None:
    shape_of(out, "out")
    wanted, found = float_type_name(dtype, "dtype"), type_name(out.dtype)
    if wanted != found:
        raise ArgumentError(f"dtype is {wanted}, but beside out it must be None or out's type, {found}")


def linear(
    x: Quantized | Array,
    weight: Quantized | Packed,
    *,
    bias: Array | None = None,
    residual: Array | None = None,
    dtype: object = None,
    out: Array | None = None,
    comm: Communicator | None = None,
    exchange: str = "plain",
    exchange_scales: ExchangeScales | None = None,
    accumulator_bias: Array | None = None,
    partial_addend: Array | None = None,
) -> Array:
    """Returns (the sum over ranks of x @ weight.T) + bias + residual.

    `x` is (..., k): quantized, or plain bfloat16 beside a float8 or FP4 weight. `weight` is (n, k). The result is
    (..., n), written to `out` if that is given, and else to a new array of `dtype`, by default `x.dtype`.

    `bias` and `residual` count once. CANN's `accumulator_bias` (int32 for int8 by rows, else float32) and
    `partial_addend` are inside the sum, and so count once for each rank. `exchange` is "plain", "fp8", or with
    `exchange_scales` "int8".
    """
    try:
        if isinstance(weight, Packed):
            weights: _native.Parts | _native.Packed = weight._handle
            columns = weight._shape[:1]
        elif isinstance(weight, Quantized):
            weights, columns = weight._parts, weight.shape[:1]
        else:
            raise wrong_kind("weight", weight, "a Quantized or a Packed; see qfuse.quantize")
        quantized = isinstance(x, Quantized)
        elements = x._parts[0] if quantized else x
        rows = shape_of(elements, "x")[:-1]
        if out is None:
            usual = x._dtype if quantized else "bfloat16"
            out = empty(elements, rows + columns, usual if dtype is None else float_type_name(dtype, "dtype"))
        else:
            if dtype is not None:
                _expect_type_of(out, dtype)
            _native.mark_written(out)
        partial_scales, sum_scales = pair_of(exchange_scales, "exchange_scales")
        _native.linear(
            x._parts if quantized else x,
            weights,
            out,
            bias,
            residual,
            None if comm is None else handle_of(comm),
            choice("exchange", exchange, EXCHANGES),
            partial_scales,
            sum_scales,
            accumulator_bias,
            partial_addend,
        )
    except BaseException as error:
        abandon(comm, error)
        raise
    return out


def add_norm_quant(
    x: Array,
    gamma: Array,
    beta: Array | None = None,
    *,
    residual: Array | None = None,
    bias: Array | None = None,
    smoothing: Array | None = None,
    scheme: str = "int8",
    norm: str = "layer",
    epsilon: float = 1e-5,
    rotate: bool = False,
) -> tuple[Quantized, Array]:
    """Adds, normalizes each row and quantizes it, in one pass. Returns the quantized rows and x + bias + residual.

    All arrays have one type: float32, float16 or bfloat16. `norm` is "layer" or "rms". The rows get scales of their
    own, to meet weights in `scheme`. `smoothing` multiplies the normalized rows first, as in SmoothQuant, and `rotate`
    is as in `quantize`. With nothing to add, the second result is `x` itself.
    """
    result = allocate(x, "x", token_form(scheme, rotate))
    total = None if residual is None and bias is None else empty_like(x)
    _native.add_norm_quant(
        x,
        residual,
        gamma,
        beta,
        bias,
        smoothing,
        result._parts,
        None,
        None,
        total,
        choice("norm", norm, _NORMS),
        epsilon,
    )
    return result, x if total is None else total


def add_norm_quant_static(
    x: Array,
    gamma: Array,
    beta: Array | None = None,
    *,
    scales: Array,
    zero_points: Array | None = None,
    residual: Array | None = None,
    bias: Array | None = None,
    norm: str = "layer",
    epsilon: float = 1e-5,
) -> tuple[Array, Array]:
    """As `add_norm_quant`, but gives int8 codes for scales fixed beforehand: round(y / scales + zero_points).

    `gamma` may span several of x's last dimensions. `scales` and `zero_points` have its shape, or one element.
    """
    codes = empty(x, shape_of(x, "x"), "int8")
    total = None if residual is None and bias is None else empty_like(x)
    _native.add_norm_quant(
        x, residual, gamma, beta, bias, None, codes, scales, zero_points, total, choice("norm", norm, _NORMS), epsilon
    )
    return codes, x if total is None else total


def all_reduce(
    x: Array,
    comm: Communicator,
    *,
    out: Array | None = None,
    exchange: str = "plain",
    exchange_scales: ExchangeScales | None = None,
) -> Array:
    """Adds the ranks' arrays in rank order; every rank gets the same bits. `out` may be `x`."""
    try:
        shape_of(x, "x")
        if out is None:
            out = empty_like(x)
        else:
            _native.mark_written(out)
        _native.all_reduce(
            handle_of(comm),
            x,
            out,
            choice("exchange", exchange, EXCHANGES),
            *pair_of(exchange_scales, "exchange_scales"),
        )
    except BaseException as error:
        abandon(comm, error)
        raise
    return out
