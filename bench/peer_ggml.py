"""llama.cpp's matmul, through the ggml libraries that llama-cpp-python builds for this CPU."""

import ctypes
import itertools
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache, partial
from importlib.metadata import distribution
from types import SimpleNamespace

import numpy as np
from contender import Contender, copies_to_fill

TYPES = {"F32": 0, "Q4_0": 2, "Q8_0": 8}
# These exceed a context's tensors and graph, and a ggml_threadpool_params.
CONTEXT_BYTES = 4 << 20
POOL_PARAMETER_BYTES = 4096


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


# Without the prefix ggml_: the result's type, then the arguments'.
SIGNATURES = {
    "init": (c_void_p, InitParams),
    "free": (None, c_void_p),
    "row_size": (c_size_t, c_int, c_int64),
    "quantize_chunk": (c_size_t, c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p),
    "new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
    "mul_mat": (c_void_p, c_void_p, c_void_p, c_void_p),
    "new_graph": (c_void_p, c_void_p),
    "build_forward_expand": (None, c_void_p, c_void_p),
    "threadpool_params_init": (None, c_void_p, c_int),
    "threadpool_new": (c_void_p, c_void_p),
    "threadpool_free": (None, c_void_p),
    "backend_cpu_init": (c_void_p,),
    "backend_free": (None, c_void_p),
    "backend_cpu_set_n_threads": (None, c_void_p, c_int),
    "backend_cpu_set_threadpool": (None, c_void_p, c_void_p),
    "backend_cpu_reg": (c_void_p,),
    "backend_cpu_buffer_type": (c_void_p,),
    "backend_get_device": (c_void_p, c_void_p),
    "backend_reg_get_proc_address": (c_void_p, c_void_p, c_char_p),
    "backend_dev_supports_op": (c_bool, c_void_p, c_void_p),
    "backend_buft_alloc_buffer": (c_void_p, c_void_p, c_size_t),
    "backend_alloc_ctx_tensors_from_buft": (c_void_p, c_void_p, c_void_p),
    "backend_buffer_get_base": (c_void_p, c_void_p),
    "backend_buffer_free": (None, c_void_p),
    "backend_tensor_alloc": (c_int, c_void_p, c_void_p, c_void_p),
    "backend_tensor_set": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "backend_graph_plan_create": (c_void_p, c_void_p, c_void_p),
    "backend_graph_plan_compute": (c_int, c_void_p, c_void_p),
    "backend_graph_plan_free": (None, c_void_p, c_void_p),
    "log_set": (None, c_void_p, c_void_p),
}
WARNING_LEVEL = 3


@ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)
def log_warnings(level: int, text: bytes, _user: int) -> None:
    if level >= WARNING_LEVEL:
        sys.stderr.write(text.decode())


@cache
def library() -> SimpleNamespace:
    # Look-ups also reach libggml-base, on which this one depends.
    loaded = ctypes.CDLL(str(distribution("llama-cpp-python").locate_file("llama_cpp/lib/libggml-cpu.so")))
    ggml = SimpleNamespace()
    for name, (result, *arguments) in SIGNATURES.items():
        setattr(ggml, name, ctypes.CFUNCTYPE(result, *arguments)((f"ggml_{name}", loaded)))
    ggml.log_set(log_warnings, None)
    return ggml


