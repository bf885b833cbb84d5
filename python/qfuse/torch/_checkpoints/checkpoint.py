"""Matches a checkpoint's tensors to its model, and refuses what does not fit before any weight is read."""

import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import torch
import transformers
from torch import Tensor, nn

from qfuse._arrays import float_type_name
from qfuse._errors import require_torch_extra, wrong_kind
from qfuse.torch._checkpoints.awq_gptq import Awq, Gptq
from qfuse.torch._checkpoints.block_fp8 import BlockFp8
from qfuse.torch._checkpoints.files import (
    GENERATION_CONFIG,
    Flaw,
    find,
    load_config,
    load_part,
    naming,
    required_weight_files,
)
from qfuse.torch._checkpoints.tensors import Stored, Tensors
from qfuse.torch._checkpoints.words import transposed
from qfuse.torch._families import family_of
from qfuse.torch._floats import is_conv1d
from qfuse.torch._recipes import HEAD
from qfuse.torch._weights import Floats, Source, chunks_of

# Constants that older checkpoints hold, and that transformers now computes.
CONSTANTS = (".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq")
# Where `qfuse quantize` notes the type of a model whose configuration must name another.
OWN_TYPE = "qfuse_dtype"
# Gemma 3 from 4B up also sees images. Its language model is a whole model by itself.
_WITH_VISION = "gemma3"
_VISION = ("vision_tower", "multi_modal_projector")
# Tensors that only a quantized layer has.
_OF_CODES = ("qweight", "weight_packed", "weight_scale", "weight_scale_inv")
# transformers changes PyTorch's defaults, for all threads, while it builds a model.
_BUILDING = threading.Lock()


class Kind(Protocol):
    """A way to store quantized layers. It is made from the quantization_config."""

    def source(self, tensors: Tensors, name: str, module: nn.Module, shape: tuple[int, int]) -> Source | None:
        """Takes the layer's tensors, but for its bias. None if it is in floats."""


def _compressed(settings: Mapping[str, Any]) -> Kind:
    require_torch_extra("a compressed-tensors checkpoint", "compressed_tensors")
    from qfuse.torch._checkpoints.compressed import Compressed

    return Compressed(settings)


_KINDS: dict[str, Callable[[Mapping[str, Any]], Kind]] = {
    "compressed-tensors": _compressed,
    "fp8": BlockFp8,
    "awq": Awq,
    "gptq": Gptq,
}


def _kind_of(config: Any) -> Kind | None:
    settings = vars(config).pop("quantization_config", None) or vars(config).pop("compression_config", None)
    if settings is None:
        return None
    method = settings.get("quant_method") if isinstance(settings, Mapping) else None
    if not isinstance(method, str) or method not in _KINDS:
        raise Flaw(f"whose quant_method is {method!r}, but must be one of {', '.join(map(repr, _KINDS))}")
    return _KINDS[method](settings)


def language_model_of(config: Any) -> Any:
    return config.get_text_config() if config.model_type == _WITH_VISION else config


def skeleton_of(config: Any) -> Any:
    """The model's modules, without memory for their weights."""
    own_type = config.dtype
    try:
        with _BUILDING, torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, trust_remote_code=False)
    except Exception as error:  # Each model checks its sizes in its own way, or fails on them.
        for key, value in vars(config).items() if isinstance(error, KeyError) else ():
            if (value,) == error.args:
                raise Flaw(f"whose {key} is {value!r}, but must be one that transformers knows") from None
        raise Flaw(f"whose configuration describes no model: {error!r}") from None
    finally:
        config.dtype = own_type


