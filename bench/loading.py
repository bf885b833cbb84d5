"""The time and the memory that loading a model of Llama 3.2 3B's shape takes, with `load` or with `convert`."""

import argparse
import json
import resource
import time
from pathlib import Path
from typing import Any

import qfuse

SHAPE = {
    "vocab_size": 128256,
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 28,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
    "dtype": "bfloat16",
}
MIB = 1 << 20


def write_model(folder: Path) -> None:
    """A file for each matrix, all of which repeat one random block. The index comes last."""
    import torch
    from safetensors.torch import save_file
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(**SHAPE)
    config.save_pretrained(folder)
    with torch.device("meta"):
        model = LlamaForCausalLM(config)
    block = (0.02 * torch.randn(1_000_003, generator=torch.Generator().manual_seed(0))).bfloat16()
    values = block.repeat(model.lm_head.weight.numel() // len(block) + 1)
    files = {}
    for name, weight in model.named_parameters():
        own = values[: weight.numel()].view(weight.shape)
        files[name] = f"{name}.safetensors"
        save_file({name: own + 1 if own.dim() == 1 else own}, folder / files[name], {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def resident(key: str) -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(key))
    return int(line.split()[1]) / 1024


def run_rank(comm: qfuse.Communicator, options: argparse.Namespace) -> tuple[float, ...]:
    if options.limit is not None:
        resource.setrlimit(resource.RLIMIT_DATA, (options.limit * MIB,) * 2)
    import torch
    import transformers
    from transformers import LlamaForCausalLM

    from qfuse.torch import convert, load

    transformers.logging.disable_progress_bar()
    torch.set_num_threads(qfuse.info()["threads"])
    imports = resident("VmRSS")
    qfuse.all_reduce(torch.zeros(1), comm)
    start = time.perf_counter()
    if options.convert:
        model: Any = convert(LlamaForCausalLM.from_pretrained(options.folder), options.scheme, comm=comm)
    else:
        model = load(options.folder, options.scheme, comm=comm)
    seconds = time.perf_counter() - start
    prompt = torch.arange(100, 116)[None]
    made = model.generate(prompt, attention_mask=prompt > 0, max_new_tokens=4, min_new_tokens=4)
    assert made.shape == (1, 20)
    return seconds, model.get_memory_footprint() / MIB, resident("VmHWM") - imports, imports


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the model's 6 GiB, which the first run writes")
    parser.add_argument("--scheme", default="int8")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--convert", action="store_true", help="use from_pretrained and convert")
    parser.add_argument("--limit", type=int, metavar="MIB", help="each rank's RLIMIT_DATA")
    options = parser.parse_args()
    if not (options.folder / "model.safetensors.index.json").exists():
        write_model(options.folder)
    ranks = qfuse.run_ranks(run_rank, options.ranks, options, processes=True)
    seconds, weights, peak, imports = map(max, zip(*ranks, strict=True))
    print(
        f"Loaded in {seconds:.1f} s. The largest rank has {weights:.0f} MiB of weights. Loading and generating took at "
        f"most {peak:.0f} MiB beyond the imports' {imports:.0f} MiB."
    )


if __name__ == "__main__":
    main()
