from typing import Any, TypeAlias

# Codes, scales, zero points, and a Form's numbers.
Parts: TypeAlias = tuple[Any, Any, Any, tuple[int, int, bool, bool]]

# Its number, its bits, the arrays' name for it, the type of the arrays that hold results, and whether its quantizer
# finds zero points.
CODE_TYPES: dict[str, tuple[int, int, str, str, bool]]
# Its number, and the elements along k that share a scale, or 1 for all.
GRANULARITIES: dict[str, tuple[int, int]]
# For the weights and for their activations: the code type, the granularity, and whether scales are rounded up.
SCHEMES: dict[str, tuple[tuple[str, str, bool], tuple[str, str, bool]]]
# Its number, and whether it has a gate.
ACTIVATIONS: dict[str, tuple[int, bool]]
EXCHANGES: dict[str, int]
NORMS: dict[str, int]

def scales_dtype(code_type: int, granularity: int, /) -> str: ...
def scales_shape(shape: tuple[int, ...], granularity: int, /) -> tuple[int, ...]: ...

class Packed:
    def bytes(self) -> int: ...

class Decoder: ...

class Communicator:
    def rank(self) -> int: ...
    def size(self) -> int: ...
    def abandon(self, reason: str, /) -> None: ...
    def close(self) -> None: ...

def for_threads(size: int, /) -> list[Communicator]: ...
def new_root() -> str: ...
def join(root: str, rank: int, size: int, /) -> Communicator: ...
def from_mpi(handle: int, /) -> Communicator: ...
def empty_numpy(shape: tuple[int, ...], dtype: object, /) -> Any: ...
def empty_tensor(like: Any, shape: tuple[int, ...], dtype: object, /) -> Any: ...
def mark_written(result: Any, /) -> None: ...
def quantize(values: Any, result: Parts, largest: float | None, /) -> None: ...
def dequantize(quantized: Parts, result: Any, /) -> None: ...
def look_up(weight: Packed, rows: list[int], result: Any, /) -> None: ...
def pack(weight: Parts, /) -> Packed: ...
def linear(
    x: Any,
    weight: Parts | Packed,
    out: Any,
    bias: Any,
    residual: Any,
    comm: Communicator | None,
    exchange: int,
    partial_scales: Any,
    sum_scales: Any,
    accumulator_bias: Any,
    partial_addend: Any,
    /,
) -> None: ...
def add_norm_quant(
    x: Any,
    residual: Any,
    gamma: Any,
    beta: Any,
    bias: Any,
    smoothing: Any,
    result: Any,
    scales: Any,
    zero_points: Any,
    total: Any,
    norm: int,
    epsilon: float,
    /,
) -> None: ...
def linear_act_quant(x: Any, weight: Parts | Packed, result: Parts, activation: int, bias: Any, /) -> None: ...
def linear_add_norm_quant(
    x: Any,
    weight: Parts | Packed,
    gamma: Any,
    beta: Any,
    residual: Any,
    bias: Any,
    result: Parts,
    total: Any,
    norm: int,
    epsilon: float,
    comm: Communicator | None,
    exchange: int,
    partial_scales: Any,
    sum_scales: Any,
    split_rows: bool,
    /,
) -> None: ...
def own_rows(rows: int, rank: int, ranks: int, /) -> tuple[int, int]: ...
def run_head(
    x: Any, rest: Any, channels: Any, channel_weights: Any, logits: Any, first: int, comm: Communicator | None, /
) -> None: ...
def run_embedding(
    ids: Any,
    table: Packed,
    channels: Any,
    channel_weights: Any,
    result: Any,
    share: tuple[int, int, int],
    comm: Communicator | None,
    /,
) -> None: ...
def fingerprint(tensors: list[Any], /) -> int: ...
def make_decoder(blocks: list[Any], final_norm: Any, like: Any, /) -> Decoder: ...
def run_decoder(
    decoder: Decoder,
    hidden: Any,
    caches: list[Any],
    choices: list[int],
    masks: list[Any],
    rotations: list[Any],
    comm: Communicator | None,
    /,
) -> None: ...
def all_reduce(
    comm: Communicator, x: Any, out: Any, exchange: int, partial_scales: Any, sum_scales: Any, /
) -> None: ...
def calibrate(
    partials: tuple[Any, ...],
    partial_scales: Any,
    sum_scales: Any,
    comm: Communicator | None,
    headroom: float | None,
    /,
) -> tuple[int, int, int, int]: ...
def run_executor(address: int, tensor: Any, comm: Communicator | None, /) -> None: ...
def group_name(ranks: int, /) -> str: ...
def set_threads(threads: int, /) -> None: ...
def set_own_threads(threads: int, /) -> None: ...
def threads() -> int: ...
def version() -> str: ...
def instruction_set() -> str: ...
def matmul_kernels() -> list[tuple[str, str]]: ...
def transports() -> list[str]: ...
def backends() -> list[str]: ...
