"""Politex (Abbasi-Yadkori et al. 2019), in the tabular variant of Wei et al.'s code.

Each round has two phases of equal length. The first follows π, and estimates its gain Ĵ and
values V. The second also takes each action once in each state, and estimates Q̂. Then

    π ∝ π·exp(η·Q̂).

The original Politex estimates Q̂ by least-squares policy evaluation (LSPE).
"""

from fractions import Fraction
from math import ceil, exp, sqrt
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from avgrl.arrays import Floats, Ints
from avgrl.learners.common import chain_evaluation
from avgrl.learners.common.action_selection import sample_action
from avgrl.learners.common.compilation import cold, hot
from avgrl.learners.common.protocol import (
    Agent,
    BaseParameters,
    LearnerMetadata,
    Problem,
    Settings,
    SizeLimit,
)
from avgrl.validation import PositiveInt

METADATA = LearnerMetadata(
    title="Politex (authors' variant)",
    is_model_based=False,
    color="#E69F00",
    required_mdp_class="ergodic",
    exponent=Fraction(3, 4),
    size_limit=SizeLimit("S", lambda S, A: S, 2000),  # V may need a dense S × S elimination
    tuning_ranges={"tuned.eta": (0.3, 3000), "tuned.phase": (0.03, 30)},
    default_constants={"phase": 1.79, "eta": 82.2},
)
RIDGE = 0.05
MAX_EXPONENT = 100.0
EVALUATION_PHASE = 0


class PolitexState(NamedTuple):
    policy: Floats
    log_weights: Floats
    transitions: chain_evaluation.TransitionCounts
    """The first phase's counts n(s, s′)."""
    reward_sums: Floats
    """The first phase's total reward in each state."""
    values_minus_gain: Floats
    """V(s′) − Ĵ."""
    q_sums: Floats
    q_counts: Floats
    forced_action: Ints
    """The next action that each state must take for exploration, or A if there is none."""
    phase_index: Ints
    first_forced_action: int
    """0, or A to force no action."""
    phase_length: int
    eta: float


@hot
def act(agent_state: PolitexState, s: int, uniform_sample: float) -> int:
    if agent_state.forced_action[s] < agent_state.policy.shape[1]:
        return int(agent_state.forced_action[s])
    return sample_action(agent_state.policy, s, uniform_sample)


@hot
def observe(agent_state: PolitexState, t: int, s: int, a: int, r: float, s_next: int) -> bool:
    if agent_state.phase_index[0] % 2 == EVALUATION_PHASE:
        chain_evaluation.add_transition(agent_state.transitions, s, s_next)
        agent_state.reward_sums[s] += r
    else:
        agent_state.q_sums[s, a] += r + agent_state.values_minus_gain[s_next]
        agent_state.q_counts[s, a] += 1
        if agent_state.forced_action[s] == a:
            agent_state.forced_action[s] += 1
    return bool(t == (agent_state.phase_index[0] + 1) * agent_state.phase_length)


@cold
def plan(agent_state: PolitexState, t: int) -> None:
    if agent_state.phase_index[0] % 2 == EVALUATION_PHASE:
        _evaluate_policy(agent_state)
    else:
        _improve_policy(agent_state)
    agent_state.phase_index[0] += 1


@cold
def _evaluate_policy(agent_state: PolitexState) -> None:
    """Compute Ĵ and V = (diag(n(s)) − n(s, s′) + `RIDGE`·I)⁻¹ · Σ_a n(s, a)·(r(s, a) − Ĵ)."""
    values, reward_sums, gain = agent_state.values_minus_gain, agent_state.reward_sums, 0.0
    for s in range(len(values)):
        gain += reward_sums[s] / agent_state.phase_length
    chain_evaluation.solve_and_reset(agent_state.transitions, reward_sums, gain, RIDGE, values)
    for s in range(len(values)):
        values[s] -= gain
        reward_sums[s], agent_state.forced_action[s] = 0.0, agent_state.first_forced_action


@cold
def _improve_policy(agent_state: PolitexState) -> None:
    """Set π ∝ π·exp(η·Q̂), with the exponent clipped to ±`MAX_EXPONENT`."""
    policy, log_weights = agent_state.policy, agent_state.log_weights
    state_count, action_count = policy.shape
    for s in range(state_count):
        max_log_weight, total = -np.inf, 0.0
        for a in range(action_count):
            q = agent_state.q_sums[s, a] / max(agent_state.q_counts[s, a], 1.0)
            log_weights[s, a] += min(max(agent_state.eta * q, -MAX_EXPONENT), MAX_EXPONENT)
            max_log_weight = max(max_log_weight, log_weights[s, a])
            agent_state.q_sums[s, a] = agent_state.q_counts[s, a] = 0
        for a in range(action_count):
            policy[s, a] = exp(log_weights[s, a] - max_log_weight)
            total += policy[s, a]
        for a in range(action_count):
            policy[s, a] /= total
        agent_state.forced_action[s] = action_count


class PolitexParameters(BaseParameters):
    phase: PositiveInt
    """The number of steps in each phase."""
    eta: Annotated[float, Field(ge=0)]
    force_actions: bool = True
    """Whether phase two takes each action once in each state. An action not taken has Q̂ = 0."""


Parameters = PolitexParameters


def create_agent(parameters: Parameters, rewards: Floats, rng: np.random.Generator) -> Agent:
    state_count, action_count = rewards.shape
    agent_state = PolitexState(
        policy=np.full(rewards.shape, 1 / action_count),
        log_weights=np.zeros(rewards.shape),
        transitions=chain_evaluation.create_transition_counts(state_count, parameters.phase),
        reward_sums=np.zeros(state_count),
        values_minus_gain=np.zeros(state_count),
        q_sums=np.zeros(rewards.shape),
        q_counts=np.zeros(rewards.shape),
        forced_action=np.full(state_count, action_count),
        phase_index=np.zeros(1, np.int64),
        first_forced_action=0 if parameters.force_actions else action_count,
        phase_length=parameters.phase,
        eta=parameters.eta,
    )
    return Agent(agent_state, act, observe, plan)


def compute_scaled_preset(problem: Problem, overrides: Settings, tuned: Settings) -> Settings:
    T = problem.horizon
    return {"phase": ceil(tuned["phase"] * sqrt(T)), "eta": tuned["eta"] * T**-0.25}


def compute_authors_preset(problem: Problem, overrides: Settings, tuned: Settings) -> Settings:
    phase = 1000 if problem.is_authors_random_mdp else 3000
    return {"phase": phase, "eta": 0.2, "reward_offset": -1.0}


PRESETS = {"scaled": compute_scaled_preset, "authors": compute_authors_preset}


def get_warnings(parameters: Parameters, problem: Problem) -> list[str]:
    if 2 * parameters.phase > problem.horizon:
        return [f"phase = {parameters.phase:,} exceeds half the horizon, so π stays uniform"]
    return []
