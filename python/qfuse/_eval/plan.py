"""Checks a request, and cuts its text into windows."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from qfuse._errors import ArgumentError
from qfuse._eval.loading import be_quiet, open_checkpoint
from qfuse._launch import MOST_RANKS
from qfuse._recipe_flags import asked_activations, read_overrides, read_recipes
from qfuse.torch._checkpoints.checkpoint import language_model_of, skeleton_of
from qfuse.torch._checkpoints.files import load_config, load_tokenizer, naming
from qfuse.torch._convert import layer_names
from qfuse.torch._families import family_of
from qfuse.torch._load import recipes_for
from qfuse.torch._recipes import Recipe, overridden

_LONGEST_WINDOW = 1024


@dataclass(frozen=True)
class Job:
    model: str
    windows: list[list[int]]  # of token ids; all but the first of each are scored
    calibration: list[int]
    settings: list[tuple[Recipe, str]]  # with their exchanges
    ranks: set[int]
    float_head: bool
    activations: str | None  # of the overridden layers too
    overrides: dict[str, str | None]
    own_type: str | None  # the checkpoint's, if it has 16-bit floats

    @property
    def scored_tokens(self) -> int:
        return sum(len(window) - 1 for window in self.windows)


def _recipes(
    checkpoint: Any, schemes: Sequence[str] | None, activations: str | None, rotate: bool, overrides: Any, head: bool
) -> list[Recipe]:
    """A quantized checkpoint has one, which is named after most of its layers."""
    asked = read_recipes(schemes, activations, rotate)
    if checkpoint is None or not checkpoint.is_quantized:
        return asked
    wishes: list[tuple[str | None, str | None, bool]] = [(None, activations, rotate)]
    if schemes:
        wishes = [(one.scheme, asked_activations(one, activations), one.rotate) for one in asked]
    recipes = []
    for scheme, own_activations, rotates in wishes:
        layers = recipes_for(checkpoint, scheme, head, own_activations, rotates, overrides)
        recipes.append(Counter(filter(None, layers.values())).most_common(1)[0][0])
    return recipes


def _first_tokens(tokenizer: Any, text: str) -> list[int]:
    """What the tokenizer puts before a text. Its template may have a token that it does not call its BOS."""
    sample = tokenizer(text.lstrip()[:100], return_special_tokens_mask=True, split_special_tokens=True)
    added = len(list(itertools.takewhile(bool, sample.special_tokens_mask)))
    return list(sample.input_ids[:added])


def plan(
    model: str,
    text: str,
    schemes: Sequence[str] | None,
    exchanges: Sequence[str],
    ranks: Sequence[int],
    float_head: bool,
    activations: str | None = None,
    rotate: bool = False,
    overrides: Sequence[str] = (),
) -> Job:
    for count in ranks:
        if not 1 <= count <= MOST_RANKS:
            raise ArgumentError(f"--ranks is {count}, but must be from 1 to {MOST_RANKS}")
    patterns = read_overrides(overrides)
    be_quiet()
    with naming("MODEL", model):
        config = language_model_of(load_config(model))
        family = family_of(config, max(ranks))
        tokenizer = load_tokenizer(model)
        names = layer_names(skeleton_of(config), family)
    checkpoint = open_checkpoint(model)
    is_quantized = checkpoint is not None and checkpoint.is_quantized
    recipes = _recipes(checkpoint, schemes, activations, rotate, patterns, float_head)
    own_type = str(config.dtype).removeprefix("torch.")
    # Now, since loading would refuse only after the float model is scored.
    for recipe in [] if is_quantized else recipes:
        overridden(names, patterns, asked_activations(recipe, activations), recipe.rotate, float_head)
    tokens = tokenizer(text, add_special_tokens=False, split_special_tokens=True).input_ids
    least = 4 if "int8" in exchanges else 2
    if len(tokens) < least:
        raise ArgumentError(f"--text is too short: it needs {least} tokens or more, but has {len(tokens)}")
    if max(tokens) >= config.vocab_size:
        raise ArgumentError(f"MODEL is {model}, whose tokenizer gives id {max(tokens)}, beyond its vocabulary")

    # A model that was trained with a first token needs it in every window.
    start = _first_tokens(tokenizer, text)
    length = min(_LONGEST_WINDOW, config.max_position_embeddings) - len(start)
    cut = len(tokens) - (min(length, len(tokens) // 4) if "int8" in exchanges else 0)
    windows = [start + tokens[begin : min(begin + length, cut)] for begin in range(0, cut, length)]
    return Job(
        model,
        [window for window in windows if len(window) > 1],
        start + tokens[cut:],
        list(dict.fromkeys(itertools.product(recipes, exchanges))),
        set(ranks),
        float_head,
        activations,
        patterns,
        own_type if own_type in ("bfloat16", "float16") and not is_quantized else None,
    )
