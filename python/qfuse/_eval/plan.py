"""Checks a request, and cuts its text into windows."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from qfuse._errors import ArgumentError
from qfuse._eval.loading import load_config, load_tokenizer, skeleton_of
from qfuse._eval.recipes import read_overrides, read_recipes
from qfuse._launch import MOST_RANKS
from qfuse.torch._convert import layer_names
from qfuse.torch._families import family_of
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
    own_type: str | None  # the checkpoint's, if that is a 16-bit one

    @property
    def scored_tokens(self) -> int:
        return sum(len(window) - 1 for window in self.windows)


def asked_activations(recipe: Recipe, flag: str | None) -> str | None:
    """The keyword for `convert`. Unless the user named some, an overridden layer keeps its scheme's own."""
    return recipe.activations if flag is not None or "activations" in recipe.extras else None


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
    recipes, patterns = read_recipes(schemes, activations, rotate), read_overrides(overrides)
    config = load_config(model)
    family = family_of(config, max(ranks))
    own_type = str(config.dtype).removeprefix("torch.")
    if patterns:
        # Now, since `convert` would refuse only after the float model is scored.
        names = layer_names(skeleton_of(config), family)
        for recipe in recipes:
            overridden(names, patterns, asked_activations(recipe, activations), recipe.rotate, float_head)
    tokenizer = load_tokenizer(model)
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
        own_type if own_type in ("bfloat16", "float16") else None,
    )
