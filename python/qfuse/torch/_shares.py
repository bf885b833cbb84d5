"""Which features a rank gets."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from qfuse._communicator import Communicator, handle_of
from qfuse._errors import ArgumentError
from qfuse.torch import _ops
from qfuse.torch._library import for_graph


def share_of(features: int, multiple_of: int, comm: Communicator | None) -> slice:
    """Cuts only at multiples of `multiple_of`, as evenly as that allows. The first ranks get the larger shares."""
    if not isinstance(multiple_of, int) or multiple_of < 1:
        raise ArgumentError(f"multiple_of is {multiple_of!r}, but must be an integer of 1 or more")
    if comm is None:
        return slice(0, features)
    handle_of(comm)
    units = -(-features // multiple_of)
    if units < comm.size:
        raise ArgumentError(
            f"comm has {comm.size} ranks, but {features} features in runs of {multiple_of}, which keep heads or scale "
            f"blocks whole, serve at most {units}"
        )
    each, extra = divmod(units, comm.size)
    begin, end = (min((rank * each + min(rank, extra)) * multiple_of, features) for rank in (comm.rank, comm.rank + 1))
    return slice(begin, end)


@dataclass(frozen=True)
class Split:
    """Goes between a whole last dimension and this rank's share of it.

    The dimension holds `runs` runs of `features`, each split alike, as GPT-2's queries, keys and values are.
    """

    start: int
    stop: int
    features: int
    comm_name: str
    runs: int = 1

    def own(self, whole: Tensor) -> Tensor:
        runs = torch.unflatten(whole, -1, (self.runs, self.features))
        return runs[..., self.start : self.stop].flatten(-2).contiguous()

    def gather(self, own: Tensor) -> Tensor:
        """All ranks must call. Each adds zeros to the others' shares, so the sum is exact."""
        runs = own.detach().unflatten(-1, (self.runs, self.stop - self.start))
        padded = nn.functional.pad(runs, (self.start, self.features - self.stop)).flatten(-2)
        whole: Tensor = _ops.all_reduce(padded, for_graph(self.comm_name))
        return whole
