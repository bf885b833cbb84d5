"""Loads a model's parts, from the hub or a folder."""

from typing import Any

import torch
import transformers

from qfuse._errors import ArgumentError


def _load(loader: Any, part: str, name: str, **options: object) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # The hub, the tokenizers and the file formats each have their own.
        raise ArgumentError(f"MODEL is {name}, whose {part} cannot be loaded: {error}") from None


def load_config(name: str) -> Any:
    return _load(transformers.AutoConfig, "configuration", name)


def load_tokenizer(name: str) -> Any:
    tokenizer = _load(transformers.AutoTokenizer, "tokenizer", name)
    # Without its files, transformers makes one that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ArgumentError(f"MODEL is {name}, which has no tokenizer, but needs one; save it in the same folder")
    return tokenizer


def load_model(name: str) -> Any:
    model, report = _load(
        transformers.AutoModelForCausalLM, "weights", name, dtype=torch.float32, output_loading_info=True
    )
    # transformers would fill them with random numbers.
    if missing := sorted(report["missing_keys"]):
        raise ArgumentError(f"MODEL is {name}, which lacks {len(missing)} of its weights, first {missing[0]}")
    return model
