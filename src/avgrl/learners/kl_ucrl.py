"""KL-UCRL (Filippi, Cappé and Garivier 2010): UCRL2 with a Kullback-Leibler confidence set.

With n = n(s, a), B = ln(2e·S²·A·ln t/δ) and x = B + 1/ln t, the confidence set is

    KL(p̂(·|s, a) ‖ p(·|s, a)) ≤ S·(B + (1 + 1/x)·ln x) / n,
    |r(s, a) − r̂(s, a)| ≤ √(ln(4·S·A·ln t/δ) / (1.99·n)), if the rewards are unknown.

Talebi and Maillard (2018) bound its regret on ergodic MDPs by Õ((√(S·Σ V(s, a)) + diameter)·√T),
where V(s, a) ≤ span² is the variance of the next state's bias.
"""

from dataclasses import replace
from math import e, exp, inf, log, sqrt
from typing import NamedTuple

import numpy as np

from avgrl.arrays import Floats
from avgrl.learners import ucrl2
from avgrl.learners.common import planning
from avgrl.learners.common.compilation import cold, compile_subroutine
from avgrl.learners.common.protocol import Agent, Problem

METADATA = replace(
    ucrl2.METADATA,
    title="KL-UCRL",
    color="#117733",
    bound_powers={"bias_span": 1, "states": 1, "actions": 1 / 2},
    log_power=0.0,
    proof_log_power=0.5,
    default_constants={},
    has_published_default=True,
    tuning_ranges={"confidence": (0.5, 1)},
)
MIN_LOG_OFFSET, MAX_LOG_OFFSET = -28.0, 40.0
"""The limits of ln(ν − max value), for the Lagrange multiplier ν."""
LOG_OFFSET_TOLERANCE = 1e-4
"""The error of a maximum is quadratic in this."""


class KlUcrlState(NamedTuple):
    planner: planning.Planner
    radii: Floats
    """The bound on the KL divergence of each pair."""
    log_offsets: Floats
    """Each pair's last ln(ν − max value), from which the next search starts."""
    delta: float
    confidence: float


@cold
def plan(agent_state: KlUcrlState, t: int) -> None:
    """Start an episode after step `t`, and compute its policy by extended value iteration."""
    planning.plan_episode(
        agent_state, t + 1, update_confidence_sets, compute_q, 1 / sqrt(t + 1), inf
    )


@compile_subroutine
def update_confidence_sets(agent_state: KlUcrlState, t: int) -> None:
    """Set the radii of the visited pairs, for the episode that starts at step `t` ≥ 2."""
    planner, radii, _, delta, confidence = agent_state
    S, A = planner.visits.shape
    B = log(2 * e * S**2 * A * log(t) / delta)
    x = B + 1 / log(t)
    kernel_term = confidence * S * (B + (1 + 1 / x) * log(x))
    reward_term = confidence * log(4 * S * A * log(t) / delta) / 1.99
    for pair, n in enumerate(planner.n):
        if n:
            radii[pair] = kernel_term / n
            if not planner.has_known_rewards:
                planning.set_reward_radius(planner, pair, sqrt(reward_term / n))


@compile_subroutine
def compute_q(agent_state: KlUcrlState) -> None:
    """Set `planner.q` to r + the maximum of p·values over the confidence set."""
    planner, max_value = agent_state.planner, 0.0
    for value in planner.values:
        max_value = max(max_value, value)
    for pair, reward in enumerate(planner.rewards):
        is_visited = planner.n[pair] > 0
        next_value = maximize_next_value(agent_state, pair, max_value) if is_visited else max_value
        planner.q[pair] = reward + next_value


@compile_subroutine
def maximize_next_value(agent_state: KlUcrlState, pair: int, max_value: float) -> float:
    """Return the maximum of p·V over KL(p̂‖p) ≤ ε, for the visited `pair` and the values V.

    By duality, it is the minimum of ν − exp(Σ p̂·ln(ν − V) − ε) over ν ≥ `max_value`. That is at
    the root of f(ν) = Σ p̂·ln(ν − V) + ln Σ p̂/(ν − V) − ε, which decreases, or else at
    `max_value`. Newton's method finds it, with bisection when a step leaves the bracket.
    """
    planner, radius = agent_state.planner, agent_state.radii[pair]
    low, high, log_offset = MIN_LOG_OFFSET - 1, MAX_LOG_OFFSET, agent_state.log_offsets[pair]
    while True:
        offset, mean_log, mean_inverse, mean_square = exp(log_offset), 0.0, 0.0, 0.0
        for i in range(planner.successor_counts[pair]):
            p = planner.p_hat[i, pair]
            distance = offset + (max_value - planner.values[planner.successors[i, pair]])
            mean_log += p * log(distance)
            mean_inverse += p / distance
            mean_square += p / distance**2
        f = mean_log + log(mean_inverse) - radius
        low, high = (log_offset, high) if f > 0 else (low, log_offset)
        slope = min(offset * (mean_inverse - mean_square / mean_inverse), -1e-300)
        candidate = max(log_offset - f / slope, MIN_LOG_OFFSET)
        if not min(abs(candidate - log_offset), high - low) >= LOG_OFFSET_TOLERANCE:
            agent_state.log_offsets[pair] = log_offset
            return max_value + min(offset - exp(mean_log - radius), 0.0)
        is_in_bracket = low < candidate < high
        log_offset = candidate if is_in_bracket else max((low + high) / 2, MIN_LOG_OFFSET)


Parameters = ucrl2.Parameters


def create_agent(parameters: Parameters, rewards: Floats, rng: np.random.Generator) -> Agent:
    agent_state = KlUcrlState(
        planner=planning.create_planner(rewards, parameters.reward_offset, rng),
        radii=np.full(rewards.size, inf),
        log_offsets=np.full(rewards.size, MIN_LOG_OFFSET),
        delta=parameters.delta,
        confidence=parameters.confidence,
    )
    return Agent(agent_state, planning.act, planning.observe, plan)


PRESETS = dict.fromkeys(("proof", "scaled"), ucrl2.compute_proof_preset)


def get_warnings(parameters: Parameters, problem: Problem) -> list[str]:
    return problem.get_class_warnings(METADATA)
