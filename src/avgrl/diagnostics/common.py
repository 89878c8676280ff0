"""Exact values of small MDPs, and the setup of a simulation, shared by the diagnostics."""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from avgrl.analysis.chain import compute_stationary_distribution
from avgrl.analysis.constants import Analysis
from avgrl.analysis.mixing import compute_mixing_time
from avgrl.analysis.policy_iteration import compute_gain_and_bias
from avgrl.arrays import Floats
from avgrl.mdp import MDP
from avgrl.simulation.learner_spec import LearnerSpec
lazy from avgrl.simulation.simulator import Simulation
lazy from avgrl.simulation.trajectory import Environment


class PolicyValues:
    """The Markov chain, gain and values `v` and `q` of the randomized `policy` [S][A] on `mdp`."""

    def __init__(self, mdp: MDP, policy: Floats) -> None:
        self.mdp, self.policy, self._kernel, self._rewards = mdp, policy, mdp.dense(), mdp.rewards
        self.chain = np.einsum("sa,sat->st", policy, self._kernel)
        self.state_rewards = (policy * mdp.rewards).sum(axis=1)

    @cached_property
    def _gain_and_bias(self) -> tuple[Floats, Floats]:
        return compute_gain_and_bias(self.chain, self.state_rewards)

    @property
    def gain(self) -> float:
        return float(self._gain_and_bias[0][self.mdp.start])

    @property
    def v(self) -> Floats:
        return self._gain_and_bias[1]

    @cached_property
    def q(self) -> Floats:
        return self._rewards - self.gain + self._kernel @ self.v

    def compute_stationary_distribution(self) -> Floats:
        """Return the stationary distribution μ_π of the policy's chain."""
        return compute_stationary_distribution(self.chain)

    def compute_mixing_time(self) -> int:
        """Return this policy's mixing time, which is at most the paper's t_mix."""
        t_mix = compute_mixing_time(self.chain)
        assert t_mix is not None, "policy: expected an ergodic chain, but its t_mix is None"
        return t_mix

    def compute_window_means(self, length: int) -> Floats:
        """Return the expected sum of `length` consecutive rewards from each (s, a)."""
        means = np.zeros_like(self._rewards)
        for _ in range(length):
            means = self._rewards + self._kernel @ (self.policy * means).sum(axis=1)
        return means


def list_deterministic_policies(mdp: MDP) -> Floats:
    """Return all A^S deterministic policies of `mdp`, as one-hot [policy][S][A]."""
    return np.eye(mdp.actions)[list(product(range(mdp.actions), repeat=mdp.states))]


def sample_policies(mdp: MDP, policy_count: int, seed: int, concentration: float = 1.0) -> Floats:
    """Sample `policy_count` policies [S][A] with `seed`, each row Dirichlet(`concentration`)."""
    alpha = np.full(mdp.actions, concentration)
    return np.random.default_rng(seed).dirichlet(alpha, size=(policy_count, mdp.states))


def compute_discounted_q(mdp: MDP, gamma: float) -> Floats:
    """Return the optimal action values Q*_γ of `mdp` with discount `gamma`, by policy iteration."""
    kernel, states = mdp.dense(), np.arange(mdp.states)
    policy = mdp.rewards.argmax(axis=1)
    while True:
        system = np.eye(mdp.states) - gamma * kernel[states, policy]
        q = mdp.rewards + gamma * kernel @ np.linalg.solve(system, mdp.rewards[states, policy])
        is_improvable = q.max(axis=1) > q[states, policy] + 1e-13 / (1 - gamma)
        if not is_improvable.any():
            return np.asarray(q)
        policy = np.where(is_improvable, q.argmax(axis=1), policy)


def compute_powers(matrix: Floats, count: int) -> Floats:
    """Return the powers 0 to `count` − 1 of the square `matrix`, as [power][row][column]."""
    powers = np.eye(len(matrix))[None]
    while len(powers) < count:
        powers = np.concatenate([powers, powers @ (powers[-1] @ matrix)])
    return powers[:count]


def compute_min_horizon(*times: float) -> int:
    """Return the smallest odd T with each of `times` below T/4, as section 5 assumes of t_mix.

    The logarithm of an odd T is irrational, so no rounding error can change ⌈c·log₂T⌉.
    """
    return int(4 * max(times) + 1 + 1e-6) | 1


def compute_bias_bound(t_mix: int, N: int, T: int) -> float:
    """Return the O(1/`T`) of Equation 12, with the constants of its proof on pages 20 and 21."""
    max_beta = 6 * t_mix + N + 1
    reset_bias = (max_beta + T**-3) * T**-3 + T**-3
    return float(reset_bias + 2 * (max_beta + reset_bias) / T**2)


def create_simulation(
    mdp: MDP, arm: LearnerSpec, horizon: int, analysis: Analysis | None = None, **options: Any
) -> Simulation:
    """Return the simulation of `arm.with_options(options)` on `mdp` for `horizon` steps."""
    spec = arm.with_options(options)
    return Simulation.from_spec(spec, Environment(mdp), analysis or Analysis(mdp), horizon)


def sample_estimates(
    simulation: Simulation, policy: Floats, episode_count: int, seed: int
) -> Floats:
    """Return MDP-OOMD's β̂(0, 0) after each of `episode_count` episodes, starting from `policy`."""
    trajectory, estimates = simulation.create_trajectory(seed), np.empty(episode_count)
    agent_state = trajectory.agent.agent_state
    agent_state.policy[:] = agent_state.policy_prime[:] = policy
    for episode in range(episode_count):
        trajectory.advance_to((episode + 1) * agent_state.windows.episode_length)
        estimates[episode] = agent_state.beta[0, 0]
    return estimates
