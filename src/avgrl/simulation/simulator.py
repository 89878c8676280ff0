"""Simulates a learner with resolved parameters on an MDP, and computes its regret."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import prod
from typing import Protocol, Self

import numpy as np

from avgrl import learners
from avgrl.arrays import Floats
from avgrl.instances.authors_mdps import is_authors_random_mdp
from avgrl.learners import custom
from avgrl.learners.common import presets
from avgrl.learners.common.protocol import Problem, Settings, TheoremConstants
from avgrl.parallel import ProgressCallback, ignore_progress
from avgrl.simulation.learner_checks import check_custom_learner, describe_nan_field
from avgrl.simulation.learner_spec import LearnerSpec, Method
from avgrl.simulation.regret import RegretCalculator
from avgrl.simulation.trajectory import Environment, Trajectory
from avgrl.storage import round_significant
lazy from avgrl.simulation.aggregated import AggregatedModel, AggregatedTrajectory

_MAX_BIAS = 1e140  # its square, in a variance, must be finite

CheckpointCallback = Callable[[int, int, Trajectory], object]
"""Receives a checkpoint's index, a run's seed, and its trajectory, which it must not modify."""
_MIN_PADDED_STEPS = 10**5
"""A shorter run takes too little time to repay `Trajectory.pad_tables`."""


class MDPConstants(TheoremConstants, Protocol):
    """The constants in the theorems, with the optimal gain and bias that regret depends on."""

    @property
    def gain(self) -> Floats: ...
    @property
    def constant_gain(self) -> bool: ...
    @property
    def optional_bias(self) -> Floats | None: ...


class Simulation:
    """The setup that all seeds share: `learner` in `environment`, for `horizon` steps.

    The learner's parameters come from `preset` and the MDP's `analysis`. `settings` overrides
    parameters, and `tuned`, if not None, replaces the preset's stored constants. Raises
    InputError if `method` is "aggregated" and one of its conditions does not hold.
    """

    def __init__(
        self,
        environment: Environment,
        analysis: MDPConstants,
        learner: str,
        horizon: int,
        preset: str = "scaled",
        settings: Settings | None = None,
        tuned: Settings | None = None,
        method: Method = "steps",
    ) -> None:
        self.environment, self.analysis, mdp = environment, analysis, environment.mdp
        self.learner_name, self.preset, self.method = learner, preset, method
        self._learner = learners.load_learner(learner)
        self.problem = Problem(
            state_count=environment.observation_count,
            action_count=mdp.actions,
            horizon=horizon,
            constants=analysis,
            reward_scale=environment.reward_scale,
            greedy_reward=environment.greedy_reward,
            has_known_rewards=not environment.observation_options.unknown_rewards,
            is_authors_random_mdp=is_authors_random_mdp(mdp),
        )
        self.parameters = presets.resolve_parameters(
            learner, preset, self.problem, settings or {}, tuned
        )
        self.aggregated_model: AggregatedModel | None = None
        if method == "aggregated":
            gaps = self.regret_calculator.gaps
            self.aggregated_model = AggregatedModel(
                environment, self.problem, learner, self.parameters, gaps
            )
        self._nan_warnings: set[str] = set()
        self._has_planned_values: set[bool] = set()

    @classmethod
    def from_spec(
        cls, spec: LearnerSpec, environment: Environment, analysis: MDPConstants, horizon: int
    ) -> Self:
        """Resolve the parameters of `spec` for `environment` and `horizon`.

        Parameters that the preset derives from a scaled one, such as γ from H, use its new value.
        """
        settings, tuned = spec.settings, spec.resolve_constants()
        create = partial(cls, environment, analysis, spec.learner, horizon, spec.preset)
        if not spec.scaling:
            return create(settings, tuned, spec.method)
        unscaled = create(settings, tuned)
        mdp = environment.mdp
        sizes = {"states": mdp.states, "actions": mdp.actions}
        sizes["steps_per_pair"] = horizon // (mdp.states * mdp.actions)

        def compute_factor(name: str, value: float) -> float:
            if name == "factor":
                return value
            return float((sizes.get(name) or getattr(analysis, name)) ** value)

        for key, powers in spec.scaling.items():
            original = getattr(unscaled.parameters, key)
            scaled = original * prod(compute_factor(*power) for power in powers.items())
            is_integer = isinstance(original, int)
            settings[key] = max(round(scaled), 1) if is_integer else round_significant(scaled)
        return create(settings, tuned, spec.method)

    def get_warnings(self) -> list[str]:
        """Return the warnings about the parameters, and about the runs that reached the horizon."""
        warnings = self._learner.get_warnings(self.parameters, self.problem)
        if self._nan_warnings:
            warnings.append(min(self._nan_warnings))
        if self._has_planned_values == {False}:
            warnings.append(
                "plan was never called: observe must return True when it is time to plan"
            )
        return warnings

    def create_trajectory(self, seed: int) -> Trajectory:
        """Create the run with `seed`, at step 0."""
        arguments = self.environment, self._learner, self.parameters, seed
        if self.aggregated_model:
            return AggregatedTrajectory(self.aggregated_model, *arguments)
        return Trajectory(*arguments)

    def compute_regrets(
        self,
        seeds: Sequence[int],
        steps: Sequence[int],
        progress: ProgressCallback = ignore_progress,
    ) -> Floats:
        """Simulate one or two `seeds`. Returns [seed][realized, expected][index in `steps`]."""
        return simulate_batch([(self, seed) for seed in seeds], steps, progress)[0]

    @cached_property
    def bias(self) -> Floats | None:
        """The optimal bias, or None if it is not computable or too large for regret statistics."""
        bias = self.analysis.optional_bias
        return None if bias is None or np.abs(bias).max() > _MAX_BIAS else bias

    @cached_property
    def regret_calculator(self) -> RegretCalculator:
        """The MDP's calculator. It has no bias if the gain depends on the start state."""
        mdp, analysis = self.environment.mdp, self.analysis
        bias = self.bias if analysis.constant_gain else None
        return RegretCalculator(mdp, analysis.gain[mdp.start], bias)

    def _check_learner(self, seed: int) -> None:
        if isinstance(self._learner, custom.CustomLearner):
            check_custom_learner(
                self._learner, self.problem, self.parameters, lambda: self.create_trajectory(seed)
            )

    def _inspect_final_state(self, trajectory: Trajectory) -> None:
        """Record what `get_warnings` reports about a custom learner's finished `trajectory`."""
        is_finished = trajectory.step_count >= self.problem.horizon
        if not is_finished or not isinstance(self._learner, custom.CustomLearner):
            return
        if warning := describe_nan_field(
            self.problem, trajectory, lambda: self.create_trajectory(0)
        ):
            self._nan_warnings.add(warning)
        if trajectory.agent.plan:
            self._has_planned_values.add(trajectory.has_planned)


