"""`load` on float checkpoints, and what it refuses."""

import copy
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from checkpoints import edit
from safetensors.torch import save_file
from tiny import TEXTS, error, loaded, logits, model_of, on_ranks
from transformers import AutoConfig, AutoModelForCausalLM

import qfuse
from qfuse.torch import _load, _weights, load
from qfuse.torch._checkpoints.tensors import Stored

UP = "model.layers.1.mlp.up_proj"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    model_of("llama", tie_word_embeddings=True).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("kind", "ranks", "options"),
    [
        ("gpt2", 1, {"scheme": "int8"}),
        ("gpt2", 3, {"scheme": "int4", "rotate": True, "overrides": {"*.c_fc": None}}),
        ("qwen2", 5, {"scheme": "mxfp4", "activations": "int8_group"}),
        ("phi3", 2, {"scheme": "fp8_block"}),
        ("gemma3_text", 2, {"scheme": "int8", "exchange": "int8", "calibration": TEXTS}),
        ("granite", 1, {"scheme": "hif8"}),
    ],
)
def test_it_gives_what_convert_does(tmp_path, monkeypatch, kind, ranks, options):
    model = model_of(kind)
    model.save_pretrained(tmp_path, max_shard_size="300KB")
    expected = on_ranks(model, ranks, lambda own, _: logits(own), float_head=True, **options)[0]
    monkeypatch.setattr(_weights.chunks_of, "__defaults__", (1,))
    first, *others = loaded(tmp_path, ranks, logits, float_head=True, **options)
    assert error(first, expected) < 1e-6
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(("kind", "tied"), [("gpt2", True), ("gemma2", True), ("llama", False)])
def test_the_embeddings_and_the_head_are_quantized(tmp_path, kind, tied, ranks):
    model = model_of(kind, tie_word_embeddings=tied)
    model.save_pretrained(tmp_path)

    def use(own):
        own.tie_weights()
        return own.get_input_embeddings()(TEXTS), logits(copy.deepcopy(own))

    embedded, result = loaded(tmp_path, ranks, use, overrides={"*.[0-9].*": None})[0]
    assert 0.001 < error(embedded, model.get_input_embeddings()(TEXTS)) < 0.01
    assert 0.001 < error(result, logits(model)) < 0.03


def test_large_channels_do_not_spoil_the_head(tmp_path):
    model = model_of("gpt2", tie_word_embeddings=False)
    model.transformer.ln_f.weight[:3] *= 300
    model.lm_head.weight[:, :3] /= 300
    model.save_pretrained(tmp_path)
    assert error(logits(load(tmp_path, overrides={"*.h.*": None})), logits(model)) < 0.02


@pytest.mark.parametrize("float_head", [False, True])
def test_ranks_divide_the_weights_and_read_only_their_own(tmp_path, monkeypatch, float_head):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 4096, "num_hidden_layers": 1}
    model = model_of("llama", num_attention_heads=8, num_key_value_heads=4, tie_word_embeddings=True, **sizes)
    model.save_pretrained(tmp_path)
    whole, table = load(tmp_path, float_head=float_head).get_memory_footprint(), 4096 * 256
    blocks = model.num_parameters() - table
    # A second copy of the tied table would pass this.
    assert 1 < whole / (blocks + table * (4 if float_head else 1)) < 1.3

    read, spans = [], Stored._spans
    monkeypatch.setattr(Stored, "_spans", lambda *given: read.append(len(data := spans(*given))) or data)
    assert max(loaded(tmp_path, 4, lambda own: own.get_memory_footprint(), float_head=float_head)) < 1.15 / 4 * whole
    assert 1 < sum(read) / model.get_memory_footprint() < 1.02


def resident_bytes():
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def test_little_but_the_weights_stays_in_memory(tmp_path):
    """Only matrices of some MiB leave gaps in the heap."""
    sizes = {"hidden_size": 1536, "intermediate_size": 2048, "num_hidden_layers": 6, "num_attention_heads": 12}
    config = AutoConfig.for_model("llama", vocab_size=256, **sizes)
    with torch.device("meta"):
        weights = AutoModelForCausalLM.from_config(config).state_dict()
    config.save_pretrained(tmp_path)
    save_file({name: torch.ones(one.shape).half() for name, one in weights.items()}, tmp_path / "model.safetensors")
    _load._release_freed_memory()
    before = resident_bytes()
    model = load(tmp_path)
    assert resident_bytes() - before < 1.1 * model.get_memory_footprint()