class Checkpoint:
    """Opening one reads only its configuration, the files' lists of tensors, and a few small tensors.

    `matrices` has the linear layers and the embeddings, by their modules' names and without biases. `floats` has all
    other tensors. `model` is a skeleton for one of `load` and `float_model` to fill.
    """

    def __init__(self, name: Any, argument: str, ranks: int = 1, *, other_heads: bool = False) -> None:
        """With `other_heads`, tensors that lie outside the model are no flaw, such as those of a value head."""
        if not isinstance(name, str | os.PathLike):
            raise wrong_kind(argument, name, "a hub name or a folder")
        self.name: str = os.fspath(name)
        with naming(argument, self.name):
            whole = load_config(self.name)
            self.config = language_model_of(whole)
            self.has_vision = self.config is not whole
            self.family = family_of(self.config, ranks)
            self._kind = _kind_of(whole)
            self.model = skeleton_of(self.config)
            self.tensors = Tensors(required_weight_files(self.name, whole), self._model_name)
            self._take_tensors()
            self._check_all_used(other_heads)
            if find(self.name, GENERATION_CONFIG) is not None:
                loader = transformers.GenerationConfig
                self.model.generation_config = load_part(loader, GENERATION_CONFIG, self.name)
            elif self.has_vision:
                self.model.generation_config = transformers.GenerationConfig.from_model_config(whole)
        final_norm = self.floats[f"{self._base_name(self.family.final_norm)}.weight"]
        self._own_type = vars(whole).pop(OWN_TYPE, None) or whole.dtype or final_norm.dtype

    @property
    def is_quantized(self) -> bool:
        return any(source.recipe is not None for source in self.matrices.values())

    @property
    def embeddings(self) -> str:
        return self._base_name(self.family.embeddings)

    def type_for(self, dtype: object) -> torch.dtype:
        """The checkpoint's own, unless `dtype` is given."""
        name = float_type_name(*((self._own_type, "the checkpoint's dtype") if dtype is None else (dtype, "dtype")))
        chosen: torch.dtype = getattr(torch, name)
        return chosen

    def is_tied(self, rows: slice) -> bool:
        """Whether the head is the embeddings, in these rows. Some writers save both, and those may differ."""
        head, embeddings = (self.matrices[name].weight for name in (HEAD, self.embeddings))
        if head is embeddings:
            return True
        if not self._may_tie or not isinstance(head, Floats) or not isinstance(embeddings, Floats):
            return False
        columns = slice(0, head.shape[1])
        pairs = ((head.read(one, columns), embeddings.read(one, columns)) for one in chunks_of([rows], columns.stop))
        return all(torch.equal(*pair) for pair in pairs)

    def fill_floats(self, dtype: torch.dtype) -> None:
        """Gives `model` all its tensors but the matrices."""
        model = self.model
        for module in model.modules():
            # The buffers, such as the rotary frequencies, are in no file.
            if buffers := dict(module.named_buffers(recurse=False)):
                module._buffers.update({name: torch.empty_like(one, device="cpu") for name, one in buffers.items()})
                model._init_weights(module)
        for name, stored in self.floats.items():
            self.assign(name, stored.whole().to(dtype))
        model.config.dtype, model.config.name_or_path, model.name_or_path = dtype, self.name, self.name
        model.eval()

    def assign(self, name: str, value: Tensor) -> None:
        owner, _, leaf = name.rpartition(".")
        is_parameter = isinstance(value, nn.Parameter)
        setattr(self.model.get_submodule(owner), leaf, value if is_parameter else nn.Parameter(value, False))

    def fill_matrix(self, name: str, dtype: torch.dtype) -> None:
        """With all of its values, in floats."""
        weight = self.matrices[name].weight
        values = weight.floats([slice(0, weight.shape[0])], slice(0, weight.shape[1])).to(dtype)
        self.assign(f"{name}.weight", values.T if is_conv1d(self.model.get_submodule(name)) else values)

    def fill_vocabulary(self, dtype: torch.dtype) -> None:
        """The embeddings and the head, as `fill_matrix` does."""
        self.fill_matrix(self.embeddings, dtype)
        if self.is_tied(slice(0, self.config.vocab_size)):
            self.assign(f"{HEAD}.weight", self.model.get_input_embeddings().weight)
        else:
            self.fill_matrix(HEAD, dtype)

    def float_model(self, dtype: torch.dtype) -> Any:
        """The whole model, with the values of any codes as its weights."""
        self.fill_floats(dtype)
        self.fill_vocabulary(dtype)
        for name in self.matrices.keys() - {HEAD, self.embeddings}:
            self.fill_matrix(name, dtype)
        return self.model

    def _base_name(self, name: str) -> str:
        return f"{self.model.base_model_prefix}.{name}"

    def _model_name(self, stored: str) -> str:
        """A base model's tensors may be saved without its prefix."""
        if self.has_vision:
            stored = stored.removeprefix("model.").removeprefix("language_model.")
        return self._base_name(stored) if stored.partition(".")[0] in self.model.base_model._modules else stored

    def _take_tensors(self) -> None:
        model, tensors = self.model, self.tensors
        blocks = self._base_name(self.family.blocks)
        names = [
            f"{blocks}.{n}.{path}" for n in range(len(self.family.blocks_of(model))) for path in self.family.linears
        ]
        weights = {f"{name}.weight" for name in (self.embeddings, HEAD, *names)}
        self.floats: dict[str, Stored] = {
            name: tensors.take(name, tuple(one.shape)) for name, one in model.named_parameters() if name not in weights
        }
        self._may_tie = model.lm_head.weight is model.get_input_embeddings().weight
        ends = [self.embeddings, HEAD]
        if self._may_tie:
            leaves = ("weight", "weight_packed", "qweight")
            ends = [name for name in ends if any(f"{name}.{leaf}" in tensors for leaf in leaves)] or ends
        self.matrices = {name: self._source(name) for name in (*ends, *names)}
        for name in (self.embeddings, HEAD):
            self.matrices.setdefault(name, self.matrices[ends[0]])

    def _source(self, name: str) -> Source:
        module = self.model.get_submodule(name)
        first, second = module.weight.shape
        shape = (second, first) if is_conv1d(module) else (first, second)
        if self._kind is not None and (source := self._kind.source(self.tensors, name, module, shape)) is not None:
            return source
        for leaf in _OF_CODES:
            if f"{name}.{leaf}" in self.tensors:
                raise Flaw(
                    f"whose {self.tensors[f'{name}.{leaf}'].name} shows that it is quantized, but whose config.json "
                    "has no quantization_config for such a layer"
                )
        read = self.tensors.take(f"{name}.weight", (first, second)).read
        return Source(Floats(shape, transposed(read) if is_conv1d(module) else read), None, None)

    def _check_all_used(self, other_heads: bool) -> None:
        def matters(name: str) -> bool:
            first = name.partition(".")[0]
            is_foreign = (self.has_vision and first in _VISION) or (other_heads and first not in self.model._modules)
            return not is_foreign and not name.endswith(CONSTANTS)

        if unused := sorted(stored.name for name, stored in self.tensors.unused.items() if matters(name)):
            raise Flaw(
                f"whose configuration leaves {len(unused)} of its tensors unused, first {unused[0]}, but must describe "
                "them all"
            )
