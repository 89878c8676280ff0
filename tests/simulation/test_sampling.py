"""Tests the random number generator, the alias tables and the batching of seeds."""

from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pytest
from helpers import build_simulation, fast_hypothesis_settings
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import avgrl
from avgrl.simulation import sampling
from avgrl.simulation.runner import SeedRun, batch_runs


def test_generate_bits_matches_splitmix64_reference_values():
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [sampling.generate_bits(np.uint64(1234567), t) for t in (1, 2, 3)] == expected


@fast_hypothesis_settings
@given(st.integers(1, 40), st.integers(0, 2**32))
def test_alias_table_encodes_row_probabilities(state_count, seed):
    rng = np.random.default_rng(seed)
    weights = rng.choice([0, 0, 1e-12, 0.3, 1], size=(state_count, 1, state_count))
    weights[:, :, 0] += 1
    mdp = avgrl.MDP(weights / weights.sum(axis=2, keepdims=True), np.zeros((state_count, 1)))
    with patch.object(sampling, "_MAX_PADDED_SLOTS", 0):
        table = sampling.build_alias_table(mdp.transitions)
    stride = 1 << int(table.shift)
    rows = (
        [(i * stride, stride - 2) for i in range(state_count)]
        if table.shift
        else table.rows.reshape(-1, 2)
    )
    for (offset, mask), expected in zip(rows, mdp.dense()[:, 0], strict=True):
        slots, mass = table.slots[offset : offset + mask + 2].reshape(-1, 2), [0] * state_count
        for threshold, pair in slots.tolist():
            mass[pair % 2**32] += Fraction(threshold, 2**64) / len(slots)
            mass[pair >> 32] += (1 - Fraction(threshold, 2**64)) / len(slots)
        assert np.array(mass, float) == pytest.approx(expected, rel=1e-6, abs=0)


def test_visit_frequencies_match_stationary_distribution():
    mdp = avgrl.analyze("sparse_random:states=9,successors=5").mdp
    trajectory = build_simulation(mdp, "epsilon_greedy", epsilon=1).create_trajectory(0)
    trajectory.advance_to(4_000_000)
    stationary = np.linalg.matrix_power(mdp.dense().mean(axis=1), 1000)[0]
    assert trajectory.visits / 4e6 == pytest.approx(np.tile(stationary[:, None] / 2, 2), abs=1e-3)


@pytest.mark.parametrize("shuffle", [False, True])
def test_padded_and_ragged_alias_tables_give_identical_regrets(shuffle):
    def simulate_regrets():
        return (
            build_simulation("river_swim", "optimistic_q", observation_options=[shuffle])
            .compute_regrets([0], [10_000])[0]
            .tolist()
        )

    with patch.object(sampling, "_MAX_PADDED_SLOTS", 0):
        ragged = simulate_regrets()
    assert simulate_regrets() == ragged


@pytest.mark.parametrize(("state_count", "word_bytes"), [(7, 4), (2**12, 4), (2**12 + 1, 8)])
def test_packed_and_full_alias_tables_sample_identically_near_thresholds(state_count, word_bytes):
    rng = np.random.default_rng(0)
    probabilities = np.pad(rng.dirichlet(np.ones(7), 14), [(0, 0), (state_count - 7, 0)])
    kernel = sparse.csr_array(probabilities)  # the highest states fill their bit fields
    full = sampling.build_alias_table(kernel)
    with patch.object(sampling, "_MAX_FULL_WIDTH_SLOTS", 0):
        packed = sampling.build_alias_table(kernel)
    assert packed.slots.nbytes == full.slots.nbytes // 16 * word_bytes
    order = rng.permutation(kernel.shape[0])
    full, packed = full.reorder_rows(order), packed.reorder_rows(order)
    distances = [16, 2**40, 2**48, 2**56, 2**60]
    for row, slots in enumerate(full.slots.reshape(len(order), -1, 2).tolist()):
        for slot, (threshold, _) in enumerate(slots):
            for offset in [*distances, *(-distance for distance in distances)]:
                bits = np.uint64((threshold // 16 * 16 + 2 * slot + offset) % 2**64)
                expected = sampling.sample_next_state(full, np.uint64(row), bits)
                assert sampling.sample_next_state(packed, np.uint64(row), bits) == expected


@pytest.mark.parametrize("worker_count", [1, 2, 8])
@pytest.mark.parametrize(("horizon", "seed_count"), [(100, 9), (10**8, 1), (10**8, 9), (10**8, 37)])
def test_batch_runs_includes_each_seed_once_and_interleaves_only_long_jobs(
    horizon, seed_count, worker_count
):
    simulation = build_simulation("gap", "optimistic_q", horizon)
    runs = [SeedRun(simulation, seed, [horizon]) for seed in range(5, 5 + seed_count)]
    batches = batch_runs(runs, horizon * seed_count, worker_count)
    assert [runs[index].seed for batch in batches for index in batch] == list(
        range(5, 5 + seed_count)
    )
    assert (len(batches) < seed_count) == (horizon > 100 and seed_count >= 2 * worker_count)


@pytest.mark.parametrize(
    ("mdp", "steps", "batch_count"),
    [
        ("sparse_random:states=1000", 5 * 10**7, 2),
        ("dense_random:states=600", 5 * 10**7, 1),
        ("dense_random:actions=32", 10**9, 1),
        ("dense_random:states=100,actions=32", 10**9, 2),
    ],
)
def test_batch_runs_interleaving_threshold_depends_on_mdp_size(mdp, steps, batch_count):
    simulation = build_simulation(mdp, "optimistic_q")
    runs = [SeedRun(simulation, seed, [steps // 2]) for seed in range(2)]
    assert len(batch_runs(runs, steps, worker_count=1)) == batch_count


@pytest.mark.parametrize(
    ("mix_simulations", "expected"), [(False, [[0], [1], [2]]), (True, [[0, 2], [1]])]
)
def test_batch_runs_interleaves_different_mdps_only_with_mix_simulations(mix_simulations, expected):
    mdps = "gap:gap=0.1", "gap:actions=3", "gap:gap=0.2"
    runs = [SeedRun(build_simulation(mdp, "optimistic_q"), 0, [10**8]) for mdp in mdps]
    assert batch_runs(runs, 3 * 10**8, 1, mix_simulations) == expected