def test_the_type_is_the_checkpoints_unless_it_is_given(tmp_path):
    model = model_of("llama").bfloat16()
    model.generation_config.repetition_penalty = 1.5
    model.save_pretrained(tmp_path)
    own, exact = load(tmp_path), logits(load(tmp_path, dtype="float32"))
    assert (own.dtype, logits(own).dtype, exact.dtype) == (torch.bfloat16, torch.bfloat16, torch.float32)
    assert own.generation_config.repetition_penalty == 1.5
    assert error(logits(own.half()), exact) < 0.04


def test_weights_are_rounded_to_the_given_type_before_they_are_quantized(tmp_path):
    model = model_of("llama")
    model.save_pretrained(tmp_path / "wide")
    model.bfloat16().save_pretrained(tmp_path / "narrow")
    assert torch.equal(logits(load(tmp_path / "wide", dtype="bfloat16")), logits(load(tmp_path / "narrow")))


@pytest.mark.parametrize(
    ("kind", "rope"),
    [
        ("llama", {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}),
        ("phi3", {"rope_type": "longrope", "factor": 4.0, "short_factor": [2.0] * 8, "long_factor": [5.0] * 8}),
    ],
)
def test_scaled_rotary_frequencies_are_those_of_transformers(tmp_path, kind, rope):
    """They are in no file, and are computed anew."""
    short = {"original_max_position_embeddings": 16}
    model = model_of(kind, head_dim=16, rope_parameters=rope | short | {"rope_theta": 1e4}, **short)
    model.save_pretrained(tmp_path)
    own, unscaled = load(tmp_path, overrides={"*": None}), model_of(kind, head_dim=16)
    for ids in (TEXTS[:, :9], TEXTS):
        assert error(own(ids).logits, model(ids).logits) < 1e-5 < 1e-3 < error(unscaled(ids).logits, model(ids).logits)


def test_a_loaded_model_compiles(llama):
    model = load(llama)
    assert error(logits(torch.compile(model, backend="aot_eager", fullgraph=True)), logits(model)) < 0.02


def test_gemma_with_vision_gives_its_language_model(tmp_path):
    text = model_of("gemma3_text")
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = AutoConfig.for_model("gemma3", text_config=text.config.to_dict(), vision_config=vision)
    whole = AutoModelForCausalLM.from_config(config)
    whole.model.language_model.load_state_dict(text.model.state_dict())
    whole.save_pretrained(tmp_path)
    assert error(logits(load(tmp_path, overrides={"*": None})), logits(text)) < 1e-5


@pytest.mark.parametrize("factor", [1, -1])
def test_a_head_that_is_saved_beside_tied_embeddings_is_used(llama, tmp_path, factor):
    folder = shutil.copytree(llama, tmp_path / "copy")
    edit(folder, lambda tensors, _: tensors.update({"lm_head.weight": factor * tensors["model.embed_tokens.weight"]}))
    model, usual = load(folder), load(llama)
    assert error(logits(model), factor * logits(usual)) < 0.03
    assert (model.get_memory_footprint() == usual.get_memory_footprint()) == (factor == 1)


def test_a_saved_head_that_differs_only_in_its_last_row_is_used(llama, tmp_path, monkeypatch):
    folder = shutil.copytree(llama, tmp_path / "copy")
    signs = torch.ones(256)
    signs[-1] = -1
    table = "model.embed_tokens.weight"
    edit(folder, lambda tensors, _: tensors.update({"lm_head.weight": signs[:, None] * tensors[table]}))
    monkeypatch.setattr(_weights.chunks_of, "__defaults__", (1,))
    assert error(logits(load(folder))[..., -1], -logits(load(llama))[..., -1]) < 0.03


