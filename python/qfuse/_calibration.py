"""Scales for the int8 exchange."""

from collections.abc import Sequence
from dataclasses import dataclass

from qfuse import _native
from qfuse._arrays import Array, empty, float_type_name, shape_of
from qfuse._communicator import Communicator, ExchangeScales, abandoning, handle_of, pair_of
from qfuse._errors import ArgumentError, wrong_kind


@dataclass(frozen=True)
class Clipping:
    """Counts over all ranks. An element clips if its code would lie outside int8, or if it is not finite."""

    partials: int
    clipped_partials: int
    sums: int
    clipped_sums: int


def _listed(partials: Array | Sequence[Array]) -> tuple[Array, ...]:
    listed = tuple(partials) if isinstance(partials, list | tuple) else (partials,)
    if not listed:
        raise ArgumentError("partials is empty, but must hold one array for each rank")
    return listed


def _real(headroom: float) -> float:
    try:
        return float(headroom)
    except (TypeError, ValueError, OverflowError):
        raise wrong_kind("headroom", headroom, "a finite real number") from None


def calibrate(
    partials: Array | Sequence[Array], *, comm: Communicator | None = None, headroom: float = 1.0
) -> tuple[ExchangeScales, Clipping]:
    """Finds the int8 exchange's scales from samples of the partial results, and counts what they would clip.

    `partials` is a list with every rank's samples, or with `comm` this rank's alone. They have one shape (..., n) and
    the output's type. A column's range is `headroom` times the largest size in its samples.
    """
    with abandoning(comm):
        samples = _listed(partials)
        columns = shape_of(samples[0], "partials")[-1:]
        dtype = float_type_name(samples[0].dtype, "the type of partials")
        scales = ExchangeScales(empty(samples[0], columns, dtype), empty(samples[0], columns, dtype))
        counts = _native.calibrate(samples, *scales, None if comm is None else handle_of(comm), _real(headroom))
    return scales, Clipping(*counts)


def count_clipping(
    partials: Array | Sequence[Array], scales: ExchangeScales, *, comm: Communicator | None = None
) -> Clipping:
    """Only counts. Give it other samples than those calibrated on, to learn whether the headroom is enough."""
    with abandoning(comm):
        handle = None if comm is None else handle_of(comm)
        return Clipping(*_native.calibrate(_listed(partials), *pair_of(scales, "scales"), handle, None))
