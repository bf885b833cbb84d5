"""Runs each combination on its ranks."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from rich.console import Console
from rich.progress import Progress

import qfuse
from qfuse._eval import measures
from qfuse._eval.loading import load_model
from qfuse._eval.plan import Job
from qfuse.torch import convert


@dataclass(frozen=True)
class Result:
    """The fields are the keys of `--json`."""

    scheme: str
    exchange: str
    ranks: int
    tokens: int
    perplexity: float
    kl_divergence: float
    weight_bytes: int
    exchanged_bytes_per_token: int
    tokens_per_second: float
    block_errors: list[float]


def _converted(original: Any, job: Job, scheme: str, exchange: str, comm: qfuse.Communicator) -> Any:
    if scheme == "none":
        return original
    model = copy.deepcopy(original, {id(weight): weight for weight in original.parameters()})
    calibration = torch.tensor([job.calibration]) if exchange == "int8" else None
    return convert(model, scheme, comm=comm, exchange=exchange, calibration=calibration, float_head=job.float_head)


@torch.no_grad()
def _run_rank(comm: qfuse.Communicator, job: Job, settings: list[tuple[str, str]]) -> list[Result]:
    """Rank 0 keeps the score, and the others only take part."""
    torch.set_num_threads(qfuse.info()["threads"])
    console = Console(stderr=True)
    results = []
    with Progress(console=console, transient=True, disable=comm.rank > 0 or not console.is_terminal) as progress:
        bar = progress.add_task("loading", total=len(settings) * len(job.windows))
        original = load_model(job.model)
        for scheme, exchange in settings:
            progress.update(bar, description=f"{scheme}, {exchange} exchange, ranks: {comm.size}")
            model = _converted(original, job, scheme, exchange, comm)
            score = measures.Score(model, original)
            for window in job.windows:
                score.add(window) if comm.rank == 0 else measures.read(model, window)
                progress.advance(bar)
            speed = measures.decoding_speed(model, job.windows[0])
            if comm.rank == 0:
                results.append(
                    Result(
                        scheme,
                        exchange,
                        comm.size,
                        job.scored_tokens,
                        score.perplexity,
                        score.kl_divergence,
                        measures.weight_bytes(model),
                        measures.exchanged_bytes_per_token(model.config, exchange, comm.size),
                        speed,
                        score.block_errors,
                    )
                )
    return results


def run(job: Job) -> list[Result]:
    """The float model comes first. Several ranks are processes, since threads would take turns at the GIL."""
    (alone,) = qfuse.Communicator.for_threads(1)
    results = _run_rank(alone, job, [("none", "plain"), *(job.settings if 1 in job.ranks else [])])
    for ranks in sorted(job.ranks - {1}):
        results += qfuse.run_ranks(_run_rank, ranks, job, job.settings, processes=True)[0]
    return results
