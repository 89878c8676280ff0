"""The empirical model, the episodes and the value iteration of the optimistic learners.

A *pair* is the flat index s·A + a, and its *successors* are the next states that it has reached. A
per-successor array has the layout [i][pair], so that a sparse model fills only its first rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgrl.arrays import Bools, Floats, Ints
from avgrl.learners.common import pcg
from avgrl.learners.common.compilation import compile_subroutine, hot
from avgrl.learners.common.protocol import SizeLimit

SIZE_LIMIT = SizeLimit("S·A·S", lambda S, A: S * A * S, 2_000_000)
MAX_SWEEPS = 20_000
"""Value iteration converges arbitrarily slowly on a model that is nearly multichain."""
DAMPING = 0.9
"""The coefficient of the aperiodicity transform."""
TIE_TOLERANCE = 1e-12
"""The relative difference below which two action values differ by rounding error only."""
SWEEP_COUNT, MIN_GAIN, MAX_GAIN = range(3)


class Planner(NamedTuple):
    """A learner's observations, its model of this episode, and the state of its value iteration."""

    # Updated at each step.
    transition_counts: Floats
    """n(s, a, s′)."""
    visits: Ints
    """n(s, a)."""
    reward_sums: Floats
    """[S][A][Σ r, Σ r²], if the rewards are unknown."""
    successors: NDArray[np.uint32]
    successor_counts: NDArray[np.uint32]

    # Updated at the start of each episode.
    n: Floats
    """The visit count of each pair."""
    has_new_visits: Bools
    """Whether a pair was visited in the previous episode."""
    p_hat: Floats
    """The empirical probability of each successor."""
    rewards: Floats
    """The reward of each pair in [0, 1], or its upper confidence bound."""
    visit_limits: Ints
    """The value of `visits` at which a pair's count has doubled."""
    policy: NDArray[np.uint32]

    # Updated in each sweep.
    q: Floats
    """The optimistic r + p·values of each pair, which the learner computes."""
    values: Floats
    """The relative value of each state. The minimum is 0."""
    sorted_states: Ints
    """The states in descending order of value."""
    ranks: NDArray[np.uint32]
    """The index of each state in `sorted_states`."""
    successor_order: NDArray[np.uint32]
    """The indices i of each pair's successors, in descending order of value."""
    max_q: Floats
    progress: Floats
    """[SWEEP_COUNT, MIN_GAIN, MAX_GAIN]: this episode's sweeps, and the last one's gain bounds."""

    rng_state: NDArray[np.uint64]
    """See `pcg.copy_state`."""
    has_known_rewards: bool
    reward_offset: float


def create_planner(rewards: Floats, reward_offset: float, rng: np.random.Generator) -> Planner:
    """Create a planner with no observations. `rewards` [S][A] is all NaN if they are unknown."""
    state_count, pair_count = len(rewards), rewards.size
    has_known_rewards = not np.isnan(rewards[0, 0])
    rewards = rewards - reward_offset if has_known_rewards else np.ones(rewards.shape)
    # With no observations, every pair has the same optimistic next value.
    is_greedy = rewards == rewards.max(axis=1, keepdims=True)
    return Planner(
        transition_counts=np.zeros((*rewards.shape, state_count)),
        visits=np.zeros(rewards.shape, np.int64),
        reward_sums=np.zeros((*rewards.shape, 2)),
        successors=np.zeros((state_count, pair_count), np.uint32),
        successor_counts=np.zeros(pair_count, np.uint32),
        n=np.zeros(pair_count),
        has_new_visits=np.zeros(pair_count, bool),
        p_hat=np.zeros((state_count, pair_count)),
        rewards=rewards.flatten(),
        visit_limits=np.ones(rewards.shape, np.int64),
        policy=(is_greedy + rng.random(rewards.shape)).argmax(axis=1).astype(np.uint32),
        q=np.zeros(pair_count),
        values=np.zeros(state_count),
        sorted_states=np.arange(state_count),
        ranks=np.arange(state_count, dtype=np.uint32),
        successor_order=np.zeros((state_count, pair_count), np.uint32),
        max_q=np.zeros(state_count),
        progress=np.zeros(3),
        rng_state=pcg.copy_state(rng),
        has_known_rewards=has_known_rewards,
        reward_offset=float(reward_offset),
    )


@hot
def act(agent_state: Any, s: int, uniform_sample: float) -> int:
    """Return the action in `s` of the policy of `agent_state.planner`."""
    return int(agent_state.planner.policy[s])


@hot
def observe(agent_state: Any, t: int, s: int, a: int, r: float, s_next: int) -> bool:
    """Record a step, and end the episode if the next step would play a pair that has doubled."""
    record_step(agent_state.planner, s, a, r, s_next)
    return has_doubled(agent_state.planner, s_next, agent_state.planner.policy[s_next])


@compile_subroutine
def record_step(planner: Planner, s: int, a: int, r: float, s_next: int) -> None:
    """Add the transition from (`s`, `a`) to `s_next` with the reward `r` to the observations."""
    if planner.transition_counts[s, a, s_next] == 0:
        pair = s * planner.visits.shape[1] + a
        i = planner.successor_counts[pair]
        planner.successors[i, pair], planner.successor_order[i, pair] = s_next, i
        planner.successor_counts[pair] += 1
    planner.transition_counts[s, a, s_next] += 1
    planner.visits[s, a] += 1
    if not planner.has_known_rewards:
        planner.reward_sums[s, a, 0] += r - planner.reward_offset
        planner.reward_sums[s, a, 1] += (r - planner.reward_offset) ** 2


