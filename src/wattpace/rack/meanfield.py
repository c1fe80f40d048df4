"""The exact long-run gain and sprint fraction of one server under each threshold, without trips."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from wattpace.rack.kernels import kernel
from wattpace.rack.result import Array
from wattpace.rack.workloads import Chain, Queue, Trace, Workload

# Discounting this lightly gives the long-run mean even where a chain is periodic or reducible.
_DISCOUNT = 1 - 1e-10
_TRACE_STEPS = 2 * 10**8  # rounds times thresholds; a trace of 14,000 rounds still tries them all
_QUEUE_STATES = 640
_QUEUE_THRESHOLDS = 128
_NEGLIGIBLE = 1e-7


class Curve(NamedTuple):
    """What a server gets by sprinting at or above each threshold. The last, infinity, is never."""

    thresholds: Array
    gain: Array
    sprint_fraction: Array


def threshold_curve(workload: Workload, stay_cooling: float = 0.5) -> Curve:
    """The outcome of every threshold that the workload's gains or queue lengths tell apart."""
    if isinstance(workload, Trace):
        return _trace_curve(workload, stay_cooling)
    # On a busy machine, threads make these small solves thirty times slower.
    with threadpool_limits(1, "blas"):
        if isinstance(workload, Chain):
            return _chain_curve(workload, stay_cooling)
        return _queue_curve(workload, stay_cooling)


def _chain_curve(chain: Chain, stay_cooling: float) -> Curve:
    thresholds = np.append(np.unique(chain.gains), np.inf)
    moves = chain.transitions / chain.transitions.sum(axis=1, keepdims=True)
    idle = np.zeros((len(moves), 1))
    start = np.full(len(moves), 1 / len(moves))
    sprints = chain.gains >= thresholds[:, None]
    means = _long_run((moves, moves), (idle, chain.gains[:, None]), stay_cooling, start, sprints)
    return Curve(thresholds, *means)


def _long_run(
    moves: tuple[Array, Array],
    rewards: tuple[Array, Array],
    stay_cooling: float,
    start: Array,
    sprints: NDArray[np.bool_],
) -> Array:
    """The mean a round of each reward and of sprints, [reward, rule], for a server that starts hot.

    `moves` [state, state] and `rewards` [state, reward] are pairs: nominal, sprinting. Rule k
    sprints in state s where `sprints[k, s]`, and always in states past that array's width.
    """
    states, choices = len(start), sprints.shape[1]
    nominal, sprinting = (_DISCOUNT * matrix for matrix in moves)
    # Each row is a step: where it leads (active states, then cooling ones), then what it adds to
    # the rewards, the sprints and the rounds.
    zeros, ones = np.zeros((states, 1)), np.ones((states, 1))
    wait = np.hstack([nominal, 0 * nominal, rewards[0], zeros, ones])
    sprint = np.hstack([0 * nominal, sprinting, rewards[1], ones, ones])
    cool = np.hstack(
        [(1 - stay_cooling) * nominal, stay_cooling * nominal, rewards[0], zeros, ones]
    )
    begin = np.zeros((1, wait.shape[1]))
    begin[0, states : 2 * states] = start

    # The states without a choice are the same under every rule, so they are solved away once.
    forced = slice(choices, 2 * states)
    forced_steps = np.vstack([sprint[choices:], cool])
    onward = np.linalg.solve(
        np.eye(len(forced_steps)) - forced_steps[:, forced], np.delete(forced_steps, forced, axis=1)
    )
    wait, sprint, begin = (
        np.delete(steps, forced, axis=1) + steps[:, forced] @ onward
        for steps in (wait[:choices], sprint[:choices], begin)
    )
    sums = []
    for rule in sprints:
        steps = np.where(rule[:, None], sprint, wait)
        visits = np.linalg.solve(np.eye(choices) - steps[:, :choices].T, begin[0, :choices])
        sums.append(begin[0, choices:] + visits @ steps[:, choices:])
    totals = np.array(sums).T
    return np.asarray(totals[:-1] / totals[-1])


