"""Scores llama.cpp's Q4_0 as `qfuse eval --float-head` scores a scheme: `compare_q4_0.py MODEL TEXT`.

It needs the package gguf and downloads the model, so is no test. The blocks' linear layers get the weights that gguf's
own quantizer gives. Their inputs stay floats, which favours Q4_0: llama.cpp rounds those to 8 bits.
"""

import copy
import sys
from pathlib import Path

import gguf
import torch

from qfuse._eval.files import read_text
from qfuse._eval.loading import load_model
from qfuse._eval.plan import plan
from qfuse._eval.score import Original, Score

Q4_0 = gguf.GGMLQuantizationType.Q4_0


@torch.no_grad()
def main(name, path):
    job = plan(name, read_text(Path(path)), None, ["plain"], [1], float_head=True)
    original = load_model(name)
    model = copy.deepcopy(original)
    for layer in model.base_model.modules():
        if type(layer).__name__ in ("Linear", "Conv1D"):
            weight = layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.T
            weight.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(weight.contiguous().numpy(), Q4_0), Q4_0)))
    score = Score(model, Original(original))
    for window in job.windows:
        score.add(window)
    print(f"{job.scored_tokens} tokens, top-1 agreement {score.top1_agreement:.1%}")
    for figure in ("perplexity", "perplexity_ratio", "kl_divergence"):
        print("{} {:.4f}, standard error {:.4f}".format(figure, *getattr(score, figure)))


if __name__ == "__main__":
    main(*sys.argv[1:])
