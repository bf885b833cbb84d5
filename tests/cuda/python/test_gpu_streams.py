"""Calls only queue their work, allocate nothing after the first, and can be captured."""

import gc

import pytest
import torch
from gpu import DEVICE, assert_same, needs_real_gpu, normal

import qfuse

each_layer = pytest.mark.parametrize("rows", [1, 72])
each_scheme = pytest.mark.parametrize("scheme", ["int8", "fp8_e4m3", "fp8_block", "mxfp4"])


def layer_and_input(scheme, rows):
    weight, gamma = qfuse.quantize(normal(256, 512).to(DEVICE), scheme).pack(), normal(512).to(DEVICE)

    def layer(x):
        return qfuse.linear(qfuse.add_norm_quant(x, gamma, residual=x, scheme=scheme)[0], weight)

    return layer, normal(rows, 512).to(DEVICE)


def keep_busy():
    """For about half a second."""
    torch.cuda._sleep(10**9)


@each_layer
@each_scheme
def test_a_call_repeats(scheme, rows):
    layer, x = layer_and_input(scheme, rows)
    assert_same(layer(x), layer(x))


@needs_real_gpu
@each_layer
@each_scheme
def test_a_later_call_neither_waits_nor_allocates(scheme, rows):
    layer, x = layer_and_input(scheme, rows)
    expected = layer(x).cpu()
    free = torch.cuda.mem_get_info()[0]
    keep_busy()
    result = layer(x)
    assert not torch.cuda.current_stream().query()
    assert_same(result.cpu(), expected)
    assert torch.cuda.mem_get_info()[0] >= free


@needs_real_gpu
@each_layer
def test_a_call_takes_its_turn_on_the_current_stream(rows):
    layer, x = layer_and_input("int8", rows)
    expected, late = layer(x).cpu(), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        layer(late)
        keep_busy()
        late.copy_(x)
        assert_same(layer(late).cpu(), expected)


@needs_real_gpu
@each_layer
@each_scheme
def test_a_graph_replays_on_new_values(scheme, rows):
    layer, x = layer_and_input(scheme, rows)
    layer(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = layer(x)
    for seed in (1, 2):
        # A larger call replaces the scratch memory, which the graph must not share.
        layer(normal(500 * seed, 512).cuda())
        gc.collect()
        x.copy_(normal(rows, 512, seed=seed))
        graph.replay()
        assert_same(result, layer(x))


@needs_real_gpu
def test_a_call_that_must_wait_refuses_to_be_captured():
    weight = qfuse.quantize(normal(16, 32).cuda(), "int8")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        weight.dequantize()
        with pytest.raises(qfuse.Error, match="CUDA graph"):
            weight.pack()
