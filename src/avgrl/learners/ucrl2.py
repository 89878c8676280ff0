"""UCRL2 (Jaksch, Ortner and Auer 2010): regret O(diameter·S·√(A·T)) on communicating MDPs.

Each episode follows the optimal policy of the most optimistic MDP in the confidence set

    ‖p(·|s, a) − p̂(·|s, a)‖₁ ≤ √(14·S·ln(2·A·t/δ) / n(s, a)),
    |r(s, a) − r̂(s, a)| ≤ √(3.5·ln(2·S·A·t/δ) / n(s, a)), if the rewards are unknown.
"""

from math import inf, log, sqrt
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from avgrl.arrays import Floats
from avgrl.learners.common import planning
from avgrl.learners.common.compilation import cold, compile_subroutine
from avgrl.learners.common.planning import act, observe
from avgrl.learners.common.protocol import Agent, BaseParameters, LearnerMetadata, Problem, Settings
from avgrl.validation import PositiveFloat

MIN_CONFIDENCE = 0.0357
"""With δ = 1/T, a confidence set fails with a probability of about T^(−14·confidence) ≤ 1/√T."""
METADATA = LearnerMetadata(
    title="UCRL2",
    is_model_based=True,
    color="#999933",
    required_mdp_class="communicating",
    bound_powers={"diameter": 1, "states": 1, "actions": 1 / 2},
    log_power=0.5,
    size_limit=planning.SIZE_LIMIT,
    default_constants={"confidence": MIN_CONFIDENCE},
    tuning_ranges={"confidence": (MIN_CONFIDENCE, 1)},
)


class Ucrl2State(NamedTuple):
    planner: planning.Planner
    radii: Floats
    """The L1 radius of each pair."""
    delta: float
    confidence: float


@cold
def plan(agent_state: Ucrl2State, t: int) -> None:
    """Start an episode after step `t`, and compute its policy by extended value iteration."""
    planning.plan_episode(
        agent_state, t + 1, update_confidence_sets, compute_q, 1 / sqrt(t + 1), inf
    )


@compile_subroutine
def update_confidence_sets(agent_state: Ucrl2State, t: int) -> None:
    """Set the radii of the visited pairs, for the episode that starts at step `t`."""
    planner, radii, delta, confidence = agent_state
    S, A = planner.visits.shape
    kernel_term = 14 * S * confidence * log(2 * A * t / delta)
    reward_term = 3.5 * confidence * log(2 * S * A * t / delta)
    for pair, n in enumerate(planner.n):
        if n:
            radii[pair] = sqrt(kernel_term / n)
            if not planner.has_known_rewards:
                planning.set_reward_radius(planner, pair, sqrt(reward_term / n))


@compile_subroutine
def compute_q(agent_state: Ucrl2State) -> None:
    """Set `planner.q` to r + p·values, where p is the optimistic kernel.

    p moves a mass of half the radius from the lowest-valued successors to the highest-valued state.
    """
    planner, radii = agent_state.planner, agent_state.radii
    planning.sort_by_value(planner)
    max_value = planner.values[planner.sorted_states[0]]
    for pair, reward in enumerate(planner.rewards):
        moved_mass = min(radii[pair] / 2, 1.0)
        q, remaining_mass = reward + moved_mass * max_value, 1 - moved_mass
        for j in range(planner.successor_counts[pair]):
            i = planner.successor_order[j, pair]
            mass = min(planner.p_hat[i, pair], remaining_mass)
            q += mass * planner.values[planner.successors[i, pair]]
            remaining_mass -= mass
        planner.q[pair] = q


class Ucrl2Parameters(BaseParameters):
    delta: Annotated[float, Field(gt=0, le=1)]
    confidence: PositiveFloat
    """The coefficient of the logarithm in each radius. The published value is 1."""


Parameters = Ucrl2Parameters


def create_agent(parameters: Parameters, rewards: Floats, rng: np.random.Generator) -> Agent:
    planner = planning.create_planner(rewards, parameters.reward_offset, rng)
    radii = np.full(rewards.size, 2.0)
    agent_state = Ucrl2State(planner, radii, parameters.delta, parameters.confidence)
    return Agent(agent_state, act, observe, plan)


def compute_proof_preset(problem: Problem, overrides: Settings, tuned: Settings) -> Settings:
    return {"delta": 0.05, "confidence": 1.0}


def compute_scaled_preset(problem: Problem, overrides: Settings, tuned: Settings) -> Settings:
    return {"delta": 1 / problem.horizon, "confidence": tuned["confidence"]}


PRESETS = {"proof": compute_proof_preset, "scaled": compute_scaled_preset}


def get_warnings(parameters: Parameters, problem: Problem) -> list[str]:
    return problem.get_class_warnings(METADATA)
