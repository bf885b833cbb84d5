"""ONNX Runtime's MatMulNBits and DynamicQuantizeMatMul."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import onnxruntime
from contender import Contender, aligned_empty, copies_to_fill
from onnx import TensorProto, helper

BLOCK = 32
DOMAIN = "com.microsoft"


class Operator(NamedTuple):
    name: str
    type: str
    attributes: dict[str, int]
    # The inputs that follow the activations, each with the axis that runs along n.
    constants: list[tuple[np.ndarray, int]]


def matmul_nbits(weights: np.ndarray, bits: int) -> Operator:
    """Without zero points. A block's extreme gets the lowest code, as in Q4_0."""
    n, k = weights.shape
    middle = 1 << (bits - 1)
    blocks = weights.reshape(n, k // BLOCK, BLOCK)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(2, keepdims=True), 2) / -middle
    codes = np.minimum(np.rint(blocks / scales) + middle, 2 * middle - 1).astype(np.uint8)
    if bits == 4:
        codes = codes[..., 0::2] | codes[..., 1::2] << 4
    attributes = {"K": k, "N": n, "bits": bits, "block_size": BLOCK, "accuracy_level": 4}
    return Operator(f"ONNX Runtime MatMulNBits {bits}", "MatMulNBits", attributes, [(codes, 0), (scales[..., 0], 0)])


def dynamic_matmul(weights: np.ndarray, signed: bool) -> Operator:
    scales = np.abs(weights).max(1) / 127
    codes = np.rint(weights / scales[:, None]).astype(np.int8)
    stored = codes if signed else codes.view(np.uint8) ^ 128
    constants = [(np.ascontiguousarray(stored.T), 1), (scales, 0)]
    if not signed:
        constants.append((np.full(len(scales), 128, np.uint8), 0))
    return Operator(f"ONNX Runtime u8 x {'s8' if signed else 'u8'}", "DynamicQuantizeMatMul", {}, constants)


@cache
def signed_is_exact() -> bool:
    """Without VNNI, u8 x s8 adds pairs of products in 16 bits, which the largest codes saturate."""
    ones = np.ones((64, 64), np.float32)
    layer = Layer(dynamic_matmul(ones, signed=True), total_bytes=0, threads=1)
    return all(layer.contender(x).error(x @ ones) < 1e-5 for x in (ones[:1], ones))


def exact_dynamic_matmul(weights: np.ndarray) -> Operator:
    return dynamic_matmul(weights, signed_is_exact())


class Layer:
    """One graph with a node for each copy of the weight, so that they share the cost of a run, as a model's do."""

    def __init__(self, operator: Operator, total_bytes: int, threads: int) -> None:
        self.name = operator.name
        self.copies = copies_to_fill(total_bytes, sum(array.nbytes for array, _ in operator.constants))
        codes, axis = operator.constants[0]
        self.n = codes.shape[axis]

        nodes, constants = [], {}
        for copy in range(self.copies):
            # Equal weights could share one packed buffer, so each copy has its outputs in another order.
            own = {f"w{copy}_{i}": np.roll(array, copy, axis) for i, (array, axis) in enumerate(operator.constants)}
            nodes.append(
                helper.make_node(operator.type, ["x", *own], [f"y{copy}"], domain=DOMAIN, **operator.attributes)
            )
            constants |= own
        # Every node runs, and the results that are not outputs reuse their memory.
        x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, (None, None))] for name in ("x", "y0"))
        graph = helper.make_graph(nodes, "layer", x, y, [placeholder(*item) for item in constants.items()])
        versions = [helper.make_opsetid("", 21), helper.make_opsetid(DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=10)

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # There is nothing to fuse, and no node may be dropped. Weights are packed all the same.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in constants.values()]
        options.add_external_initializers(list(constants), self.values)
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def contender(self, x: np.ndarray) -> Contender:
        output = aligned_empty((len(x), self.n))
        binding = self.session.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_output("y0", "cpu", 0, np.float32, output.shape, output.ctypes.data)
        return Contender(self.name, partial(self.session.run_with_iobinding, binding), self.copies, output)


def placeholder(name: str, array: np.ndarray) -> TensorProto:
    """An initializer whose data the session's options supply, which saves serializing it."""
    tensor = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=name)
    return tensor
