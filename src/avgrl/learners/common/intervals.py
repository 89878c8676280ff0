"""Confidence sets with an interval for each p(s′|s, a), and the extremes of p·values in them.

All next states that a pair has not reached share one interval, from 0 to `unobserved_upper`. Prefix
sums of the sorted values therefore make each function linear in the pair's number of successors.
"""

from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from avgrl.arrays import Floats
from avgrl.learners.common import planning
from avgrl.learners.common.compilation import compile_subroutine
from avgrl.learners.common.planning import Planner


class Intervals(NamedTuple):
    """The intervals of one episode. `lower` and `upper` have the layout of `Planner.p_hat`."""

    lower: Floats
    upper: Floats
    unobserved_upper: Floats
    value_sums: Floats
    """The sums of the highest 0, 1, …, S values."""


def create_intervals(planner: Planner) -> Intervals:
    """Create the intervals of a `planner` with no observations, which are all [0, 1]."""
    state_count, pair_count = shape = planner.p_hat.shape
    return Intervals(
        np.zeros(shape), np.zeros(shape), np.ones(pair_count), np.zeros(state_count + 1)
    )


@compile_subroutine
def set_bernstein_radius(
    planner: Planner, intervals: Intervals, pair: int, variance_factor: float, constant: float
) -> None:
    """Set the radius √(`variance_factor`·empirical variance) + `constant`, for the visited `pair`.

    It applies to each transition probability, and to the reward if that is unknown.
    """
    intervals.unobserved_upper[pair] = min(constant, 1.0)
    for i in range(planner.successor_counts[pair]):
        p = planner.p_hat[i, pair]
        radius = sqrt(variance_factor * p * (1 - p)) + constant
        intervals.lower[i, pair] = max(p - radius, 0.0)
        intervals.upper[i, pair] = min(p + radius, 1.0)
    if not planner.has_known_rewards:
        variance = planning.estimate_reward_variance(planner, pair)
        planning.set_reward_radius(planner, pair, sqrt(variance_factor * variance) + constant)


@compile_subroutine
def sort_values(planner: Planner, intervals: Intervals) -> None:
    """Sort the states of `planner`, and update `intervals.value_sums`. Call it in each sweep."""
    planning.sort_by_value(planner)
    total = 0.0
    for rank, state in enumerate(planner.sorted_states):
        total += planner.values[state]
        intervals.value_sums[rank + 1] = total


@compile_subroutine
def compute_q(agent_state: Any) -> None:
    """Set `agent_state.planner.q` to r + the maximum of p·values in `agent_state.intervals`."""
    planner, intervals = agent_state.planner, agent_state.intervals
    sort_values(planner, intervals)
    for pair, reward in enumerate(planner.rewards):
        next_value = maximize_next_value(planner, intervals, pair, len(planner.values))
        planner.q[pair] = reward + next_value


@compile_subroutine
def maximize_next_value(planner: Planner, intervals: Intervals, pair: int, end_rank: int) -> float:
    """Return the maximum of p·values for `pair`, over the p in `intervals` that sum to at most 1.

    The support of p is the successors and the states with a rank below `end_rank`.
    """
    next_value, free_mass = 0.0, 1.0
    for i in range(planner.successor_counts[pair]):
        next_value += intervals.lower[i, pair] * planner.values[planner.successors[i, pair]]
        free_mass -= intervals.lower[i, pair]
    return next_value + assign_mass(planner, intervals, pair, free_mass, 0, end_rank, True)


@compile_subroutine
def minimize_next_value(planner: Planner, intervals: Intervals, pair: int) -> float:
    """Return the minimum of p·values for `pair`, over the distributions p in `intervals`."""
    state_count, shared_upper = len(planner.values), intervals.unobserved_upper[pair]
    next_value = shared_upper * intervals.value_sums[state_count]
    excess_mass = shared_upper * state_count - 1
    for i in range(planner.successor_counts[pair]):
        difference = intervals.upper[i, pair] - shared_upper
        next_value += difference * planner.values[planner.successors[i, pair]]
        excess_mass += difference
    # From the upper bounds, the excess is removed in descending order of value.
    removed_value = assign_mass(planner, intervals, pair, excess_mass, 0, state_count, True)
    return float(next_value - removed_value)


@compile_subroutine
def assign_mass(
    planner: Planner,
    intervals: Intervals,
    pair: int,
    mass: float,
    rank: int,
    end_rank: int,
    includes_successors: bool,
) -> float:
    """Return the value of `mass`, assigned in descending order of value up to the interval widths.

    The mass goes to the unobserved next states of `pair` with a rank in [`rank`, `end_rank`), and
    to its successors if `includes_successors`.
    """
    total, upper, sums = 0.0, intervals.unobserved_upper[pair], intervals.value_sums
    successor_count = planner.successor_counts[pair]
    for j in range(successor_count + 1):
        if mass <= 0:
            break
        # The unobserved states ranked above the j-th successor, and then that successor.
        i = planner.successor_order[j, pair] if j < successor_count else np.uint32(0)
        s_next = planner.successors[i, pair]
        next_rank = planner.ranks[s_next] if j < successor_count else end_rank
        count = max(min(next_rank, end_rank) - rank, 0)
        if mass < upper * count:
            last = rank + min(int(mass / upper), count - 1)
            last_value = planner.values[planner.sorted_states[last]]
            last_mass = mass - upper * (last - rank)
            return float(total + upper * (sums[last] - sums[rank]) + last_mass * last_value)
        total += upper * (sums[rank + count] - sums[rank])
        mass -= upper * count
        if includes_successors and j < successor_count:
            extra_mass = min(intervals.upper[i, pair] - intervals.lower[i, pair], mass)
            total += extra_mass * planner.values[s_next]
            mass -= extra_mass
        rank = max(rank, next_rank + 1)
    return float(total)
