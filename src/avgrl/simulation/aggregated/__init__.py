"""Simulates MDP-OOMD by aggregating episodes, at a cost that is logarithmic in the horizon.

A run samples the sequence of policies. Its visit counts, and so its regret, are their expectations
given that sequence. docs/aggregated.md has the method, its conditions and its validation.
"""

from functools import cached_property
from math import sqrt
from typing import Any, override

import numpy as np

from avgrl.arrays import Floats, Ints
from avgrl.errors import InputError
from avgrl.learners.common.protocol import Agent, Learner, Problem
from avgrl.parallel import ProgressCallback, ignore_progress
from avgrl.simulation.aggregated import chain, kernel
from avgrl.simulation.learner_spec import MAX_HORIZON
from avgrl.simulation.regret import RegretCalculator
from avgrl.simulation.sampling import RngKeys
from avgrl.simulation.trajectory import Environment, Trajectory

DEFAULT_MAX_CHANGE = 0.1
MAX_STATE_COUNT, MAX_KERNEL_SIZE = 200, 10**6
MIN_WINDOW_TO_MIXING_RATIO = 2
MAX_EPISODE_CHANGE = 0.03
MAX_SEGMENT_COUNT = 10**6
_KERNEL_ENTRIES_PER_CALL = 200_000
"""The approximate kernel entry count per compiled call, which bounds the delay after Ctrl-C."""


def _build_condition_error(expected: str, actual: str) -> InputError:
    return InputError(f"method=aggregated requires {expected}, but {actual}")


def _check_inputs(
    environment: Environment, problem: Problem, learner: str, parameters: Any
) -> None:
    """Raise InputError if the aggregated method does not support these arguments.

    It checks the name `learner`, its `parameters`, the horizon and constants of `problem`, and the
    MDP and observation options of `environment`. `AggregatedModel` checks the window counts.
    """
    mdp, options, T = environment.mdp, environment.observation_options, problem.horizon
    if learner != "mdp_oomd":
        raise _build_condition_error("the learner mdp_oomd", f"the learner is {learner}")
    if T > MAX_HORIZON:
        raise _build_condition_error(
            f"a horizon of at most {MAX_HORIZON:.0e}", f"the horizon is {T:.3g}"
        )
    if options.unknown_rewards:
        raise _build_condition_error("known rewards", "unknown_rewards=True")
    if options.merge_states != 1:
        raise _build_condition_error("merge_states=1", f"merge_states={options.merge_states}")
    if mdp.states > MAX_STATE_COUNT or mdp.states**2 * mdp.actions > MAX_KERNEL_SIZE:
        raise _build_condition_error(
            f"S ≤ {MAX_STATE_COUNT} and S²·A ≤ {MAX_KERNEL_SIZE:,}",
            f"S = {mdp.states:,} and A = {mdp.actions:,}",
        )
    if (mdp_class := problem.constants.mdp_class) != "ergodic":
        raise _build_condition_error("an ergodic MDP", f"the MDP is {mdp_class.replace('_', ' ')}")
    for key, expected in {"estimator": "weighted", "windows": "spaced"}.items():
        if (value := getattr(parameters, key)) != expected:
            raise _build_condition_error(f"{key}={expected}", f"{key}={value}")
    if T > parameters.B:
        t_mix = problem.constants.t_mix_lower
        if t_mix is None or MIN_WINDOW_TO_MIXING_RATIO * t_mix > parameters.N:
            t_mix_text = "is not computable" if t_mix is None else f"≥ {t_mix:,}"
            raise _build_condition_error(
                f"N ≥ {MIN_WINDOW_TO_MIXING_RATIO}·t_mix",
                f"N = {parameters.N:,} and t_mix {t_mix_text}",
            )


def _check_window_counts(estimator: kernel.EstimatorStatistics, min_count: float) -> None:
    """Raise InputError if a state of `estimator` has under `min_count` windows per episode."""
    state = int(estimator.window_counts.argmin())
    if not estimator.window_counts[state] >= min_count:  # also rejects NaN
        raise _build_condition_error(
            f"at least {kernel.MIN_WINDOW_COUNT} windows an episode in each state",
            f"state {state} has about {max(estimator.window_counts[state], 0):.3g}; increase B",
        )


