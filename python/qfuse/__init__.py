"""Fused operators for quantized, tensor-parallel transformers, on NumPy arrays and PyTorch tensors.

Inputs are never copied, and results are of the same kind as the first input. The GIL is released during each call.
"""

from qfuse import _native
from qfuse._calibration import Clipping, calibrate, count_clipping
from qfuse._communicator import Communicator, ExchangeScales
from qfuse._errors import ArgumentError, Error, RankError
from qfuse._fused import linear_act_quant, linear_add_norm_quant, own_rows
from qfuse._launch import run_ranks
from qfuse._operators import add_norm_quant, add_norm_quant_static, all_reduce, linear
from qfuse._quantized import Packed, Quantized, quantize
from qfuse._schemes import SCHEMES
from qfuse._settings import info, set_threads

__version__ = _native.version()

__all__ = [
    "SCHEMES",
    "ArgumentError",
    "Clipping",
    "Communicator",
    "Error",
    "ExchangeScales",
    "Packed",
    "Quantized",
    "RankError",
    "add_norm_quant",
    "add_norm_quant_static",
    "all_reduce",
    "calibrate",
    "count_clipping",
    "info",
    "linear",
    "linear_act_quant",
    "linear_add_norm_quant",
    "own_rows",
    "quantize",
    "run_ranks",
    "set_threads",
]

# Pickles and tracebacks then give these their public names.
for _public in (ArgumentError, Clipping, Error, ExchangeScales, Quantized, RankError):
    _public.__module__ = __name__
