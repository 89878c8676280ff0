"""One resumable run of one learner on one MDP."""

from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from avgrl.arrays import Floats, Ints
from avgrl.errors import InputError
from avgrl.learners.common.protocol import BaseParameters, Learner
from avgrl.mdp import MDP
from avgrl.mdp.edges import Outcomes
from avgrl.parallel import ProgressCallback, ignore_progress
from avgrl.simulation.loop import EnvironmentState, RunState
from avgrl.simulation.loop_compiler import compile_loop
from avgrl.simulation.regret import RegretCalculator
from avgrl.simulation.sampling import OutcomeTable, RngKeys, build_alias_table

_MAX_INITIAL_CHUNK_SIZE = 256
_SECONDS_PER_CHUNK = 0.1
"""Compiled code cannot be interrupted, so it returns to Python at about this interval."""
_PAGE_BYTES, _PADDING_BYTES = 4096, 128  # a processor may fetch cache lines in pairs


class ObservationOptions(NamedTuple):
    """How the MDP's states, actions and rewards are presented to the learner."""

    shuffle_actions: bool = False
    """Whether to permute each state's actions per seed, so that tie-breaking favors no action."""
    merge_states: int = 1
    """The number of consecutive states that are aliased to one observation."""
    unknown_rewards: bool = False
    """Whether the learner gets no reward table, and observes sampled rewards."""
    bernoulli_rewards: bool = False
    """With `unknown_rewards`: whether a normalised reward is 0 or 1, with the MDP's mean."""


def compute_normalization(rewards: Floats) -> tuple[float, float]:
    """Return the offset and the divisor that map `rewards` to [0, 1], (0, 1) if they are in it."""
    low, high = float(rewards.min()), float(rewards.max())
    return (0.0, 1.0) if low >= 0 and high <= 1 else (low, (high - low) or 1.0)


class Environment:
    """The read-only tables that all runs on `mdp` with `observation_options` share."""

    def __init__(self, mdp: MDP, observation_options: ObservationOptions | None = None) -> None:
        self.mdp, self.observation_options = mdp, observation_options or ObservationOptions()
        is_known = not self.observation_options.unknown_rewards
        is_bernoulli = self.observation_options.bernoulli_rewards and not is_known
        outcomes = None if is_known or is_bernoulli else mdp.outcomes
        possible_rewards = mdp.rewards if outcomes is None else outcomes.rewards
        low, self.reward_scale = compute_normalization(possible_rewards)
        self.unit_rewards: Floats = (mdp.rewards - low) / self.reward_scale
        if is_bernoulli:
            outcomes = Outcomes.from_bernoulli_means(mdp.transitions, self.unit_rewards)
        elif outcomes:
            outcomes = outcomes._replace(rewards=(outcomes.rewards - low) / self.reward_scale)
        self.outcome_table = outcomes and OutcomeTable(
            outcomes.next_states.astype(np.uint32), outcomes.rewards
        )
        """The normalised rewards that are sampled, or None if `unit_rewards` are observed."""
        self.alias_table = build_alias_table(
            outcomes.build_index_matrix() if outcomes else mdp.transitions
        )
        self.greedy_reward = float(self.unit_rewards.max(axis=1).mean()) if is_known else 0.5
        self.observation_map = np.arange(mdp.states) // self.observation_options.merge_states
        self.observation_count = int(self.observation_map[-1]) + 1


