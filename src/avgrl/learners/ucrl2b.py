"""UCRL2B (Fruit, Pirotta and Lazaric 2020): UCRL2 with a Bernstein interval for each p(s′|s, a).

With n = n(s, a), L = ln(6·S·A·n/δ) and the empirical variance σ̂², the radius of each transition
probability and of each unknown reward is

    2·√(σ̂²·L/n) + 6·L/n.
"""

from dataclasses import replace
from math import inf, log, sqrt
from typing import NamedTuple

import numpy as np

from avgrl.arrays import Floats
from avgrl.learners import ucrl2
from avgrl.learners.common import intervals, planning
from avgrl.learners.common.compilation import cold, compile_subroutine
from avgrl.learners.common.protocol import Agent, Problem
from avgrl.validation import PositiveFloat

MIN_CONFIDENCE = 0.25
"""With δ = 1/T, an interval fails with a probability of about T^(−2·confidence) ≤ 1/√T."""
METADATA = replace(
    ucrl2.METADATA,
    title="UCRL2B",
    color="#882255",
    bound_powers={"diameter": 1 / 2, "states": 1, "actions": 1 / 2},
    proof_log_power=0.5,
    default_constants={"confidence": MIN_CONFIDENCE},
    tuning_ranges={"confidence": (MIN_CONFIDENCE, 1)},
)


class Ucrl2bState(NamedTuple):
    planner: planning.Planner
    intervals: intervals.Intervals
    delta: float
    confidence: float
    span: float


@cold
def plan(agent_state: Ucrl2bState, t: int) -> None:
    """Start an episode after step `t`, and compute its policy by extended value iteration."""
    tolerance, span = 1 / sqrt(t + 1), agent_state.span
    planning.plan_episode(
        agent_state, t + 1, update_confidence_sets, intervals.compute_q, tolerance, span
    )


@compile_subroutine
def update_confidence_sets(agent_state: Ucrl2bState, t: int) -> None:
    """Set the intervals of the pairs that the previous episode visited."""
    planner = agent_state.planner
    for pair, n in enumerate(planner.n):
        if planner.has_new_visits[pair]:
            L = agent_state.confidence * log(6 * len(planner.n) * n / agent_state.delta)
            intervals.set_bernstein_radius(
                planner, agent_state.intervals, pair, 4 * L / n, 6 * L / n
            )


class Ucrl2bParameters(ucrl2.Parameters):
    span: PositiveFloat | None = None
    """If set, value iteration truncates the values to this span. The published UCRL2B does not."""


Parameters = Ucrl2bParameters


def create_agent(parameters: Parameters, rewards: Floats, rng: np.random.Generator) -> Agent:
    planner = planning.create_planner(rewards, parameters.reward_offset, rng)
    agent_state = Ucrl2bState(
        planner=planner,
        intervals=intervals.create_intervals(planner),
        delta=parameters.delta,
        confidence=parameters.confidence,
        span=parameters.span or inf,
    )
    return Agent(agent_state, planning.act, planning.observe, plan)


PRESETS = ucrl2.PRESETS


def get_warnings(parameters: Parameters, problem: Problem) -> list[str]:
    return problem.get_class_warnings(METADATA)
