"""The embeddings and the head of a loaded model. A rank has a share of the vocabulary, and tied ones are one table."""

from typing import Any, NoReturn

import torch
from torch import Tensor, nn

import qfuse
from qfuse import _native
from qfuse._communicator import handle_of
from qfuse._errors import Error
from qfuse.torch import _ops
from qfuse.torch._floats import FloatHooks, tensor_of
from qfuse.torch._guards import Guarded, watch_gradients
from qfuse.torch._head import QuantizedHead
from qfuse.torch._library import for_graph, named
from qfuse.torch._lockstep import alike
from qfuse.torch._native_linear import few_logits
from qfuse.torch._shares import Share
from qfuse.torch._unquantized import column_layer
from qfuse.torch._weights import Floats, Source


def _own_ids(ids: Tensor, start: int, stop: int, whole: int) -> Tensor:
    """Counted from `start`. Another rank's id becomes one of this rank's."""
    if ids.dtype not in (torch.int64, torch.int32):
        raise qfuse.ArgumentError(f"the token ids are {ids.dtype}, but must be int64 or int32")
    if ids.numel() > 0:
        least, most = (int(one) for one in ids.aminmax())
        if least < 0 or most >= whole:
            raise IndexError(f"the token ids run from {least} to {most}, but may run from 0 to {whole - 1}")
    return (ids.clamp(start, stop - 1) - start).contiguous()


def _empty_rows(ids: Tensor, weight: str, width: int, dtype: torch.dtype) -> Tensor:
    return ids.new_empty(*ids.shape, width, dtype=dtype)


def _look_up(ids: Tensor, weight: str, width: int, dtype: torch.dtype) -> Tensor:
    rows = _empty_rows(ids, weight, width, dtype)
    _native.look_up(named(weight, "weight", qfuse.Packed)._handle, ids.flatten().tolist(), rows.view(-1, width))
    return rows


_OWN_IDS = _ops.register_by_rows("own_ids", _own_ids, _ops.fake_copy, 0)
_LOOK_UP = _ops.register_by_rows("look_up", _look_up, _empty_rows, 0)


class VocabularyTable(QuantizedHead):
    """This rank's rows of a matrix with one for each token. It serves as a head, as embeddings, or as both.

    Of a float matrix that is quantized here, the channels `large` stay in floats. All ranks must call it together.
    """

    def __init__(
        self, source: Source, large: Tensor, share: Share, comm: qfuse.Communicator | None, dtype: torch.dtype
    ) -> None:
        Guarded.__init__(self)
        weight = source.weight
        large = large if isinstance(weight, Floats) and source.recipe is not None else large[:0]
        large_weight = torch.empty(len(large), share.size, dtype=dtype, device="cpu")
        if isinstance(weight, Floats) and len(large) > 0:

            def read_rest(rows: slice, columns: slice) -> Tensor:
                values: Tensor = weight.read(rows, columns)
                large_weight[:, rows.start - share.start : rows.stop - share.start] = values[:, large].T
                return values.index_fill_(1, large, 0)

            source = source._replace(weight=Floats(weight.shape, read_rest))
        self._recipe, self._large, self._share = source.recipe, large, share  # type: ignore[assignment]
        self._float_hooks, self._writes_seen = FloatHooks(None), None
        self.rest = column_layer(source, comm, share)
        self.register_buffer("_large_weight", large_weight)
        self.out_features, self.in_features = weight.shape

    def _logits(self, x: Tensor) -> Tensor:
        split = self.rest._split
        x = x if split is None else alike(x, "inputs to the head", split.comm_name)
        watch_gradients(x)
        if (few := few_logits(self, x)) is not None:
            return few
        own = self._own_logits(x) if len(self._large) > 0 else self.rest.forward(x)
        return own if split is None else split.gather(own)

    def rows(self, ids: Tensor) -> Tensor:
        rest, share, large_weight = self.rest, self._share, tensor_of(self, "_large_weight")
        traced = _ops.is_traced()
        if not traced and rest._recipe is not None and type(ids) is Tensor and ids.is_cpu and ids.dtype == torch.int64:
            rows: Tensor = _native.empty_tensor(ids, (*ids.shape, self.in_features), large_weight.dtype)
            comm = handle_of(rest._comm) if rest._comm is not None and rest._split is not None else None
            table = rest._weight._handle
            _native.run_embedding(ids.contiguous(), table, self._large, large_weight, rows, share[:3], comm)
            return rows
        own = (_OWN_IDS if traced else _own_ids)(ids, share.start, share.stop, share.whole)
        if rest._recipe is None:
            rows = nn.functional.embedding(own, tensor_of(rest, "_float_weight"))
        else:
            look_up = _LOOK_UP if traced else _look_up
            rows = look_up(own, for_graph(rest._weight_name), self.in_features, large_weight.dtype)
        if len(self._large) > 0:
            # The rest is not quite 0 in those channels if it is rotated, and the head counts it as 0.
            rows = rows.index_copy(-1, self._large, large_weight.T[own])
        if rest._split is None:
            return rows
        rows = rows.masked_fill((own + share.start != ids)[..., None], 0)
        total: Tensor = _ops.all_reduce(rows, for_graph(rest._split.comm_name))
        return total

    def as_float(self) -> NoReturn:
        raise Error("a loaded model's vocabulary cannot be resized; resize the float model, and save it or convert it")

    def _is_fixed(self, name: str, value: object) -> bool:
        return name in ("weight", "bias")

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse_if_fixed(name, value)
        Guarded.__setattr__(self, name, value)


class SplitEmbedding(Guarded):
    """Stands for the float `embedding`, with the rows of `table`. It owns that table unless the head does."""

    def __init__(self, embedding: Any, table: VocabularyTable, tied: bool) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = table.out_features, table.in_features
        self.padding_idx = embedding.padding_idx
        # Gemma multiplies its embeddings by this.
        self.register_buffer("embed_scale", getattr(embedding, "embed_scale", None), persistent=False)
        if tied:
            vars(self)["table"] = table
        else:
            self.table = table

    def forward(self, input_ids: Tensor) -> Tensor:
        rows, scale = self.table.rows(input_ids), tensor_of(self, "embed_scale")
        return rows if scale is None else rows * scale.to(rows.dtype)

    def _is_fixed(self, name: str, value: object) -> bool:
        return name == "weight"

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse_if_fixed(name, value)
        super().__setattr__(name, value)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}" + ", tied to the head" * ("table" in vars(self))