class Layer:
    """Copies of a weight of the type `kind`, held until `resources` closes."""

    def __init__(self, kind: str, weights: np.ndarray, total_bytes: int, threads: int, resources: ExitStack) -> None:
        ggml = self.ggml = library()
        self.type, (self.n, self.k), self.resources = TYPES[kind], weights.shape, resources
        self.backend = self.new_backend(threads)
        blocks = np.empty((self.n, ggml.row_size(self.type, self.k)), np.uint8)
        ggml.quantize_chunk(self.type, weights.ctypes.data, blocks.ctypes.data, 0, self.n, self.k, None)

        repacking = next(filter(self.suits, self.extra_buffer_types()), None)
        self.name = f"llama.cpp {kind}" + (" repacked" if repacking else "")
        count = copies_to_fill(total_bytes, blocks.nbytes)
        self.copies = self.new_weights(count, repacking or ggml.backend_cpu_buffer_type())
        for copy in self.copies:
            ggml.backend_tensor_set(copy, blocks.ctypes.data, 0, blocks.nbytes)

    def new_backend(self, threads: int) -> int:
        ggml = self.ggml
        backend = ggml.backend_cpu_init()
        self.resources.callback(ggml.backend_free, backend)
        parameters = ctypes.create_string_buffer(POOL_PARAMETER_BYTES)
        ggml.threadpool_params_init(parameters, threads)
        pool = ggml.threadpool_new(parameters)
        self.resources.callback(ggml.threadpool_free, pool)
        ggml.backend_cpu_set_n_threads(backend, threads)
        ggml.backend_cpu_set_threadpool(backend, pool)
        return backend

    def new_context(self) -> int:
        context = self.ggml.init(InitParams(CONTEXT_BYTES, None, True))
        self.resources.callback(self.ggml.free, context)
        return context

    def owned(self, buffer: int | None) -> int:
        if not buffer:
            raise MemoryError("ggml could not allocate a buffer")
        self.resources.callback(self.ggml.backend_buffer_free, buffer)
        return buffer

    def new_weights(self, count: int, buffer_type: int) -> list[int]:
        context = self.new_context()
        tensors = [self.ggml.new_tensor_2d(context, self.type, self.k, self.n) for _ in range(count)]
        self.owned(self.ggml.backend_alloc_ctx_tensors_from_buft(context, buffer_type))
        return tensors

    def extra_buffer_types(self) -> Iterator[int]:
        """Those that reorder a weight, in llama.cpp's order of preference."""
        ggml = self.ggml
        address = ggml.backend_reg_get_proc_address(ggml.backend_cpu_reg(), b"ggml_backend_dev_get_extra_bufts")
        types = ctypes.CFUNCTYPE(POINTER(c_void_p), c_void_p)(address)(ggml.backend_get_device(self.backend))
        return itertools.takewhile(bool, (types[index] for index in itertools.count()))

    def suits(self, buffer_type: int) -> bool:
        ggml, context = self.ggml, self.new_context()
        (weight,) = self.new_weights(1, buffer_type)
        product = ggml.mul_mat(context, weight, ggml.new_tensor_2d(context, TYPES["F32"], self.k, 512))
        return ggml.backend_dev_supports_op(ggml.backend_get_device(self.backend), product)

    def place(self, tensors: list[int], shape: tuple[int, int]) -> np.ndarray:
        """Puts float tensors at one address, and gives a view of it."""
        ggml = self.ggml
        buffer = self.owned(ggml.backend_buft_alloc_buffer(ggml.backend_cpu_buffer_type(), 4 * shape[0] * shape[1]))
        address = ggml.backend_buffer_get_base(buffer)
        for tensor in tensors:
            ggml.backend_tensor_alloc(buffer, tensor, address)
        return np.ctypeslib.as_array(ctypes.cast(address, POINTER(ctypes.c_float)), shape)

    def contender(self, x: np.ndarray) -> Contender:
        """One graph holds all the products, as a model's does. Each quantizes the activations anew."""
        ggml, context = self.ggml, self.new_context()
        activations = ggml.new_tensor_2d(context, TYPES["F32"], self.k, len(x))
        self.place([activations], x.shape)[:] = x
        products = [ggml.mul_mat(context, copy, activations) for copy in self.copies]
        output = self.place(products, (len(x), self.n))
        graph = ggml.new_graph(context)
        for product in products:
            ggml.build_forward_expand(graph, product)
        plan = ggml.backend_graph_plan_create(self.backend, graph)
        self.resources.callback(ggml.backend_graph_plan_free, self.backend, plan)
        return Contender(self.name, partial(ggml.backend_graph_plan_compute, self.backend, plan), len(products), output)
