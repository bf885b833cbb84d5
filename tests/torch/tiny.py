"""Tiny random models, their ranks, and the measure of error that the tests share."""

import copy
from concurrent.futures import ThreadPoolExecutor

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import qfuse
from qfuse.torch import convert, load

VOCABULARY = 256
_LLAMA = {"num_attention_heads": 6, "num_key_value_heads": 3, "head_dim": 32, "intermediate_size": 400}


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def randomized(module):
    """Biases and norms start as zeros and ones, which would hide their misuse."""
    generator = torch.Generator().manual_seed(0)
    for weight in module.requires_grad_(False).parameters():
        weight += 0.05 * torch.randn(weight.shape, generator=generator)
    return module.eval()


def model_of(kind, **options):
    torch.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 96, "num_hidden_layers": 2}
    config = AutoConfig.for_model(
        kind,
        max_position_embeddings=64,
        bos_token_id=None,
        eos_token_id=None,
        pad_token_id=0,
        **({"num_attention_heads": 3} if kind == "gpt2" else _LLAMA) | sizes | options,
    )
    return randomized(AutoModelForCausalLM.from_config(config))


def tokens(*shape):
    return torch.randint(1, VOCABULARY, shape, generator=torch.Generator().manual_seed(sum(shape)))


TEXTS = tokens(4, 48)


def logits(model):
    return model(TEXTS).logits


def outcomes(model, ranks, use, **options):
    """What `use(converted, rank)` returns or raises on each of some threads. No rank closes its communicator."""
    converted = [convert(copy.deepcopy(model), comm=comm, **options) for comm in qfuse.Communicator.for_threads(ranks)]
    with ThreadPoolExecutor(ranks) as pool:
        futures = [pool.submit(use, own, rank) for rank, own in enumerate(converted)]
    return [future.exception() or future.result() for future in futures]


def on_ranks(model, ranks, use, **options):
    return qfuse.run_ranks(lambda comm: use(convert(copy.deepcopy(model), comm=comm, **options), comm.rank), ranks)


def loaded(folder, ranks, use, **options):
    return qfuse.run_ranks(lambda comm: use(load(folder, comm=comm, **options)), ranks)


def error(result, exact):
    assert result.shape == exact.shape
    return ((result.double() - exact.double()).norm() / exact.double().norm()).item()
