"""Loads a checkpoint straight into this rank's part of a model: plans all of it, and then reads a slice at a time."""

import ctypes
import hashlib
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from qfuse._communicator import Communicator, abandoning
from qfuse._errors import ArgumentError, choice, flag, require_torch_extra
from qfuse._operators import EXCHANGES
from qfuse.torch._blocks import adopt, unknown_parts
from qfuse.torch._convert import calibrate_model, check_calibration, layer_names
from qfuse.torch._head import largest_channels
from qfuse.torch._layout import layers_of, layout_of
from qfuse.torch._lockstep import Lockstep, agree
from qfuse.torch._model import mark_converted
from qfuse.torch._norm import terms_of
from qfuse.torch._recipes import HEAD, Recipe, overridden, recipe_of
from qfuse.torch._shares import Share, share_of, size_of
from qfuse.torch._vocabulary import SplitEmbedding, VocabularyTable
from qfuse.torch._weights import Floats, Source


def recipes_for(
    checkpoint: Any,
    scheme: str | None,
    float_head: bool,
    activations: str | None,
    rotate: bool,
    overrides: Mapping[str, str | None] | None,
) -> dict[str, Recipe | None]:
    """For each of the checkpoint's matrices."""
    own = {name: source.recipe for name, source in checkpoint.matrices.items() if source.recipe is not None}
    usual = head = None
    float_head = flag("float_head", float_head)
    if not own:
        usual, head = recipe_of("int8" if scheme is None else scheme, activations, rotate), recipe_of("int8")
    elif flag("rotate", rotate):
        raise ArgumentError("rotate is True, but must be False for a quantized checkpoint, whose codes are kept")
    elif scheme is not None and recipe_of(scheme).scheme.removesuffix("_ceil") not in (
        schemes := sorted({recipe.scheme for recipe in own.values()})
    ):
        raise ArgumentError(
            f"scheme is {scheme!r}, but must be left out, since the checkpoint is quantized already, in "
            f"{' and '.join(schemes)}, and is never quantized twice"
        )
    others = overridden(layer_names(checkpoint.model, checkpoint.family), overrides, activations, rotate, float_head)
    if twice := [name for name in others if name in own]:
        raise ArgumentError(
            f"overrides matches {twice[0]}, but may match only layers that the checkpoint has in floats"
        )
    if activations is not None:
        own = {name: recipe_of(recipe.scheme, activations) for name, recipe in own.items()}
    head = None if float_head else others.get(HEAD, head)
    return dict.fromkeys(checkpoint.matrices, usual) | others | {HEAD: head, checkpoint.embeddings: head} | own


def _source(checkpoint: Any, name: str, recipe: Recipe | None, dtype: torch.dtype) -> Source:
    """Floats are cast first, so that the codes are those that `convert` gives a model of this type."""
    source: Source = checkpoint.matrices[name]
    weight, bias = source.weight, getattr(checkpoint.model.get_submodule(name), "bias", None)
    if isinstance(weight, Floats):
        read = weight.read
        weight = Floats(weight.shape, lambda rows, columns: read(rows, columns).to(dtype))
    is_static = recipe is not None and not recipe.is_dynamic
    return Source(weight, None if bias is None else bias.detach(), recipe, source.input_scale if is_static else None)


def _vocabulary_share(ends: list[Source], comm: Communicator | None) -> Share:
    cuts = [source.weight.cuts(source.recipe, False) for source in ends]
    tokens = ends[0].weight.shape[0]
    return share_of(tokens, max(one.needed for one in cuts), comm)


def _load_vocabulary(checkpoint: Any, sources: Mapping[str, Source], share: Share, comm: Any, dtype: Any) -> None:
    model, head, embeddings = checkpoint.model, sources[HEAD], sources[checkpoint.embeddings]
    if size_of(comm) == 1 and head.recipe is None and embeddings.recipe is None:
        checkpoint.fill_vocabulary(dtype)
        return
    # There is no float model to try, but the final norm's weights show which of the head's inputs are large.
    gamma, beta, *_ = terms_of(model.base_model.get_submodule(checkpoint.family.final_norm))
    large = largest_channels(gamma.float().abs() + (0 if beta is None else beta.float().abs()))
    table = model.lm_head = VocabularyTable(head, large, share, comm, dtype).eval()
    tied = checkpoint.is_tied(slice(share.start, share.stop))
    if not tied:
        table = VocabularyTable(embeddings, large[:0], share, comm, dtype)
    model.set_submodule(checkpoint.embeddings, SplitEmbedding(model.get_input_embeddings(), table, tied).eval())
    # These would make `tie_weights` look for parameters.
    model._tied_weights_keys, model.all_tied_weights_keys = None, {}


