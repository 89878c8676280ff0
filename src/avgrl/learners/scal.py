"""SCAL (Fruit, Pirotta, Lazaric and Ortner 2018): regret O(span·S·√(A·T)), given a bound `span`.

With n = n(s, a), L = ln(2·S·A·t/δ) and the empirical variance σ̂², the radius of each transition
probability and of each unknown reward is

    √(14·σ̂²·L/n) + 49·L / (3·max(n − 1, 1)).

Value iteration truncates the values to `span` above their minimum. That limits the optimism about
unreachable states, so SCAL covers weakly communicating MDPs. A truncated state plays the mixture of
its best and its worst action whose value is the truncated one.
"""

from dataclasses import replace
from math import inf, log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgrl.arrays import Floats
from avgrl.learners import ucrl2
from avgrl.learners.common import intervals, pcg, planning
from avgrl.learners.common.compilation import cold, compile_subroutine, hot
from avgrl.learners.common.protocol import Agent, Preset, Problem, Settings
from avgrl.validation import PositiveFloat

MIN_CONFIDENCE = 0.0715
"""With δ = 1/T, an interval fails with a probability of about T^(−7·confidence) ≤ 1/√T."""
METADATA = replace(
    ucrl2.METADATA,
    title="SCAL",
    color="#CC79A7",
    required_mdp_class="weakly_communicating",
    bound_powers={"bias_span": 1, "states": 1, "actions": 1 / 2},
    default_constants={"confidence": MIN_CONFIDENCE},
    tuning_ranges={"confidence": (MIN_CONFIDENCE, 1)},
    span_parameters={"proof": ("span",), "scaled": ("span",)},
)


class ScalState(NamedTuple):
    planner: planning.Planner
    intervals: intervals.Intervals
    worst_actions: NDArray[np.uint32]
    worst_probabilities: Floats
    """The probability with which a state plays its worst action, and not `planner.policy`."""
    delta: float
    confidence: float
    span: float


@hot
def act(agent_state: ScalState, s: int, uniform_sample: float) -> int:
    """Sample the mixture of `s`, given that `observe` did not sample a pair that has doubled."""
    best, probability = agent_state.planner.policy[s], agent_state.worst_probabilities[s]
    if probability == 0:
        return int(best)
    worst = agent_state.worst_actions[s]
    a, other = (worst, best) if uniform_sample < probability else (best, worst)
    return int(other if planning.has_doubled(agent_state.planner, s, a) else a)


@hot
def observe(agent_state: ScalState, t: int, s: int, a: int, r: float, s_next: int) -> bool:
    """Record a step, and end the episode with the probability that the next pair has doubled."""
    planner, probability = agent_state.planner, agent_state.worst_probabilities[s_next]
    planning.record_step(planner, s, a, r, s_next)
    has_best_doubled = planning.has_doubled(planner, s_next, planner.policy[s_next])
    if probability == 0:
        return has_best_doubled
    if planning.has_doubled(planner, s_next, agent_state.worst_actions[s_next]) == has_best_doubled:
        return has_best_doubled
    return bool((pcg.draw_uniform(planner.rng_state) < probability) != has_best_doubled)


@cold
def plan(agent_state: ScalState, t: int) -> None:
    """Start an episode after step `t`, and compute its policy by truncated value iteration."""
    tolerance, span = 1 / sqrt(t + 1), agent_state.span
    planning.plan_episode(
        agent_state, t + 1, update_confidence_sets, intervals.compute_q, tolerance, span
    )
    select_mixtures(agent_state)


@compile_subroutine
def update_confidence_sets(agent_state: ScalState, t: int) -> None:
    """Set the intervals of the visited pairs, for the episode that starts at step `t`."""
    planner = agent_state.planner
    L = agent_state.confidence * log(2 * len(planner.n) * t / agent_state.delta)
    for pair, n in enumerate(planner.n):
        if n:
            intervals.set_bernstein_radius(
                planner, agent_state.intervals, pair, 14 * L / n, 49 * L / (3 * max(n - 1, 1))
            )


@compile_subroutine
def select_mixtures(agent_state: ScalState) -> None:
    """Set the worst action of each truncated state, and its probability.

    The reward intervals are augmented down to 0. The worst action's value is then at most the
    truncated one, so a mixture exists.
    """
    planner, ceiling = agent_state.planner, inf
    state_count, action_count = planner.visits.shape
    for max_q in planner.max_q:
        ceiling = min(ceiling, max_q + agent_state.span)
    for s in range(state_count):
        max_q, min_q, probability = planner.max_q[s], inf, 0.0
        if max_q > ceiling:
            first_action = int(pcg.draw_uniform(planner.rng_state) * action_count)  # breaks ties
            for offset in range(action_count):
                a = (first_action + offset) % action_count
                pair = s * action_count + a
                q = intervals.minimize_next_value(planner, agent_state.intervals, pair)
                if q < min_q - planning.TIE_TOLERANCE * max_q:
                    min_q, agent_state.worst_actions[s] = q, a
            probability = (max_q - ceiling) / (max_q - min(min_q, ceiling))
        is_mixed = agent_state.worst_actions[s] != planner.policy[s]
        agent_state.worst_probabilities[s] = probability * is_mixed


class ScalParameters(ucrl2.Parameters):
    span: PositiveFloat
    """A bound on the bias span, for rewards in [0, 1]."""


Parameters = ScalParameters


def create_agent(parameters: Parameters, rewards: Floats, rng: np.random.Generator) -> Agent:
    planner = planning.create_planner(rewards, parameters.reward_offset, rng)
    agent_state = ScalState(
        planner=planner,
        intervals=intervals.create_intervals(planner),
        worst_actions=np.zeros(len(rewards), np.uint32),
        worst_probabilities=np.zeros(len(rewards)),
        delta=parameters.delta,
        confidence=parameters.confidence,
        span=parameters.span,
    )
    return Agent(agent_state, act, observe, plan)


def _add_span_bound(preset: Preset) -> Preset:
    """Return a preset that extends `preset` with `span` = max(bias span, 1)."""

    def compute_parameters(problem: Problem, overrides: Settings, tuned: Settings) -> Settings:
        span = overrides.get("span") or max(problem.span, 1.0)
        return {**preset(problem, overrides, tuned), "span": span}

    return compute_parameters


PRESETS = {name: _add_span_bound(preset) for name, preset in ucrl2.PRESETS.items()}


def get_warnings(parameters: Parameters, problem: Problem) -> list[str]:
    return problem.get_class_warnings(METADATA)
