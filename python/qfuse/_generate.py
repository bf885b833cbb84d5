"""`qfuse generate` on one of its ranks. Rank 0 has the tokenizer and the terminal, and hands on its tokens."""

import argparse
import resource
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from torch import Tensor

import qfuse
from qfuse import _native
from qfuse._errors import ArgumentError, summary_of
from qfuse._recipe_flags import read_keywords
from qfuse.torch._checkpoints.checkpoint import Checkpoint
from qfuse.torch._checkpoints.files import load_tokenizer, naming
from qfuse.torch._load import load_checkpoint, recipes_for
from qfuse.torch._lockstep import agree

_MIB = 1 << 20
# Below this a draw is as good as the likeliest token, and dividing the logits may overflow.
_LEAST_TEMPERATURE = 1e-6
_ONE_ANSWER: dict[str, Any] = {
    "use_cache": True,
    "cache_implementation": None,
    "num_beams": 1,
    "num_return_sequences": 1,
    "penalty_alpha": None,
    "return_dict_in_generate": True,
}


class _Printer(transformers.TextStreamer):
    """Also notes when each new token came."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.start = time.perf_counter()
        self.times: list[float] = []

    def put(self, value: Tensor) -> None:
        if not self.next_tokens_are_prompt:
            self.times.append(time.perf_counter())
        super().put(value)  # type: ignore[no-untyped-call]

    def speeds(self, prompt: int) -> str:
        """The first new token counts with the prompt, whose pass gives it."""
        times = self.times
        new = f" at {(len(times) - 1) / (times[-1] - times[0]):.1f} tokens/s" if len(times) > 1 else ""
        return f"{prompt} prompt tokens at {prompt / (times[0] - self.start):.1f} tokens/s, {len(times)} new{new}"


class _Conversation:
    """Without a chat template, each prompt is continued by itself."""

    def __init__(self, name: str, config: Any) -> None:
        with naming("MODEL", name):
            self.tokenizer = load_tokenizer(name)
        self._name, self._config = name, config
        self._messages: list[dict[str, str]] = []

    def ask(self, text: str) -> list[int]:
        """The tokens of all that was said. A refusal leaves the conversation as it was."""
        if any("\ud800" <= letter <= "\udfff" or letter == "\0" for letter in text):
            raise ArgumentError("the prompt is not UTF-8, but must be")
        messages = [*self._messages, {"role": "user", "content": text}]
        if self.tokenizer.chat_template is None:
            ids: list[int] = self.tokenizer(text).input_ids
        else:
            ids = self._in_template(messages)
        most = self._config.max_position_embeddings - 1
        if not 1 <= len(ids) <= most:
            raise ArgumentError(f"the prompt makes {len(ids)} tokens in all, but this model takes 1 to {most}")
        if max(ids) >= self._config.vocab_size:
            raise ArgumentError(f"MODEL is {self._name}, whose tokenizer gives id {max(ids)}, beyond its vocabulary")
        self._messages = messages
        return ids

    def _in_template(self, messages: list[dict[str, str]]) -> Any:
        try:
            return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True).input_ids
        except Exception as error:  # A template can raise whatever its expressions do.
            raise ArgumentError(f"MODEL is {self._name}, whose chat template fails: {summary_of(error)}") from None

    def hear(self, answer: list[int]) -> None:
        self._messages.append({"role": "assistant", "content": self.tokenizer.decode(answer, skip_special_tokens=True)})

    def turns(self) -> Iterator[list[int]]:
        """From the lines of the standard input."""
        is_typed = sys.stdin.isatty()
        if is_typed:
            print("Type a message and press Enter. Ctrl-D ends the chat.", file=sys.stderr)
        while True:
            if is_typed:
                print("> ", end="", file=sys.stderr, flush=True)
            if not (line := sys.stdin.readline()):
                return
            if not (text := line.removeprefix("\ufeff").strip()):
                continue
            try:
                yield self.ask(text)
            except ArgumentError as error:
                if not is_typed:
                    raise
                print(f"qfuse: {error}", file=sys.stderr)


def _from_first(comm: qfuse.Communicator, ids: list[int]) -> list[int]:
    """Rank 0's list. The others give an empty one."""
    (count,) = qfuse.all_reduce(torch.tensor([len(ids)]), comm).tolist()
    shared: list[int] = qfuse.all_reduce(torch.tensor(ids or [0] * count), comm).tolist() if count else []
    return shared


def _memory(comm: qfuse.Communicator, model: Any) -> str:
    own = (model.get_memory_footprint(), 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    weights, peak = (max(agree(comm, "reported memory", size)) / _MIB for size in own)
    where = f" on the largest of {comm.size} ranks" if comm.size > 1 else ""
    return f"{weights:.0f} MiB of weights and a peak of {peak:.0f} MiB of memory{where}"


def _decoding(options: argparse.Namespace, config: Any) -> dict[str, Any]:
    """`generate`'s keywords for one streamed answer, whatever search the model's own settings ask for."""
    for name in ("bos_token_id", "eos_token_id", "pad_token_id"):
        ids = getattr(config, name)
        if ids is not None and not all(type(one) is int for one in (ids if isinstance(ids, list) else [ids])):
            raise ArgumentError(f"MODEL is {options.model}, whose {name} is {ids!r}, but must be a token's number")
    keywords = dict(_ONE_ANSWER)
    if options.temperature is not None:
        keywords |= {"do_sample": True, "temperature": options.temperature}
    temperature = keywords.get("temperature", config.temperature)
    if isinstance(temperature, int | float) and temperature < _LEAST_TEMPERATURE:
        keywords |= {"do_sample": False, "temperature": None}
    if config.stop_strings:
        with naming("MODEL", options.model):
            keywords["tokenizer"] = load_tokenizer(options.model)
    return keywords


@torch.no_grad()
def run_rank(comm: qfuse.Communicator, options: argparse.Namespace) -> None:
    torch.set_num_threads(_native.threads())
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    keywords = read_keywords(options)
    checkpoint = Checkpoint(options.model, "MODEL", comm.size)
    recipes = recipes_for(checkpoint, float_head=options.float_head, **keywords)
    talk = _Conversation(options.model, checkpoint.config) if comm.rank == 0 else None
    turns: Iterator[list[int]] = iter([])
    if talk is not None:
        turns = talk.turns() if options.prompt is None else iter([talk.ask(options.prompt)])
    decoding = _decoding(options, checkpoint.model.generation_config)
    model = load_checkpoint(checkpoint, recipes, options.dtype, comm if comm.size > 1 else None, options.exchange)
    agree(comm, "loaded the model")
    cache, cached = None, []  # type: Any, list[int]
    while ids := _from_first(comm, next(turns, [])):
        # A template may write the earlier turns anew, or their text may make other tokens.
        if len(ids) <= len(cached) or ids[: len(cached)] != cached:
            cache, cached = None, []
        printer = None if talk is None else _Printer(talk.tokenizer)
        prompt = torch.tensor([ids])
        made = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            cache=cache,
            max_new_tokens=min(options.max_new_tokens, model.config.max_position_embeddings - len(ids)),
            streamer=printer,
            **decoding,
        )
        text, memory = made.sequences[0].tolist(), _memory(comm, model)
        if talk is not None and printer is not None:
            talk.hear(text[len(ids) :])
            print(f"[{printer.speeds(len(ids) - len(cached))}; {memory}]", file=sys.stderr, flush=True)
        cache, cached = made.cache, text[:-1]
