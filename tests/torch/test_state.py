"""Loading, assigning, resizing, tying, casting and saving either take effect or change nothing."""

import copy
import pickle

import pytest
import torch
from tiny import error, logits, model_of, normal, on_ranks
from torch import nn

import qfuse
from qfuse.torch import AddNormQuant, convert


def negated(module):
    return {name: -tensor for name, tensor in module.state_dict().items()}


@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("has model.layers.0.self_attn.q_proj.weight", lambda own, new: own.load_state_dict(negated(new), False)),
        ("q_proj.weight", lambda own, new: own.model.load_state_dict(negated(new.model), assign=True)),
        ("has 0.model.layers.0", lambda own, new: nn.Sequential(own).load_state_dict(negated(nn.Sequential(new)))),
        ("has lm_head.weight", lambda own, new: own.load_state_dict({"lm_head.weight": new.lm_head.weight}, False)),
        ("weight of a", lambda own, new: setattr(own.model.layers[0].mlp.up_proj, "weight", new.lm_head.weight)),
        ("bias of a", lambda own, _: setattr(own.model.layers[0].mlp.up_proj, "bias", torch.ones(3))),
        ("bias of a", lambda own, _: setattr(own.lm_head, "bias", nn.Parameter(torch.ones(256)))),
        (r"shape \(any, 96\)", lambda own, _: setattr(own.lm_head, "weight", nn.Parameter(torch.ones(256, 3)))),
        ("weight of a", lambda *_: setattr(AddNormQuant(nn.LayerNorm(4)), "weight", nn.Parameter(torch.ones(4)))),
        ("dtype is torch.float64", lambda own, _: own.double()),
        ("dtype is torch.float8", lambda own, _: own.to(torch.float8_e4m3fn)),
        ("cannot be saved or pickled", lambda own, _: pickle.dumps(own)),
    ],
)
def test_what_cannot_take_effect_is_refused_before_any_change(words, change):
    model = convert(model_of("llama"))
    before = logits(model)
    with pytest.raises(qfuse.Error, match=words):
        change(model, model_of("llama"))
    assert torch.equal(logits(model), before)


def load_floats(model):
    names = ["transformer.wte.weight", "transformer.h.0.ln_2.weight", "transformer.h.1.mlp.c_proj.bias"]
    model.load_state_dict({name: negated(model_of("gpt2"))[name] for name in names}, strict=False)


def new_embeddings(model):
    model.set_input_embeddings(nn.Embedding.from_pretrained(0.05 * normal(256, 96)))
    model.tie_weights()


def write_unseen_and_tie(model):
    model.transformer.wte.weight.data.neg_()
    model.tie_weights()


@pytest.mark.parametrize(
    "change",
    [
        load_floats,
        new_embeddings,
        write_unseen_and_tie,
        lambda model: model.transformer.wte.weight[100:].mul_(-2),
        lambda model: setattr(model.lm_head, "weight", nn.Parameter(normal(256, 96))),
        lambda model: setattr(model.transformer.h[0].ln_1, "weight", nn.Parameter(3 * normal(96))),
    ],
)
def test_the_float_tensors_can_be_changed(change):
    model = model_of("gpt2")
    converted, before = convert(copy.deepcopy(model)), logits(model)
    change(model)
    change(converted)
    assert error(logits(copy.deepcopy(converted)), logits(model)) < 0.06 < 0.2 < error(before, logits(model))
    assert error(logits(converted), logits(model)) < 0.06


@pytest.mark.parametrize("options", [{"new_num_tokens": 259}, {"pad_to_multiple_of": 100}])
@pytest.mark.parametrize(("tied", "float_head"), [(True, False), (False, False), (True, True)])
def test_the_head_is_resized_with_the_embeddings(tied, float_head, options):
    model = model_of("llama", tie_word_embeddings=tied)
    converted = convert(copy.deepcopy(model), float_head=float_head)
    for one in (model, converted):
        torch.manual_seed(0)
        one.resize_token_embeddings(**options, mean_resizing=False)
    assert converted.config.vocab_size == model.config.vocab_size > 256
    assert error(logits(converted), logits(model)) < 0.04
    assert error(logits(converted)[..., 256:], logits(model)[..., 256:]) < 0.04


@pytest.mark.parametrize("cast", [nn.Module.bfloat16, lambda model: model.type(torch.float16)])
def test_a_model_can_be_cast_after_converting(cast):
    model = model_of("gpt2")
    result = on_ranks(model, 2, lambda own, _: logits(cast(own)))[0]
    assert result.dtype == cast(nn.Linear(1, 1)).weight.dtype
    assert error(result, logits(model)) < 0.04


def test_a_model_made_in_inference_mode_runs():
    with torch.inference_mode():
        model = convert(model_of("gpt2"))
    assert torch.equal(logits(model), logits(convert(model_of("gpt2"))))


def test_a_copy_has_its_own_hooks_and_the_same_results():
    def run(model, _rank):
        twin = copy.deepcopy(model)
        model.transformer.h[0].mlp.register_forward_hook(lambda _module, _inputs, y: 0 * y)
        before = logits(twin)
        twin.transformer.h[0].mlp.register_forward_hook(lambda _module, _inputs, y: 0 * y)
        return before, logits(twin), logits(copy.copy(model))

    before, hooked, original = on_ranks(model_of("gpt2"), 2, run)[0]
    assert torch.equal(hooked, original)
    assert error(before, logits(model_of("gpt2"))) < 0.04 < error(before, hooked)


def test_a_refused_save_leaves_no_files(tmp_path):
    model = model_of("gpt2")
    weights, exact = model.state_dict(), logits(model)
    convert(model)
    for part in (model, model.base_model):
        with pytest.raises(qfuse.Error, match="save the float one"):
            part.save_pretrained(tmp_path / "saved")
    assert not list(tmp_path.iterdir())
    model.save_pretrained(tmp_path, state_dict=weights)
    assert torch.equal(logits(model.from_pretrained(tmp_path)), exact)
