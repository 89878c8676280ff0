"""Seeded families of MDPs that are ill-conditioned for a solver.

Each builder takes `state_count` and `rng`. It returns the MDP, and a function that computes its
optimal gain by an independent method, from an initial policy that affects only the running time.
"""

from functools import partial

import gmpy2
import numpy as np
import reference_solver
from scipy import sparse

from avgrl.mdp import MDP

DRIFTS = [  # the probabilities of moving down, staying and moving up
    [(1, 0, 0), (0.01, 0.09, 0.9)],
    [(0.9, 0.09, 0.01), (0.01, 0.09, 0.9)],
    [(1, 0, 0), (0.05, 0.6, 0.35)],
    [(0.6, 0.1, 0.3), (0.3, 0.1, 0.6), (0.1, 0.8, 0.1)],
    [(0.7, 0.1, 0.2), (0.5, 0.1, 0.4)],
]


def build_kernel(successors, weights):
    """Build a sparse kernel from `successors` and unnormalized `weights`, both [S][A][k]."""
    state_count, action_count, successor_count = successors.shape
    rows = np.arange(state_count * action_count).repeat(successor_count)
    probabilities = (weights / weights.sum(axis=2, keepdims=True)).ravel()
    shape = state_count * action_count, state_count
    return sparse.csr_array((probabilities, (rows, successors.ravel())), shape=shape)


def build_banded_case(successors, weights, rewards):
    mdp = MDP(build_kernel(successors, weights), rewards)
    return mdp, partial(reference_solver.compute_gain, mdp)


def sample_birth_death(state_count, rng):
    """Return (successors, weights, rewards), with a drift that is constant or random per state."""
    weights = np.tile(np.array(DRIFTS[rng.integers(len(DRIFTS))], float), (state_count, 1, 1))
    if rng.random() < 0.3:
        weights = 10 ** rng.uniform(-2, 0, weights.shape)
    offsets = np.broadcast_to([-1, 0, 1], weights.shape)
    successors = (np.arange(state_count)[:, None, None] + offsets).clip(0, state_count - 1)
    return successors, weights, rng.random(weights.shape[:2]).round(rng.choice([1, 2, 16]))


def build_drifting_chain(state_count, rng):
    successors, weights, rewards = sample_birth_death(state_count, rng)
    return build_banded_case(successors, weights, rewards)


def build_penalized_chain(state_count, rng):
    """Build a drifting chain with large penalties, which some states cannot avoid."""
    successors, weights, rewards = sample_birth_death(state_count, rng)
    is_penalized = rng.random(rewards.shape) < rng.choice([0.02, 0.2])
    rewards[is_penalized] = -rng.choice([1e6, 1e12, 1e30, 1e300])
    return build_banded_case(successors, weights, rewards)


def build_multichain_line(state_count, rng):
    """Build a drifting chain with absorbing states and one-way edges."""
    successors, weights, rewards = sample_birth_death(state_count, rng)
    weights[rng.integers(state_count, size=rng.integers(3)), :, 2] = 0
    weights[[0, -1, *rng.integers(state_count, size=rng.integers(3))]] = 0, 1, 0
    weights[::800] = 0, 1, 0  # which bounds the precision that the reference solver needs
    return build_banded_case(successors, weights, rewards)


def build_jumping_chain(state_count, rng):
    """Build a chain with uniform jumps. They act as a discount, so the gain is the mean of δ·V."""
    successors, weights, rewards = sample_birth_death(state_count, rng)
    jump = rng.choice([1e-2, 1e-3, 1e-6, 1e-9, 1e-12])
    chain = MDP(build_kernel(successors, weights), rewards)
    kernel = sparse.csr_array((1 - jump) * chain.transitions.toarray() + jump / state_count)

    def compute_gain(initial_policy):
        rows, policy = reference_solver.list_transitions(chain), list(initial_policy)
        with gmpy2.context(precision=200):
            rate = gmpy2.mpfr(jump) / (1 - gmpy2.mpfr(jump))
            gains, _ = reference_solver.solve_discounted(rows, rewards.tolist(), policy, rate)
        return np.full(state_count, gains.mean())

    return MDP(kernel, rewards), compute_gain


