"""The named schemes, and how each lays out its codes and scales. The facts come from the library's own tables."""

from dataclasses import dataclass

from qfuse import _native
from qfuse._errors import choice

CODE_TYPE_OF_ARRAY = {array: name for name, (_, _, array, _) in _native.CODE_TYPES.items()}


@dataclass(frozen=True, eq=False)
class Form:
    """A code type with a granularity. All that a call needs is looked up beforehand."""

    code_type: str
    type_number: int
    codes_per_byte: int
    codes_dtype: str
    granularity: str
    granularity_number: int
    block: int  # the length of a scale's block along k, or 1 where there are no blocks
    scales_dtype: str


def form_of(code_type: str, granularity: str) -> Form:
    number, bits, _, stored = choice("code_type", code_type, _native.CODE_TYPES)
    return Form(
        code_type, number, 8 // bits, stored, granularity, *choice("granularity", granularity, _native.GRANULARITIES)
    )


WEIGHT_FORMS = {name: form_of(*weight) for name, (weight, _) in _native.SCHEMES.items()}

# For activations that meet weights in a scheme. Each token gets scales of its own.
TOKEN_FORMS = {name: form_of(*tokens) for name, (_, tokens) in _native.SCHEMES.items()}

SCHEMES: tuple[str, ...] = tuple(WEIGHT_FORMS)
"""The names of the quantization schemes."""
