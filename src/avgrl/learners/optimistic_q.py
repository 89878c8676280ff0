"""Optimistic Q-learning: regret Õ(span·(S·A·T²)^(1/3)) on weakly communicating MDPs.

τ counts the visits to (s, a), including the current one. There are five schedules:

- `fixed` is the paper's Algorithm 1, with an effective horizon H.
- `fixed_doubling` restarts Algorithm 1 whenever t doubles, so that it need not know T.
- `anytime` is the slide's rule, with a discount γ_t that grows with t.
- `rescaled` is `anytime` with all of Q scaled by 1/(1 − γ_t), including unvisited entries.
- `doubling` is `anytime` with γ constant in each epoch, and a restart whenever t doubles.
"""

from fractions import Fraction
from math import inf, isclose, log, sqrt
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from avgrl.arrays import Floats
from avgrl.learners.common import q_presets
from avgrl.learners.common.action_selection import (
    ArgmaxTable,
    create_argmax_table,
    set_value,
    set_value_branch_free,
)
from avgrl.learners.common.compilation import cold, hot
from avgrl.learners.common.protocol import Agent, LearnerMetadata, Problem, SpanParameters
from avgrl.learners.common.solvers import (
    InverseCubeRootCache,
    create_root_cache,
    get_inverse_cube_root,
)
from avgrl.storage import round_significant

METADATA = LearnerMetadata(
    title="Optimistic Q-learning",
    is_model_based=False,
    color="#0072B2",
    exponent=Fraction(2, 3),
    bound_powers={"bias_span": 1, "states": 1 / 3, "actions": 1 / 3},
    log_power=1 / 3,
    log_power_overrides=(
        ("preset", "talk", 0),
        ("schedule", "anytime", 0),
        ("schedule", "rescaled", 0),
        ("schedule", "doubling", 0),
        ("C", None, 0),
    ),
    default_constants={"C": 1.0, "H": 1.0},
    fixed_constants=(
        ("talk", {}, {"C": 0.172}),
        ("talk", {"schedule": "fixed"}, {"C": 0.172, "H": 1.51}),
        ("scaled", {"schedule": "fixed_doubling"}, {"C": 0.0917}),
        ("scaled", {"schedule": "anytime"}, {"C": 0.297}),
        ("scaled", {"schedule": "rescaled"}, {"C": 1.02}),
        ("scaled", {"schedule": "doubling"}, {"C": 0.05}),
    ),
    tuning_ranges={"tuned.C": (0.025, 0.5), "tuned.H": (0.5, 10)},
    span_parameters={"proof": ("C", "H"), "scaled": ("C", "H"), "talk": ("C",)},
)
PRESETS = {
    "proof": q_presets.compute_proof_preset,
    "scaled": q_presets.compute_scaled_preset,
    "talk": q_presets.compute_talk_preset,
    "authors": q_presets.compute_authors_preset,
}


class FixedQState(NamedTuple):
    Q: Floats
    Q_hat: ArgmaxTable
    visits: Floats
    next_update: Floats
    """At [s, a], the step size α_τ and the bonus b_τ of the pair's next visit.

    Computing them one visit ahead means that the choice of an action never waits for a division.
    """
    C: float
    H: float
    gamma: float
    branch_free_bonus: float
    """Above this bonus, the greedy action changes too often to predict. It affects only speed."""


@hot
def act_fixed(agent_state: FixedQState, s: int, uniform_sample: float) -> int:
    return int(agent_state.Q_hat.argmax[s])


@hot
def observe_fixed(agent_state: FixedQState, t: int, s: int, a: int, r: float, s_next: int) -> bool:
    update_fixed(agent_state, agent_state.C, agent_state.H, agent_state.gamma, s, a, r, s_next)
    return False


@hot
def update_fixed(
    agent_state: FixedQState,
    C: float,
    H: float,
    gamma: float,
    s: int,
    a: int,
    r: float,
    s_next: int,
) -> None:
    """Apply the update of the paper's Algorithm 1 to the transition (`s`, `a`, `r`, `s_next`)."""
    Q, Q_hat, V_hat = agent_state.Q, agent_state.Q_hat.values, agent_state.Q_hat.max_value
    alpha, bonus = agent_state.next_update[s, a, 0], agent_state.next_update[s, a, 1]
    set_visit_count(agent_state, C, H, s, a, agent_state.visits[s, a] + 1)
    Q[s, a] = (1 - alpha) * Q[s, a] + alpha * (r + gamma * V_hat[s_next] + bonus)
    if bonus > agent_state.branch_free_bonus:
        set_value_branch_free(agent_state.Q_hat, s, a, min(Q_hat[s, a], Q[s, a]))
    else:
        set_value(agent_state.Q_hat, s, a, min(Q_hat[s, a], Q[s, a]))


@hot
def set_visit_count(
    agent_state: FixedQState, C: float, H: float, s: int, a: int, visit_count: float
) -> None:
    """Set the `visit_count` of (`s`, `a`), and α_τ and b_τ for its next visit τ."""
    agent_state.visits[s, a], tau = visit_count, visit_count + 1
    agent_state.next_update[s, a, 0] = (H + 1) / (H + tau)
    agent_state.next_update[s, a, 1] = C * sqrt(H / tau)


