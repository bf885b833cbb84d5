"""Quantized checkpoints: those that others write, and those of `qfuse quantize`."""

import copy
import json
from functools import partial
from pathlib import Path

import pytest
import torch
from checkpoints import block_fp8, blocky_model, compressed, edit, grouped, save_tokenizer
from safetensors.torch import load_file
from simulation import rounded
from tiny import TEXTS, error, loaded, logits, model_of, normal
from transformers import AutoModelForCausalLM, AutoTokenizer

import qfuse
from qfuse._cli import main
from qfuse.torch import _weights, load
from qfuse.torch._checkpoints import writer

DOWN = "model.layers.0.mlp.down_proj"
BY_TOKEN, FP8 = {"strategy": "token", "dynamic": True}, {"type": "float"}


def ct(*arguments, **options):
    return lambda folder, model: compressed(folder, model, *arguments, **options)


# How to write each kind, and the activations that it must get.
KINDS = {
    "W8A8": (ct("W8A8"), "int8"),
    "W8A8 by tensor": (ct({"strategy": "tensor"}, BY_TOKEN), "int8"),
    "W8A8 static": (ct({"strategy": "channel"}, {"strategy": "tensor"}), "int8_static"),
    "W8A8 with zero points": (ct({"strategy": "channel", "symmetric": False}, BY_TOKEN), "int8_group"),
    "FP8 dynamic": (ct("FP8_DYNAMIC"), "fp8_e4m3"),
    "FP8 static": (ct("FP8"), "fp8_e4m3_static"),
    "FP8 weights": (ct(FP8 | {"strategy": "channel"}), "bfloat16"),
    "FP8 blocks": (ct("FP8_BLOCK"), "fp8_block"),
    "MXFP8": (ct("MXFP8"), "mxfp8_ceil"),
    "MXFP8 weights": (ct("MXFP8A16"), "bfloat16"),
    "MXFP4": (ct("MXFP4"), "mxfp4"),
    "MXFP4 weights": (ct("MXFP4A16"), "int8_group"),
    "W8A16": (ct("W8A16"), "int8_group"),
    "W8A16 with zero points": (ct({"group_size": 64, "symmetric": False}), "int8_group"),
    "W4A16": (ct("W4A16"), "int8_group"),
    "W4A16 with zero points": (ct("W4A16_ASYM"), "int8_group"),
    "W4A16 by row": (ct({"num_bits": 4, "strategy": "channel", "symmetric": False}), "int8_group"),
    "fp8": (partial(block_fp8, scale_fmt="float"), "fp8_block"),
    "fp8 with E8M0": (partial(block_fp8, scale_fmt="ue8m0"), "fp8_block"),
    "AWQ": (partial(grouped, method="awq", group_size=128, version="GEMM"), "int8_group"),
    "GPTQ": (partial(grouped, method="gptq", group_size=64), "int8_group"),
    "GPTQ by row": (partial(grouped, method="gptq", group_size=-1, checkpoint_format="gptq_v2"), "int8_group"),
    "GPTQModel": (partial(grouped, method="gptq", group_size=32, meta={"quantizer": ["gptqmodel:2"]}), "int8_group"),
}


