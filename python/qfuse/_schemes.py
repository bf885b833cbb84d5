"""The named schemes, and how each lays out its codes and scales. The facts come from the library's own tables."""

from dataclasses import dataclass

from qfuse import _native
from qfuse._errors import choice, flag

CODE_TYPE_OF_ARRAY = {array: name for name, (_, _, array, _, _) in _native.CODE_TYPES.items()}


@dataclass(frozen=True, eq=False)
class Form:
    """How a tensor is quantized. All that a call needs is looked up beforehand."""

    code_type: str
    granularity: str
    ceil_scales: bool
    rotated: bool
    numbers: tuple[int, int, bool, bool]  # those four, for the bindings
    codes_per_byte: int
    codes_dtype: str
    scales_dtype: str
    finds_zero_points: bool
    block: int  # the length of a scale's block along k, or 1 where there are no blocks


def form_of(code_type: str, granularity: str, ceil_scales: bool = False, rotated: bool = False) -> Form:
    type_number, bits, _, codes_dtype, finds_zero_points = choice("code_type", code_type, _native.CODE_TYPES)
    granularity_number, block = choice("granularity", granularity, _native.GRANULARITIES)
    return Form(
        code_type,
        granularity,
        ceil_scales,
        rotated,
        (type_number, granularity_number, ceil_scales, rotated),
        8 // bits,
        codes_dtype,
        _native.scales_dtype(type_number, granularity_number),
        finds_zero_points,
        block,
    )


WEIGHT_FORMS = {name: form_of(*weight) for name, (weight, _) in _native.SCHEMES.items()}
_ROTATED_WEIGHT_FORMS = {name: form_of(*weight, True) for name, (weight, _) in _native.SCHEMES.items()}

# For activations that meet weights in a scheme. Each token gets scales of its own.
TOKEN_FORMS = {name: form_of(*tokens) for name, (_, tokens) in _native.SCHEMES.items()}
_ROTATED_TOKEN_FORMS = {name: form_of(*tokens, True) for name, (_, tokens) in _native.SCHEMES.items()}

SCHEMES: tuple[str, ...] = tuple(WEIGHT_FORMS)
"""The names of the quantization schemes."""


def weight_form(scheme: str, rotate: bool = False) -> Form:
    return choice("scheme", scheme, _ROTATED_WEIGHT_FORMS if flag("rotate", rotate) else WEIGHT_FORMS)


def token_form(scheme: str, rotate: bool = False) -> Form:
    return choice("scheme", scheme, _ROTATED_TOKEN_FORMS if flag("rotate", rotate) else TOKEN_FORMS)