def create_estimator(shape: tuple[int, ...]) -> kernel.EstimatorStatistics:
    """Create the arrays that `kernel.evaluate_policy` fills, for `shape` = (S, A)."""
    state_count = shape[0]
    statistics = chain.WindowStatistics(
        np.full(state_count, 1 / state_count), np.zeros(shape), np.zeros(shape)
    )
    return kernel.EstimatorStatistics(
        statistics, np.zeros(state_count), np.zeros(state_count), np.full(shape, -1.0)
    )


class AggregatedModel:
    """The immutable inputs of the aggregated runs of `learner` with `parameters` on `problem`.

    `gaps` [S][A] is 0 for the optimal actions, or None if the bias is not computable. Raises
    InputError, which names the condition, if the method does not hold for these inputs.
    """

    def __init__(
        self,
        environment: Environment,
        problem: Problem,
        learner: str,
        parameters: Any,
        gaps: Floats | None,
    ) -> None:
        _check_inputs(environment, problem, learner, parameters)
        if gaps is None:
            raise _build_condition_error(
                "the MDP's optimal bias", "the bias exceeds a computation limit"
            )
        mdp, self.B, self.horizon = environment.mdp, int(parameters.B), problem.horizon
        transitions, self._start = mdp.dense(), int(mdp.start)
        self.uniform_policy = np.full(gaps.shape, 1 / mdp.actions)
        self._uniform_chain = transitions.mean(axis=1)
        self._occupancies: dict[int, Floats] = {}

        center = float(environment.unit_rewards.mean())
        self.inputs = kernel.SegmentInputs(
            kernel=transitions,
            rewards=np.ascontiguousarray(environment.unit_rewards - center),
            window_offset=(parameters.N + 1) * (center + parameters.reward_offset),
            N=parameters.N,
            B=float(self.B),
            eta=float(parameters.eta),
            max_change=DEFAULT_MAX_CHANGE,
        )
        self.initial_estimator = create_estimator(gaps.shape)
        if self.horizon > self.B:
            is_optimal = gaps == gaps.min(axis=1, keepdims=True)
            optimal_policy = np.ascontiguousarray(is_optimal / is_optimal.sum(axis=1)[:, None])
            self._check_policy(optimal_policy, create_estimator(gaps.shape))
            self._check_policy(self.uniform_policy, self.initial_estimator)

    def get_initial_occupancy(self, step: int) -> Floats:
        """Return the expected visits and the state distribution after `step` ≤ B steps, as [2][S].

        The first episode follows the uniform random policy.
        """
        if step not in self._occupancies:
            occupancy = chain.compute_occupancy(self._uniform_chain, self._start, step)
            self._occupancies[step] = occupancy
        return self._occupancies[step]

    def _check_policy(self, policy: Floats, estimator: kernel.EstimatorStatistics) -> None:
        mean, variance = kernel.evaluate_policy(self.inputs, policy, estimator)
        _check_window_counts(estimator, kernel.MIN_WINDOW_COUNT)
        change = sqrt(mean * mean + variance)
        if not change <= MAX_EPISODE_CHANGE:  # also rejects NaN
            raise _build_condition_error(
                f"one episode to change 1/π by at most {MAX_EPISODE_CHANGE:.0%}",
                f"eta = {self.inputs.eta:.3g} changes it by {change:.2%}",
            )