def build_banded_blocks(state_count, rng):
    """Build banded random blocks, with probabilities of 1e-6 to 1e-40 between adjacent blocks."""
    block_size = max(2, state_count // rng.choice([2, 5, 20]))
    states = np.arange(state_count)[:, None, None]
    offsets = rng.integers(-3, 4, (state_count, 2, 4))
    offsets[:, :, :2] = -1, 1
    successors = (states + offsets).clip(0, state_count - 1)
    weights = 0.2 + rng.random(offsets.shape)
    weights[successors // block_size != states // block_size] *= 10.0 ** -rng.choice(
        [6, 12, 20, 40]
    )
    return build_banded_case(successors, weights, rng.random((state_count, 2)))


def sample_random_blocks(blocks, rng):
    """Return (successors, weights): one cycle edge and three random edges within `blocks`."""
    block_starts, block_sizes = np.searchsorted(blocks, blocks), np.bincount(blocks)[blocks]
    offsets = rng.integers(block_sizes[:, None, None], size=(len(blocks), 2, 4))
    offsets[:, :, 0] = ((np.arange(len(blocks)) - block_starts + 1) % block_sizes)[:, None]
    return block_starts[:, None, None] + offsets, 0.2 + rng.random(offsets.shape)


def build_rewards_from_solution(kernel, gain, bias_parts, rng):
    """Return rewards for which `gain` and the sum of `bias_parts` solve the optimality equation."""
    entries = kernel.tocoo()
    differences = sum(part[entries.col] - part[entries.row // 2] for part in bias_parts)
    drift = np.bincount(entries.row, entries.data * differences).reshape(-1, 2)
    gaps = 10 ** rng.uniform(-4, 0, drift.shape)
    gaps[np.arange(len(gaps)), rng.integers(2, size=len(gaps))] = 0
    return gain[:, None] - drift - gaps


def build_random_blocks(state_count, rng):
    """Build fast-mixing blocks coupled by probabilities of 1e-6 to 1e-18, or 1e-30 if small."""
    blocks = np.sort(np.arange(state_count) % rng.choice([2, 3, 10]))
    successors, weights = sample_random_blocks(blocks, rng)
    coupling = 10.0 ** -rng.choice([6, 9, 12, 18, 30 if state_count <= 600 else 15])
    successors[:, :, 3] = rng.integers(state_count, size=(state_count, 2))
    weights[:, :, 3] *= coupling
    kernel, gain = build_kernel(successors, weights), np.full(state_count, 0.5)
    bias_parts = rng.random(state_count), rng.random(state_count)[blocks] / coupling
    return MDP(
        kernel, build_rewards_from_solution(kernel, gain, bias_parts, rng)
    ), lambda policy: gain


def build_multichain_blocks(state_count, rng):
    """Build fast-mixing closed blocks, and a transient block that can reach all of them."""
    blocks = np.sort(np.arange(state_count) % rng.choice([3, 4, 10]))
    successors, weights = sample_random_blocks(blocks, rng)
    is_transient = blocks == 0
    successors[is_transient, :, 3] = rng.integers(
        is_transient.sum(), state_count, (is_transient.sum(), 2)
    )
    kernel, gain = build_kernel(successors, weights), rng.random(state_count)[blocks]
    for _ in range(800):  # each step leaves the transient block with probability 0.05 or more
        gain[is_transient] = (kernel @ gain).reshape(-1, 2).max(axis=1)[is_transient]
    return MDP(
        kernel, build_rewards_from_solution(kernel, gain, [rng.random(state_count)], rng)
    ), lambda policy: gain


FAMILIES = {
    "drifting_chain": build_drifting_chain,
    "penalized_chain": build_penalized_chain,
    "multichain_line": build_multichain_line,
    "jumping_chain": build_jumping_chain,
    "banded_blocks": build_banded_blocks,
    "random_blocks": build_random_blocks,
    "multichain_blocks": build_multichain_blocks,
}


def build_case(family, state_count, seed):
    return FAMILIES[family](state_count, np.random.default_rng([seed, state_count]))


def compute_error(gain, expected):
    """Return the maximum error of `gain`, relative where |`expected`| exceeds 1."""
    return float((np.abs(gain - expected) / np.maximum(np.abs(expected), 1)).max())
