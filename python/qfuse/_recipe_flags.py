"""Reads the recipes that the commands' flags ask for."""

import argparse
from collections.abc import Sequence
from typing import Any

from qfuse._errors import ArgumentError
from qfuse._schemes import SCHEMES
from qfuse.torch._recipes import ACTIVATIONS, Recipe, partners_of, recipe_of


def _read_recipe(word: str, activations: str | None, rotate: bool) -> Recipe:
    """The inverse of `Recipe.name`. The flags fill in what the word leaves out."""
    scheme, *extras = word.split("+")
    named = [extra for extra in extras if extra != "rotate"]
    if scheme not in SCHEMES or len(named) > 1:
        raise ArgumentError(
            f"--scheme is {word!r}, but must be one of {', '.join(SCHEMES)}, which +ACTIVATIONS and +rotate may follow"
        )
    try:
        return recipe_of(scheme, named[0] if named else activations, rotate or "rotate" in extras)
    except ArgumentError as error:
        raise ArgumentError(f"--scheme is {word!r}, and {error}") from None


def _check_activations(activations: str | None) -> None:
    if activations is not None and activations not in ACTIVATIONS:
        raise ArgumentError(f"--activations is {activations!r}, but must be one of {', '.join(ACTIVATIONS)}")


def asked_activations(recipe: Recipe, flag: str | None) -> str | None:
    """The keyword for `load`. Unless the user named some, an overridden layer keeps its scheme's own."""
    return recipe.activations if flag is not None or "activations" in recipe.extras else None


def read_keywords(options: argparse.Namespace) -> dict[str, Any]:
    """`load`'s, for a command that takes one recipe."""
    _check_activations(options.activations)
    keywords = {"scheme": None, "activations": options.activations, "rotate": options.rotate}
    if options.scheme is not None:
        recipe = _read_recipe(options.scheme, options.activations, options.rotate)
        activations = asked_activations(recipe, options.activations)
        keywords = {"scheme": recipe.scheme, "activations": activations, "rotate": recipe.rotate}
    return keywords | {"overrides": read_overrides(options.overrides or [])}


def read_recipes(words: Sequence[str] | None, activations: str | None, rotate: bool) -> list[Recipe]:
    """By default, every scheme that goes with `activations`."""
    _check_activations(activations)
    words = words or [scheme for scheme in SCHEMES if activations is None or activations in partners_of(scheme)]
    return [_read_recipe(word, activations, rotate) for word in words]


def read_overrides(words: Sequence[str]) -> dict[str, str | None]:
    overrides: dict[str, str | None] = {}
    for word in words:
        pattern, _, scheme = word.rpartition("=")
        if not pattern or scheme.lower() not in (*SCHEMES, "none"):
            raise ArgumentError(
                f"--overrides has {word!r}, but each must be PATTERN=SCHEME, where SCHEME is none, for floats, or one "
                f"of {', '.join(SCHEMES)}"
            )
        overrides.setdefault(pattern, None if scheme.lower() == "none" else scheme.lower())
    return overrides
