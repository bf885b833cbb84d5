"""Runs each combination on its ranks."""

from dataclasses import dataclass
from typing import Any

import torch
from rich.console import Console
from rich.progress import Progress

import qfuse
from qfuse._eval import measures
from qfuse._eval.loading import be_quiet, load_model, open_checkpoint
from qfuse._eval.plan import Job
from qfuse._eval.score import Original, Score, take_part
from qfuse._recipe_flags import asked_activations
from qfuse.torch import convert
from qfuse.torch._load import load_checkpoint, recipes_for
from qfuse.torch._recipes import Recipe

FLOAT32 = "none"

# A recipe, or the name of a float model's row; and an exchange.
Setting = tuple[Recipe | str, str]


@dataclass(frozen=True)
class Result:
    """The fields are the keys of `--json`."""

    scheme: str
    activations: str | None
    rotate: bool
    overrides: dict[str, str | None]
    exchange: str
    ranks: int
    tokens: int
    perplexity: float
    perplexity_standard_error: float
    perplexity_ratio: float
    perplexity_ratio_standard_error: float
    kl_divergence: float
    kl_divergence_standard_error: float
    top1_agreement: float
    bits_per_weight: float
    weight_bytes: int
    exchanged_bytes_per_token: int
    tokens_per_second: float
    block_errors: list[float]

    @property
    def name(self) -> str:
        """As `--scheme` takes it."""
        return self.scheme if self.activations is None else Recipe(self.scheme, self.activations, self.rotate).name


def _quantized(job: Job, recipe: Recipe, exchange: str, comm: qfuse.Communicator) -> Any:
    calibration = torch.tensor([job.calibration]) if exchange == "int8" else None
    keywords: dict[str, Any] = {"float_head": job.float_head, "rotate": recipe.rotate, "overrides": job.overrides}
    keywords["activations"] = asked_activations(recipe, job.activations)
    checkpoint = open_checkpoint(job.model)
    if checkpoint is None:
        model = load_model(job.model)
        return convert(model, recipe.scheme, comm=comm, exchange=exchange, calibration=calibration, **keywords)
    if checkpoint.is_quantized:
        # Its layers may differ, so only a recipe that is none of theirs goes for all.
        is_own = any(source.recipe == recipe for source in checkpoint.matrices.values())
        keywords["activations"] = job.activations if is_own else recipe.activations
    recipes = recipes_for(checkpoint, None if checkpoint.is_quantized else recipe.scheme, **keywords)
    return load_checkpoint(checkpoint, recipes, torch.float32, comm, exchange, calibration)


def _result(job: Job, setting: Setting, ranks: int, model: Any, score: Score, speed: float) -> Result:
    recipe, exchange = setting
    perplexity, ratio, divergence = score.perplexity, score.perplexity_ratio, score.kl_divergence
    return Result(
        scheme=recipe.scheme if isinstance(recipe, Recipe) else recipe,
        activations=recipe.activations if isinstance(recipe, Recipe) else None,
        rotate=isinstance(recipe, Recipe) and recipe.rotate,
        overrides=job.overrides if isinstance(recipe, Recipe) else {},
        exchange=exchange,
        ranks=ranks,
        tokens=job.scored_tokens,
        perplexity=perplexity.value,
        perplexity_standard_error=perplexity.standard_error,
        perplexity_ratio=ratio.value,
        perplexity_ratio_standard_error=ratio.standard_error,
        kl_divergence=divergence.value,
        kl_divergence_standard_error=divergence.standard_error,
        top1_agreement=score.top1_agreement,
        bits_per_weight=measures.bits_per_weight(model),
        weight_bytes=model.get_memory_footprint(),
        exchanged_bytes_per_token=measures.exchanged_bytes_per_token(model.config, exchange, ranks),
        tokens_per_second=speed,
        block_errors=score.block_errors,
    )


@torch.no_grad()
def _run_rank(comm: qfuse.Communicator, job: Job, settings: list[Setting]) -> list[Result]:
    """Rank 0 keeps the float model and the score, and the others only take part."""
    be_quiet()
    torch.set_num_threads(qfuse.info()["threads"])
    console = Console(stderr=True)
    results = []
    with Progress(console=console, transient=True, disable=comm.rank > 0 or not console.is_terminal) as progress:
        bar = progress.add_task("loading", total=len(settings) * len(job.windows))
        original = Original(load_model(job.model)) if comm.rank == 0 else None
        for recipe, exchange in settings:
            name = recipe if isinstance(recipe, str) else recipe.name
            progress.update(bar, description=f"{name}, {exchange} exchange, ranks: {comm.size}")
            if isinstance(recipe, Recipe):
                model = _quantized(job, recipe, exchange, comm)
            else:
                # A cast would also round the rotary frequencies, which loading keeps in float32.
                model = original.model if original and recipe == FLOAT32 else load_model(job.model, recipe)
            score = None if original is None else Score(model, original)
            for window in job.windows:
                take_part(model, window) if score is None else score.add(window)
                progress.advance(bar)
            speed = measures.decoding_speed(model, job.windows[0])
            if score is not None:
                results.append(_result(job, (recipe, exchange), comm.size, model, score, speed))
    return results


def run(job: Job) -> list[Result]:
    """The float32 model comes first, and the model in its own type last, so that it moves no other row.

    Several ranks are processes, since threads would take turns at the GIL.
    """
    (alone,) = qfuse.Communicator.for_threads(1)
    own: list[Setting] = [] if job.own_type is None else [(job.own_type, "plain")]
    results = _run_rank(alone, job, [(FLOAT32, "plain"), *(job.settings if 1 in job.ranks else []), *own])
    last = [results.pop() for _ in own]
    for ranks in sorted(job.ranks - {1}):
        results += qfuse.run_ranks(_run_rank, ranks, job, job.settings, processes=True)[0]
    return results + last
