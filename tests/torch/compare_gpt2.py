"""Compares the real GPT-2 with its simulation: `compare_gpt2.py TEXT [SCHEME...]`. It downloads, so is no test.

A value on the edge between two codes may round either way, and all that follows it then rounds differently. So two
right implementations differ in perplexity by chance, and the sharper check is each layer's output for the same input.
A text needs some 50,000 tokens before that chance is well below 1%.
"""

import copy
import sys
from pathlib import Path

import torch
from simulation import Simulated, simulated
from tiny import error
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, AutoTokenizer

import qfuse.torch

NAME = "openai-community/gpt2"
WINDOW = 256


def losses(model, windows):
    """The mean for each window."""
    return torch.stack([cross_entropy(model(window[None, :-1]).logits[0], window[1:]) for window in windows])


def worst_layer_error(model, simulation, window):
    errors = []

    def compare(layer, inputs, output):
        errors.append(error(partners[layer](*inputs), output))

    partners = {
        layer: model.get_submodule(name) for name, layer in simulation.named_modules() if isinstance(layer, Simulated)
    }
    hooks = [layer.register_forward_hook(compare) for layer in partners]
    simulation(window[None])
    for hook in hooks:
        hook.remove()
    return max(errors)


def main(path, *schemes):
    original = AutoModelForCausalLM.from_pretrained(NAME).requires_grad_(False)
    ids = AutoTokenizer.from_pretrained(NAME)(Path(path).read_text(encoding="utf-8-sig"), verbose=False).input_ids
    windows = torch.tensor(ids).unfold(0, WINDOW + 1, WINDOW)
    print(f"{len(windows) * WINDOW} tokens")
    for scheme in schemes or qfuse.SCHEMES:
        model, simulation = qfuse.torch.convert(copy.deepcopy(original), scheme), simulated(original, scheme)
        ours, theirs = losses(model, windows), losses(simulation, windows)
        gaps, worst = ours - theirs, worst_layer_error(model, simulation, windows[0])
        print(
            f"{scheme:<10} perplexity {ours.mean().exp():7.2f}, simulated {theirs.mean().exp():7.2f}:",
            f"{gaps.mean().expm1():+.2%}, standard error {gaps.std() / len(gaps) ** 0.5:.2%};",
            f"worst layer {worst:.0e}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
