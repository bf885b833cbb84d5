"""The blocks of each family of models, on the fused operators.

A block keeps its class as a base and its attention as it is, so that caches, masks and recorded outputs stay those of
transformers. Its first add is part of its second norm, and its second add is part of its last all-reduce.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from qfuse._communicator import Communicator
from qfuse.torch._linear import ColumnParallelLinear, RowParallelLinear, linear_of, weight_and_bias
from qfuse.torch._norm import AddNormQuant
from qfuse.torch._shares import share_of


@dataclass(frozen=True)
class Layers:
    """Makes the layers of one conversion."""

    scheme: str
    comm: Communicator | None
    exchange: str

    def norm(self, norm: nn.Module) -> AddNormQuant:
        return AddNormQuant(norm, self.scheme)

    def column(self, linear: nn.Module, multiple_of: int | None = None) -> ColumnParallelLinear:
        return ColumnParallelLinear(linear, self.scheme, comm=self.comm, multiple_of=multiple_of)

    def row(self, linear: nn.Module, multiple_of: int | None = None) -> RowParallelLinear:
        return RowParallelLinear(linear, self.scheme, comm=self.comm, multiple_of=multiple_of, exchange=self.exchange)


class FusedGPT2Block:
    @staticmethod
    def blocks_of(model: Any) -> nn.ModuleList:
        blocks: nn.ModuleList = model.base_model.h
        return blocks

    @staticmethod
    def replacements(block: Any, layers: Layers) -> dict[str, object]:
        attention = block.attn
        heads = share_of(attention.embed_dim, attention.head_dim, layers.comm)
        # Queries, keys and values are one layer, and a rank needs its heads of each.
        outputs = torch.arange(3 * attention.embed_dim).view(3, -1)[:, heads].flatten()
        weight, bias = weight_and_bias(attention.c_attn)
        own = linear_of(weight[outputs], None if bias is None else bias[outputs])
        # The same function as "gelu_new", in one pass instead of eight.
        activation = nn.GELU("tanh") if attention.config.activation_function == "gelu_new" else block.mlp.act
        return {
            "ln_1": layers.norm(block.ln_1),
            "attn.c_attn": ColumnParallelLinear(own, layers.scheme),
            "attn.split_size": heads.stop - heads.start,
            "attn.num_heads": (heads.stop - heads.start) // attention.head_dim,
            "attn.c_proj": layers.row(attention.c_proj, attention.head_dim),
            "ln_2": layers.norm(block.ln_2),
            "mlp.c_fc": layers.column(block.mlp.c_fc),
            "mlp.act": activation,
            "mlp.c_proj": layers.row(block.mlp.c_proj),
        }

    def forward(self: Any, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
        attended, _ = self.attn(self.ln_1(hidden_states)[0], *arguments, **options)
        tokens, hidden_states = self.ln_2(attended, hidden_states)
        mlp = self.mlp
        return mlp.c_proj(mlp.act(mlp.c_fc(tokens)), hidden_states)


class FusedLlamaBlock:
    @staticmethod
    def blocks_of(model: Any) -> nn.ModuleList:
        blocks: nn.ModuleList = model.base_model.layers
        return blocks

    @staticmethod
    def replacements(block: Any, layers: Layers) -> dict[str, object]:
        attention = block.self_attn
        # The query heads that share a key head go with it.
        group = attention.head_dim * attention.num_key_value_groups
        return {
            "input_layernorm": layers.norm(block.input_layernorm),
            "self_attn.q_proj": layers.column(attention.q_proj, group),
            "self_attn.k_proj": layers.column(attention.k_proj, attention.head_dim),
            "self_attn.v_proj": layers.column(attention.v_proj, attention.head_dim),
            "self_attn.o_proj": layers.row(attention.o_proj, group),
            "post_attention_layernorm": layers.norm(block.post_attention_layernorm),
            "mlp.gate_proj": layers.column(block.mlp.gate_proj),
            "mlp.up_proj": layers.column(block.mlp.up_proj),
            "mlp.down_proj": layers.row(block.mlp.down_proj),
        }

    def forward(self: Any, hidden_states: Tensor, **options: Any) -> Any:
        attended, _ = self.self_attn(self.input_layernorm(hidden_states)[0], **options)
        tokens, hidden_states = self.post_attention_layernorm(attended, hidden_states)
        mlp = self.mlp
        return mlp.down_proj(mlp.act_fn(mlp.gate_proj(tokens)) * mlp.up_proj(tokens), hidden_states)