@compile_subroutine
def has_doubled(planner: Planner, s: int, a: int) -> bool:
    """Return whether this episode has visited (`s`, `a`) max(1, its earlier count) times."""
    return bool(planner.visits[s, a] >= planner.visit_limits[s, a])


@compile_subroutine
def plan_episode(
    agent_state: Any,
    t: int,
    update_confidence_sets: Callable[[Any, int], None],
    compute_q: Callable[[Any], None],
    tolerance: float,
    max_span: float,
) -> None:
    """Compute the policy of the episode that starts at step `t`, by extended value iteration.

    `compute_q` sets `agent_state.planner.q`. See `update_values` for the last two parameters.
    """
    begin_episode(agent_state.planner)
    update_confidence_sets(agent_state, t)
    is_running = True
    while is_running:
        compute_q(agent_state)
        is_running = update_values(agent_state.planner, tolerance, max_span)
    select_policy(agent_state.planner)


@compile_subroutine
def begin_episode(planner: Planner) -> None:
    """Update `planner.n`, `planner.p_hat` and the visit limits from the observations."""
    planner.progress[SWEEP_COUNT] = 0
    for pair, n in enumerate(planner.visits.flat):
        planner.has_new_visits[pair] = n > planner.n[pair]
        if planner.has_new_visits[pair]:
            planner.n[pair], planner.visit_limits.flat[pair] = n, 2 * n
            for i in range(planner.successor_counts[pair]):
                transition = pair * len(planner.values) + planner.successors[i, pair]
                planner.p_hat[i, pair] = planner.transition_counts.flat[transition] / n
            _sort_successors(planner, pair)


@compile_subroutine
def estimate_reward_variance(planner: Planner, pair: int) -> float:
    """Return the empirical variance of the rewards of the visited `pair`."""
    mean = planner.reward_sums.flat[2 * pair] / planner.n[pair]
    return float(max(planner.reward_sums.flat[2 * pair + 1] / planner.n[pair] - mean**2, 0.0))


@compile_subroutine
def set_reward_radius(planner: Planner, pair: int, radius: float) -> None:
    """Set the unknown reward of the visited `pair` to min(its empirical mean + `radius`, 1)."""
    planner.rewards[pair] = min(planner.reward_sums.flat[2 * pair] / planner.n[pair] + radius, 1.0)


@compile_subroutine
def update_values(planner: Planner, tolerance: float, max_span: float) -> bool:
    """Move the values towards the maxima of `planner.q`, truncated to the span `max_span`.

    Returns False, and leaves the values unchanged, once the bounds on the gain differ by under
    `tolerance`, or after `MAX_SWEEPS` calls in this episode.
    """
    values, max_q = planner.values, planner.max_q
    state_count, action_count = planner.visits.shape
    ceiling = np.inf
    for s in range(state_count):
        maximum = -np.inf
        for a in range(action_count):
            maximum = max(maximum, planner.q[s * action_count + a])
        max_q[s], ceiling = maximum, min(ceiling, maximum + max_span)

    low, high, min_value = np.inf, -np.inf, np.inf
    for s in range(state_count):
        change = min(max_q[s], ceiling) - values[s]
        low, high = min(low, change), max(high, change)
        min_value = min(min_value, values[s] + DAMPING * change)
    planner.progress[SWEEP_COUNT] += 1
    planner.progress[MIN_GAIN], planner.progress[MAX_GAIN] = low, high
    if high - low < tolerance or planner.progress[SWEEP_COUNT] >= MAX_SWEEPS:
        return False
    for s in range(state_count):
        values[s] = values[s] + DAMPING * (min(max_q[s], ceiling) - values[s]) - min_value
    return True


@compile_subroutine
def select_policy(planner: Planner) -> None:
    """Set the greedy policy of `planner.q`. A tie goes to a random least-visited action."""
    state_count, action_count = planner.visits.shape
    for s in range(state_count):
        threshold = planner.max_q[s] - TIE_TOLERANCE * abs(planner.max_q[s])
        min_visits, tie_count = np.inf, 0
        for a in range(action_count):
            pair = s * action_count + a
            if planner.q[pair] >= threshold and planner.n[pair] <= min_visits:
                tie_count = tie_count + 1 if planner.n[pair] == min_visits else 1
                min_visits = planner.n[pair]
                if tie_count == 1 or pcg.draw_uniform(planner.rng_state) * tie_count < 1:
                    planner.policy[s] = a


@compile_subroutine
def sort_by_value(planner: Planner) -> None:
    """Sort the states and each pair's successors, by insertion: a sweep changes few ranks."""
    states, values, has_changed = planner.sorted_states, planner.values, False
    for rank in range(1, len(states)):
        state = states[rank]
        while rank > 0 and values[state] > values[states[rank - 1]]:
            states[rank], has_changed = states[rank - 1], True
            rank -= 1
        states[rank] = state
    if has_changed:
        for rank, state in enumerate(states):
            planner.ranks[state] = rank
        for pair in range(len(planner.q)):
            _sort_successors(planner, pair)


@compile_subroutine
def _sort_successors(planner: Planner, pair: int) -> None:
    order, ranks, successors = planner.successor_order, planner.ranks, planner.successors
    for j in range(1, planner.successor_counts[pair]):
        i = order[j, pair]
        rank = ranks[successors[i, pair]]
        while j > 0 and rank < ranks[successors[order[j - 1, pair], pair]]:
            order[j, pair] = order[j - 1, pair]
            j -= 1
        order[j, pair] = i