def rounding(activations, scale):
    if activations == "int8_static":
        return lambda x: (x / scale).round().clamp(-128, 127) * scale
    if activations == "fp8_e4m3_static":
        return lambda x: (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale
    return (lambda x: x.bfloat16().float()) if activations == "bfloat16" else lambda x: rounded(x, activations)


def with_rounded_inputs(model, activations, tensors):
    model = copy.deepcopy(model)
    for name, layer in model.model.named_modules(prefix="model"):
        if isinstance(layer, torch.nn.Linear):
            to_codes = rounding(activations, tensors.get(f"{name}.input_scale"))
            layer.register_forward_pre_hook(lambda _layer, x, to_codes=to_codes: to_codes(x[0]))
    return model


def assert_keeps(folder, exact, activations, ranks=(1, 2, 3)):
    """A layer has its makers' very values, and the logits differ by what rounding the activations explains."""
    simulation = with_rounded_inputs(exact, activations, load_file(folder / "model.safetensors"))
    x = normal(5, exact.config.intermediate_size)
    assert error(load(folder).get_submodule(DOWN)(x), simulation.get_submodule(DOWN)(x)) < 1e-5
    explained = error(logits(simulation), logits(exact))
    for count in ranks:
        first, *others = loaded(folder, count, logits)
        assert error(first, logits(exact)) < 1.2 * explained
        assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoints_codes_are_kept(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(_weights, "_CODE_CHUNK", 1)
    write, activations = KINDS[kind]
    assert_keeps(tmp_path, write(tmp_path, blocky_model()), activations)


@pytest.mark.parametrize(
    ("kind", "family", "heads"),
    [("fp8", "phi3", {}), ("AWQ", "phi3", {"head_dim": 32}), ("W4A16 with zero points", "llama", {"head_dim": 32})],
)
def test_merged_layers_repeated_heads_and_cut_groups(tmp_path, kind, family, heads):
    write, activations = KINDS[kind]
    exact = write(tmp_path, blocky_model(family, num_attention_heads=4, num_key_value_heads=2, **heads))
    assert_keeps(tmp_path, exact, activations, ranks=[3])


def test_float_layers_stay_floats_and_a_quantized_head_stays_so(tmp_path):
    exact = compressed(tmp_path, blocky_model(), "W8A16", targets=["Linear", "Embedding"], ignore=["re:.*_proj"])
    assert error(loaded(tmp_path, 3, lambda own: own.model(TEXTS)[0])[0], exact.model(TEXTS)[0]) < 1e-5
    assert 1e-4 < error(loaded(tmp_path, 2, logits)[0], logits(exact)) < 0.01


def test_keywords_change_only_what_is_not_quantized(tmp_path):
    exact = logits(compressed(tmp_path, blocky_model(), "FP8"))
    own, other = load(tmp_path), load(tmp_path, "fp8_e4m3", activations="fp8_e5m2", overrides={"lm_head": "hif8"})
    assert 1.5 * error(logits(own), exact) < error(logits(other), exact) < 0.3
    assert other.get_memory_footprint() < own.get_memory_footprint() - 2 * 256 * 128
    for words, options in [
        ("never quantized twice", {"scheme": "int4"}),
        ("rotate is True", {"rotate": True}),
        ("float_head is 'no'", {"float_head": "no"}),
        (f"overrides matches {DOWN}", {"overrides": {"*.down_proj": "int4"}}),
        ("beside fp8_e4m3 weights", {"activations": "int8"}),
    ]:
        with pytest.raises(qfuse.ArgumentError, match=words):
            load(tmp_path, **options)


@pytest.mark.parametrize("kind", ["FP8 weights", "W8A8 static"])
def test_a_checkpoints_own_activations_compile(tmp_path, kind):
    KINDS[kind][0](tmp_path, blocky_model())
    layer, x = load(tmp_path).get_submodule(DOWN), normal(2, 3, 512)
    assert torch.equal(torch.compile(layer, backend="aot_eager", fullgraph=True)(x), layer(x))


def settings(**values):
    return lambda _, config: config["quantization_config"].update(values)


def group(side, **values):
    return lambda _, config: config["quantization_config"]["config_groups"]["group_0"][side].update(values)


ONLINE = {"type": "hadamard", "apply": [{"targets": "Linear", "location": "input"}]}


@pytest.mark.parametrize(
    ("kind", "damage", "words"),
    [
        ("W4A16", lambda tensors, _: tensors.pop(f"{DOWN}.weight_scale"), f"lacks the tensor {DOWN}.weight_scale"),
        ("W4A16", lambda tensors, _: tensors[f"{DOWN}.weight_shape"].add_(1), r"weight_shape is \(129, 513\)"),
        ("W4A16", group("weights", num_bits=3), "weights of 3-bit int by group 128"),
        ("W4A16", group("weights", group_size=16), "group_size is 16"),
        ("W4A16", group("weights", strategy="best"), "not one that compressed-tensors takes"),
        ("W4A16", settings(kv_cache_scheme={"type": "float"}), "kv_cache_scheme"),
        ("W4A16", settings(transform_config={"config_groups": {"v": ONLINE}}), "applies 'v' at run time"),
        ("W4A16 with zero points", group("weights", symmetric=True), "unused, first .*weight_zero_point"),
        ("W8A8 static", group("input_activations", symmetric=False), "static input_activations of asymmetric"),
        ("W8A8 static", lambda tensors, _: tensors[f"{DOWN}.input_scale"].zero_(), "input_scale is 0.0"),
        ("fp8", lambda _, config: config.pop("quantization_config"), "weight_scale_inv shows that it is quantized"),
        ("GPTQ", lambda _, config: config.pop("quantization_config"), "qweight .* has no quantization_config"),
        ("fp8", settings(weight_block_size=[64, 64]), r"weight_block_size = \[64, 64\]"),
        ("AWQ", settings(version="gemv"), "version = 'gemv'"),
        ("GPTQ", settings(bits=8), "bits = 8"),
        ("GPTQ", settings(rotation="hadamard"), "rotation = 'hadamard', but must have no rotation"),
        ("GPTQ", lambda tensors, _: tensors[f"{DOWN}.g_idx"][:1].add_(1), f"{DOWN}.g_idx reorders the columns"),
        ("GPTQ", lambda tensors, _: tensors.update({f"{DOWN}.bias": torch.ones(128)}), f"unused, first {DOWN}.bias"),
    ],
)
def test_another_kind_is_refused_by_name(tmp_path, kind, damage, words):
    KINDS[kind][0](tmp_path, blocky_model())
    edit(tmp_path, damage)
    with pytest.raises(qfuse.ArgumentError, match=words):
        load(tmp_path)


def test_float8_blocks_are_never_cut(tmp_path):
    block_fp8(tmp_path, blocky_model(num_attention_heads=4, num_key_value_heads=4, head_dim=64), "float")
    with pytest.raises(qfuse.ArgumentError, match=r"model.layers.0 cannot be split.*at most 2"):
        load(tmp_path, comm=qfuse.Communicator.for_threads(3)[0])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("float")
    blocky_model(tie_word_embeddings=True).save_pretrained(folder)
    save_tokenizer(folder)
    return folder


def quantize(*words):
    return main(["quantize", *map(str, words)])


@pytest.mark.parametrize(
    ("scheme", "keywords"),
    [
        *((scheme, {}) for scheme in qfuse.SCHEMES if scheme not in ("fp8_e5m2", "hif8")),
        ("mxfp4", {"activations": "int8_group"}),
        ("int8", {"activations": "int8_group"}),
        ("int4", {"overrides": {"*.down_proj": "fp8_e4m3", "*.k_proj": None}}),
    ],
    ids=str,
)
@torch.compiler.set_stance("force_eager")
def test_what_quantize_writes_opens_here_and_in_transformers(original, tmp_path, monkeypatch, scheme, keywords):
    monkeypatch.setattr(writer, "_FILE_BYTES", 200_000)
    flags = ["--activations", keywords["activations"]] if "activations" in keywords else []
    for pattern, own in keywords.get("overrides", {}).items():
        flags += ["--overrides", f"{pattern}={own}"]
    assert quantize(original, tmp_path, "--scheme", scheme, *flags) == 0
    ours, exact = logits(load(tmp_path)), logits(blocky_model(tie_word_embeddings=True))
    assert torch.equal(ours, logits(load(original, scheme, float_head=True, **keywords)))
    assert error(loaded(tmp_path, 3, logits)[0], exact) < 1.1 * error(ours, exact)

    theirs = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert error(logits(theirs), exact) < 1.1 * error(ours, exact)
    weight = load_file(original / "model.safetensors")[f"{DOWN}.weight"]
    values = qfuse.quantize(weight, keywords.get("overrides", {}).get("*.down_proj", scheme)).dequantize()
    assert error(theirs.get_submodule(DOWN).weight, values) < 1e-6
    assert AutoTokenizer.from_pretrained(tmp_path)("ab").input_ids == [64, 65]


def test_a_quantized_head_is_written_apart_from_the_embeddings(original, tmp_path):
    assert quantize(original, tmp_path, "--overrides", "lm_head=int4") == 0
    theirs = logits(AutoModelForCausalLM.from_pretrained(tmp_path))
    assert error(logits(load(tmp_path)), theirs) < 0.03 < error(logits(load(original)), theirs)


def test_a_folder_that_an_earlier_release_wrote_still_opens():
    folder = Path(__file__).parent / "quantized_0_2"
    expected = load_file(folder / "expected.safetensors")
    for ranks in (1, 2):
        assert error(loaded(folder, ranks, lambda own: own(expected["ids"]).logits)[0], expected["logits"]) < 0.02


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        (blocky_model, ["--scheme", "hif8"], "compressed-tensors holds only int8, "),
        (blocky_model, ["--rotate"], "the recipe is int8+rotate"),
        (blocky_model, ["--overrides", "*=none"], "leave one to quantize"),
        (partial(model_of, "llama"), ["--scheme", "int4"], "down_proj has 400 inputs"),
        (partial(model_of, "gpt2"), [], "is a Conv1D"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(tmp_path, capfd, model, flags, words):
    model().save_pretrained(tmp_path / "float")
    assert quantize(tmp_path / "float", tmp_path / "new", *flags) == 1
    assert words in capfd.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["float"]


def test_nothing_is_overwritten_or_left_half_written(original, tmp_path, monkeypatch, capfd):
    def interrupt(tensors, path, _metadata):
        path.touch()
        raise KeyboardInterrupt

    (tmp_path / "empty").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(writer, "save_file", interrupt)
        assert [quantize(original, tmp_path / name) for name in ("empty", "new")] == [130, 130]
    assert list(tmp_path.rglob("*")) == [tmp_path / "empty"]

    assert quantize(original, tmp_path / "new") == 0
    assert (
        quantize(original, tmp_path / "new", "--scheme", "int4") == quantize(tmp_path / "new", tmp_path / "empty") == 1
    )
    printed = capfd.readouterr().err
    assert "which has files" in printed and "quantized already" in printed
    assert json.loads((tmp_path / "new/config.json").read_text())["quantization_config"]["format"] == "int-quantized"
