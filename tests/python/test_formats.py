"""Every code against ml-dtypes and en-dtypes, which were written by others."""

import ml_dtypes
import numpy as np
import pytest
from oracle import BF16, TYPES, code_values, wide

import qfuse

ALL_BYTES = np.arange(256, dtype=np.uint8)[None]


@pytest.mark.parametrize("code_type", ["e4m3", "e5m2", "hifloat8"])
def test_every_float8_code_decodes(code_type):
    quantized = qfuse.Quantized(ALL_BYTES, np.ones(1, np.float32), "tensor", code_type=code_type)
    np.testing.assert_array_equal(quantized.dequantize(), code_values(ALL_BYTES, code_type))


def test_every_pair_of_fp4_codes_decodes():
    quantized = qfuse.Quantized(ALL_BYTES, np.full((1, 16), 127, np.uint8), "mx", code_type="e2m1")
    np.testing.assert_array_equal(quantized.dequantize(), code_values(ALL_BYTES, "e2m1"))


def test_every_mx_scale_decodes():
    scales = ALL_BYTES.T.view(ml_dtypes.float8_e8m0fnu)
    np.testing.assert_array_equal(
        qfuse.Quantized(np.ones((256, 1), TYPES["e4m3"]), scales, "mx").dequantize(), wide(scales)
    )


@pytest.mark.parametrize(("scheme", "largest"), [("fp8_e4m3", 448), ("fp8_e5m2", 57344), ("hif8", 32768), ("mxfp4", 6)])
def test_every_bf16_value_in_range_encodes(scheme, largest):
    sizes = np.arange(0x7F80, dtype=np.uint16).view(BF16).astype(np.float32)
    sizes = sizes[sizes <= largest]
    # The largest value beside each makes its scale 1.
    rows = np.stack([sizes, -sizes, np.full_like(sizes, largest), np.zeros_like(sizes)], -1)
    quantized = qfuse.quantize(rows, scheme, largest=largest if scheme == "hif8" else None)
    np.testing.assert_array_equal(
        code_values(quantized.codes, quantized.code_type), wide(rows.astype(TYPES[quantized.code_type]))
    )