def _queue_curve(queue: Queue, stay_cooling: float) -> Curve:
    """Lengths are followed until longer ones no longer occur, in steps of 1 where that fits."""
    spread = math.sqrt(queue.arrival_rate + queue.service_rate + 1)
    backlog = max(0, queue.arrival_rate - queue.service_rate) / (1 - stay_cooling)
    # Past a dozen rounds' scatter, a higher threshold adds to the queue and saves no sprints.
    highest = min(queue.longest_seen, 12 * spread)
    longest = math.ceil(highest + 12 * spread + 12 * backlog)
    for _ in range(4):  # a queue that sprints cannot hold has no longest length
        curve, share_at_longest = _truncated_queue_curve(queue, stay_cooling, highest, longest)
        if share_at_longest[np.argmax(curve.gain)] < _NEGLIGIBLE:
            break
        longest *= 2
    return curve


def _truncated_queue_curve(
    queue: Queue, stay_cooling: float, highest: float, longest: int
) -> tuple[Curve, Array]:
    step = math.ceil(longest / _QUEUE_STATES)
    lengths = np.arange(0, longest + step, step)
    nominal, sprinting = (_queue_moves(queue, fast, step, len(lengths)) for fast in (False, True))
    after_round = np.column_stack([-queue.cost * lengths, lengths == lengths[-1]])
    rewards = nominal @ after_round, sprinting @ after_round
    empty = np.eye(len(lengths))[0]
    seen = lengths[lengths <= highest]
    thresholds = _thinned(seen.astype(float), _QUEUE_THRESHOLDS)
    sometimes = _long_run(
        (nominal, sprinting), rewards, stay_cooling, empty, seen >= thresholds[:, None]
    )
    visits = np.linalg.solve(np.eye(len(lengths)) - _DISCOUNT * nominal.T, empty)
    never = np.append(visits @ rewards[0] / visits.sum(), 0)
    gain, share_at_longest, sprint_fraction = np.column_stack([sometimes, never])
    return Curve(np.append(thresholds, np.inf), gain, sprint_fraction), share_at_longest


def _queue_moves(queue: Queue, sprinting: bool, step: int, states: int) -> Array:
    growth, probabilities = queue.growth(sprinting)
    # Growth between two steps is shared between them, which keeps its mean.
    below, excess = np.divmod(growth, step)
    shares = np.zeros(2 * states - 1)
    for offset, share in ((0, 1 - excess / step), (1, excess / step)):
        np.add.at(
            shares, (below + offset + states - 1).clip(0, len(shares) - 1), probabilities * share
        )
    positions = np.arange(states)
    at_most = np.cumsum(shares)[positions - positions[:, None] + states - 1]
    at_most[:, -1] = 1
    return np.asarray(np.diff(at_most, axis=1, prepend=0))


def _trace_curve(trace: Trace, stay_cooling: float) -> Curve:
    gains = trace.scaled_gains
    most = max(128, _TRACE_STEPS // len(gains))
    thresholds = np.append(_thinned(np.unique(gains), most), np.inf)
    # The chance of being active after one pass is a line in the chance before it.
    chance = np.repeat([[0.0], [1.0]], len(thresholds), axis=1)
    sums = np.zeros((2, len(thresholds)))
    for active in chance:
        _follow_trace(gains, thresholds, stay_cooling, active, *sums)
    slope = chance[1] - chance[0]
    active = np.divide(chance[0], 1 - slope, out=np.full_like(slope, 0.5), where=slope < 1)
    sums[:] = 0
    _follow_trace(gains, thresholds, stay_cooling, active, *sums)
    return Curve(thresholds, *sums / len(gains))


@kernel()
def _follow_trace(
    gains: Array, thresholds: Array, stay_cooling: float, active: Array, gain: Array, sprints: Array
) -> None:
    for signal in gains:
        for rule in range(len(thresholds)):
            sprint = active[rule] if signal >= thresholds[rule] else 0.0
            active[rule] += (1 - active[rule]) * (1 - stay_cooling) - sprint
            gain[rule] += sprint * signal
            sprints[rule] += sprint


def _thinned(values: Array, most: int) -> Array:
    kept = np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)
    return np.asarray(values[kept])
