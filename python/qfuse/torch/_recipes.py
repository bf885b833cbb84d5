"""How a layer is quantized, and which layer of a model gets what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

import numpy as np

import qfuse
from qfuse._errors import ArgumentError, choice, wrong_kind
from qfuse._quantized import quantize_to
from qfuse._schemes import TOKEN_FORMS, WEIGHT_FORMS

HEAD = "lm_head"
ROTATED_RUN = 32

# int4 is for weights alone: its tokens are those of another scheme.
ACTIVATIONS = tuple(name for name, form in TOKEN_FORMS.items() if form.code_type == WEIGHT_FORMS[name].code_type)
_OWN_ACTIVATIONS = {
    scheme: next(
        name for name in (scheme, *ACTIVATIONS) if name in ACTIVATIONS and TOKEN_FORMS[name].numbers == form.numbers
    )
    for scheme, form in TOKEN_FORMS.items()
}
# Activations that only a quantized checkpoint asks for: floats, or these schemes with the checkpoint's fixed scale.
BFLOAT16 = "bfloat16"
STATIC = {"int8_static": "int8", "fp8_e4m3_static": "fp8_e4m3"}


@dataclass(frozen=True)
class Recipe:
    """It comes from `recipe_of`, which checks it, or from a checkpoint."""

    scheme: str
    activations: str
    rotate: bool

    @property
    def is_dynamic(self) -> bool:
        """Whether `activations` is a scheme, by which a norm can quantize the layer's input."""
        return self.activations in ACTIVATIONS

    @property
    def extras(self) -> dict[str, object]:
        """The keywords that differ from their defaults."""
        own = self.activations == _OWN_ACTIVATIONS[self.scheme]
        return ({} if own else {"activations": self.activations}) | ({"rotate": True} if self.rotate else {})

    @property
    def name(self) -> str:
        """Such as int8, int8+rotate or mxfp4+int8_group."""
        return "+".join([self.scheme, *(self.activations if key == "activations" else key for key in self.extras)])

    def as_keywords(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in {"scheme": self.scheme, **self.extras}.items())


@cache
def partners_of(scheme: str) -> tuple[str, ...]:
    """The activations that go with these weights. `linear` is asked, so that its table is the only one."""
    values = np.ones((1, ROTATED_RUN), np.float32)
    weight = qfuse.quantize(values, scheme)

    def is_taken(activations: str) -> bool:
        try:
            qfuse.linear(quantize_to(values, "x", TOKEN_FORMS[activations]), weight)
        except ArgumentError:
            return False
        return True

    return tuple(filter(is_taken, ACTIVATIONS))


def recipe_of(scheme: str, activations: str | None = None, rotate: bool = False) -> Recipe:
    own = choice("scheme", scheme, _OWN_ACTIVATIONS)
    if not isinstance(rotate, bool | np.bool_):
        raise wrong_kind("rotate", rotate, "True or False")
    if activations is not None and activations not in partners_of(scheme):
        allowed = ", ".join(map(repr, partners_of(scheme)))
        raise ArgumentError(f"activations is {activations!r}, but beside {scheme} weights must be one of {allowed}")
    return Recipe(scheme, activations or own, bool(rotate))


def _check_overrides(overrides: object) -> None:
    if not isinstance(overrides, Mapping):
        raise wrong_kind("overrides", overrides, "a dict from patterns of layer names to schemes or None")
    for pattern, scheme in overrides.items():
        if not isinstance(pattern, str):
            raise wrong_kind("a key of overrides", pattern, "a pattern of layer names, such as '*.mlp.*'")
        if scheme is not None and scheme not in qfuse.SCHEMES:
            raise ArgumentError(
                f"overrides[{pattern!r}] is {scheme!r}, but must be None, for floats, or one of "
                f"{', '.join(map(repr, qfuse.SCHEMES))}"
            )


def _listed(names: Sequence[str]) -> str:
    """Each kind of layer once, since the blocks are alike."""
    kinds = {tuple(part for part in name.split(".") if not part.isdigit()): name for name in reversed(names)}
    return ", ".join(sorted(kinds.values(), key=names.index))


def overridden(
    layers: Sequence[Sequence[str]],
    overrides: Mapping[str, str | None] | None,
    activations: str | None,
    rotate: bool,
    float_head: bool,
) -> dict[str, Recipe | None]:
    """The recipes of the layers that a pattern matches, by their first names. None stands for floats.

    Each of `layers` is the names of one layer, which has several if its block is in the model twice.
    """
    if overrides is None:
        return {}
    _check_overrides(overrides)
    recipes: dict[str, Recipe | None] = {}
    for pattern, scheme in overrides.items():
        matched = [names[0] for names in layers if any(fnmatchcase(name, pattern) for name in names)]
        if not matched:
            raise ArgumentError(
                f"overrides has the pattern {pattern!r}, which matches no linear layer, but must match a whole name, "
                f"with * for any text; the names are like {_listed([names[0] for names in layers])}"
            )
        if float_head and scheme is not None and matched == [HEAD]:
            raise ArgumentError(f"overrides[{pattern!r}] is {scheme!r}, but beside float_head it must be None")
        try:
            recipe = None if scheme is None else recipe_of(scheme, activations, rotate)
        except ArgumentError as error:
            raise ArgumentError(f"overrides[{pattern!r}] is {scheme!r}, and {error}") from None
        recipes = dict.fromkeys(matched, recipe) | recipes
    if float_head:
        recipes.pop(HEAD, None)
    return recipes