def _release_freed_memory() -> None:
    """The slices leave gaps between the packed weights, up to 40% of their size, which glibc would keep resident."""
    if (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)) is not None:
        trim(ctypes.c_size_t(0))


@torch.no_grad()
def load_checkpoint(
    checkpoint: Any,
    recipes: Mapping[str, Recipe | None],
    dtype: object,
    comm: Communicator | None,
    exchange: str = "plain",
    calibration: Tensor | None = None,
) -> Any:
    """Fills the checkpoint's model, which can be done once. All ranks must call it together."""
    from transformers.utils.logging import tqdm

    model, family, dtype = checkpoint.model, checkpoint.family, checkpoint.type_for(dtype)
    choice("exchange", exchange, EXCHANGES)
    check_calibration(calibration, exchange, model.config)
    checkpoint.fill_floats(dtype)
    sources = {name: _source(checkpoint, name, recipe, dtype) for name, recipe in recipes.items()}
    names = {module: name for name, module in model.named_modules()}
    layouts = {
        block: layout_of(
            block,
            names[block],
            family,
            {one: sources[f"{names[block]}.{one}"] for one in family.linears},
            comm,
            exchange,
        )
        for block in family.blocks_of(model)
    }
    share = _vocabulary_share([sources[HEAD], sources[checkpoint.embeddings]], comm)
    lockstep = None
    if comm is not None and comm.size > 1:
        digest = hashlib.blake2b(repr((dtype, dict(recipes))).encode(), digest_size=6).hexdigest()
        description = f"the checkpoint #{checkpoint.tensors.digest()} with the recipe #{digest}"
        # Each host has its own files. No rank should read for minutes while another has found a flaw.
        agree(comm, f"opened {description}")
        lockstep = Lockstep(comm, description)

    is_quiet = comm is not None and comm.rank > 0
    with tqdm(total=1 + len(layouts), desc="Loading", unit="block", leave=False, disable=is_quiet) as progress:
        # First, since packing the largest matrix holds it twice for a moment.
        _load_vocabulary(checkpoint, sources, share, comm, dtype)
        progress.update()
        for number, (block, layout) in enumerate(layouts.items(), 1):
            is_fusable = not unknown_parts(block, family)
            for path, layer in layers_of(layout, family, comm, exchange).items():
                block.set_submodule(path, layer)
            adopt(block, family, layout.heads, is_fusable, number, lockstep)
            _release_freed_memory()
            progress.update()
    for one in (model, model.base_model):
        mark_converted(one, family, lockstep)
    if calibration is not None:
        calibrate_model(model.base_model, calibration)
    return model


def load(
    name_or_folder: str | os.PathLike[str],
    scheme: str | None = None,
    *,
    dtype: object = None,
    comm: Communicator | None = None,
    exchange: str = "plain",
    calibration: Tensor | None = None,
    float_head: bool = False,
    activations: str | None = None,
    rotate: bool = False,
    overrides: Mapping[str, str | None] | None = None,
) -> Any:
    """Returns this rank's part of a language model from the Hugging Face hub or a folder, as `convert` would make it.

    A rank reads only its slices of the safetensors, and never holds the float model. The embeddings and the head are
    split by vocabulary, and are quantized alike unless `float_head` is set. `dtype` is that of the activations, by
    default the checkpoint's. The other keywords are those of `convert`. All ranks must call this together, since they
    compare what they have opened before they read it.

    A float checkpoint gets `scheme`, by default int8. A quantized one, in compressed-tensors, block FP8, AWQ or GPTQ,
    keeps its codes and scales, and its float layers stay floats unless `overrides` names them.
    """
    with abandoning(comm):
        require_torch_extra("qfuse.torch.load", "transformers")
        # Not at the top, since the layers serve without transformers.
        from qfuse.torch._checkpoints.checkpoint import Checkpoint

        checkpoint = Checkpoint(name_or_folder, "name_or_folder", size_of(comm))
        recipes = recipes_for(checkpoint, scheme, float_head, activations, rotate, overrides)
        return load_checkpoint(checkpoint, recipes, dtype, comm, exchange, calibration)
