"""The layers that `overrides` or a checkpoint keeps in floats. They are split among ranks as the quantized ones are."""

from typing import Any

import torch
from torch import Tensor, nn

from qfuse._communicator import Communicator
from qfuse.torch import _ops
from qfuse.torch._floats import tensor_of
from qfuse.torch._guards import watch_gradients
from qfuse.torch._library import for_graph
from qfuse.torch._linear import ColumnParallelLinear, ParallelLinear, RowParallelLinear
from qfuse.torch._shares import Share
from qfuse.torch._weights import Codes, Floats, Source


class FloatLinear(ParallelLinear):
    """The first base of such a layer, before the class that says how it is split."""

    _float_weight: Tensor

    def _keep(self, weight: Floats | Codes, rows: list[slice], columns: slice) -> None:
        self.register_buffer("_float_weight", weight.floats(rows, columns))
        self._stored_bytes = self._float_weight.nbytes

    @property
    def weight_bytes(self) -> int:
        """It has no codes or scales: its weight is a buffer."""
        return 0

    def _partials(self, x: Any) -> Tensor:
        watch_gradients(x)
        x, weight = _ops.detached(x), tensor_of(self, "_float_weight")
        if not torch.is_autocast_enabled(x.device.type):
            return nn.functional.linear(x, weight)
        # The types of a quantized layer's results, since both kinds may feed one attention.
        dtype = x.dtype if x.dtype == torch.float32 else torch.get_autocast_dtype(x.device.type)
        with torch.autocast(x.device.type, enabled=False):
            return nn.functional.linear(x.to(dtype), weight.to(dtype))

    def _product(self, x: Any, residual: Tensor | None = None) -> Tensor:
        watch_gradients(residual)
        result = self._partials(x)
        if self._comm_name is not None:
            scales = [None if one is None else one.to(result.dtype) for one in (self._partial_scales, self._sum_scales)]
            result = _ops.all_reduce(result, for_graph(self._comm_name), self._exchange, *scales)
        if self.bias is not None:
            result = result + self.bias.detach().to(result.dtype)
        return result if residual is None else result + residual.detach()


class FloatColumnParallelLinear(FloatLinear, ColumnParallelLinear):
    pass


class FloatRowParallelLinear(FloatLinear, RowParallelLinear):
    pass


def column_layer(source: Source, comm: Communicator | None, *shares: Share) -> ColumnParallelLinear:
    kind = FloatColumnParallelLinear if source.recipe is None else ColumnParallelLinear
    return kind._of(source, comm, *shares)


def row_layer(source: Source, comm: Communicator | None, share: Share, exchange: str) -> RowParallelLinear:
    kind = FloatRowParallelLinear if source.recipe is None else RowParallelLinear
    return kind._of(source, comm, share, exchange=exchange)
