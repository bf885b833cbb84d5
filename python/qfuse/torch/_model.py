"""What a converted model adds to the class that transformers gave it."""

import copy
import functools
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.overrides import _get_current_function_mode, _pop_mode_temporarily

from qfuse._errors import Error
from qfuse.torch._blocks import FusedBlock
from qfuse.torch._families import Family
from qfuse.torch._floats import tensor_of
from qfuse.torch._guards import Guarded
from qfuse.torch._head import QuantizedHead
from qfuse.torch._linear import ParallelLinear
from qfuse.torch._lockstep import Lockstep, SharedDraws, agree, digest_of, settle
from qfuse.torch._native_blocks import generating
from qfuse.torch._native_cache import forget
from qfuse.torch._native_step import INPUTS, cache_in, call_natively, native_blocks
from qfuse.torch._vocabulary import VocabularyTable


def _refuse_to_save() -> NoReturn:
    raise Error("a converted model cannot be saved or pickled; save the float one, or use qfuse quantize")


class ConvertedModel(Guarded):
    """The first base of a converted model, before its float class."""

    _float_class: Any

    def __init__(self, *arguments: Any, **options: Any) -> None:
        """Only `type(model)(config)` and `model.from_pretrained` come here, and they make a float model."""
        self.__class__ = self._float_class
        type(self).__init__(self, *arguments, **options)

    @property
    def device(self: Any) -> torch.device:
        """`generate` asks for each token, and a loaded model's first parameter lies behind dozens of modules."""
        head = self._modules.get("lm_head")
        known = isinstance(head, VocabularyTable)
        device: torch.device = tensor_of(head, "_large_weight").device if known else self._float_class.device.fget(self)
        return device

    def save_pretrained(self, *arguments: Any, **options: Any) -> Any:
        """transformers would write the configuration before it asks for the weights."""
        save = self._float_class.save_pretrained
        if inspect.signature(save).bind(self, *arguments, **options).arguments.get("state_dict") is None:
            _refuse_to_save()
        return save(self, *arguments, **options)

    def push_to_hub(self, *_arguments: Any, **_options: Any) -> NoReturn:
        _refuse_to_save()

    def __reduce_ex__(self, _protocol: object) -> NoReturn:
        _refuse_to_save()

    def __copy__(self: Any) -> Any:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __deepcopy__(self: Any, memo: dict[int, object]) -> Any:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def get_memory_footprint(self, return_buffers: bool = True) -> int:
        """In bytes, on this rank, with the codes and scales."""
        floats: int = self._float_class.get_memory_footprint(self, return_buffers)
        return floats + sum(layer.weight_bytes for layer in self.modules() if isinstance(layer, ParallelLinear))

    def resize_token_embeddings(self: Any, *arguments: Any, **options: Any) -> Any:
        resize, head = self._float_class.resize_token_embeddings, self._modules.get("lm_head")
        if not isinstance(head, QuantizedHead):
            return resize(self, *arguments, **options)
        self.lm_head = head.as_float()
        try:
            embeddings = resize(self, *arguments, **options)
            head.adopt(self.lm_head, tied=self.lm_head.weight is embeddings.weight)
        finally:
            self.lm_head = head
        return embeddings


class _SplitModel(ConvertedModel):
    """A model on several ranks."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Hooks on the model run outside its `forward`, and their errors count too."""
        return _in_step(self, super().__call__, arguments, options)

    def _get_static_cache_init_shape(self) -> None:
        """The cache then takes its shape from the first keys, which have this rank's heads, not the model's."""


def _in_step(model: Any, call: Callable[..., Any], arguments: Any, options: Any) -> Any:
    if torch.compiler.is_compiling():
        return call(*arguments, **options)
    try:
        # A mode slows every operator, and the model draws nothing.
        with _pop_mode_temporarily() if isinstance(_get_current_function_mode(), SharedDraws) else nullcontext():
            return call(*arguments, **options)
    except BaseException as error:
        settle(model._lockstep.comm, error)
        raise


