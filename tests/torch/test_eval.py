import json
import math
import pickle
import shutil
import statistics
import unicodedata

import pytest
import torch
from checkpoints import blocky_model, compressed, save_tokenizer
from safetensors.torch import load, save_file
from simulation import simulated
from tiny import model_of
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import qfuse
from qfuse import run_ranks
from qfuse._cli import main
from qfuse._eval.plan import plan
from qfuse._eval.score import mean_of

TEXT = "\n".join(f"Line {number}: naïve cafés." for number in range(8))
UTF8 = TEXT.encode()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "[bold]$x^{$"
    model_of("gpt2").save_pretrained(folder)
    save_tokenizer(folder)
    return folder


@pytest.fixture
def evaluate(model, tmp_path, capfd):
    """Gives what was printed: on stdout after a success, and on stderr after a failure."""

    def run(*options, content=UTF8, folder=model, status=0):
        if content is not None:
            (tmp_path / "text").write_bytes(content)
        command = ["eval", folder, "--text", tmp_path / "text", "--scheme", "int8", *options]
        assert main([str(word) for word in command]) == status
        printed = capfd.readouterr()
        assert status == 0 or not printed.out
        return printed.err if status else printed.out

    return run


def adding(*names):
    def add(folder):
        file = folder / "model.safetensors"
        save_file(load(file.read_bytes()) | {name: torch.ones(1) for name in names}, file, {"format": "pt"})

    return add


def test_the_float_models_perplexity_is_that_of_its_loss(model, evaluate):
    scored = sum(len(one) - 1 for one in torch.tensor(AutoTokenizer.from_pretrained(model)(TEXT).input_ids).split(64))
    exact, int8, fp4 = json.loads(evaluate("--scheme", "mxfp4", "--json"))
    assert (exact["scheme"], exact["tokens"], exact["kl_divergence"]) == ("none", scored, 0)
    assert exact["perplexity"] == pytest.approx(perplexity_of(model_of("gpt2"), model), rel=1e-5)
    assert 0 < int8["kl_divergence"] < fp4["kl_divergence"]
    assert 0 < int8["block_errors"][1] < fp4["block_errors"][1]
    assert exact["weight_bytes"] > int8["weight_bytes"] > fp4["weight_bytes"]


def test_recipes_are_scored_as_their_simulations(model, evaluate):
    windows = torch.tensor(AutoTokenizer.from_pretrained(model)(TEXT).input_ids).split(64)

    def logs_of(one):
        return torch.cat([one(window[None, :-1]).logits[0].log_softmax(-1) for window in windows])

    flags = ["--float-head", "--rotate", "--overrides", "*.0.mlp.*=none", "*.c_fc=int8"]
    _, int8, fp4 = json.loads(evaluate("--scheme", "mxfp4+int8_group", *flags, "--json"))
    recipe = {"activations": "int8_group", "rotate": True, "overrides": {"*.0.mlp.*": None, "*.c_fc": "int8"}}
    assert {key: fp4[key] for key in recipe} == recipe
    assert (int8["activations"], int8["rotate"]) == ("int8", True)
    exact, logs = logs_of(model_of("gpt2")), logs_of(simulated(model_of("gpt2"), "mxfp4", **recipe))
    divergences = (exact.exp() * (exact - logs)).sum(-1)
    expected = mean_of(divergences.split([len(window) - 1 for window in windows]))
    assert (fp4["kl_divergence"], fp4["kl_divergence_standard_error"]) == pytest.approx(expected, rel=0.02)
    assert fp4["top1_agreement"] == pytest.approx((logs.argmax(-1) == exact.argmax(-1)).float().mean().item(), abs=0.01)
    assert fp4["top1_agreement"] < int8["top1_agreement"]


def test_bits_count_the_scales_and_zero_points(evaluate):
    rows = json.loads(evaluate("--scheme", "int4", "mxfp4", "--activations", "int8_group", "--json"))
    # A block has 12 * 96 * 96 weights in 9 * 96 rows.
    assert [row["bits_per_weight"] for row in rows] == [32, 8 + 32 * 9 / (12 * 96), 4.75, 4.25]
    assert [row["activations"] for row in rows] == [None, *["int8_group"] * 3]
    exact, *_, last = rows
    assert last["perplexity_ratio"] == pytest.approx(last["perplexity"] / exact["perplexity"])
    assert 0 < last["perplexity_ratio_standard_error"] < last["perplexity_standard_error"] / last["perplexity"]


def test_activations_alone_select_the_schemes_that_take_them(model):
    job = plan(str(model), TEXT, None, ["plain"], [1], False, "int8_group")
    assert [recipe.name for recipe, _ in job.settings] == ["int8+int8_group", "mxfp4+int8_group", "int8_group", "int4"]


