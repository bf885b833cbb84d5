"""Writes a float checkpoint as a compressed-tensors one, a tensor at a time."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor
from transformers.utils.logging import tqdm

from qfuse._arrays import type_name
from qfuse._errors import ArgumentError, Error
from qfuse.torch._checkpoints import compressed
from qfuse.torch._checkpoints.checkpoint import OWN_TYPE, Checkpoint
from qfuse.torch._checkpoints.files import GENERATION_CONFIG, INDEX, WEIGHTS, find, load_tokenizer, naming
from qfuse.torch._convert import layer_names
from qfuse.torch._recipes import HEAD, Recipe, overridden, recipe_of

# A file's tensors wait in memory until it is written.
_FILE_BYTES = 256 << 20
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "tokenizer.model", "vocab.json")


def _check_empty(folder: Path, but_for: Path | None = None) -> None:
    try:
        inside = sorted(path.name for path in folder.iterdir() if path != but_for)
    except FileNotFoundError:
        return
    except OSError as error:
        raise ArgumentError(f"FOLDER is {folder}, but must be a new or empty folder: {error.strerror}") from None
    if inside:
        raise ArgumentError(f"FOLDER is {folder}, which has files, such as {inside[0]}, but must be new or empty")


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A hidden folder on the same disk, whose files are moved over at the end. A model's config.json comes last."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        place = folder if folder.exists() else folder.parent
        with tempfile.TemporaryDirectory(prefix=".incomplete-", dir=place) as name:
            yield Path(name)
            folder.mkdir(exist_ok=True)
            _check_empty(folder, but_for=folder / Path(name).name)
            for path in sorted(Path(name).iterdir(), key=lambda path: path.name == "config.json"):
                path.rename(folder / path.name)
    except (OSError, SafetensorError) as error:
        raise Error(f"FOLDER is {folder}, which cannot be written: {error}") from None


def _save(tensors: Iterable[tuple[str, Tensor]], folder: Path) -> None:
    files: list[list[str]] = []
    waiting: dict[str, Tensor] = {}
    total = 0

    def flush() -> None:
        save_file(waiting, folder / str(len(files)), {"format": "pt"})
        files.append(list(waiting))
        waiting.clear()

    for name, tensor in tensors:
        waiting[name], total = tensor.contiguous(), total + tensor.nbytes
        if sum(one.nbytes for one in waiting.values()) >= _FILE_BYTES:
            flush()
    if waiting:
        flush()
    places: dict[str, str] = {}
    for number, names in enumerate(files):
        file = WEIGHTS if len(files) == 1 else f"model-{number + 1:05}-of-{len(files):05}.safetensors"
        (folder / str(number)).rename(folder / file)
        places |= dict.fromkeys(names, file)
    if len(files) > 1:
        (folder / INDEX).write_text(json.dumps({"metadata": {"total_size": total}, "weight_map": places}, indent=2))


def _tensors(checkpoint: Checkpoint, recipes: Mapping[str, Recipe | None]) -> Iterator[tuple[str, Tensor]]:
    """`recipes` has the matrices to write."""
    for name, recipe in tqdm(recipes.items(), desc="Quantizing", unit="layer"):
        weight = checkpoint.matrices[name].weight
        rows, columns = [slice(0, weight.shape[0])], slice(0, weight.shape[1])
        if recipe is None:
            yield f"{name}.weight", weight.floats(rows, columns)
            continue
        codes = weight.codes(rows, columns, recipe)
        scales = codes.scales.view(torch.float8_e8m0fnu) if codes.granularity == "mx" else codes.scales
        if scales.float().isnan().any():
            raise ArgumentError(f"MODEL is {checkpoint.name}, whose {name}.weight has a NaN or an infinity")
        yield from ((f"{name}.{leaf}", one) for leaf, one in compressed.tensors_of(codes, recipe).items())
    yield from ((name, stored.whole()) for name, stored in checkpoint.floats.items())


def quantize_checkpoint(
    original: str, folder: Path, scheme: str, activations: str | None, rotate: bool, overrides: Mapping[str, str | None]
) -> int:
    """Returns the bytes written. The embeddings stay floats, and so does the head unless `overrides` names it."""
    _check_empty(folder)
    checkpoint, usual = Checkpoint(original, "MODEL"), recipe_of(scheme, activations, rotate)
    others = overridden(layer_names(checkpoint.model, checkpoint.family), overrides, activations, rotate, False)
    if checkpoint.is_quantized:
        raise ArgumentError(f"MODEL is {checkpoint.name}, which is quantized already, but must have float weights")
    model, embeddings = checkpoint.model, checkpoint.embeddings
    linears = {name: others.get(name, None if name == HEAD else usual) for name in checkpoint.matrices}
    del linears[embeddings]
    if not any(linears.values()):
        raise ArgumentError("--overrides leaves every layer in floats, but must leave one to quantize")
    for name, recipe in linears.items():
        if recipe is not None:
            compressed.check_holds(name, model.get_submodule(name), checkpoint.matrices[name].weight.shape, recipe)
    # A quantized head is no longer the embeddings.
    is_tied = linears[HEAD] is None and checkpoint.is_tied(slice(0, checkpoint.config.vocab_size))
    written = {embeddings: None} | {name: one for name, one in linears.items() if name != HEAD or not is_tied}
    with naming("MODEL", checkpoint.name):
        has_tokenizer = any(find(checkpoint.name, file) for file in _TOKENIZER_FILES)
        tokenizer = load_tokenizer(checkpoint.name) if has_tokenizer else None
        generation_config = find(checkpoint.name, GENERATION_CONFIG)

    config = checkpoint.config
    config.dtype, config.architectures = checkpoint.type_for(None), [type(model).__name__]
    config.tie_word_embeddings, config.quantization_config = is_tied, compressed.settings_of(linears, usual)
    if config.dtype != torch.bfloat16 and any(one.scheme.startswith("mx") for one in filter(None, linears.values())):
        # transformers can run MX weights only in this type.
        config.update({OWN_TYPE: type_name(config.dtype), "dtype": torch.bfloat16})
    with _staged(folder) as staging:
        _save(_tensors(checkpoint, written), staging)
        if tokenizer is not None:
            tokenizer.save_pretrained(staging)
        if generation_config is not None:
            shutil.copyfile(generation_config, staging / GENERATION_CONFIG)
        config.save_pretrained(staging)
        # safetensors makes files that only their owner may read.
        for path in staging.glob("*.safetensors"):
            shutil.copymode(staging / "config.json", path)
        return sum(os.path.getsize(path) for path in staging.iterdir())