def _generate(float_generate: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(float_generate)
    def generate(self: Any, *arguments: Any, **options: Any) -> Any:
        with nullcontext() if torch.compiler.is_compiling() else generating():
            return float_generate(self, *arguments, **options)

    return generate


def _split_generate(float_generate: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(float_generate)

    def together(model: Any, *arguments: Any, **options: Any) -> Any:
        given = signature.bind(model, *arguments, **options).arguments.get("generation_config")
        samples = options.get("do_sample")
        if samples is None:
            samples = any(getattr(config, "do_sample", None) for config in (given, model.generation_config))
        with SharedDraws(model._lockstep) if samples else nullcontext():
            result = float_generate(model, *arguments, **options)
        # No call of the model has compared the last token, nor where each rank stopped.
        text = getattr(result, "sequences", result)
        made = f" tokens {tuple(text.shape)} #{digest_of([text])}" if isinstance(text, Tensor) else ""
        agree(model._lockstep.comm, f"ended generate with{made or ' a result'}")
        return result

    @functools.wraps(float_generate)
    def generate(self: Any, *arguments: Any, **options: Any) -> Any:
        return _in_step(self, together, (self, *arguments), options)

    return generate


def _base_forward(float_forward: Callable[..., Any], split: bool) -> Callable[..., Any]:
    """Chooses between the native step and the blocks' own paths. On several ranks, all choose the same."""
    names = list(inspect.signature(float_forward).parameters)[1:]

    def choose(base: Any, *arguments: Any, **options: Any) -> Any:
        given = {**dict(zip(names, arguments, strict=False)), **options} if arguments else options
        own = base._instance_forward if split else None
        described = None if own is not None or torch.compiler.is_compiling() else native_blocks(base, given)
        inputs = {name: given[name] for name in INPUTS if isinstance(given.get(name), Tensor)} if split else {}
        if inputs:
            first = next(iter(inputs))
            checked, all_native = _compare(base, given, inputs, described is not None)
            described = described if all_native else None
            if first in options:
                options[first] = checked
            else:
                arguments = tuple([checked if one is inputs[first] else one for one in arguments])
        try:
            if described is not None:
                return call_natively(float_forward, base, described, arguments, options)
            if not torch.compiler.is_compiling():
                forget(cache_in(given))
            return float_forward(base, *arguments, **options) if own is None else own(*arguments, **options)
        finally:
            if split:
                base._lockstep.marks = []

    @functools.wraps(float_forward)
    def forward(self: Any, *arguments: Any, **options: Any) -> Any:
        if split:
            return _in_step(self, choose, (self, *arguments), options)
        return choose(self, *arguments, **options)

    return forward


def _compare(base: Any, given: dict[str, Any], inputs: dict[str, Tensor], native: bool) -> tuple[Tensor, bool]:
    """With the other ranks. Returns what to use as the first input, and whether all can take the native step."""
    cache = cache_in(given)
    length = cache.get_seq_length() if hasattr(cache, "get_seq_length") else 0
    inputs = inputs | {"a cache of length": next(iter(inputs.values())).new_zeros((), dtype=torch.int64) + length}
    blocks = base._modules[base._blocks_name]
    not_native, marks = len(blocks) + 1, set()
    if not native:
        records_heads = given.get("output_attentions", base.config.output_attentions)
        fused = [block for block in blocks if isinstance(block, FusedBlock)]
        marks = {mark for block in fused for mark in ([block._number] if records_heads else block.marks())} | {
            not_native
        }
    lockstep = base._lockstep
    checked = lockstep.begin(inputs, sorted(marks))
    all_native = not lockstep.marks
    lockstep.marks = [mark for mark in lockstep.marks if mark != not_native]
    return checked, all_native


def _split_head_forward(float_forward: Callable[..., Any]) -> Callable[..., Any]:
    """A model with a head leaves the comparison to its base model."""

    @functools.wraps(float_forward)
    def forward(self: Any, *arguments: Any, **options: Any) -> Any:
        return _in_step(self, self._instance_forward or functools.partial(float_forward, self), arguments, options)

    return forward


@functools.cache
def _converted_class(float_class: Any, is_base: bool, split: bool) -> type:
    """It has the float class's name and module, by which transformers looks up what a model can do."""
    members = {"__module__": float_class.__module__, "__qualname__": float_class.__qualname__}
    members |= {"__doc__": float_class.__doc__, "_float_class": float_class}
    if is_base:
        members["forward"] = _base_forward(float_class.forward, split)
    elif split:
        members["forward"] = _split_head_forward(float_class.forward)
    if hasattr(float_class, "generate"):
        generate = _generate(float_class.generate)
        members["generate"] = _split_generate(generate) if split else generate
    return type(float_class.__name__, (_SplitModel if split else ConvertedModel, float_class), members)


def mark_converted(model: Any, family: Family, lockstep: Lockstep | None) -> None:
    model.__class__ = _converted_class(model.__class__, model.base_model is model, lockstep is not None)
    model._blocks_name = family.blocks
    if lockstep is not None:
        model._lockstep = lockstep
        # On the instance it would hide the class's.
        model._instance_forward = vars(model).pop("forward", None)