def perplexity_of(model, folder):
    windows = torch.tensor(AutoTokenizer.from_pretrained(folder)(TEXT).input_ids).split(64)
    losses = sum(model(one[None], labels=one[None]).loss * (len(one) - 1) for one in windows)
    return math.exp(losses / sum(len(window) - 1 for window in windows))


def test_a_quantized_checkpoint_is_compared_with_its_own_values(tmp_path, capfd):
    model = blocky_model("granite", logits_scaling=0.25)
    expected = compressed(tmp_path, model, "W4A16")
    save_tokenizer(tmp_path)
    (tmp_path / "text").write_bytes(UTF8)
    assert main(["eval", str(tmp_path), "--text", str(tmp_path / "text"), "--json"]) == 0
    exact, own = json.loads(capfd.readouterr().out)
    assert exact["perplexity"] == pytest.approx(perplexity_of(expected, tmp_path), rel=1e-4)
    assert (own["scheme"], own["activations"], own["bits_per_weight"]) == ("int4", "int8_group", 4.25)
    assert 0 < own["kl_divergence"] < 0.01


def test_pickled_weights_are_still_scored(evaluate, tmp_path):
    model = model_of("gemma2", final_logit_softcapping=1.0)
    model.config.save_pretrained(tmp_path / "old")
    torch.save(model.state_dict(), tmp_path / "old/pytorch_model.bin")
    save_tokenizer(tmp_path / "old")
    exact, int8 = json.loads(evaluate("--json", folder=tmp_path / "old"))
    assert exact["perplexity"] == pytest.approx(perplexity_of(model, tmp_path / "old"), rel=1e-5)
    assert 0 < int8["kl_divergence"] < 0.01


def test_a_window_counts_as_one_sample():
    means = [1, 2, 4, 8, 3, 5, 7, 0, 6]
    windows = [torch.full((50,), float(mean)) for mean in means]
    assert mean_of(windows) == pytest.approx((4, statistics.stdev(means) / 3))
    # One window is cut into eight runs, and one token has no spread.
    assert mean_of([torch.cat(windows[:8])]) == pytest.approx((3.75, statistics.stdev(means[:8]) / 8**0.5))
    assert math.isnan(mean_of([torch.ones(1)]).standard_error)


def test_a_16_bit_checkpoint_gets_a_last_row_in_its_own_type(model, evaluate, tmp_path):
    folder = shutil.copytree(model, tmp_path / "copy")
    model_of("gpt2").bfloat16().save_pretrained(folder)
    exact, _, own = rows = json.loads(evaluate("--json", "--plot", tmp_path / "plot.png", folder=folder))
    assert [row["scheme"] for row in rows] == ["none", "int8", "bfloat16"]
    assert (own["bits_per_weight"], 2 * own["weight_bytes"]) == (16, exact["weight_bytes"])
    assert 0 < own["kl_divergence"] < 1e-3


def test_each_combination_gets_a_row(evaluate, monkeypatch):
    def on_threads(function, size, *arguments, processes):
        """With the pickling that processes need, but without their seconds of imports."""
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))
        return pickle.loads(pickle.dumps(run_ranks(function, size, *arguments)))

    monkeypatch.setattr(qfuse, "run_ranks", on_threads)
    exact, *rows = json.loads(evaluate("--exchange", "plain", "int8", "fp8", "--ranks", "2", "--json"))
    sent = [(row["exchange"], row["ranks"], row["exchanged_bytes_per_token"]) for row in rows]
    assert sent == [("plain", 2, 8 * 512), ("int8", 2, 8 * 128), ("fp8", 2, 8 * 132)]
    assert [row["perplexity"] for row in rows] == pytest.approx([exact["perplexity"]] * 3, rel=0.01)
    assert len({row["perplexity"] for row in rows}) == 3


def test_calibration_text_is_not_scored(model):
    job = plan(str(model), TEXT, ["int8"], ["int8"], [1], False)
    whole = AutoTokenizer.from_pretrained(model)(TEXT).input_ids
    assert len(job.calibration) == len(whole) // 4
    assert [token for window in [*job.windows, job.calibration] for token in window] == whole


def test_the_table_and_plot_keep_the_models_name_as_text(model, evaluate, tmp_path):
    lines = evaluate("--plot", tmp_path / "plot.svg", "--overrides", "*[$^{$c]_fc=none").splitlines()
    assert lines[0].startswith(str(model)) and lines[0].endswith("*[$^{$c]_fc=none")
    assert [line.split()[:3] for line in lines[-2:]] == [["none", "plain", "1"], ["int8", "plain", "1"]]
    assert "int8, plain exchange, 1 rank" in (tmp_path / "plot.svg").read_text()


