import copy

import pytest
import torch
from tiny import error, model_of, normal, outcomes, tokens
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._trace import trace

import qfuse
from qfuse.torch import AddNormQuant, RowParallelLinear, _library, convert


def recording(graphs):
    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    return backend


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_model_is_one_graph(kind):
    comm = qfuse.Communicator.for_threads(1)[0]
    model = convert(model_of(kind, num_hidden_layers=1), comm=comm, exchange="int8", calibration=tokens(2, 30))
    graphs = []
    compiled = torch.compile(model, backend=recording(graphs), fullgraph=True)
    assert error(compiled(tokens(2, 9)).logits, model(tokens(2, 9)).logits) < 1e-6
    (graph,) = graphs
    assert [str(node.target) for node in graph.graph.nodes].count("qfuse.add_norm_quant") == 2


class Layer(nn.Module):
    def __init__(self, scheme, **keywords):
        super().__init__()
        self.norm = AddNormQuant(nn.LayerNorm(200), scheme, **keywords)
        self.first, self.second = (RowParallelLinear(nn.Linear(200, 200), scheme, **keywords) for _ in range(2))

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


@pytest.mark.parametrize(("scheme", "rotate"), [("int8", False), ("mxfp4", False), ("int4", True)])
def test_opcheck_passes_on_a_layers_calls(scheme, rotate):
    class Checker(torch.fx.Interpreter):
        def call_function(self, target, arguments, options):
            if str(target).startswith("qfuse."):
                torch.library.opcheck(target, arguments, options)
                checked.add(str(target))
            return super().call_function(target, arguments, options)

    graphs, checked, x, layer = (
        [],
        set(),
        normal(2, 3, 200, dtype=torch.bfloat16),
        Layer(scheme, rotate=rotate).bfloat16(),
    )
    torch.compile(layer, backend=lambda graph, inputs: graphs.append((graph, inputs)) or graph, dynamic=False)(x)
    ((graph, inputs),) = graphs
    Checker(graph).run(*inputs)
    assert checked == {"qfuse.quantize", "qfuse.add_norm_quant", "qfuse.linear"}


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids, use_cache=False).logits


# transformers looks at the values of its positions.
LENIENT = {"_error_on_data_dependent_ops": False}
TRACERS = {
    "make_fx": lambda module, x: make_fx(module, **LENIENT)(x),
    "pre_dispatch": lambda module, x: make_fx(module, pre_dispatch=True, **LENIENT)(x),
    "jit": trace,
    "export": lambda module, x: torch.export.export(module, (x,)).module(),
    "vmap": lambda module, _: lambda x: torch.vmap(module)(torch.stack([x.flip(0), x]))[1],
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::FutureWarning", "ignore:There is a performance")
@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("whole_model", [False, True])
def test_a_traced_module_computes_on_new_inputs(tracer, whole_model):
    module = Logits(convert(model_of("llama", num_hidden_layers=1))) if whole_model else Layer("mxfp4")
    x = tokens(2, 9) if whole_model else normal(3, 200)
    assert error(TRACERS[tracer](module, x)(x.flip(-1)), module(x.flip(-1))) < 1e-6


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::FutureWarning", "ignore:There is a performance")
@pytest.mark.parametrize("tracer", [*TRACERS, "compile"])
def test_a_traced_model_keeps_its_recipe(tracer):
    recipe = {"activations": "int8_group", "rotate": True, "overrides": {"*.k_proj": None, "*.down_proj": None}}
    comm = qfuse.Communicator.for_threads(1)[0]
    module = Logits(convert(model_of("llama", num_hidden_layers=1), "mxfp4", comm=comm, exchange="fp8", **recipe))
    x = tokens(2, 9)
    traced = (
        TRACERS[tracer](module, x) if tracer in TRACERS else torch.compile(module, backend="aot_eager", fullgraph=True)
    )
    assert error(traced(x.flip(-1)), module(x.flip(-1))) < 1e-6


def test_a_traced_layer_refuses_tokens_without_its_rotation():
    layer = Layer("int8", rotate=True)
    layer.norm = AddNormQuant(nn.LayerNorm(200))
    with pytest.raises(qfuse.ArgumentError, match="must be for int8, with rotate=True"):
        make_fx(layer)(normal(3, 200))


def test_fx_calls_a_layer_as_a_whole():
    layer = Layer("int8")
    assert torch.equal(torch.fx.symbolic_trace(layer)(normal(3, 200)), layer(normal(3, 200)))
    with pytest.raises(qfuse.Error, match="Sequential"):
        torch.fx.symbolic_trace(layer.first)


def test_derivatives_are_refused():
    with pytest.raises(qfuse.Error, match="derivative"):
        torch.func.jacrev(Layer("int8"))(normal(200))


def test_an_exported_graph_finds_no_weights_in_another_process(monkeypatch):
    layer = Layer("int8")
    exported = TRACERS["export"](layer, normal(3, 200))
    monkeypatch.setattr(_library, "_THIS_PROCESS", "@another")
    with pytest.raises(qfuse.ArgumentError, match="of this process"):
        exported(normal(3, 200))


def test_compiled_ranks_run_hooks_and_compare_their_inputs():
    model = model_of("gpt2")
    model.transformer.h[1].mlp.c_fc.register_forward_hook(lambda _module, _inputs, y: y.flip(-1))
    exact = copy.deepcopy(model)(tokens(2, 9)).logits

    def run(own, rank):
        # The other rank is not compiled, which must make no difference to the calls.
        call = torch.compile(own, backend="aot_eager", fullgraph=True) if rank == 0 else own
        result = call(tokens(2, 9)).logits
        with pytest.raises(qfuse.RankError, match="same call"):
            call(tokens(2, 9).roll(rank))
        return error(result, exact)

    assert outcomes(model, 2, run) == [pytest.approx(0, abs=0.04)] * 2
