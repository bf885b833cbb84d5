"""Quantized, tensor-parallel layers and models for PyTorch, for inference. Needs the extra `qfuse[torch]`."""

from qfuse._errors import require_torch_extra

require_torch_extra("qfuse.torch", "torch")

from qfuse.torch._any_model import quantize_linears
from qfuse.torch._convert import convert
from qfuse.torch._groups import communicator, hcom_of
from qfuse.torch._linear import ColumnParallelLinear, RowParallelLinear
from qfuse.torch._load import load
from qfuse.torch._norm import AddNormQuant
from qfuse.torch.npu import npu_mm_all_reduce_base, npu_trans_quant_param

__all__ = [
    "AddNormQuant",
    "ColumnParallelLinear",
    "RowParallelLinear",
    "communicator",
    "convert",
    "hcom_of",
    "load",
    "npu_mm_all_reduce_base",
    "npu_trans_quant_param",
    "quantize_linears",
]
