"""The two ways to run a model. Each lives in processes of its own, and answers the same requests."""

import ctypes
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from interleaved import seconds

PROMPT_TOKENS = 512
SHORT_PROMPT_TOKENS = 8
NEW_TOKENS = 64
# Each round goes on from the last, so over the rounds that count the context is about 2,000 tokens long.
LONG_PROMPT_TOKENS = 1800
MOST_POSITIONS = 4096


def any_tokens(count: int) -> list[int]:
    return np.random.default_rng(count).integers(100, 30000, count).tolist()


class Ours:
    """`read`, `decode` and `decode_far` return the seconds for each token."""

    def __init__(self, folder: Path, threads: int, place: tuple[str, int, int] | None, **recipe: Any) -> None:
        import torch

        import qfuse.torch

        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        comm = None if place is None else qfuse.Communicator.join(*place)
        self._model = qfuse.torch.load(folder, comm=comm, **recipe)
        self._tensor = lambda tokens: torch.tensor([tokens])
        self._far: Any = None

    def logits(self, tokens: list[int]) -> np.ndarray:
        return self._model(self._tensor(tokens)).logits[0].float().numpy()

    def _generate(self, tokens: Any, count: int, **options: Any) -> Any:
        """It looks for the end of the text as usual, but that is a token which never comes."""
        never = self._model.config.vocab_size
        result = self._model.generate(
            tokens,
            attention_mask=tokens.new_ones(tokens.shape),
            max_new_tokens=count,
            do_sample=False,
            eos_token_id=never,
            pad_token_id=0,
            return_dict_in_generate=True,
            **options,
        )
        assert result.sequences.shape[1] == tokens.shape[1] + count
        return result

    def read(self) -> float:
        tokens = self._tensor(any_tokens(PROMPT_TOKENS))
        return seconds(lambda: self._generate(tokens, 1)) / PROMPT_TOKENS

    def decode(self) -> float:
        tokens = self._tensor(any_tokens(SHORT_PROMPT_TOKENS))
        return seconds(lambda: self._generate(tokens, NEW_TOKENS)) / NEW_TOKENS

    def decode_far(self) -> float:
        far = self._far or self._generate(self._tensor(any_tokens(LONG_PROMPT_TOKENS)), 1)
        start = time.perf_counter()
        self._far = self._generate(far.sequences, NEW_TOKENS, cache=far.cache)
        return (time.perf_counter() - start) / NEW_TOKENS

    def parts(self) -> dict[str, float]:
        """Where the seconds of `decode` go."""
        from unittest.mock import patch

        from qfuse import _native

        spent = dict.fromkeys(("blocks", "head", "model"), 0.0)

        def timed(owner: Any, name: str, part: str) -> Any:
            function: Callable[..., Any] = getattr(owner, name)

            def wrapper(*arguments: Any, **options: Any) -> Any:
                start = time.perf_counter()
                result = function(*arguments, **options)
                spent[part] += (time.perf_counter() - start) / NEW_TOKENS
                return result

            return patch.object(owner, name, wrapper)

        model = self._model
        with (
            timed(_native, "run_decoder", "blocks"),
            timed(model.lm_head, "_call_impl", "head"),
            timed(model, "_call_impl", "model"),
        ):
            total = self.decode()
        return {
            "blocks": spent["blocks"],
            "head": spent["head"],
            "rest of the model": spent["model"] - spent["blocks"] - spent["head"],
            "generate": total - spent["model"],
        }


class LlamaCpp:
    """Through its C API. Each figure is the better of those with and without its flash attention."""

    def __init__(self, path: Path, threads: int) -> None:
        import llama_cpp as api
        from peer_ggml import log_warnings

        self._api = api
        api.llama_log_set(ctypes.cast(log_warnings, api.llama_log_callback), None)
        api.llama_backend_init()
        options = api.llama_model_default_params()
        # Unlike a mapped file, allocated memory can lie on huge pages.
        options.load_mode = api.LLAMA_LOAD_MODE_NONE
        options.progress_callback = api.llama_progress_callback(lambda *_: True)
        model = api.llama_model_load_from_file(bytes(path), options)
        self._vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        self._contexts = [self._context(model, threads, flash) for flash in (0, 1)]
        self._far: list[Any] = [self._context(model, threads, flash) for flash in (0, 1)]
        self._next_far: dict[int, int] = {}

    def _context(self, model: Any, threads: int, flash: int) -> Any:
        options = self._api.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = MOST_POSITIONS, threads, threads
        options.flash_attn_type = flash
        return self._api.llama_init_from_model(model, options)

    def _last_logits(self, context: Any, tokens: list[int]) -> np.ndarray:
        array = (self._api.llama_token * len(tokens))(*tokens)
        if self._api.llama_decode(context, self._api.llama_batch_get_one(array, len(tokens))) != 0:
            raise RuntimeError("llama_decode failed")
        return np.ctypeslib.as_array(self._api.llama_get_logits_ith(context, -1), (self._vocabulary,))

    def _generate(self, context: Any, tokens: list[int], count: int) -> int:
        for _ in range(count):
            tokens = [int(self._last_logits(context, tokens).argmax())]
        return tokens[0]

    def _from_start(self, context: Any, prompt: int, count: int) -> float:
        self._api.llama_memory_clear(self._api.llama_get_memory(context), False)
        tokens = any_tokens(prompt)
        return seconds(lambda: self._generate(context, tokens, count))

    def logits(self, tokens: list[int]) -> np.ndarray:
        return np.stack([self._last_logits(self._contexts[1], [token]).copy() for token in tokens])

    def read(self) -> float:
        return min(self._from_start(context, PROMPT_TOKENS, 1) for context in self._contexts) / PROMPT_TOKENS

    def decode(self) -> float:
        return min(self._from_start(one, SHORT_PROMPT_TOKENS, NEW_TOKENS) for one in self._contexts) / NEW_TOKENS

    def decode_far(self) -> float:
        times = []
        for context in self._far:
            if context not in self._next_far:
                self._next_far[context] = self._generate(context, any_tokens(LONG_PROMPT_TOKENS), 1)
            start = time.perf_counter()
            self._next_far[context] = self._generate(context, [self._next_far[context]], NEW_TOKENS)
            times.append(time.perf_counter() - start)
        return min(times) / NEW_TOKENS