class FixedDoublingQState(NamedTuple):
    epoch: FixedQState
    """The tables of the current epoch. Its C, H and γ are unused."""
    constants: Floats
    """C, H and γ of the current epoch."""
    constants_by_epoch: Floats
    """At [k], C, H and γ for an epoch of 2^k steps."""


@hot
def act_fixed_doubling(agent_state: FixedDoublingQState, s: int, uniform_sample: float) -> int:
    return act_fixed(agent_state.epoch, s, uniform_sample)


@hot
def observe_fixed_doubling(
    agent_state: FixedDoublingQState, t: int, s: int, a: int, r: float, s_next: int
) -> bool:
    C, H, gamma = agent_state.constants[0], agent_state.constants[1], agent_state.constants[2]
    update_fixed(agent_state.epoch, C, H, gamma, s, a, r, s_next)
    return t & (t - 1) == 0  # t is a power of two


@cold
def restart_fixed_epoch(agent_state: FixedDoublingQState, t: int) -> None:
    """Restart Algorithm 1 after step `t`, with the constants for a horizon of `t` steps."""
    epoch, constants = agent_state.epoch, agent_state.constants
    for i in range(len(constants)):
        constants[i] = agent_state.constants_by_epoch[round(np.log2(t)), i]
    C, H = constants[0], constants[1]
    for s, a in np.ndindex(epoch.visits.shape):
        epoch.Q[s, a] = H
        set_value(epoch.Q_hat, s, a, H)
        set_visit_count(epoch, C, H, s, a, 0.0)


class AnytimeQState(NamedTuple):
    Q: ArgmaxTable
    visits: Floats
    root_cache: InverseCubeRootCache
    """1 − γ_t = min(1, (t/SA)^(−1/3))."""
    C: float


@hot
def act_anytime(agent_state: AnytimeQState, s: int, uniform_sample: float) -> int:
    return int(agent_state.Q.argmax[s])


@hot
def observe_anytime(
    agent_state: AnytimeQState, t: int, s: int, a: int, r: float, s_next: int
) -> bool:
    one_minus_gamma = get_inverse_cube_root(agent_state.root_cache, t)
    update_q(agent_state, one_minus_gamma, s, a, r, s_next)
    return False


@hot
def update_q(
    agent_state: AnytimeQState, one_minus_gamma: float, s: int, a: int, r: float, s_next: int
) -> None:
    """Apply the slide's update to Q(`s`, `a`), with the discount 1 − `one_minus_gamma`."""
    Q, V, visits = agent_state.Q.values, agent_state.Q.max_value, agent_state.visits
    C, gamma = agent_state.C, 1 - one_minus_gamma
    visits[s, a] = tau = visits[s, a] + 1
    alpha = 1 / (1 + tau * one_minus_gamma)
    bonus = C / sqrt(tau * one_minus_gamma)
    set_value(agent_state.Q, s, a, Q[s, a] + alpha * (r + gamma * V[s_next] - Q[s, a] + bonus))


@hot
def observe_rescaled(
    agent_state: AnytimeQState, t: int, s: int, a: int, r: float, s_next: int
) -> bool:
    """Apply the slide's update to q = (1 − γ_`t`)·Q, which rescales all of Q in O(1)."""
    q, v, visits = agent_state.Q.values, agent_state.Q.max_value, agent_state.visits
    visits[s, a] = tau = visits[s, a] + 1
    one_minus_gamma = get_inverse_cube_root(agent_state.root_cache, t)
    alpha = 1 / (1 + tau * one_minus_gamma)
    bonus = agent_state.C / sqrt(tau * one_minus_gamma)
    target = one_minus_gamma * (r + bonus) + (1 - one_minus_gamma) * v[s_next]
    set_value(agent_state.Q, s, a, q[s, a] + alpha * (target - q[s, a]))
    return False


class DoublingQState(NamedTuple):
    epoch: AnytimeQState
    one_minus_gamma: Floats
    """1 − γ of the current epoch, as an array of length 1."""


@hot
def act_doubling(agent_state: DoublingQState, s: int, uniform_sample: float) -> int:
    return act_anytime(agent_state.epoch, s, uniform_sample)


@hot
def observe_doubling(
    agent_state: DoublingQState, t: int, s: int, a: int, r: float, s_next: int
) -> bool:
    update_q(agent_state.epoch, agent_state.one_minus_gamma[0], s, a, r, s_next)
    return t & (t - 1) == 0  # t is a power of two


@cold
def restart_epoch(agent_state: DoublingQState, t: int) -> None:
    """Reset Q and the visit counts, and use the slide's γ_`t` for the next `t` steps."""
    epoch = agent_state.epoch
    agent_state.one_minus_gamma[0] = get_inverse_cube_root(epoch.root_cache, t)
    for s, a in np.ndindex(epoch.visits.shape):
        epoch.visits[s, a] = 0
        set_value(epoch.Q, s, a, 0.0)


