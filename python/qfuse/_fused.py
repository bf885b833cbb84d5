"""A linear layer together with the step that quantizes its result for the next one."""

import math
from typing import Any

from qfuse import _native
from qfuse._arrays import Array, empty, float_type_name, shape_of
from qfuse._communicator import Communicator, ExchangeScales, abandon, handle_of, pair_of
from qfuse._errors import ArgumentError, choice, flag, wrong_kind
from qfuse._quantized import Packed, Quantized, allocate_shaped
from qfuse._schemes import token_form


def _operands(x: Quantized | Array, weight: Quantized | Packed) -> tuple[Any, Any, Array, tuple[int, ...], int]:
    """x and the weight for the bindings, an array like x, x's shape without k, and the weight's rows."""
    if not isinstance(weight, Packed | Quantized):
        raise wrong_kind("weight", weight, "a Quantized or a Packed; see qfuse.quantize")
    shape = weight.shape
    if len(shape) != 2:
        raise ArgumentError(f"weight has shape {shape}, but must have 2 dimensions, (n, k)")
    given, elements = (x._parts, x._parts[0]) if isinstance(x, Quantized) else (x, x)
    weights = weight._handle if isinstance(weight, Packed) else weight._parts
    return given, weights, elements, shape_of(elements, "x")[:-1], shape[0]


def linear_act_quant(
    x: Quantized | Array,
    weight: Quantized | Packed,
    activation: str = "swiglu",
    scheme: str = "int8",
    bias: Array | None = None,
    *,
    rotate: bool = False,
) -> Quantized:
    """Returns activation(x @ weight.T + bias), quantized to meet weights in `scheme`.

    `x` and `weight` are as in `linear`. "swiglu", "geglu" and "geglu_tanh" take a weight of 2n rows, the gate's and
    then the up projection's, and give n columns. The others are "gelu", "gelu_tanh", "silu" and "relu". All is computed
    in float32. `rotate` is as in `quantize`.
    """
    number, gated = choice("activation", activation, _native.ACTIVATIONS)
    given, weights, like, rows, columns = _operands(x, weight)
    dtype = x.dtype if isinstance(x, Quantized) else "bfloat16"
    result = allocate_shaped(like, (*rows, columns // 2 if gated else columns), token_form(scheme, rotate), dtype)
    _native.linear_act_quant(given, weights, result._parts, number, bias)
    return result


def own_rows(rows: int, comm: Communicator | None = None) -> slice:
    """Which of so many rows this rank owns with `split_rows`. It may own none."""
    if comm is None:
        return slice(*_native.own_rows(rows, 0, 1))
    group = handle_of(comm)
    return slice(*_native.own_rows(rows, group.rank(), group.size()))


def linear_add_norm_quant(
    x: Quantized | Array,
    weight: Quantized | Packed,
    gamma: Array,
    beta: Array | None = None,
    *,
    residual: Array | None = None,
    bias: Array | None = None,
    comm: Communicator | None = None,
    exchange: str = "plain",
    exchange_scales: ExchangeScales | None = None,
    scheme: str = "int8",
    norm: str = "rms",
    epsilon: float = 1e-5,
    rotate: bool = False,
    split_rows: bool = False,
) -> tuple[Quantized, Array]:
    """The bits of `linear`, in gamma's type, and then `add_norm_quant`. Returns the quantized rows and their float sum.

    Unlike in `add_norm_quant`, `norm` is "rms" unless it is given. With `split_rows` each rank normalizes only its
    `own_rows`, and their codes travel back in place of floats. The first result is still whole, but the second has the
    shape (own rows, n). `residual` may then be whole, or such a share.
    """
    try:
        given, weights, like, rows, columns = _operands(x, weight)
        shape_of(gamma, "gamma")
        dtype = float_type_name(gamma.dtype, "gamma's type")
        result = allocate_shaped(like, (*rows, columns), token_form(scheme, rotate), dtype)
        if flag("split_rows", split_rows):
            own = own_rows(math.prod(rows), comm)
            rows = (own.stop - own.start,)
        total = empty(like, (*rows, columns), dtype)
        _native.linear_add_norm_quant(
            given,
            weights,
            gamma,
            beta,
            residual,
            bias,
            result._parts,
            total,
            choice("norm", norm, _native.NORMS),
            epsilon,
            None if comm is None else handle_of(comm),
            choice("exchange", exchange, _native.EXCHANGES),
            *pair_of(exchange_scales, "exchange_scales"),
            bool(split_rows),
        )
    except BaseException as error:
        abandon(comm, error)
        raise
    return result, total
