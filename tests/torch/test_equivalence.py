"""`convert` replaces only what it knows, runs other code as it is, and refuses the rest without changing anything."""

import copy
import functools
import threading

import pytest
import torch
from tiny import TEXTS, error, logits, model_of, normal, on_ranks, randomized
from torch import nn
from torch.nn.utils import parametrizations, prune
from transformers import AutoModelForCausalLM

import qfuse
from qfuse.torch import AddNormQuant, ColumnParallelLinear, _blocks, convert
from qfuse.torch._families import FAMILIES

UP = "model.layers.1.mlp.up_proj"


def reversed_output(module):
    """Gives it a subclass with its own forward."""

    class Reversed(type(module)):
        def forward(self, *arguments, **options):
            y = super().forward(*arguments, **options)
            return (3 * y[0].flip(-1), *y[1:]) if isinstance(y, tuple) else 3 * y.flip(-1)

    module.__class__ = Reversed
    return module


def wrapped_forward(module):
    inner = module.forward
    module.forward = functools.wraps(inner)(lambda *arguments, **options: -inner(*arguments, **options))


def stale(rewrite, name):
    """The weight is out of date until the layer's next call."""

    def change(layer):
        rewrite(layer)
        getattr(layer, name).data.mul_(-4)

    return change


def on_fresh_ranks(make, ranks):
    models = [make() for _ in range(ranks)]
    return qfuse.run_ranks(lambda comm: logits(convert(models[comm.rank], comm=comm)), ranks)[0]


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("model.layers.0", reversed_output),
        ("model.layers.0.mlp", reversed_output),
        ("model.layers.0.mlp.act_fn", reversed_output),
        ("model.layers.0.self_attn", reversed_output),
        ("model.layers.0.post_attention_layernorm", reversed_output),
        ("model.layers.0", wrapped_forward),
        ("model.layers.0.mlp", wrapped_forward),
        (UP, stale(lambda layer: prune.l1_unstructured(layer, "weight", 0.5), "weight_orig")),
        (UP, stale(nn.utils.weight_norm, "weight_g")),
        (UP, parametrizations.spectral_norm),
    ],
)
def test_changed_modules_give_their_own_results(name, change, ranks):
    def changed():
        model = model_of("llama")
        change(model.get_submodule(name))
        return model.eval()

    exact = logits(changed())
    assert error(on_fresh_ranks(changed, ranks), exact) < 0.05 < 0.15 < error(logits(model_of("llama")), exact)


def test_a_patched_class_and_a_part_replaced_later_are_used(monkeypatch):
    def change(model):
        model.model.layers[0].mlp.down_proj = randomized(nn.Linear(400, 96))
        monkeypatch.setattr(type(model.model.layers[1].mlp), "forward", lambda mlp, x: mlp.down_proj(mlp.up_proj(x)))
        return logits(model)

    assert error(change(convert(model_of("llama"))), change(model_of("llama"))) < 0.04


def test_a_norm_with_its_own_forward_gives_its_own_result():
    norm, x = reversed_output(randomized(nn.LayerNorm(70))), normal(5, 70)
    tokens, total = AddNormQuant(norm)(x, x)
    assert torch.equal(total, 2 * x)
    assert error(tokens.dequantize(), norm(total)) < 0.01


def test_subclasses_and_instance_forwards_that_change_nothing_stay_fused(monkeypatch):
    model = model_of("llama")
    expected = logits(convert(copy.deepcopy(model)))
    for module in model.model.layers.modules():
        module.__class__ = type("Mine", (type(module),), {})
    for module in model.modules():
        module.forward = module.forward
    monkeypatch.delattr(_blocks.FusedBlock, "_plain")
    assert torch.equal(logits(convert(model)), expected)


