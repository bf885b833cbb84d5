"""Loads a model's parts, from the hub or a folder."""

import os
import re
from typing import Any

import torch
import transformers

from qfuse._errors import ArgumentError

# Constants that older checkpoints hold, and that transformers now computes.
_CONSTANTS = ("attn.bias", "attn.masked_bias", "rotary_emb.inv_freq")


def _load(loader: Any, part: str, name: str, **options: object) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # The hub, the tokenizers and the file formats each have their own.
        raise ArgumentError(f"MODEL is {name}, whose {part} cannot be loaded: {error}") from None


def load_config(name: str) -> Any:
    if os.path.isdir(name):
        if not os.path.isfile(os.path.join(name, "config.json")):
            raise ArgumentError(f"MODEL is {name}, a folder without config.json, but must be one that holds a model")
    elif os.path.exists(name):
        raise ArgumentError(f"MODEL is {name}, a file, but must be the folder that holds a model, or a hub name")
    elif not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        raise ArgumentError(f"MODEL is {name}, but there is no such folder")
    try:
        return _load(transformers.AutoConfig, "configuration", name)
    except ArgumentError as error:
        if os.path.isdir(name) or not isinstance(error.__context__, OSError):
            raise
        raise ArgumentError(
            f"MODEL is {name}, but there is no such folder, and no such model can be fetched from the hub, which may "
            "be out of reach or need a login"
        ) from None


def load_tokenizer(name: str) -> Any:
    tokenizer = _load(transformers.AutoTokenizer, "tokenizer", name)
    # Without its files, transformers makes one that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ArgumentError(f"MODEL is {name}, which has no tokenizer, but needs one; save it in the same folder")
    return tokenizer


def load_model(name: str, dtype: str = "float32") -> Any:
    # For a wrong shape, transformers' own error would only point to a report that is not shown.
    options = {"dtype": getattr(torch, dtype), "output_loading_info": True, "ignore_mismatched_sizes": True}
    model, report = _load(transformers.AutoModelForCausalLM, "weights", name, **options)
    # transformers would fill them with random numbers.
    if missing := sorted(report["missing_keys"]):
        raise ArgumentError(f"MODEL is {name}, which lacks {len(missing)} of its weights, first {missing[0]}")
    if mismatched := sorted(report["mismatched_keys"]):
        key, stored, expected = mismatched[0]
        raise ArgumentError(
            f"MODEL is {name}, whose {key} has shape {tuple(stored)}, but by its configuration must have "
            f"{tuple(expected)}"
        )
    if unused := sorted(key for key in report["unexpected_keys"] if _belongs_in(model, key)):
        raise ArgumentError(
            f"MODEL is {name}, whose configuration leaves {len(unused)} of its tensors unused, first {unused[0]}; it "
            "must have float weights, not quantized ones, and a configuration that describes them all"
        )
    return model


def skeleton_of(config: Any) -> Any:
    """The model's modules, without memory for their weights."""
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)


def _belongs_in(model: Any, key: str) -> bool:
    """A head for another task, such as a value head, changes nothing that is scored."""
    parts = {name for owner in (model, model.base_model) for name, _ in owner.named_children()}
    return key.partition(".")[0] in parts and not key.endswith(tuple(f".{constant}" for constant in _CONSTANTS))
