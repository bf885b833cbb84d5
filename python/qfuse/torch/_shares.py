"""Which features a rank gets."""

from qfuse._communicator import Communicator, handle_of
from qfuse._errors import ArgumentError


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