class Adapter(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.base_layer = layer

    def forward(self, x):
        return 2 * self.base_layer(x)


def reading_weights(mlp):
    mlp.forward = lambda x: mlp.down_proj(x @ mlp.up_proj.weight.T)
    return mlp


def computing_weight(layer):
    stored = layer.weight.detach()
    del layer.weight
    layer.register_forward_pre_hook(lambda module, _inputs: setattr(module, "weight", 2 * stored))
    return layer


def snapshot(model):
    attributes = [(name, type(one), sorted(vars(one)), one.training) for name, one in model.named_modules()]
    return attributes, [weight.requires_grad for weight in model.parameters()], logits(model).tolist()


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (UP, reversed_output, f"{UP} is a Reversed with a forward of its own.*forward hook"),
        (UP, lambda layer: wrapped_forward(layer) or layer, f"{UP} is a Linear with a forward of its own"),
        (UP, Adapter, f"{UP} has an adapter.*merge"),
        (UP, nn.Sequential, f"{UP} is a Sequential"),
        (UP, computing_weight, f"{UP} has a pre-hook that may compute its weight"),
        ("lm_head", reversed_output, "lm_head is a Reversed.*float_head=True"),
        ("model.layers.1.mlp", reading_weights, f"model.layers.1.mlp has a forward of its own that reads {UP}.weight"),
        ("model.layers.1.mlp", lambda _: nn.Identity(), "model.layers.1 has no mlp.gate_proj"),
    ],
)
def test_the_rest_is_refused_by_name(name, change, words):
    model = model_of("llama").train().requires_grad_()
    model.set_submodule(name, change(model.get_submodule(name)))
    logits(model)
    before = snapshot(model)
    with pytest.raises((qfuse.ArgumentError, TypeError), match=words):
        convert(model)
    assert snapshot(model) == before


def test_a_layer_with_its_own_forward_is_refused():
    with pytest.raises(qfuse.ArgumentError, match="linear is a Reversed"):
        ColumnParallelLinear(reversed_output(nn.Linear(4, 4)))


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_peer_that_fails_during_calibration_leaves_the_model_as_it_was(kind):
    models = [model_of(kind, embd_pdrop=0, attn_pdrop=0, resid_pdrop=0).train().requires_grad_() for _ in range(2)]
    before = snapshot(models[0])
    FAMILIES[kind].blocks_of(models[1])[1].register_forward_pre_hook(lambda *_: 1 / 0)

    def run(comm):
        convert(models[comm.rank], comm=comm, exchange="int8", calibration=TEXTS)

    with pytest.raises(ZeroDivisionError):
        qfuse.run_ranks(run, 2)
    assert snapshot(models[0]) == before
    assert error(logits(convert(models[0])), torch.tensor(before[2])) < 0.04


class Wrapper(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.base_model = model

    def forward(self, ids):
        return self.base_model(ids)


def test_a_wrapped_model_is_converted_inside_its_wrapper():
    wrapper = Wrapper(Wrapper(model_of("llama")))
    assert convert(wrapper) is wrapper
    assert torch.equal(logits(wrapper), logits(convert(model_of("llama"))))


@pytest.mark.parametrize("part", ["", ".mlp", ".mlp.up_proj"])
def test_a_part_may_be_in_the_model_twice(part):
    model = model_of("llama", use_cache=False)
    model.set_submodule(f"model.layers.1{part}", model.get_submodule(f"model.layers.0{part}"))
    result = on_ranks(model, 2, lambda own, _: logits(own), exchange="int8", calibration=TEXTS)[0]
    assert error(result, logits(model)) < 0.06


def test_one_model_cannot_serve_two_threads():
    model, inside, refused = model_of("llama"), threading.Event(), threading.Event()
    expected = logits(convert(copy.deepcopy(model)))
    norm = model.model.norm.forward
    model.model.norm.forward = lambda x: inside.set() or (refused.wait(60) and norm(x))
    first = threading.Thread(target=convert, args=(model,))
    first.start()
    assert inside.wait(60)
    try:
        with pytest.raises(qfuse.ArgumentError, match=r"another thread.*own copy"):
            convert(model)
    finally:
        refused.set()
        first.join()
    del model.model.norm.forward
    assert torch.equal(logits(model), expected)


def test_a_converted_models_class_still_makes_float_models(tmp_path):
    model = model_of("llama")
    model.save_pretrained(tmp_path)
    exact = logits(AutoModelForCausalLM.from_pretrained(tmp_path))
    loaded = convert(model).from_pretrained(tmp_path)
    loaded.save_pretrained(tmp_path / "again")
    assert torch.equal(logits(loaded), exact)
