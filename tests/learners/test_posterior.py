"""TSDE and PSRL: the posterior sample, its solution, and the ends of episodes."""

from itertools import product

import numpy as np
import pytest
from helpers import build_simulation, iterate_steps

from avgrl.learners.common import posterior

MDP_NAME = "sparse_random:states=5,actions=2,seed=3"


def create_state(state_count, rewards=0.0, **parameters):
    table = np.full((state_count, 2), rewards)
    return posterior.create_state(
        posterior.PosteriorParameters(**parameters), table, np.random.default_rng(0)
    )


def sample_kernel(state):
    """Draw a sample, and return its kernel [pair][s′]."""
    posterior.sample_mdp(state, 0)
    _, row_starts, next_states, probabilities = state.sample
    kernel = np.zeros((len(row_starts) - 1, len(state.values)))
    pairs = np.repeat(np.arange(len(kernel)), np.diff(row_starts).astype(int))
    np.add.at(kernel, (pairs, next_states[: len(pairs)]), probabilities[: len(pairs)])
    return kernel


@pytest.mark.parametrize(("state_count", "prior", "is_sparse"), [(4, 0.5, False), (24, 0.04, True)])
def test_sample_has_mean_and_variance_of_dirichlet_posterior(state_count, prior, is_sparse):
    state = create_state(state_count, prior=prior)
    state.transition_counts[:, 0, :2] = 3, 1  # action 1 is unvisited
    kernels = np.array([sample_kernel(state) for _ in range(40_000 // state_count)])
    kernels = kernels.reshape(-1, 2, state_count)  # every state has the same posterior
    weights = state.transition_counts[0] + prior
    total = weights.sum(axis=1, keepdims=True)
    mean = weights / total
    assert (kernels == 0).any() == is_sparse
    assert kernels.mean(axis=0) == pytest.approx(mean, abs=0.004)
    assert kernels.var(axis=0) == pytest.approx(mean * (1 - mean) / (total + 1), rel=0.2)


def test_reach_excludes_distant_states_even_if_observed():
    state = create_state(5, prior=1, reach=1)
    state.transition_counts[0, 0, 4] = 9
    distances = np.abs(np.arange(10)[:, None] // 2 - np.arange(5))
    assert ((sample_kernel(state) > 0) == (distances <= 1)).all()


def test_unknown_reward_has_beta_posterior_that_ignores_reward_offset():
    state = create_state(2, np.nan, prior=1, reward_offset=-1)
    for reward in (1, 1, 0.5, 0):
        posterior.update_posterior(state, 0, 0, reward - 1, 1)
    samples = []
    for _ in range(5000):
        posterior.sample_mdp(state, 0)
        samples.append(state.sample.rewards[:2].copy())
    assert np.mean(samples, axis=0) == pytest.approx([3.5 / 6, 1 / 2], abs=0.012)
    assert np.var(samples, axis=0) == pytest.approx([3.5 * 2.5 / (36 * 7), 1 / 12], rel=0.06)


@pytest.mark.parametrize("stickiness", [0, 1e4])  # the second mixes too slowly for value iteration
def test_solve_sample_finds_policy_with_maximum_gain(stickiness):
    state, rng = create_state(5, prior=0.3), np.random.default_rng(1)
    state.transition_counts[:] = stickiness * np.eye(5)[:, None]
    for _ in range(20):
        kernel = sample_kernel(state)
        state.sample.rewards[:] = rng.random(10)
        posterior.solve_sample(state.sample, state.policy, state.values, 1e-4)
        gains = {}
        for policy in product(range(2), repeat=5):
            pairs = 2 * np.arange(5) + policy
            matrix = np.column_stack([np.ones(5), (np.eye(5) - kernel[pairs])[:, 1:]])
            gains[policy] = np.linalg.solve(matrix, state.sample.rewards[pairs])[0]
        assert gains[tuple(state.policy)] == pytest.approx(max(gains.values()), abs=1e-3)


@pytest.mark.parametrize("min_episode", [0, 0.5])
def test_tsde_ends_episode_when_count_more_than_doubles_or_length_exceeds_previous(min_episode):
    run = build_simulation(
        MDP_NAME, "tsde", preset="proof", min_episode=min_episode
    ).create_trajectory(0)
    start_step, previous_length, start_visits = 0, 0, run.visits
    for t, *_ in iterate_steps(run, 1500):
        length_limit = max(previous_length + 1, min_episode * np.sqrt(start_step))
        if (run.visits > 2 * start_visits).any() or t - start_step >= length_limit:
            start_step, previous_length, start_visits = t, t - start_step, run.visits
        assert run.agent.agent_state.episode[posterior.START_STEP] == start_step


def test_psrl_ends_episode_before_doubled_pair_is_played_again():
    run = build_simulation(MDP_NAME, "psrl", preset="proof").create_trajectory(0)
    state = run.agent.agent_state
    start_step, start_visits, policy = 0, run.visits, state.policy.copy()
    for t, s, a, s_next in iterate_steps(run, 1500):
        assert a == policy[s]
        pair = s_next, policy[s_next]
        if t == 1 or (run.visits - start_visits)[pair] >= max(start_visits[pair], 1):
            start_step, start_visits, policy = t, run.visits, state.policy.copy()
        assert state.episode[posterior.START_STEP] == start_step
    assert start_step > 500
