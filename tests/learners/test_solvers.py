"""The mirror step, the inverse cube root and the linear solver, against reference values."""

from itertools import pairwise

import numpy as np
import pytest
from helpers import fast_hypothesis_settings
from hypothesis import given
from hypothesis import strategies as st

from avgrl.learners.common import chain_evaluation, solvers


def compute_mirror_step(x, beta, eta):
    out, scratch = np.empty((1, len(x))), np.empty(len(x))
    solvers.take_mirror_step(np.array([x], float), 0, np.array([beta], float), eta, scratch, out)
    return out[0]


def test_mirror_step_matches_worked_example():
    policy_prime = compute_mirror_step([0.5, 0.5], [4, 0], 0.1)
    assert policy_prime[0] == pytest.approx(0.54950976, abs=1e-8)
    assert compute_mirror_step(policy_prime, [4, 0], 0.1)[0] == pytest.approx(0.5962912, abs=1e-7)


@fast_hypothesis_settings
@given(st.integers(1, 40), st.floats(-6, 4), st.integers(0, 2**32))
def test_mirror_step_satisfies_optimality_conditions(action_count, log_eta, seed):
    rng, eta = np.random.default_rng(seed), 10**log_eta
    x = 10 ** rng.uniform(-7, 0, action_count)
    x, beta = x / x.sum(), rng.normal(size=action_count) * 10
    y = compute_mirror_step(x, beta, eta)
    assert y.min() > 0
    assert y.sum() == pytest.approx(1, abs=1e-13)
    multipliers = 1 / y - 1 / x + eta * beta
    assert np.ptp(multipliers) <= 1e-12 * (1 / y + 1 / x).max()


@pytest.mark.parametrize("unit", [1, 12, 400_000])
def test_inverse_cube_root_is_accurate_to_rounding_error(unit):
    late_times = np.geomspace(30_000, 1e12, 150).astype(int)[:, None] + np.arange(600)
    cache, times = solvers.create_root_cache(unit), np.append(np.arange(1, 30_000), late_times)
    roots = [solvers.get_inverse_cube_root(cache, t) for t in times.tolist()]
    np.testing.assert_allclose(roots, np.minimum(1, np.cbrt(unit / times)), rtol=1e-15)


@pytest.mark.parametrize("step_count", [1, 300, 20_000])
@pytest.mark.parametrize("max_distance", [1, 4, 1000])  # slow mixing falls back to elimination
@pytest.mark.parametrize("state_count", [1, 7, 60, 300])
def test_solve_and_reset_matches_dense_solve(state_count, max_distance, step_count):
    rng = np.random.default_rng(step_count)
    transitions = chain_evaluation.create_transition_counts(state_count, step_count)
    for _ in range(2):  # the second path must not be affected by the first
        increments = rng.integers(-max_distance, max_distance + 1, step_count + 1)
        path = np.cumsum(increments) % state_count
        counts, V = np.zeros((state_count, state_count)), np.ones(state_count)
        np.add.at(counts, (path[:-1], path[1:]), 1)
        reward_sums = np.bincount(path[:-1], rng.random(step_count), state_count)
        for s, s_next in pairwise(path.tolist()):
            chain_evaluation.add_transition(transitions, s, s_next)
        chain_evaluation.solve_and_reset(transitions, reward_sums, 0.4, 0.05, V)
        visits = counts.sum(axis=1)
        expected = np.linalg.solve(np.diag(visits + 0.05) - counts, reward_sums - 0.4 * visits)
        assert V.tolist() == pytest.approx(expected, abs=1e-7)
