"""Calls the CANN C API on tensors: a first phase by its name, and then its executor, at once."""

import ctypes
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch._subclasses import FakeTensor

from qfuse import _native
from qfuse._communicator import Communicator, handle_of
from qfuse._errors import ArgumentError, Error
from qfuse.torch._library import register
from qfuse.torch.npu._types import Typed, own_type

# The extension module brings the library along. A first phase is too short to give up the GIL for.
_LIBRARY = ctypes.PyDLL(_native.__file__)
_SIZES, _COUNT, _ADDRESS = ctypes.POINTER(ctypes.c_int64), ctypes.c_uint64, ctypes.c_void_p
_LIBRARY.aclCreateTensor.argtypes = [
    *(_SIZES, _COUNT, ctypes.c_int, _SIZES, ctypes.c_int64),
    *(ctypes.c_int, _SIZES, _COUNT, _ADDRESS),
]
_LIBRARY.aclCreateTensor.restype = _LIBRARY.aclCreateBoolArray.restype = _ADDRESS
_LIBRARY.aclGetRecentErrMsg.restype = ctypes.c_char_p
_FORMAT_ND = 2
_INNER_ERROR = 561000

OPERATORS: dict[str, Any] = {}


def operator(kernel: Callable[..., Any]) -> Any:
    """Registers a function as an operator. It is its own fake, since `call` does nothing for tensors without data."""
    OPERATORS[kernel.__name__] = register(kernel.__name__, kernel, kernel)
    return OPERATORS[kernel.__name__]


def has_data(tensor: Tensor) -> bool:
    return not (isinstance(tensor, FakeTensor) or tensor.is_meta)


def expect_default(reason: str = ", as qfuse supports nothing else", **pairs: tuple[object, object]) -> None:
    """For arguments that the C call lacks. Each pair is a value and its default."""
    for name, (value, default) in pairs.items():
        if value is not default and (isinstance(value, Tensor) or value != default):
            shown = "given" if isinstance(value, Tensor) else value
            raise ArgumentError(f"{name} is {shown}, but must be {default}{reason}")


def _descriptor(given: Typed) -> ctypes.c_void_p:
    tensor = given.tensor
    if not tensor.is_cpu:
        raise ArgumentError(f"a tensor is on {tensor.device}, but qfuse.torch.npu takes only CPU tensors")
    rank = tensor.dim()
    sizes = ctypes.c_int64 * rank
    shape, strides = (given.shape, given.strides) if given.per_byte == 2 else (tensor.shape, tensor.stride())
    made = _LIBRARY.aclCreateTensor(
        sizes(*shape), rank, given.type, sizes(*strides), 0, _FORMAT_ND, None, 0, tensor.data_ptr()
    )
    if made is None:
        raise MemoryError
    return _ADDRESS(made)


def _as_c(argument: object, made: list[tuple[Any, ctypes.c_void_p]]) -> object:
    """What must be destroyed after the call is added to `made`, with the function that does it."""
    if isinstance(argument, Tensor):
        argument = Typed(argument, own_type(argument))
    if isinstance(argument, Typed):
        made.append((_LIBRARY.aclDestroyTensor, _descriptor(argument)))
        return made[-1][1]
    if isinstance(argument, Sequence) and not isinstance(argument, str):
        flags = (ctypes.c_bool * len(argument))(*argument)
        made.append((_LIBRARY.aclDestroyBoolArray, _ADDRESS(_LIBRARY.aclCreateBoolArray(flags, _COUNT(len(flags))))))
        return made[-1][1]
    if isinstance(argument, int):
        return ctypes.c_int64(argument)
    if isinstance(argument, float):
        return ctypes.c_double(argument)
    return argument.encode() if isinstance(argument, str) else argument


def _refusal(status: int, names: Mapping[str, str]) -> Error:
    """In Python's words: an argument has its name in `names`, or else the C name in snake case."""

    def in_python(found: re.Match[str]) -> str:
        word = found[0]
        if word in names or word.startswith("aclnn"):
            return names.get(word, word)
        return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", word)

    text = _LIBRARY.aclGetRecentErrMsg().decode(errors="replace").partition(": ")[2]
    text = re.sub(r'(?<!")\b[a-z]\w*', in_python, text)
    return (Error if status == _INNER_ERROR else ArgumentError)(text)


def call(name: str, *arguments: object, names: Mapping[str, str] = {}, comm: Communicator | None = None) -> None:
    """The arguments are those of the first phase, without its last two. The first is a tensor."""
    first = arguments[0].tensor if isinstance(arguments[0], Typed) else arguments[0]
    assert isinstance(first, Tensor)
    if not has_data(first):
        return
    group = None if comm is None else handle_of(comm)
    made: list[tuple[Any, ctypes.c_void_p]] = []
    workspace_size, executor = _COUNT(), _ADDRESS()
    try:
        converted = [_as_c(argument, made) for argument in arguments]
        first_phase = getattr(_LIBRARY, f"aclnn{name}GetWorkspaceSize")
        status = first_phase(*converted, ctypes.byref(workspace_size), ctypes.byref(executor))
    finally:
        for destroy, handle in made:
            destroy(handle)
    if status != 0:
        raise _refusal(status, {"null": "None", **names})
    assert executor.value is not None
    _native.run_executor(executor.value, first, group)
