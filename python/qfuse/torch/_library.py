"""Registers operators as `torch.ops.qfuse`, and names the objects that their schemas cannot carry."""

import itertools
import secrets
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch

from qfuse._errors import ArgumentError

_LIBRARY = torch.library.Library("qfuse", "DEF")
_NUMBERS = itertools.count()
_THIS_PROCESS = f"@{secrets.token_hex(8)}"
_NAMES: WeakKeyDictionary[object, str] = WeakKeyDictionary()
_OBJECTS: WeakValueDictionary[str, Any] = WeakValueDictionary()


def register(name: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """The schema comes from the kernel's annotations. `fake` only allocates the results."""
    # An int takes a torch.dtype, as torch_npu's dtype codes do, and a SymInt does not.
    schema = torch.library.infer_schema(kernel, mutates_args=()).replace("SymInt", "int")
    _LIBRARY.define(name + schema, tags=torch.Tag.pt2_compliant_tag)
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"qfuse::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.qfuse, name)


def name_of(thing: object) -> str:
    """The name does not keep it alive, and is never used again."""
    name = _NAMES.setdefault(thing, f"{type(thing).__name__}{next(_NUMBERS)}")
    _OBJECTS[name] = thing
    return name


def for_graph(name: str) -> str:
    """A graph that can be saved must not find another process's object of the same name.

    torch.compile's graphs keep the bare name, so that its cache serves the next process.
    """
    compiling = torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting()
    return name if compiling else name + _THIS_PROCESS


def named(name: str, argument: str, allowed: type) -> Any:
    found = _OBJECTS.get(name.removesuffix(_THIS_PROCESS))
    if not isinstance(found, allowed):
        raise ArgumentError(f"{argument} is {name!r}, but must name a live qfuse.{allowed.__name__} of this process")
    return found
