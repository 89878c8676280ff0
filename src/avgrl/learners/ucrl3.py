"""UCRL3 (Bourel, Maillard and Talebi 2020): time-uniform intervals, and adaptive supports.

With n = n(s, a), δ′ = δ/(S·A·(3 + 3·S)) and η = 1.12, let

    ℓ = η·ln(ln(η·n)·ln(η²·n) / (δ′·ln²η)) / n,      β² = 2·(1 + 1/n)·ln(√(n + 1)/δ′) / n.

The interval of a transition probability has the p that satisfy

    |p − p̂| ≤ √(2·p·(1 − p)·ℓ) + ℓ/3      and      |p − p̂| ≤ β·√g(p),

with g(p) = (1/2 − p)/ln(1/p − 1), or p·(1 − p) if p is above both p̂ and 1/2. An unknown reward with
the empirical variance σ̂² has the radius min(β/2, √(2·σ̂²·ℓ) + 7·ℓ/3).
"""

from dataclasses import replace
from math import inf, log, sqrt
from typing import NamedTuple

import numpy as np

from avgrl.arrays import Floats
from avgrl.learners import ucrl2
from avgrl.learners.common import intervals, planning
from avgrl.learners.common.compilation import cold, compile_subroutine
from avgrl.learners.common.protocol import Agent, Problem, Settings

METADATA = replace(
    ucrl2.METADATA,
    title="UCRL3",
    color="#332288",
    default_constants={},
    has_published_default=True,
    tuning_ranges={"confidence": (0.5, 1)},
)
ETA = 1.12
MAX_WIDENING_SWEEPS = 20
"""The supports depend on the values, so the sweeps can cycle. A cycle repeatedly widens a bound on
the gain, which cannot happen with fixed supports."""
RADIUS_TOLERANCE = 1e-4
"""The maximum relative error of a radius. The interval is rounded outwards."""


class Ucrl3State(NamedTuple):
    planner: planning.Planner
    intervals: intervals.Intervals
    delta: float
    confidence: float
    has_atypical_bound: bool


@cold
def plan(agent_state: Ucrl3State, t: int) -> None:
    """Start an episode after step `t`, and compute its policy by EVI-NOSS (Algorithm 3)."""
    planner = agent_state.planner
    planning.begin_episode(planner)
    update_confidence_sets(agent_state)
    kappa_factor = 10 / max(planner.n) ** (2 / 3)
    is_running, low, high, widening_count = True, -inf, inf, 0
    while is_running and widening_count < MAX_WIDENING_SWEEPS:
        compute_q(agent_state, kappa_factor)
        is_running = planning.update_values(planner, 1 / sqrt(t + 1), inf)
        _, new_low, new_high = planner.progress
        widening_count += max(low - new_low, new_high - high) > 1e-10
        low, high = new_low, new_high
    planning.select_policy(planner)


@compile_subroutine
def update_confidence_sets(agent_state: Ucrl3State) -> None:
    """Set the intervals of the pairs that the previous episode visited."""
    planner, sets, delta, confidence, has_atypical_bound = agent_state
    delta /= len(planner.n) * (3 + 3 * len(planner.values))
    for pair, n in enumerate(planner.n):
        if not planner.has_new_visits[pair]:
            continue
        ell = confidence * ETA * log(log(ETA * n) * log(ETA**2 * n) / (delta * log(ETA) ** 2)) / n
        beta = sqrt(confidence * 2 * (1 + 1 / n) * log(sqrt(n + 1) / delta) / n)
        sets.unobserved_upper[pair] = find_interval_end(0.0, 1.0, ell, beta)
        for i in range(planner.successor_counts[pair]):
            sets.lower[i, pair] = find_interval_end(planner.p_hat[i, pair], 0.0, ell, beta)
            sets.upper[i, pair] = find_interval_end(planner.p_hat[i, pair], 1.0, ell, beta)
        if has_atypical_bound and planner.successor_counts[pair] == 1:
            sets.lower[0, pair] = max(sets.lower[0, pair], 0.5 ** (1 / n))
        if not planner.has_known_rewards:
            variance = planning.estimate_reward_variance(planner, pair)
            radius = min(beta / 2, sqrt(2 * variance * ell) + 7 * ell / 3)
            planning.set_reward_radius(planner, pair, radius)


