"""The tenant's side of an allowance: keep the turns, or swap them for the best moments?

A server sees its gain in every round, whether or not it sprints. So it can play a whole ladder of
thresholds in imagination, and keep the mean gain and the mean number of sprints of each. It follows
the best threshold that its allowance can pay for, if that beats its turns.

It also sets what swapping gains against what emergencies cost. They cost more where the lead is
slim, or where servers share their best moments, so that emergencies fall on those. Each server sees
that for itself, all at much the same time, and goes back to its turns.
"""

import math

import numpy as np
from numpy.typing import NDArray

from wattpace.rack.kernels import inlined
from wattpace.rack.priced.bulletin import FIRST_BALANCE, MOST_OWED, balance_after

State = NDArray[np.float32]

# In units of the mean gain: 0, and then from 0.04 to 12. The rungs are closest just above 1, where
# gains that are nearly alike must be told apart.
_LADDER = np.r_[0, 1.15 * np.exp(0.55 * np.sinh(np.linspace(-2.5, 2.15, 31)))].astype(np.float32)
_RUNGS = len(_LADDER)
_MEMORY_ROUNDS = 2400.0
_OUT_OF_REACH = 2 * _MEMORY_ROUNDS  # no gain is so many times a mean that takes it in
_PLAN_ROUNDS = 8.0
_SAVING_ROUNDS = 800.0  # over which a balance is brought back to the first one
# Swapping adds to everyone's risk, so it is not done for next to nothing. A queue overrates its
# lead by a fifth, as the sprints that it imagines do not empty it, and must work off each recovery.
_LEAST_LEAD, _LEAST_LEAD_OF_A_QUEUE = 1.02, 1.35
_FIRST_ROUNDS = 24.0  # before which a turn or two more or less would pass for a lead
_SWING_OF_A_QUEUE = 3.0  # times its mean gain, which it reaches between sprints with no peak
_LOST_ROUNDS = 10.0  # what an emergency costs, in rounds of gain
# Slack is counted in emergencies at the mean gain. Beyond the first few, a server keeps only what
# swapping has lately gained it.
_LEAST_SLACK, _MOST_SLACK, _SLACK_ROUNDS = -2.5, 3.0, 400.0
_REST_ROUNDS = 7200.0

# A server's state is one row. Each rung takes three floats: the chance of being active, and the
# running means of its gain and its sprints. Turns take the first and the last of those.
_ROUNDS, _MEAN_GAIN, _TURNS_ACTIVE, _TURNS_SPRINTS, _AT_STAKE, _SLACK, _RESTING = range(7)
_PLAN_LEFT, _SWAPS, _HIGH, _LOW, _LOW_SHARE = range(7, 12)
_ACTIVE, _GAIN, _SPRINTS, SWAP_STATE_SIZE = range(12, 12 + 4 * _RUNGS, _RUNGS)

# Compiled here, so that a change to the balance's rules also renews the cache of what follows.
next_balance = inlined(balance_after)


@inlined
def _learn(state: State, gain: np.float32, on_turn: bool, stay_cooling: float) -> np.float32:
    """Play the round at every rung, and by turns. Returns the gain in units of its mean."""
    state[_ROUNDS] = min(state[_ROUNDS] + 1, _MEMORY_ROUNDS)
    one, stay = np.float32(1), np.float32(stay_cooling)
    rate = one / state[_ROUNDS]
    state[_MEAN_GAIN] += rate * (gain - state[_MEAN_GAIN])
    relative: np.float32 = gain / max(state[_MEAN_GAIN], np.float32(1e-30))

    active = state[_TURNS_ACTIVE]
    sprint = active * np.float32(on_turn)
    state[_TURNS_SPRINTS] += rate * (sprint - state[_TURNS_SPRINTS])
    state[_TURNS_ACTIVE] = one - stay * (one - active) - sprint
    for rung in range(_RUNGS):
        active = state[_ACTIVE + rung]
        sprint = active * np.float32(relative > _LADDER[rung])
        state[_GAIN + rung] += rate * (sprint * gain - state[_GAIN + rung])
        state[_SPRINTS + rung] += rate * (sprint - state[_SPRINTS + rung])
        state[_ACTIVE + rung] = one - stay * (one - active) - sprint
    return relative


