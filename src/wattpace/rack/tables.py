"""Workloads as flat tables, from which a server's next state is one draw (Walker's aliases)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wattpace.rack.scenario import Tenants
from wattpace.rack.workloads import Chain, Queue, Trace, Workload

COOLING_BITS = 24  # of a server's 64 random bits a round; the others pick its move
SHARE_BITS = 31

# A row of moves holds one entry for each outcome. A draw picks an entry, and then takes its
# outcome with probability `share / 2**SHARE_BITS` and its alias otherwise.
MOVE = np.dtype([("share", np.uint32), ("outcome", np.int32), ("alias", np.int32)], align=True)
KIND = np.dtype(
    [
        ("first", np.int64),  # the kind's servers are first to stop - 1
        ("stop", np.int64),
        ("first_move", np.int64),
        ("row_length", np.int64),
        ("first_gain", np.int64),
        ("states", np.int64),  # 0 for a queue
        ("longest_seen", np.int64),
        ("cost", np.float64),
        ("stay_cooling", np.int64),  # out of 2**COOLING_BITS
        ("threshold", np.float64),  # NaN where the servers follow the policy
    ],
    align=True,
)


def build_tables(
    tenants: Sequence[Tenants],
) -> tuple[NDArray[np.void], NDArray[np.void], NDArray[np.float32]]:
    """Each kind's record, and all kinds' moves and gains end to end."""
    kinds = np.zeros(len(tenants), KIND)
    moves, gains = [], []
    first = first_move = first_gain = 0
    for index, kind in enumerate(tenants):
        rows, levels = _rows(kind.workload)
        queue = kind.workload if isinstance(kind.workload, Queue) else None
        kinds[index] = (
            *(first, first + kind.servers, first_move, rows.shape[1], first_gain, len(levels)),
            *((queue.longest_seen, queue.cost) if queue else (0, 0)),
            round(kind.stay_cooling * 2**COOLING_BITS),
            np.nan if kind.threshold is None else as_signal(kind.threshold),
        )
        moves.append(rows.ravel())
        gains.append(levels)
        first += kind.servers
        first_move += rows.size
        first_gain += len(levels)
    return kinds, np.concatenate(moves), np.concatenate(gains).astype(np.float32)


def as_signal(threshold: float) -> np.float32:
    """A threshold rounded as signals are, so that a gain of 0.7 is at a threshold of 0.7."""
    return np.float32(min(max(threshold, -1e30), 1e30))


def _rows(workload: Workload) -> tuple[NDArray[np.void], NDArray[np.float64]]:
    """A row of next states for each state. A queue has two rows of growth: nominal, sprinting."""
    if isinstance(workload, Chain):
        states = np.arange(len(workload.gains))
        rows = [_alias_row(states, row, len(row)) for row in workload.transitions]
        return np.stack(rows), workload.gains
    if isinstance(workload, Trace):
        steps = np.zeros((len(workload.gains), 1), MOVE)
        steps["alias"][:, 0] = np.roll(np.arange(len(steps)), -1)
        return steps, workload.scaled_gains
    growths = [workload.growth(sprinting) for sprinting in (False, True)]
    length = max(len(values) for values, _ in growths)
    return np.stack([_alias_row(*growth, length) for growth in growths]), np.zeros(0)


def _alias_row(
    outcomes: NDArray[np.int64], probabilities: NDArray[np.float64], length: int
) -> NDArray[np.void]:
    padding = (0, length - len(outcomes))
    shares = (np.pad(probabilities, padding) * length / probabilities.sum()).tolist()
    aliases = list(range(length))
    short = [entry for entry, share in enumerate(shares) if share < 1]
    tall = [entry for entry, share in enumerate(shares) if share >= 1]
    while short and tall:
        entry = short.pop()
        aliases[entry] = donor = tall[-1]
        shares[donor] -= 1 - shares[entry]
        if shares[donor] < 1:
            short.append(tall.pop())
    row = np.zeros(length, MOVE)
    row["share"] = np.round(np.clip(shares, 0, 1) * 2**SHARE_BITS)
    row["outcome"] = np.pad(outcomes, padding)
    row["alias"] = row["outcome"][aliases]
    return row
