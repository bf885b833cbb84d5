"""How a rank's function ended, and which of the ranks' errors is the cause of the others."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from qfuse._communicator import Communicator, abandoning
from qfuse._errors import RankError


class Outcome(NamedTuple):
    result: Any = None
    error: BaseException | None = None
    echo: bool = False  # the error only follows from another rank's


def failure(error: BaseException) -> Outcome:
    """An error is an echo if it is a `RankError`, or was raised while handling one."""
    link: BaseException | None = error
    while link is not None and not isinstance(link, RankError):
        link = link.__context__
    return Outcome(error=error, echo=link is not None)


def run_as(comm: Communicator, function: Callable[..., object], arguments: Sequence[object]) -> Outcome:
    try:
        # Closing alone would not tell the peers why.
        with comm, abandoning(comm):
            return Outcome(function(comm, *arguments))
    except BaseException as error:
        return failure(error)


def results_of(outcomes: Sequence[Outcome]) -> list[Any]:
    """Raises the cause, if any rank failed."""
    for outcome in sorted(outcomes, key=lambda outcome: outcome.echo):
        if outcome.error is not None:
            raise outcome.error
    return [outcome.result for outcome in outcomes]