class Trajectory:
    """A run of `learner` with `parameters` in `environment`, determined by `seed`."""

    def __init__(
        self, environment: Environment, learner: Learner, parameters: BaseParameters, seed: int
    ) -> None:
        mdp, options = environment.mdp, environment.observation_options
        shuffle_actions, merge_states = options.shuffle_actions, options.merge_states
        rng = np.random.default_rng(seed)
        keys = RngKeys(*rng.bit_generator.random_raw(2))

        action_order = np.tile(np.arange(mdp.actions), (environment.observation_count, 1))
        if shuffle_actions:
            action_order = rng.permuted(action_order, axis=1)
        row_offsets = np.arange(mdp.states)[:, None] * mdp.actions
        self.pair_indices = row_offsets + action_order[environment.observation_map]
        """Maps [s][the learner's action] to s·A + a in the MDP's action order."""
        rewards = environment.unit_rewards.take(self.pair_indices) + parameters.reward_offset
        table, outcomes = environment.alias_table, environment.outcome_table
        if outcomes and parameters.reward_offset:
            outcomes = outcomes._replace(rewards=outcomes.rewards + parameters.reward_offset)
        self._environment_state = EnvironmentState(
            alias_table=table.reorder_rows(self.pair_indices) if shuffle_actions else table,
            rewards=rewards,
            outcomes=outcomes,
            visits=np.zeros(rewards.shape, np.int64),
            keys=keys,
            last_plan_step=np.zeros(1, np.int64),
        )
        self._is_shuffled = shuffle_actions
        self._observation_map = environment.observation_map if merge_states > 1 else None
        reward_table = rewards[::merge_states].copy()
        if options.unknown_rewards:
            reward_table.fill(np.nan)
        self.agent = learner.create_agent(parameters, reward_table, rng)
        self.step_count, self.state = 0, mdp.start
        # Each early step of a model-based learner may read all S·A·S entries of its model.
        model_size = mdp.rewards.size * mdp.states
        self._chunk_size = min(_MAX_INITIAL_CHUNK_SIZE, 1 + 10**6 // model_size)

    @property
    def visits(self) -> Ints:
        """The visit counts [S][A] so far, in the MDP's action order."""
        if not self._is_shuffled:
            return self._environment_state.visits.copy()
        visits = np.empty_like(self.pair_indices)
        visits.put(self.pair_indices, self._environment_state.visits)
        return visits

    @property
    def has_planned(self) -> bool:
        """Whether the agent's `observe` has requested a call to `plan`."""
        return bool(self._environment_state.last_plan_step[0])

    def pad_tables(self, includes_agent: bool) -> None:
        """Move the run's small arrays to their own cache lines, so that threads share none.

        If `includes_agent`, no two arrays of the agent state may share memory.
        """
        self._environment_state = _pad_arrays(self._environment_state)
        if includes_agent:
            self.agent = self.agent._replace(agent_state=_pad_arrays(self.agent.agent_state))

    def compute_regrets(self, calculator: RegretCalculator) -> tuple[float, float]:
        """Return the realized and the expected regret so far."""
        visits = self.visits
        expected_regret = calculator.compute_expected_regret(visits, self.state)
        return calculator.compute_realized_regret(visits), expected_regret

    def advance_to(
        self,
        step: int,
        progress: ProgressCallback = ignore_progress,
        interleaved: Trajectory | None = None,
    ) -> None:
        """Simulate until `step_count` equals `step`, and report the completed steps to `progress`.

        `interleaved`, another run of the same learner, advances in the same loop; neither run
        affects the other. Raises InputError if the learner selects an invalid action.
        """
        batch = [self, interleaved] if interleaved else [self]
        advance_runs = compile_loop(self.agent, _get_run_states(batch), self._observation_map)
        while self.step_count < step:
            start_step, end_step = self.step_count, min(step, self.step_count + self._chunk_size)
            start_time = perf_counter()
            last_step, *states, action = advance_runs(
                _get_run_states(batch), self._observation_map, start_step, end_step
            )
            for trajectory, state in zip(batch, states, strict=False):
                trajectory.step_count, trajectory.state = last_step, state
            if last_step < end_step:
                raise InputError(
                    f"step {last_step + 1}, state {self.state}: the learner chose action "
                    f"{action}, but the actions are 0 to {self.pair_indices.shape[1] - 1}"
                )
            steps_per_second = (end_step - start_step) / (perf_counter() - start_time)
            target_size = int(steps_per_second * _SECONDS_PER_CHUNK)
            self._chunk_size = max(1, min(target_size, 8 * self._chunk_size))
            progress((end_step - start_step) * len(batch))


def _pad_arrays(value: Any) -> Any:
    """Return the nested named tuple `value`, with a padded copy of each small writable array."""
    if isinstance(value, tuple):
        return type(value)(*map(_pad_arrays, value))
    if not isinstance(value, np.ndarray) or not value.flags.writeable or value.nbytes > _PAGE_BYTES:
        return value
    padding = _PADDING_BYTES // value.itemsize
    copy = np.empty(value.size + 2 * padding, value.dtype)[padding:-padding].reshape(value.shape)
    copy[...] = value
    return copy


def _get_run_states(batch: list[Trajectory]) -> tuple[RunState, ...]:
    return tuple(
        RunState(trajectory.agent.agent_state, trajectory._environment_state, trajectory.state)
        for trajectory in batch
    )
