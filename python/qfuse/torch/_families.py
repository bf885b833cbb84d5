"""The families of models that get fused blocks and ranks: where each keeps the parts of a block."""

from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from qfuse._errors import ArgumentError, choice


@dataclass(frozen=True)
class Family:
    """The defaults are Llama's. A block computes this, without the parts that are None:

    h = h + attention_output_norm(output(attend(qkv(attention_norm(h))))) * residual_multiplier
    h = h + mlp_output_norm(down(activation(gate(x)) * up(x))) * residual_multiplier, with x = mlp_norm(h)
    """

    # Of transformers: the block's, the attention's and the MLP's. A block with other code takes the plain path.
    classes: tuple[str, ...]

    # Attributes of the base model.
    blocks: str = "layers"
    embeddings: str = "embed_tokens"
    final_norm: str = "norm"

    # Paths in a block. A merged layer has a rank's queries, then its keys, then its values; or its gate, then its up.
    attention_norm: str = "input_layernorm"
    attention: str = "self_attn"
    qkv: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")  # or one merged layer
    query_norm: str | None = None
    key_norm: str | None = None
    output: str = "self_attn.o_proj"
    attention_output_norm: str | None = None
    mlp_norm: str = "post_attention_layernorm"
    gate_up: tuple[str, ...] = ("mlp.gate_proj", "mlp.up_proj")  # or one merged layer; or, unless `gated`, up alone
    gated: bool = True
    activation: str = "mlp.act_fn"
    down: str = "mlp.down_proj"
    mlp_output_norm: str | None = None

    norm_adds_one: bool = False  # all its norms multiply by 1 + weight
    residual_multiplier: str | None = None  # an attribute of the block
    rotary: bool | str = True  # whether it has rotary embeddings, or the attention's attribute that says so
    score_cap: str | None = None  # an attribute of the attention
    same_argument_order: bool = False  # the attention takes the block's positional arguments

    @property
    def linears(self) -> tuple[str, ...]:
        return (*self.qkv, self.output, *self.gate_up, self.down)

    def blocks_of(self, model: Any) -> nn.ModuleList:
        blocks: nn.ModuleList = getattr(model.base_model, self.blocks)
        return blocks


def _classes(prefix: str) -> tuple[str, ...]:
    return f"{prefix}DecoderLayer", f"{prefix}Attention", f"{prefix}MLP"


_GEMMA2 = Family(
    _classes("Gemma2"),
    attention_output_norm="post_attention_layernorm",
    mlp_norm="pre_feedforward_layernorm",
    mlp_output_norm="post_feedforward_layernorm",
    norm_adds_one=True,
)

# By the configuration's `model_type`.
FAMILIES = {
    "gpt2": Family(
        ("GPT2Block", "GPT2Attention", "GPT2MLP"),
        blocks="h",
        embeddings="wte",
        final_norm="ln_f",
        attention_norm="ln_1",
        attention="attn",
        qkv=("attn.c_attn",),
        output="attn.c_proj",
        mlp_norm="ln_2",
        gate_up=("mlp.c_fc",),
        gated=False,
        activation="mlp.act",
        down="mlp.c_proj",
        rotary=False,
        same_argument_order=True,
    ),
    "llama": Family(_classes("Llama")),
    "mistral": Family(_classes("Mistral")),
    "qwen2": Family(_classes("Qwen2")),
    "qwen3": Family(_classes("Qwen3"), query_norm="self_attn.q_norm", key_norm="self_attn.k_norm"),
    "phi3": Family(
        _classes("Phi3"), qkv=("self_attn.qkv_proj",), gate_up=("mlp.gate_up_proj",), activation="mlp.activation_fn"
    ),
    "gemma2": replace(_GEMMA2, score_cap="attn_logit_softcapping"),
    "gemma3_text": replace(
        _GEMMA2, classes=_classes("Gemma3"), query_norm="self_attn.q_norm", key_norm="self_attn.k_norm"
    ),
    "smollm3": Family(_classes("SmolLM3"), rotary="use_rope"),
    "granite": Family(_classes("Granite"), residual_multiplier="residual_multiplier"),
}

_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts", "num_experts_per_tok")


def family_of(config: Any, ranks: int = 1) -> Family:
    """Refuses a model that cannot run on so many ranks."""
    if config.model_type not in FAMILIES and any(getattr(config.get_text_config(), n, 0) for n in _EXPERT_COUNTS):
        raise ArgumentError(
            f"the model's type is {config.model_type!r}, a mixture of experts, which qfuse cannot split yet; the types "
            f"that it can are {', '.join(map(repr, FAMILIES))}"
        )
    try:
        family = choice("the model's type", config.model_type, FAMILIES)
    except ArgumentError as error:
        raise ArgumentError(f"{error}; qfuse.torch.quantize_linears takes any model, on one rank") from None
    if getattr(config, "add_cross_attention", False):
        raise ArgumentError("the model has cross-attention, but must be a decoder alone")
    heads = config.num_attention_heads
    if ranks > heads:
        kind = "key" if getattr(config, "num_key_value_heads", heads) == heads else "query"
        raise ArgumentError(f"there are {ranks} ranks, but the model's {heads} {kind} heads serve at most {heads}")
    return family