def test_how_a_file_was_saved_does_not_change_the_result(evaluate):
    contents = [UTF8, unicodedata.normalize("NFD", f"{TEXT}\n \n").replace("\n", "\r\n").encode("utf-8-sig")]
    clean, other = (json.loads(evaluate("--json", content=content))[1]["perplexity"] for content in contents)
    assert clean == other


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        (b"a", "too short"),
        (b"one\ncaf\xe9", "not UTF-8: line 2 has byte 0xe9"),
        ("text".encode("utf-16"), "not UTF-8"),
        ("text".encode("utf-16-le"), "UTF-16"),
    ],
)
def test_what_is_wrong_with_a_text_is_named(evaluate, content, words):
    assert words in evaluate(content=content, status=1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--ranks", "0"], "--ranks is 0"),
        (["--ranks", "4"], "3 key heads"),
        (["--scheme", "int3"], "--scheme is 'int3', but must be one of int8, "),
        (["--scheme", "int4+hif8"], "beside int4 weights must be one of 'int8_group'"),
        (["--activations", "int4"], "--activations is 'int4', but must be one of int8, "),
        (["--overrides", "lm_head"], "PATTERN=SCHEME"),
        (["--overrides", "c_fc=none"], "like transformer.h.0.attn.c_attn"),
        (["--plot", "plot.txt"], ".png"),
        (["--plot", "absent/plot.png"], "folder that exists"),
        (["--plot", f"{__file__}/plot.png"], "folder that exists: Not a directory"),
        (["--plot", "p" * 300 + ".png"], "folder that exists: File name too long"),
    ],
)
def test_a_bad_option_is_named(evaluate, options, words):
    assert words in evaluate(*options, status=1)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (shutil.rmtree, "there is no such folder"),
        (lambda folder: (folder / "config.json").unlink(), "a folder without config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "configuration cannot be loaded"),
        (lambda folder: model_of("gpt2", num_hidden_layers=1).config.save_pretrained(folder), "h.1.attn.c_attn."),
        (lambda folder: model_of("gpt2", n_inner=8).config.save_pretrained(folder), "(384,), but by its config"),
        (adding("transformer.h.0.mlp.c_fc.weight_scale"), "c_fc.weight_scale shows that it is quantized"),
        (adding("h.0.mlp.c_fc.lora_A.weight"), "h.0.mlp.c_fc.lora_A.weight"),
        (adding("lm_head.bias"), "unused, first lm_head.bias"),
        (lambda folder: [file.unlink() for file in folder.glob("tokenizer*")], "tokenizer"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "weights cannot be loaded"),
        (lambda folder: model_of("gpt2", add_cross_attention=True).config.save_pretrained(folder), "cross-attention"),
        (lambda folder: model_of("llama").config.save_pretrained(folder), "lacks"),
        (lambda folder: model_of("gemma").config.save_pretrained(folder), "'gpt2', 'llama'"),
    ],
)
def test_what_is_wrong_with_a_model_is_named(model, evaluate, tmp_path, damage, words):
    folder = shutil.copytree(model, tmp_path / "copy")
    damage(folder)
    assert words in evaluate(folder=folder, status=1)


def test_tensors_that_change_no_score_are_allowed(model, evaluate, tmp_path):
    folder = shutil.copytree(model, tmp_path / "copy")
    adding("v_head.summary.weight", "transformer.h.0.attn.masked_bias")(folder)
    ours, theirs = (json.loads(evaluate("--json", folder=one))[0]["perplexity"] for one in (folder, model))
    assert ours == theirs


@pytest.mark.parametrize("name", ["models/gtp2", "./gtp2", "gtp2/"])
def test_a_mistyped_folder_is_called_a_folder(evaluate, name):
    assert f"MODEL is {name}, but there is no such folder" in evaluate(folder=name, status=1)


def test_a_refusal_leaves_the_plots_path_as_it_was(evaluate, tmp_path):
    (tmp_path / "old.png").write_text("old")
    for name in ("old.png", "new.png"):
        evaluate("--plot", tmp_path / name, "--ranks", "0", status=1)
    assert {file.name: file.read_text() for file in tmp_path.glob("*.png")} == {"old.png": "old"}


@pytest.mark.parametrize(("template", "start"), [("! $A", [0]), ("! $A !", [0]), ("$A !", [])])
def test_each_window_starts_as_the_tokenizers_template_does(model, tmp_path, template, start):
    folder = shutil.copytree(model, tmp_path / "copy", ignore=shutil.ignore_patterns("tokenizer*"))
    backend = AutoTokenizer.from_pretrained(model).backend_tokenizer
    backend.post_processor = TemplateProcessing(single=template, special_tokens=[("!", 0)])
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder)
    windows = plan(str(folder), TEXT, ["int8"], ["plain"], [1], False).windows
    assert all(window[: len(start)] == start for window in windows)
    text = [token for window in windows for token in window[len(start) :]]
    assert text == backend.encode(TEXT, add_special_tokens=False).ids
