"""The package's exceptions."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TypeVar

T = TypeVar("T")


class Error(RuntimeError):
    """Anything that qfuse refuses or cannot do. The message names the argument or the rank at fault."""


class ArgumentError(Error, ValueError):
    """An argument has a type, shape, layout or value that is not allowed. Nothing was written."""


class RankError(Error):
    """Another rank died, left, stalled or made a different call. The communicator stays failed."""


def choice(name: str, word: str, allowed: Mapping[str, T]) -> T:
    try:
        return allowed[word]
    except (KeyError, TypeError):
        raise ArgumentError(f"{name} is {word!r}, but must be one of {', '.join(map(repr, allowed))}") from None


def flag(name: str, value: object) -> bool:
    """Text such as "false" would otherwise count as true."""
    if value not in (False, True):
        raise ArgumentError(f"{name} is {value!r}, but must be True or False")
    return bool(value)


def wrong_kind(name: str, value: object, allowed: str) -> TypeError:
    return TypeError(f"{name} is a {type(value).__name__}, but must be {allowed}")


def summary_of(error: BaseException) -> str:
    """It never raises, since it serves to tell other ranks of a failure."""
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return type(error).__name__


def require_torch_extra(user: str, *modules: str) -> None:
    missing = [name for name in modules if find_spec(name) is None]
    if missing:
        raise ModuleNotFoundError(
            f"{user} needs {', '.join(missing)}; install qfuse with its extra, qfuse[torch]", name=missing[0]
        )
