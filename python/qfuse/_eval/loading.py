"""The float model that `qfuse eval` compares with."""

from typing import Any

import torch
import transformers

from qfuse.torch._checkpoints.checkpoint import CONSTANTS, Checkpoint
from qfuse.torch._checkpoints.files import Flaw, load_part, naming, weight_files


def be_quiet() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def open_checkpoint(name: str, ranks: int = 1) -> Checkpoint | None:
    """None if the weights are pickled. A head for another task, such as a value head, changes no score."""
    with naming("MODEL", name):
        return Checkpoint(name, "MODEL", ranks, other_heads=True) if weight_files(name) else None


def load_model(name: str, dtype: str = "float32") -> Any:
    """A quantized checkpoint gives the values of its codes."""
    be_quiet()
    if (checkpoint := open_checkpoint(name)) is not None:
        return checkpoint.float_model(getattr(torch, dtype))
    with naming("MODEL", name):
        return _unpickled(name, dtype)


def _unpickled(name: str, dtype: str) -> Any:
    # For a wrong shape, transformers' own error would only point to a report that is not shown.
    options = {"dtype": getattr(torch, dtype), "output_loading_info": True, "ignore_mismatched_sizes": True}
    model, report = load_part(transformers.AutoModelForCausalLM, "weights", name, **options)
    # transformers would fill them with random numbers.
    if missing := sorted(report["missing_keys"]):
        raise Flaw(f"which lacks {len(missing)} of its weights, first {missing[0]}")
    if mismatched := sorted(report["mismatched_keys"]):
        key, stored, expected = mismatched[0]
        raise Flaw(f"whose {key} has shape {tuple(stored)}, but by its configuration must have {tuple(expected)}")
    parts = {part for owner in (model, model.base_model) for part, _ in owner.named_children()}
    ours = [key for key in report["unexpected_keys"] if key.partition(".")[0] in parts]
    if unused := sorted(key for key in ours if not key.endswith(CONSTANTS)):
        raise Flaw(f"whose configuration leaves {len(unused)} of its tensors unused, first {unused[0]}")
    return model