@inlined
def _aim(state: State, budget: float) -> float:
    """Set the two thresholds that, mixed, gain most within the budget. Returns that gain."""
    high, gain, sprints, best = _OUT_OF_REACH, 0.0, 0.0, 0.0
    state[_HIGH], state[_LOW_SHARE] = high, 0.0
    for rung in range(_RUNGS - 1, -1, -1):
        more_gain, more_sprints = state[_GAIN + rung] - gain, state[_SPRINTS + rung] - sprints
        share = 1.0 if sprints + more_sprints <= budget else (budget - sprints) / more_sprints
        if gain + share * more_gain >= best:
            best = gain + share * more_gain
            state[_HIGH], state[_LOW], state[_LOW_SHARE] = high, _LADDER[rung], share
        if share < 1:
            break
        high, gain, sprints = _LADDER[rung], gain + more_gain, sprints + more_sprints
    return best


@inlined
def wants_sprint(
    state: State,
    gain: float,
    on_turn: bool,
    may_spend: bool,
    allowance: float,
    balance: float,
    stay_cooling: float,
    is_queue: bool,
    dither: float,
) -> bool:
    """Learn from one round, and say whether an active server should sprint.

    `dither` is even between 0 and 1.
    """
    relative = _learn(state, np.float32(min(max(gain, 0.0), 1e30)), on_turn, stay_cooling)
    if state[_PLAN_LEFT] <= 0:
        state[_PLAN_LEFT] = _PLAN_ROUNDS
        least_lead = _LEAST_LEAD_OF_A_QUEUE if is_queue else _LEAST_LEAD
        by_turns = max(state[_TURNS_SPRINTS] * state[_MEAN_GAIN], 1e-30)
        spare_lead = min(max(_aim(state, allowance) / by_turns - least_lead, 0.0), 10.0)
        spare_lead *= state[_ROUNDS] > _FIRST_ROUNDS
        state[_SWAPS] = spare_lead > 1 / math.sqrt(state[_ROUNDS])  # the error of the means
        earned = spare_lead / _LOST_ROUNDS
        most = _MOST_SLACK + _SLACK_ROUNDS * earned
        state[_SLACK] = min(state[_SLACK] + _PLAN_ROUNDS * earned, most)
        _aim(state, max(allowance + (balance - FIRST_BALANCE) / _SAVING_ROUNDS, 0.0))
    state[_PLAN_LEFT] -= 1

    threshold = state[_LOW] if dither < state[_LOW_SHARE] else state[_HIGH]
    state[_AT_STAKE] = relative / _SWING_OF_A_QUEUE if is_queue else relative
    state[_RESTING] = max(state[_RESTING] - 1, 0.0)
    if state[_RESTING] or not state[_SWAPS]:
        return on_turn & (gain > 0)
    # A turn costs less as the balance nears the most that can be owed, and then nothing.
    worth: bool = relative > threshold * min((balance + MOST_OWED) / (1 + MOST_OWED), 1.0)
    return worth & (on_turn | (may_spend & (balance >= 1)))


@inlined
def note_emergency(state: State) -> None:
    """Learn that the last round ended in an emergency."""
    # One emergency at a rare peak may be chance. Another before it is made up for is not.
    is_another = state[_SLACK] < 0 and state[_AT_STAKE] >= 1
    state[_SLACK] -= state[_AT_STAKE]
    state[_AT_STAKE] = 0.0
    if is_another and state[_SLACK] < _LEAST_SLACK:
        state[_SLACK], state[_RESTING] = 0.0, _REST_ROUNDS
