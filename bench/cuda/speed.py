"""The CUDA back end beside PyTorch's products and a device copy. It fails if a target is missed.

Each side's calls are captured in a CUDA graph, so the times are the GPU's and not Python's. The calls of a graph take
turns among copies of their operands, which together overflow the L2 cache. The two sides' rounds alternate.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch

import qfuse

Call = Callable[[], object]
ROUNDS = 21


@dataclass
class Case:
    name: str
    own: list[Call]
    yardstick: str
    other: list[Call]
    most: float  # of the ratio of the times


def expect_near(result: torch.Tensor, expected: torch.Tensor) -> None:
    error = (result.float() - expected).norm() / expected.norm()
    if not error < 0.01:
        sys.exit(f"a result is off by {error:.3g} of its size, so there is no point in timing it")


def norm_case(side: int, normal: Callable[..., torch.Tensor]) -> Case:
    x, residual, gamma, beta = normal(2 * side, side), normal(2 * side, side), normal(side), normal(side)
    call = partial(qfuse.add_norm_quant, x, gamma, beta, residual=residual)
    codes, total = call()
    expect_near(total, x.float() + residual)
    # A copy moves each of its bytes twice.
    source = x.new_empty((x.nbytes + residual.nbytes + total.nbytes + codes.codes.nbytes) // 2, dtype=torch.uint8)
    copy = partial(torch.empty_like(source).copy_, source)
    return Case(f"add + norm + int8, {2 * side} rows", [call] * 4, "a device copy", [copy] * 4, 1 / 0.8)


def checked_linear(x: qfuse.Quantized, weight: qfuse.Quantized) -> Call:
    call = partial(qfuse.linear, x, weight.pack())
    expect_near(call(), x.dequantize("float32") @ weight.dequantize("float32").T)
    return call


def cases(side: int, device: str) -> Iterator[Case]:
    normal = partial(torch.randn, dtype=torch.bfloat16, device=device)
    yield norm_case(side, normal)

    one = torch.ones((), device=device)
    scaled_mm = partial(torch._scaled_mm, scale_a=one, scale_b=one, out_dtype=torch.bfloat16)
    for scheme, name, bare in [("int8", "torch._int_mm", torch._int_mm), ("fp8_e4m3", "torch._scaled_mm", scaled_mm)]:
        pairs = [[qfuse.quantize(normal(side, side), scheme) for _ in "xw"] for _ in range(4)]
        own = [checked_linear(x, weight) for x, weight in pairs]
        yield Case(f"{scheme}, {side} rows", own, name, [partial(bare, x.codes, w.codes.T) for x, w in pairs], 1.2)

    row, weights = normal(1, side), [normal(side, side) for _ in range(24)]
    in_bf16 = [partial(torch.nn.functional.linear, row, weight) for weight in weights]
    for scheme in ("fp8_e4m3", "mxfp4"):
        own = [checked_linear(qfuse.quantize(row, scheme), qfuse.quantize(weight, scheme)) for weight in weights]
        yield Case(f"{scheme}, 1 row", own, "bf16", in_bf16, 1)


def timer(calls: list[Call]) -> Callable[[], float]:
    """Gives the microseconds of one call."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def measure() -> float:
        graph.replay()  # The GPU is then busy while the host queues the rest.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return 1000 * start.elapsed_time(end) / len(calls)

    return measure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses the calls")
    on_gpu = parser.parse_args().device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    side = 4096 if on_gpu else 64
    print(f"{torch.cuda.get_device_name() if on_gpu else 'No GPU'}, PyTorch {torch.__version__}, k = n = {side}")
    missed = False
    for case in cases(side, "cuda" if on_gpu else "cpu"):
        for call in case.own + case.other:
            call()
        if not on_gpu:
            print(f"{case.name}: ran, and was not timed")
            continue
        timers = timer(case.own), timer(case.other)
        rounds = [[measure() for measure in timers] for _ in range(ROUNDS)]
        own, other = map(statistics.median, zip(*rounds, strict=True))
        met = own / other <= case.most
        missed |= not met
        print(
            f"{case.name:30} {own:7.1f} us | {case.yardstick:16} {other:7.1f} us | "
            f"ratio {own / other:.2f}, at most {case.most:.2f}: {'met' if met else 'MISSED'}"
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
