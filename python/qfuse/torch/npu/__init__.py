"""torch_npu's functions for a quantized block, on CPU tensors. docs/torch_npu.md describes them.

Each allocates its results and calls the CANN C API, which holds the vendor's rules.
"""

from qfuse.torch.npu._install import install
from qfuse.torch.npu._matmuls import (
    npu_format_cast,
    npu_mm_all_reduce_base,
    npu_quant_matmul,
    npu_trans_quant_param,
)
from qfuse.torch.npu._norms import (
    npu_add_layer_norm,
    npu_add_rms_norm,
    npu_add_rms_norm_dynamic_mx_quant,
    npu_add_rms_norm_dynamic_quant,
    npu_add_rms_norm_quant,
    npu_rms_norm,
)
from qfuse.torch.npu._quantizers import (
    npu_dequant_swiglu_quant,
    npu_dynamic_block_quant,
    npu_dynamic_mx_quant,
    npu_dynamic_quant,
    npu_dynamic_quant_asymmetric,
    npu_quantize,
    npu_swiglu,
)

__all__ = [
    "install",
    "npu_add_layer_norm",
    "npu_add_rms_norm",
    "npu_add_rms_norm_dynamic_mx_quant",
    "npu_add_rms_norm_dynamic_quant",
    "npu_add_rms_norm_quant",
    "npu_dequant_swiglu_quant",
    "npu_dynamic_block_quant",
    "npu_dynamic_mx_quant",
    "npu_dynamic_quant",
    "npu_dynamic_quant_asymmetric",
    "npu_format_cast",
    "npu_mm_all_reduce_base",
    "npu_quant_matmul",
    "npu_quantize",
    "npu_rms_norm",
    "npu_swiglu",
    "npu_trans_quant_param",
]
