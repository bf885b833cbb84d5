"""Stands in for torch_npu, in a program that asks for it."""

import sys
from enum import IntEnum
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import Any, TypeVar

import torch

from qfuse._errors import Error
from qfuse.torch.npu._calls import OPERATORS
from qfuse.torch.npu._matmuls import FORMATS
from qfuse.torch.npu._types import FIRST_NPU_CODE, AclType

T = TypeVar("T")

_ORIGIN = "qfuse.torch.npu"


def _stay(self: T, *arguments: Any, **options: Any) -> T:
    """There is no "npu" device, so this is where it already is."""
    return self


def install() -> None:
    """Makes `import torch_npu` and `torch.ops.npu` give these functions, and `.npu()` return the tensor or module.

    It lasts as long as the process, and calling it again does nothing. It refuses where torch_npu is installed.
    """
    loaded = sys.modules.get("torch_npu")
    spec = find_spec("torch_npu") if loaded is None else getattr(loaded, "__spec__", None)
    if spec is not None and spec.origin == _ORIGIN:
        return
    if loaded is not None or spec is not None:
        place = "" if spec is None else f" at {spec.origin}"
        raise Error(f"there is a torch_npu already{place}, which qfuse will not replace; call qfuse.torch.npu directly")

    module = module_from_spec(ModuleSpec("torch_npu", None, origin=_ORIGIN))
    # PyTorch takes the operators back once their library is collected.
    library = torch.library.Library("npu", "FRAGMENT")
    for name, operator in OPERATORS.items():
        library.define(str(operator.default._schema).partition("::")[2])
        library.impl(name, operator.default, "CompositeImplicitAutograd")
    codes = {one.name: FIRST_NPU_CODE + one for one in AclType}
    vars(module).update(OPERATORS | codes, Format=IntEnum("Format", FORMATS), _library=library)
    torch.Tensor.npu = torch.nn.Module.npu = _stay  # type: ignore[attr-defined]
    sys.modules["torch_npu"] = module
