"""Compares the real GPT-2's perplexity with the simulation's, on a text file. It downloads the model, so is no test."""

import copy
import sys
from pathlib import Path

import torch
from simulation import simulated
from transformers import AutoModelForCausalLM, AutoTokenizer

import qfuse.torch

NAME = "openai-community/gpt2"
original = AutoModelForCausalLM.from_pretrained(NAME).requires_grad_(False)
text = Path(sys.argv[1]).read_text(encoding="utf-8-sig")
windows = AutoTokenizer.from_pretrained(NAME)(text, return_tensors="pt", verbose=False).input_ids.split(1024, 1)


def perplexity(model):
    losses = [model(window, labels=window).loss.repeat(window.numel() - 1) for window in windows]
    return torch.cat(losses).mean().exp().item()


gaps = []
for scheme in sys.argv[2:] or qfuse.SCHEMES:
    ours = perplexity(qfuse.torch.convert(copy.deepcopy(original), scheme))
    theirs = perplexity(simulated(original, scheme))
    gaps.append(ours / theirs - 1)
    print(f"{scheme:<10} qfuse {ours:8.2f}   simulation {theirs:8.2f}   {gaps[-1]:+.2%}")
sys.exit(0 if all(abs(gap) < 0.01 for gap in gaps) else "a perplexity is not within 1% of the simulation's")
