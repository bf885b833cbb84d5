"""The named schemes, and how each lays out its codes and scales."""

from dataclasses import dataclass

from qfuse._errors import choice

# The numbers are those of qfuse::DataType and qfuse::Granularity.
_CODE_TYPES = {
    "int8": (4, "int8"),
    "e4m3": (12, "float8_e4m3fn"),
    "e5m2": (13, "float8_e5m2"),
    "hifloat8": (14, "uint8"),
    "e2m1": (15, "uint8"),
}
_GRANULARITIES = {"tensor": (0, 1), "row": (1, 1), "block_1x128": (2, 128), "block_128x128": (3, 128), "mx": (4, 32)}


@dataclass(frozen=True, eq=False)
class Form:
    """A code type with a granularity. All that a call needs is looked up beforehand."""

    code_type: str
    type_number: int
    codes_dtype: str
    granularity: str
    granularity_number: int
    block: int  # the length of a scale's block along k, or 1 where there are no blocks
    scales_dtype: str

    def scales_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if self.block == 1:
            return shape[:-1] if self.granularity == "row" else (1,)
        axes = 2 if self.granularity == "block_128x128" else 1
        return (*shape[:-axes], *[(size + self.block - 1) // self.block for size in shape[-axes:]])


def form_of(code_type: str, granularity: str) -> Form:
    return Form(
        code_type,
        *choice("code_type", code_type, _CODE_TYPES),
        granularity,
        *choice("granularity", granularity, _GRANULARITIES),
        "uint8" if granularity == "mx" else "float32",
    )


WEIGHT_FORMS = {
    "int8": form_of("int8", "row"),
    "fp8_e4m3": form_of("e4m3", "row"),
    "fp8_e5m2": form_of("e5m2", "row"),
    "hif8": form_of("hifloat8", "row"),
    "fp8_block": form_of("e4m3", "block_128x128"),
    "mxfp8": form_of("e4m3", "mx"),
    "mxfp4": form_of("e2m1", "mx"),
}

# For activations that meet weights in a scheme. Each token gets scales of its own.
TOKEN_FORMS = WEIGHT_FORMS | {"fp8_block": form_of("e4m3", "block_1x128")}

SCHEMES: tuple[str, ...] = tuple(WEIGHT_FORMS)
"""The names of the quantization schemes."""
