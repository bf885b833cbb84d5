import pytest
import torch
from tiny import error, model_of, normal, tokens
from torch import nn

import qfuse
from qfuse.torch import AddNormQuant, RowParallelLinear, convert


def recording(graphs):
    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    return backend


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_model_is_one_graph(kind):
    comm = qfuse.Communicator.for_threads(1)[0]
    model = convert(model_of(kind), comm=comm, exchange="int8", calibration=tokens(2, 30))
    graphs = []
    compiled = torch.compile(model, backend=recording(graphs), fullgraph=True)
    assert error(compiled(tokens(2, 9)).logits, model(tokens(2, 9)).logits) < 1e-6
    (graph,) = graphs
    assert [str(node.target) for node in graph.graph.nodes].count("qfuse.add_norm_quant") == 4


class Layer(nn.Module):
    def __init__(self, scheme):
        super().__init__()
        self.norm = AddNormQuant(nn.LayerNorm(200), scheme)
        self.first, self.second = (RowParallelLinear(nn.Linear(200, 200), scheme) for _ in range(2))

    def forward(self, x):
        quantized, total = self.norm(x, x)
        return self.second(self.first(quantized), total)


def test_one_graph_serves_all_batch_sizes_and_asks_for_no_gradient():
    layer = Layer("fp8_block")
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (3, 17):
            x = normal(rows, 200).requires_grad_()
            assert torch.equal(compiled(x), layer(x))


@pytest.mark.parametrize("scheme", ["int8", "mxfp4"])
def test_opcheck_passes_on_a_layers_calls(scheme):
    class Checker(torch.fx.Interpreter):
        def call_function(self, target, arguments, options):
            if str(target).startswith("qfuse."):
                torch.library.opcheck(target, arguments, options)
                checked.add(str(target))
            return super().call_function(target, arguments, options)

    graphs, checked, x, layer = [], set(), normal(2, 3, 200, dtype=torch.bfloat16), Layer(scheme).bfloat16()
    torch.compile(layer, backend=lambda graph, inputs: graphs.append((graph, inputs)) or graph, dynamic=False)(x)
    ((graph, inputs),) = graphs
    Checker(graph).run(*inputs)
    assert checked == {"qfuse.quantize", "qfuse.add_norm_quant", "qfuse.linear"}