def test_ranks_compare_their_checkpoints(llama, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "copy")
    edit(folder, lambda tensors, _: tensors[f"{UP}.weight"].neg_())
    with pytest.raises(qfuse.RankError, match="rank 0 opened the checkpoint"):
        qfuse.run_ranks(lambda comm: load([llama, folder][comm.rank], comm=comm), 2)


@pytest.mark.parametrize(
    ("kind", "words", "change"),
    [
        (IndexError, "may run from 0 to 255", lambda model: model(TEXTS + 255)),
        (qfuse.Error, "cannot be resized", lambda model: model.resize_token_embeddings(300)),
        (qfuse.Error, "cannot be assigned", lambda model: setattr(model.lm_head, "weight", torch.ones(256, 96))),
        (qfuse.Error, "cannot load", lambda model: model.load_state_dict({"model.embed_tokens.weight": 0}, False)),
    ],
)
def test_what_a_loaded_model_cannot_do_is_refused(llama, kind, words, change):
    model = load(llama)
    before = logits(model)
    with pytest.raises(kind, match=words):
        change(model)
    assert torch.equal(logits(model), before)


def editing(change):
    return lambda folder: edit(folder, change)


def setting(**values):
    return editing(lambda _, config: config.update(values))


def having(name, tensor):
    return editing(lambda tensors, _: tensors.update({name: tensor}))


def in_shards(*names):
    def change(folder):
        (folder / "model.safetensors").rename(folder / "first.safetensors")
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": dict(enumerate(names))}))

    return change


def cut_short(folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-1])


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (cut_short, "model.safetensors is cut short"),
        (in_shards("first.safetensors", "second.safetensors"), "lacks the file second.safetensors"),
        (in_shards("first.safetensors", "./first.safetensors"), "one tensor twice"),
        (in_shards("../copy/first.safetensors"), "only files in its own folder"),
        (in_shards(7), "index.json cannot be read"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "never opened"),
        (lambda folder: (folder / "adapter_config.json").touch(), "merge it first"),
        (editing(lambda tensors, _: tensors.pop(f"{UP}.weight")), f"lacks the tensor {UP}.weight"),
        (having("score.weight", torch.ones(2)), "unused, first score.weight"),
        (having(f"{UP}.weight", torch.ones(96, 400)), rf"{UP}.weight has shape \(96, 400\)"),
        (having(f"{UP}.weight", torch.ones(400, 96, dtype=torch.int8)), f"{UP}.weight has the type int8"),
        (setting(quantization_config={"quant_method": "bitsandbytes"}), "quant_method is 'bitsandbytes'"),
        (setting(transformers_weights="newer.safetensors"), "transformers_weights is 'newer.safetensors'"),
        (setting(hidden_act="SILU"), "hidden_act is 'SILU'"),
        (setting(model_type="mixtral"), "mixture of experts"),
        (setting(model_type="mine", auto_map={"AutoConfig": "mine.Config"}), "configuration cannot be loaded"),
    ],
)
def test_a_flaw_is_named_on_every_rank_before_any_weight_is_read(llama, tmp_path, monkeypatch, damage, words):
    folder = shutil.copytree(llama, tmp_path / "copy")
    damage(folder)
    monkeypatch.setattr(Stored, "_spans", None)
    for comm in qfuse.Communicator.for_threads(2):
        with pytest.raises(qfuse.ArgumentError, match=words):
            load(folder, comm=comm)


def test_a_flaw_in_one_ranks_copy_stops_the_others_before_they_read(llama, tmp_path, monkeypatch):
    def run(comm):
        with pytest.raises(qfuse.Error, match=r"model\.safetensors is cut short") as refusal:
            load([llama, folder][comm.rank], comm=comm)
        return refusal.type

    folder = shutil.copytree(llama, tmp_path / "copy")
    cut_short(folder)
    monkeypatch.setattr(Stored, "read", None)
    assert qfuse.run_ranks(run, 2) == [qfuse.RankError, qfuse.ArgumentError]


def test_a_configuration_cannot_name_a_kernel_to_run(llama, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "copy")
    setting(attn_implementation="someone/kernel", _attn_implementation="someone/kernel")(folder)
    assert load(folder).config._attn_implementation == "sdpa"
