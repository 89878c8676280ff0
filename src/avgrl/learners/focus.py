"""FOCUS (Zamir, Zurek and Chen 2026): regret Õ(√(span·S·A·T) + span·S²·A), given a bound `span`.

Whenever a count n = n(s, a) reaches a power of two, it solves

    Q(s, a) = r(s, a) + γ·p̂·V + γ·max(4·√(Var_p̂(V)·U/n), 32·H·U/n),
    V(s) = min(max_a Q(s, a), min_s′ max_a Q(s′, a) + H),

with γ = 1 − 1/T, H = max(2·span, 1) and U = ln(9·S²·A·T/δ), and then acts greedily on Q. An
unvisited pair has n = 1 and a uniform p̂.
"""

from dataclasses import replace
from math import log, sqrt
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from avgrl.arrays import Floats
from avgrl.learners import ucrl2
from avgrl.learners.common import planning
from avgrl.learners.common.compilation import cold, compile_subroutine, hot
from avgrl.learners.common.protocol import Agent, Problem, Settings
from avgrl.validation import PositiveInt

METADATA = replace(
    ucrl2.METADATA,
    title="FOCUS",
    color="#44AA99",
    required_mdp_class="weakly_communicating",
    bound_powers={"bias_span": 1 / 2, "states": 1 / 2, "actions": 1 / 2},
    default_constants={},
    has_published_default=True,
    # The bonus fails with a probability of about T^(−8·confidence) ≤ 1/√T.
    tuning_ranges={"confidence": (1 / 16, 1)},
    span_parameters={"proof": ("span",), "scaled": ("span",)},
)


class FocusState(NamedTuple):
    planner: planning.Planner
    gamma: float
    H: float
    U: float


@hot
def observe(agent_state: FocusState, t: int, s: int, a: int, r: float, s_next: int) -> bool:
    planning.record_step(agent_state.planner, s, a, r, s_next)
    n = agent_state.planner.visits[s, a]
    return bool(n & (n - 1) == 0)


@cold
def plan(agent_state: FocusState, t: int) -> None:
    """Start an episode after step `t`, and solve for Q up to a constant.

    The tolerance 1/`t` gives the paper's accuracy, 1/(`t`·(1 − γ)).
    """
    planning.plan_episode(agent_state, t + 1, update_rewards, compute_q, 1 / t, agent_state.H)


@compile_subroutine
def compute_bonus(variance: float, value_range: float, U: float, n: float) -> float:
    """Return the bonus of a mean of `n` samples with `variance`, whose range is `value_range`."""
    return max(4 * sqrt(variance * U / n), 32 * value_range * U / n)


@compile_subroutine
def compute_q(agent_state: FocusState) -> None:
    """Set `planner.q` to the optimistic Bellman operator of the clipped values."""
    planner, gamma, H, U = agent_state
    V, uniform_mean, uniform_variance = planner.values, 0.0, 0.0
    for value in V:
        uniform_mean += value / len(V)
    for value in V:
        uniform_variance += (value - uniform_mean) ** 2 / len(V)
    for pair, n in enumerate(planner.n):
        mean, variance = (0.0, 0.0) if n else (uniform_mean, uniform_variance)
        for i in range(planner.successor_counts[pair]):
            mean += planner.p_hat[i, pair] * V[planner.successors[i, pair]]
        for i in range(planner.successor_counts[pair]):
            variance += planner.p_hat[i, pair] * (V[planner.successors[i, pair]] - mean) ** 2
        bonus = compute_bonus(variance, H, U, max(n, 1.0))
        planner.q[pair] = planner.rewards[pair] + gamma * (mean + bonus)


@compile_subroutine
def update_rewards(agent_state: FocusState, t: int) -> None:
    """Give each unknown reward the bonus of a value with the range 1. The paper knows r."""
    planner, U = agent_state.planner, agent_state.U
    for pair, n in enumerate(planner.n):
        if planner.has_new_visits[pair] and not planner.has_known_rewards:
            variance = planning.estimate_reward_variance(planner, pair)
            planning.set_reward_radius(planner, pair, compute_bonus(variance, 1.0, U, n))


class FocusParameters(ucrl2.Parameters):
    span: Annotated[float, Field(ge=0, le=1e150)]
    """A bound on the bias span, for rewards in [0, 1]."""
    T: PositiveInt
    """The horizon, which determines γ and U."""


Parameters = FocusParameters


def create_agent(parameters: Parameters, rewards: Floats, rng: np.random.Generator) -> Agent:
    (S, A), T = rewards.shape, parameters.T
    agent_state = FocusState(
        planner=planning.create_planner(rewards, parameters.reward_offset, rng),
        gamma=1 - 1 / T,
        H=max(2 * parameters.span, 1.0),
        U=parameters.confidence * log(9 * S**2 * A * T / parameters.delta),
    )
    return Agent(agent_state, planning.act, observe, plan)


def compute_proof_preset(problem: Problem, overrides: Settings, tuned: Settings) -> Settings:
    published = ucrl2.compute_proof_preset(problem, overrides, tuned)
    return {**published, "span": overrides.get("span", problem.span), "T": problem.horizon}


PRESETS = dict.fromkeys(("proof", "scaled"), compute_proof_preset)


def get_warnings(parameters: Parameters, problem: Problem) -> list[str]:
    return problem.get_class_warnings(METADATA)