class AggregatedTrajectory(Trajectory):
    """An aggregated run of `model`. The other arguments are those of `Trajectory`.

    Its result does not depend on the steps at which it pauses. The agent's `policy` and
    `policy_prime` are current, and its other tables stay at their initial values.
    """

    def __init__(
        self,
        model: AggregatedModel,
        environment: Environment,
        learner: Learner,
        parameters: Any,
        seed: int,
    ) -> None:
        # `Trajectory.__init__` takes as long as a whole run, so it is deferred to `_initial_run`.
        self._arguments = environment, learner, parameters, seed
        self._key = RngKeys(*np.random.PCG64(seed).random_raw(2)).action_key
        self._model, uniform = model, model.uniform_policy
        self._policy, self.step_count = uniform, 0
        statistics, *arrays = model.initial_estimator
        self._estimator = kernel.EstimatorStatistics(
            chain.WindowStatistics(*map(np.ndarray.copy, statistics)), *map(np.ndarray.copy, arrays)
        )
        self._segment = kernel.Segment(
            np.ones(2), np.array([uniform, uniform]), np.zeros(uniform.shape), np.zeros(2)
        )
        self._visits = np.zeros(uniform.shape)
        self.state_distribution = model.get_initial_occupancy(0)[1]
        """The distribution of the current state. An aggregated run has no sampled `state`."""

    @cached_property
    def _initial_run(self) -> Trajectory:
        return Trajectory(*self._arguments)

    @property
    @override
    def pair_indices(self) -> Ints:  # type: ignore[override]
        return self._initial_run.pair_indices

    @property
    @override
    def agent(self) -> Agent:  # type: ignore[override]
        """The agent, with its policies set to the current one."""
        agent, policy = self._initial_run.agent, self._policy.take(self.pair_indices)
        agent.agent_state.policy[:] = agent.agent_state.policy_prime[:] = policy
        return agent

    @property
    @override
    def visits(self) -> Any:
        """The expected visit counts [S][A] so far, as floats, in the MDP's action order."""
        return self._visits

    @property
    def segment_count(self) -> int:
        """The number of segments simulated so far."""
        return int(self._segment.counters[0])

    @override
    def compute_regrets(self, calculator: RegretCalculator) -> tuple[float, float]:
        """Return the expected regret twice, since an aggregated run samples no transitions."""
        regret = calculator.compute_expected_regret(self.visits, self.state_distribution)
        return regret, regret

    @override
    def advance_to(
        self,
        step: int,
        progress: ProgressCallback = ignore_progress,
        interleaved: Trajectory | None = None,
    ) -> None:
        """Simulate until `step_count` equals `step`, which must not exceed the horizon.

        Raises InputError if the run violates a condition of the method.
        """
        if interleaved:
            interleaved.advance_to(step, progress)
        model = self._model
        if step > model.horizon:
            raise ValueError(f"step {step} exceeds the horizon {model.horizon}")
        if step <= self.step_count:
            return
        state_visits, self.state_distribution = model.get_initial_occupancy(min(step, model.B))
        self._visits = state_visits[:, None] * model.uniform_policy
        if step > model.B:
            self._simulate_segments(step / model.B, progress)
            self._interpolate_segment(step / model.B)
        progress(step - self.step_count)
        self.step_count = step

    def _simulate_segments(self, episode: float, progress: ProgressCallback) -> None:
        model, segment, estimator = self._model, self._segment, self._estimator
        key, horizon = self._key, model.horizon / model.B
        while segment.bounds[1] < episode:
            chunk_size = max(_KERNEL_ENTRIES_PER_CALL // model.inputs.kernel.size, 20)
            kernel.advance_segments(
                model.inputs, estimator, segment, key, episode, horizon, chunk_size
            )
            _check_window_counts(estimator, kernel.MIN_WINDOW_COUNT / 2)
            if self.segment_count > MAX_SEGMENT_COUNT:
                raise _build_condition_error(
                    f"a run of at most {MAX_SEGMENT_COUNT:,} segments",
                    f"at eta = {model.inputs.eta:.3g} the noise in π exceeds that by step "
                    f"{segment.bounds[1] * model.B:.3g}",
                )
            progress(0)  # raises after Ctrl-C

    def _interpolate_segment(self, episode: float) -> None:
        """Interpolate the visit counts and the policy at `episode`, in the last segment."""
        (first, last), (start, end) = self._segment.bounds.tolist(), self._segment.policies
        fraction = (episode - first) / (last - first)
        self._policy = start + (end - start) * fraction
        self.state_distribution = self._estimator.statistics.stationary.copy()
        if self.segment_count == 1:  # it may span many decades, in which μ is still the initial one
            initial = self._model.initial_estimator.statistics.stationary
            self.state_distribution += (1 - fraction) * (initial - self.state_distribution)
        state_visits = self.state_distribution * ((episode - first) * self._model.B / 2)
        self._visits += self._segment.visits + state_visits[:, None] * (start + self._policy)
