"""Makes qfuse take PyTorch's CPU tensors for CUDA ones, so that its calls go to the stand-in for a GPU."""

import ctypes
from contextlib import contextmanager

import torch

_NAME = b"dlpack_exchange_api"
_DESCRIBE = 5  # in words, from the start of DLPackExchangeAPI
_DEVICE_TYPE = 8  # in bytes, from the start of DLTensor
_CUDA = 2

_Describe = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_open = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_wrap = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_Table = ctypes.c_void_p * (_DESCRIBE + 1)
_table = _Table.from_buffer_copy(_Table.from_address(_open(torch.Tensor.__dlpack_c_exchange_api__, _NAME)))
_truthfully = _Describe(_table[_DESCRIBE])


@_Describe
def _on_cuda(tensor, description):
    status = _truthfully(tensor, description)
    ctypes.c_int32.from_address(description + _DEVICE_TYPE).value = _CUDA
    return status


torch.Tensor.__dlpack_c_exchange_api__ = _wrap(_table, _NAME, None)
torch._C._cuda_getCurrentRawStream = lambda _index: 0


@contextmanager
def disguised():
    """On all threads."""
    _table[_DESCRIBE] = ctypes.cast(_on_cuda, ctypes.c_void_p)
    try:
        yield
    finally:
        _table[_DESCRIBE] = ctypes.cast(_truthfully, ctypes.c_void_p)