class OptimisticQParameters(SpanParameters):
    schedule: Literal["fixed", "fixed_doubling", "anytime", "rescaled", "doubling"]
    """How the discount depends on the step. `fixed` is the paper's Algorithm 1."""
    C: Annotated[float, Field(ge=0)]
    """The bonus is C·√(H/τ). With `fixed_doubling`, an epoch of T steps has C·√ln(2T/δ) for C."""
    H: Annotated[float, Field(gt=1, le=1e12)] | None = None
    """With `fixed`, the effective horizon 1/(1 − γ)."""
    gamma: Annotated[float, Field(gt=0, lt=1)] | None = None
    """With `fixed`, the discount γ. Setting it determines H, unless H is set too."""
    H_power: Annotated[float, Field(ge=0, le=1)] | None = None
    """With `fixed_doubling`, the power of an epoch's length in H, if not the proof's 1/3."""

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if self.schedule != "fixed" and (self.H or self.gamma):
            entry = f"H={self.H:g}" if self.H else f"gamma={self.gamma:g}"
            raise ValueError(
                f"{entry}: H and gamma apply only with schedule=fixed, not schedule={self.schedule}"
            )
        if self.schedule != "fixed_doubling" and self.H_power is not None:
            raise ValueError(
                f"H_power={self.H_power:g}: H_power applies only with schedule=fixed_doubling, "
                f"not schedule={self.schedule}"
            )
        if self.schedule == "fixed_doubling" and self.span is None:
            raise ValueError(
                "schedule=fixed_doubling needs the parameter span ≥ 0, got span=None: "
                "only the presets proof, scaled and talk set it"
            )
        return self


Parameters = OptimisticQParameters


def create_agent(parameters: Parameters, rewards: Floats, rng: np.random.Generator) -> Agent:
    (S, A), C, H, gamma = rewards.shape, parameters.C, parameters.H, parameters.gamma
    if H is not None and gamma is not None:
        return Agent(_create_fixed_state(S, A, C, H, gamma), act_fixed, observe_fixed)
    if parameters.schedule == "fixed_doubling":
        by_epoch = _compute_epoch_constants(parameters, S * A)
        first = _create_fixed_state(S, A, *by_epoch[0])
        state = FixedDoublingQState(first, np.array(by_epoch[0]), np.array(by_epoch))
        return Agent(state, act_fixed_doubling, observe_fixed_doubling, restart_fixed_epoch)
    anytime_state = AnytimeQState(
        create_argmax_table(S, A, 0.0), np.zeros((S, A)), create_root_cache(S * A), C
    )
    if parameters.schedule == "doubling":
        doubling_state = DoublingQState(anytime_state, np.ones(1))
        return Agent(doubling_state, act_doubling, observe_doubling, restart_epoch)
    observe = observe_anytime if parameters.schedule == "anytime" else observe_rescaled
    return Agent(anytime_state, act_anytime, observe)


def _create_fixed_state(S: int, A: int, C: float, H: float, gamma: float) -> FixedQState:
    Q, Q_hat = np.full((S, A), H), create_argmax_table(S, A, H)
    first_update = np.tile([1.0, C * sqrt(H)], (S, A, 1))  # α₁ and b₁
    # With few states, most steps would wait for the previous step's branch-free argmax.
    branch_free_bonus = 0.1 if A == 2 and S > 4 else inf
    return FixedQState(Q, Q_hat, np.zeros((S, A)), first_update, C, H, gamma, branch_free_bonus)


def _compute_epoch_constants(parameters: Parameters, pair_count: int) -> list[list[float]]:
    """Return [C·√ln(2T/δ), H, γ], with the proof's H, for each T = 2^k that int64 holds."""
    rows = []
    for T in (2**k for k in range(63)):
        H = q_presets.compute_proof_horizon(T, pair_count, parameters.span or 0.0)
        if parameters.H_power is not None:
            H = max(H * (T / pair_count) ** (parameters.H_power - 1 / 3), 2.0)
        constants = parameters.C * sqrt(log(2 * T / q_presets.FAILURE_PROBABILITY)), H, 1 - 1 / H
        rows.append([round_significant(value) for value in constants])
    return rows


def get_warnings(parameters: Parameters, problem: Problem) -> list[str]:
    warnings = problem.get_class_warnings(METADATA)
    schedule, H, gamma = parameters.schedule, parameters.H, parameters.gamma
    if schedule not in ("fixed", "fixed_doubling"):
        origin = "the slide's rule" if schedule == "anytime" else "a variant of the slide's rule"
        warnings.append(
            f"schedule={schedule} is {origin}, not the paper's Algorithm 1, and has no proof"
        )
    if H and gamma and not _is_consistent(H, gamma):
        warnings.append(
            f"H = {H:g} and gamma = {gamma:g} are inconsistent with H = 1/(1 − gamma): "
            "set only one of them"
        )
    return warnings


def _is_consistent(H: float, gamma: float) -> bool:
    """Return whether `H` is 1/(1 − `gamma`), as in the paper, or 1 less (the authors' code)."""
    return any(isclose(1 - gamma, 1 / h, rel_tol=1e-3, abs_tol=1e-10) for h in (H, H + 1))
