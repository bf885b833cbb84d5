"""Finds a model's files, on the hub or in a folder. It runs no code of the model's, and opens no pickle."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers
from huggingface_hub.errors import EntryNotFoundError

from qfuse._errors import ArgumentError

WEIGHTS = "model.safetensors"
INDEX = f"{WEIGHTS}.index.json"
GENERATION_CONFIG = "generation_config.json"


class Flaw(ArgumentError):
    """What is wrong with a model, as a clause that can follow its name."""


@contextmanager
def naming(argument: str, name: str) -> Iterator[None]:
    try:
        yield
    except Flaw as flaw:
        raise ArgumentError(f"{argument} is {name}, {flaw}") from None


def load_part(loader: Any, part: str, name: str, **options: object) -> Any:
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # The hub, the tokenizers and the file formats each have their own.
        raise Flaw(f"whose {part} cannot be loaded: {error}") from None


def load_config(name: str) -> Any:
    if os.path.isdir(name):
        if not os.path.isfile(os.path.join(name, "config.json")):
            raise Flaw("a folder without config.json, but must be one that holds a model")
        if os.path.exists(os.path.join(name, "adapter_config.json")):
            raise Flaw("which has adapter_config.json, but must have no adapter; merge it first")
    elif os.path.exists(name):
        raise Flaw("a file, but must be the folder that holds a model, or a hub name")
    elif not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        raise Flaw("but there is no such folder")
    try:
        config = load_part(transformers.AutoConfig, "configuration", name)
    except Flaw as flaw:
        if os.path.isdir(name) or not isinstance(flaw.__context__, OSError):
            raise
        raise Flaw(
            "but there is no such folder, and no such model can be fetched from the hub, which may be out of reach or "
            "need a login"
        ) from None
    # The file could name a kernel on the hub here, which transformers would fetch and run.
    config._attn_implementation = None
    return config


def load_tokenizer(name: str) -> Any:
    tokenizer = load_part(transformers.AutoTokenizer, "tokenizer", name)
    # Without its files, transformers makes one that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise Flaw("which has no tokenizer, but needs one; save it in the same folder")
    return tokenizer


def find(name: str, file: str) -> Path | None:
    """Downloads it if need be."""
    if os.path.isdir(name):
        return path if (path := Path(name, file)).is_file() else None
    try:
        return Path(huggingface_hub.hf_hub_download(name, file))
    except EntryNotFoundError:
        return None
    except Exception as error:
        raise Flaw(f"whose {file} cannot be fetched: {error}") from None


def weight_files(name: str) -> list[Path]:
    """Empty if it has no safetensors."""
    if (single := find(name, WEIGHTS)) is not None:
        return [single]
    if (index := find(name, INDEX)) is None:
        return []
    try:
        shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        outside = [shard for shard in shards if os.path.isabs(shard) or ".." in Path(shard).parts]
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise Flaw(f"whose {INDEX} cannot be read as a weight_map from tensors to files: {error!r}") from None
    if outside:
        raise Flaw(f"whose {INDEX} names {outside[0]}, but may name only files in its own folder")
    paths = []
    for shard in shards:
        if (path := find(name, shard)) is None:
            raise Flaw(f"which lacks the file {shard}, one of the {len(shards)} that {INDEX} names")
        paths.append(path)
    return paths


def required_weight_files(name: str, config: Any) -> list[Path]:
    # transformers would read that file instead, even beside one of the usual name.
    if (other := getattr(config, "transformers_weights", None)) not in (None, WEIGHTS, INDEX):
        raise Flaw(f"whose transformers_weights is {other!r}, but its weights must be in {WEIGHTS} or in {INDEX}")
    if paths := weight_files(name):
        return paths
    unreached = "" if os.path.isdir(name) else ", unless the hub is out of reach"
    raise Flaw(
        f"which has no {WEIGHTS} nor an index of such files{unreached}; a pickle such as pytorch_model.bin is never "
        "opened, so save the model again with save_pretrained"
    )