def simulate_batch(
    batch: Sequence[tuple[Simulation, int]],
    steps: Sequence[int],
    progress: ProgressCallback,
    on_checkpoint: CheckpointCallback | None = None,
) -> tuple[Floats, list[Trajectory]]:
    """Simulate `batch`, one or two (simulation, seed) tuples with the same learner and MDP size.

    Returns the regrets as [run][realized, expected][index in `steps`], and the trajectories.
    `on_checkpoint` is called for each run at each of `steps`.
    """
    simulations = [simulation for simulation, _ in batch]
    regrets = np.empty((len(batch), 2, len(steps)))
    with custom.translate_errors(simulations[0].learner_name):
        for simulation, seed in batch:
            simulation._check_learner(seed)
        trajectories = [simulation.create_trajectory(seed) for simulation, seed in batch]
        if steps[-1] >= _MIN_PADDED_STEPS and not simulations[0].aggregated_model:
            for trajectory in trajectories:  # a custom learner's arrays may be views of each other
                trajectory.pad_tables(not custom.is_custom(simulations[0].learner_name))
        for checkpoint, step in enumerate(steps):
            trajectories[0].advance_to(step, progress, *trajectories[1:])
            for index, trajectory in enumerate(trajectories):
                simulation, seed = batch[index]
                if on_checkpoint:
                    on_checkpoint(checkpoint, seed, trajectory)
                calculator = simulation.regret_calculator
                regrets[index, :, checkpoint] = trajectory.compute_regrets(calculator)
        for simulation, trajectory in zip(simulations, trajectories, strict=True):
            simulation._inspect_final_state(trajectory)
    return regrets, trajectories
