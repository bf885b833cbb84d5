"""`qfuse generate`."""

import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from datetime import timedelta
from functools import partial

import pytest
import torch
import torch.distributed as dist
from checkpoints import save_tokenizer
from tiny import model_of
from transformers import AutoTokenizer

from qfuse._cli import main

TEMPLATE = "{% for one in messages %}<{{ one.role[0] }}{{ one.content }}{% endfor %}<a"
# In floats the text is that of transformers, on any number of ranks.
FLAGS = ["--overrides", "*=none", "--max-new-tokens", "6"]


def plain_model():
    """It speaks in printable ASCII, so that its answers make the same tokens again."""
    model = model_of("llama")
    model.lm_head.weight[94:] = 0
    return model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    plain_model().save_pretrained(folder)
    save_tokenizer(folder, TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def continued(folder):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), plain_model()

    def run(text):
        ids = torch.tensor([tokenizer(text).input_ids])
        return tokenizer.decode(model.generate(ids, attention_mask=ids >= 0, max_new_tokens=6)[0, ids.shape[1] :])

    return run


@pytest.fixture(scope="module")
def chat(continued):
    first = continued("<uHello<a")
    return f"{first}\n{continued(f'<uHello<a{first}<uMore<a')}\n"


def test_a_prompt_is_answered_in_the_template(folder, continued, capfd):
    assert main(["generate", str(folder), *FLAGS, "Hello"]) == 0
    printed = capfd.readouterr()
    assert printed.out == continued("<uHello<a") + "\n"
    assert re.fullmatch(
        r"\[9 prompt tokens at [\d.]+ tokens/s, 6 new at [\d.]+ tokens/s; \d+ MiB of .*\]\n", printed.err
    )


def test_a_model_without_a_template_continues_the_prompt(continued, tmp_path, capfd):
    plain_model().save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    assert main(["generate", str(tmp_path), "Hello", *FLAGS]) == 0
    assert capfd.readouterr().out == continued("Hello") + "\n"


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({"do_sample": True, "temperature": 0.0, "num_return_sequences": 2}, []),
        ({"penalty_alpha": 0.6, "top_k": 4}, []),
        ({"do_sample": True}, ["--temperature", "1e-40"]),
    ],
)
def test_a_models_own_settings_give_one_answer(folder, continued, tmp_path, capfd, settings, flags):
    own = shutil.copytree(folder, tmp_path / "copy")
    (own / "generation_config.json").write_text(json.dumps(settings))
    assert main(["generate", str(own), "Hello", *FLAGS, *flags]) == 0
    assert capfd.readouterr().out == continued("<uHello<a") + "\n"


def test_a_models_stop_strings_end_the_answer(folder, continued, tmp_path, capfd):
    own, first = shutil.copytree(folder, tmp_path / "copy"), continued("<uHello<a")[0]
    (own / "generation_config.json").write_text(json.dumps({"stop_strings": [first]}))
    assert main(["generate", str(own), "Hello", *FLAGS]) == 0
    assert capfd.readouterr().out == first + "\n"


@pytest.mark.parametrize("settings", [{"eos_token_id": "</s>"}, {"eos_token_id": [2, "3"]}, {"bos_token_id": 1.5}])
def test_a_token_that_is_no_number_is_named(folder, tmp_path, capfd, settings):
    own = shutil.copytree(folder, tmp_path / "copy")
    (own / "generation_config.json").write_text(json.dumps(settings))
    assert main(["generate", str(own), "Hello", *FLAGS]) != 0
    ((name, value),) = settings.items()
    assert f"whose {name} is {value!r}, but must be a token's number" in capfd.readouterr().err


def test_a_chat_remembers_and_reads_only_what_is_new(folder, chat, monkeypatch, capfd):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\ufeffHello\r\n\nMore".encode()), "utf-8"))
    assert main(["generate", str(folder), *FLAGS]) == 0
    printed = capfd.readouterr()
    assert printed.out == chat
    assert re.findall(r"\[(\d+) prompt", printed.err) == ["9", "9"]


@pytest.mark.parametrize(
    ("launcher", "flags"),
    [
        ([], ["--ranks", "2"]),
        (["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader", "-n", "2"], []),
    ],
    ids=["own", "mpirun"],
)
def test_ranks_chat_and_only_the_first_prints(folder, chat, launcher, flags):
    command = [*launcher, sys.executable, "-m", "qfuse", "generate", folder, *FLAGS, *flags]
    done = subprocess.run(command, input="Hello\nMore\n", capture_output=True, text=True, timeout=180, env=os.environ)
    assert (done.returncode, done.stdout) == (0, chat), done.stderr
    assert done.stderr.count("the largest of 2 ranks") == 2


def test_it_takes_the_ranks_that_torchrun_describes(folder, continued, monkeypatch, capfd):
    """This process is rank 0, since a new one takes seconds to import transformers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for name, value in {"WORLD_SIZE": 2, "RANK": 0, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    # PyTorch would wait half an hour for a rank that has died.
    monkeypatch.setattr(dist, "init_process_group", partial(dist.init_process_group, timeout=timedelta(seconds=120)))
    words = ["generate", str(folder), *FLAGS, "Hello"]
    with subprocess.Popen([sys.executable, "-m", "qfuse", *words], env=os.environ | {"RANK": "1"}) as other:
        assert main(words) == 0
    printed = capfd.readouterr()
    assert (other.returncode, printed.out) == (0, continued("<uHello<a") + "\n")
    assert printed.err.count("the largest of 2 ranks") == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["x" * 70], "makes 74 tokens in all, but this model takes 1 to 63"),
        (["caf\udce9"], "not UTF-8"),
        (["H\0i\0"], "not UTF-8"),
        (["Hi", "--scheme", "int3"], "--scheme is 'int3'"),
        (["Hi", "--ranks", "0"], "--ranks is 0"),
        (["Hi", "--max-new-tokens", "0"], "--max-new-tokens is 0"),
        (["Hi", "--temperature", "nan"], "--temperature is nan"),
    ],
)
def test_a_bad_argument_is_named(folder, capfd, flags, words):
    assert main(["generate", str(folder), *flags]) == 1
    assert words in capfd.readouterr().err


def test_a_prompt_without_quotes_gets_a_hint(folder, capfd):
    with pytest.raises(SystemExit):
        main(["generate", str(folder), "What", "is", "this"])
    assert "is this; put a prompt of several words in quotes" in capfd.readouterr().err


def test_input_that_is_not_utf8_is_named(folder, monkeypatch, capfd):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"caf\xe9\n"), "utf-8"))
    assert main(["generate", str(folder)]) == 1
    assert "not UTF-8" in capfd.readouterr().err


def test_a_template_that_fails_is_named(tmp_path, capfd):
    plain_model().save_pretrained(tmp_path)
    save_tokenizer(tmp_path, "{{ raise_exception('needs a system message') }}")
    assert main(["generate", str(tmp_path), "Hello"]) == 1
    assert "chat template fails: TemplateError: needs a system message" in capfd.readouterr().err


def test_ranks_must_be_the_launchers(folder, monkeypatch, capfd):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "3")
    assert main(["generate", str(folder), "Hi", "--ranks", "2"]) == 1
    assert "mpirun has started 3" in capfd.readouterr().err
