"""GPT-2 in int8 beside PyTorch's float32 and bfloat16: reading a 512-token prompt, and decoding with `generate`."""

import copy
from functools import partial
from statistics import median
from typing import Any

import torch
from interleaved import in_turn, seconds
from transformers import AutoModelForCausalLM

import qfuse.torch

PROMPT_TOKENS = 512
NEW_TOKENS = 32
ROUNDS = 9


def read(model: Any, tokens: torch.Tensor) -> float:
    """As `generate` does, it computes only the last token's logits."""
    return PROMPT_TOKENS / seconds(lambda: model(tokens, logits_to_keep=1))


def decode(model: Any, tokens: torch.Tensor) -> float:
    options = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "pad_token_id": 0}
    return NEW_TOKENS / seconds(lambda: model.generate(tokens[:, :1], **options))


@torch.inference_mode()
def main() -> None:
    # `convert` replaces GPT-2's eight-pass GELU, so the yardsticks get the fast one too.
    model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2", activation_function="gelu_pytorch_tanh")
    floats = {"float32": model, "bfloat16": copy.deepcopy(model).bfloat16()}
    models = floats | {f"int8 from {name}": qfuse.torch.convert(copy.deepcopy(one)) for name, one in floats.items()}
    tokens = torch.randint(1, model.config.vocab_size, (1, PROMPT_TOKENS), generator=torch.Generator().manual_seed(0))
    print(f"tokens a second on {torch.get_num_threads()} threads, and the ratio to the faster float model")
    for job in (read, decode):
        rounds = in_turn({name: partial(job, one, tokens) for name, one in models.items()}, ROUNDS)
        for name in models:
            ratio = median(speeds[name] / max(speeds[one] for one in floats) for speeds in rounds)
            print(f"{job.__name__:<8}{name:<20}{median(speeds[name] for speeds in rounds):8.0f}{ratio:7.2f}")


if __name__ == "__main__":
    main()