@compile_subroutine
def find_interval_end(p_hat: float, limit: float, ell: float, beta: float) -> float:
    """Return the end of the interval of `p_hat` that is nearer to `limit`, which is 0 or 1."""
    # The Bernstein inequality is a quadratic in p. Its root brackets the sub-Gaussian bound.
    sign = 2 * limit - 1
    center = min(max(p_hat + sign * ell / 3, 0.0), 1.0)
    root = center + ell + sign * sqrt(ell * (ell + 2 * center * (1 - center)))
    inner, outer = p_hat, min(max(root / (1 + 2 * ell), 0.0), 1.0)
    p = outer - (outer - inner) * RADIUS_TOLERANCE / 2
    while abs(outer - inner) > RADIUS_TOLERANCE * abs(outer - p_hat) + 1e-15:
        is_variance = p >= max(p_hat, 0.5) or abs(p - 0.5) < 1e-6
        g = p * (1 - p) if is_variance else (0.5 - p) / log(1 / p - 1)
        inner, outer = (p, outer) if (p - p_hat) ** 2 <= beta**2 * g else (inner, p)
        p = (inner + outer) / 2
    return outer


@compile_subroutine
def compute_q(agent_state: Ucrl3State, kappa_factor: float) -> None:
    """Set `planner.q` to r + the maximum of p·values, over the support that NOSS selects.

    NOSS (Algorithm 2) starts from the successors and the highest-valued state. It adds states in
    descending order of value while the others could contribute over min(κ, that maximum), with
    κ = `kappa_factor`·span·successor count. That condition is monotone, so it is bisected.
    """
    planner, sets = agent_state.planner, agent_state.intervals
    intervals.sort_values(planner, sets)
    state_count, span = len(planner.values), planner.values[planner.sorted_states[0]]
    for pair, reward in enumerate(planner.rewards):
        kappa = kappa_factor * span * planner.successor_counts[pair]
        low, high, end_rank = 1, state_count, 1
        next_value = intervals.maximize_next_value(planner, sets, pair, high)
        while low < high:
            inside = intervals.maximize_next_value(planner, sets, pair, end_rank)
            if inside == next_value:  # a larger support does not change the maximum
                high = end_rank
            elif intervals.assign_mass(
                planner, sets, pair, 1.0, end_rank, state_count, False
            ) > min(kappa, inside):
                low = end_rank + 1
            else:
                high, next_value = end_rank, inside
            end_rank = (low + high) // 2
        planner.q[pair] = reward + next_value


class Ucrl3Parameters(ucrl2.Parameters):
    atypical_bound: bool = False
    """Whether a pair's only successor has the lower bound 2^(−1/n), as in the experiments."""


Parameters = Ucrl3Parameters


def create_agent(parameters: Parameters, rewards: Floats, rng: np.random.Generator) -> Agent:
    planner = planning.create_planner(rewards, parameters.reward_offset, rng)
    agent_state = Ucrl3State(
        planner=planner,
        intervals=intervals.create_intervals(planner),
        delta=parameters.delta,
        confidence=parameters.confidence,
        has_atypical_bound=parameters.atypical_bound,
    )
    return Agent(agent_state, planning.act, planning.observe, plan)


def compute_authors_preset(problem: Problem, overrides: Settings, tuned: Settings) -> Settings:
    published = ucrl2.compute_proof_preset(problem, overrides, tuned)
    return {**published, "atypical_bound": True}


PRESETS = {
    "proof": ucrl2.compute_proof_preset,
    "scaled": ucrl2.compute_proof_preset,
    "authors": compute_authors_preset,
}


def get_warnings(parameters: Parameters, problem: Problem) -> list[str]:
    warnings = problem.get_class_warnings(METADATA)
    if parameters.atypical_bound:
        warnings.append("atypical_bound is outside the theorem of UCRL3; regret can be linear")
    return warnings
