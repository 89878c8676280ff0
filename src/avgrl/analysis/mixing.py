"""Bounds on t_mix, which for a chain P is the smallest t ≥ 1 with max_s ‖Pᵗ(s,·) − μ‖₁ ≤ 1/4.

That distance is nonincreasing in t, so t is found by repeated squaring and a binary search.

The upper bound over all policies couples two copies of the chain. They take the same transition
where their next-state distributions overlap, and independent ones otherwise. Let m_t be the minimum
probability that they have met by step t, over all pairs of start states and all choices of actions.
Then the L1 distance at step k·t is at most 2·(1 − m_t)ᵏ.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial.distance import pdist

from avgrl.analysis.base import TIE_TOLERANCE, ComputationLimitError, Kernel
from avgrl.analysis.chain import DeterministicPolicySet, compute_stationary_distribution
from avgrl.analysis.graph import compute_period, label_closed_classes
from avgrl.arrays import Bools, Floats, Ints

MIXING_THRESHOLD = 0.25
MAX_MIXING_STATES = 500
_MAX_SQUARINGS = 1000
_RANDOM_START_COUNT = 8
_MAX_SEARCH_WORK = 1_000_000_000  # multiplications, roughly
_MAX_NEIGHBOR_WORK = 50_000_000  # policies × S³, in one round of the local search
_MAX_BATCH_ENTRIES = 250_000  # entries of the chains that are squared together
_MAX_STORED_ENTRIES = 48 * _MAX_BATCH_ENTRIES  # 48 squares, or bits of t; more for a small batch
MAX_COUPLING_ENTRIES = 20_000_000  # pairs of distinct actions × S
MAX_COUPLING_WORK = 10_000_000_000  # multiplications
MAX_ONE_STEP_WORK = 2_000_000_000
MAX_COUPLING_STEPS = 4096


class _SlowestChain(NamedTuple):
    time: int
    distance: float  # the L1 distance one step before `time`
    chain_index: int


def compute_mixing_time(matrix: Floats) -> int | None:
    """Return t_mix of the dense chain `matrix` [S][S], or None if it is periodic or multichain."""
    matrix = np.asarray(matrix, dtype=float)
    if not matrix.all():  # a positive matrix is ergodic
        labels = label_closed_classes(Kernel(matrix))
        if labels.max() > 0 or compute_period(Kernel(matrix[labels == 0][:, labels == 0])) > 1:
            return None
    return _find_slowest_chain(matrix[None], compute_stationary_distribution(matrix[None])).time


def find_max_mixing_time(policies: DeterministicPolicySet) -> int:
    """Return the largest t_mix among `policies`, by local search if they cannot be enumerated."""
    if policies.is_enumerable:
        return _find_slowest_chain(*policies.all_chains).time
    if _compute_doeblin_bound(policies) == 1:
        return 1
    state_count, action_count = policies.distribution_ids.shape
    rng = np.random.default_rng(0)
    self_loop_policy = np.einsum("sas->sa", policies.dense_kernel).argmax(axis=1)
    constant_policies = (
        np.arange(min(action_count, _RANDOM_START_COUNT))
        .repeat(state_count)
        .reshape(-1, state_count)
    )
    candidates = np.vstack(
        [
            self_loop_policy,
            constant_policies,
            rng.integers(action_count, size=(_RANDOM_START_COUNT, state_count)),
        ]
    )
    candidates = np.unique(
        np.vstack([candidates, _align_with_slowest_mode(policies, candidates)]), axis=0
    )
    slowest, work = _SlowestChain(0, 0.0, 0), 0
    while work < _MAX_SEARCH_WORK:
        result = _find_slowest_chain(*policies.build_chains(candidates))
        if result[:2] <= (slowest.time, slowest.distance * 1.001):
            break
        work += len(candidates) * (state_count + 10) ** 3 * (result.time.bit_length() + 8)
        slowest = result
        candidates = _sample_neighbors(candidates[result.chain_index], action_count, rng)
    return slowest.time


def multiply_stochastic(left: Floats, right: Floats) -> Floats:
    """Return `left @ right` with rows renormalized, so that rounding errors do not compound."""
    result = left @ right
    result /= result.sum(axis=-1, keepdims=True)
    return result


def _find_slowest_chain(chains: Floats, stationary: Floats) -> _SlowestChain:
    """Return the slowest-mixing of `chains`, whose stationary distributions are `stationary`."""
    slowest, batch_size = _SlowestChain(0, 0.0, 0), max(1, _MAX_BATCH_ENTRIES // chains[0].size)
    for batch_start in range(0, len(chains), batch_size):
        batch = slice(batch_start, batch_start + batch_size)
        result = _find_slowest_in_batch(chains[batch], stationary[batch], slowest.time)
        if result and result[:2] > slowest[:2]:
            slowest = result._replace(chain_index=batch_start + result.chain_index)
    return slowest


def _find_slowest_in_batch(
    chains: Floats, stationary: Floats, min_time: int
) -> _SlowestChain | None:
    """Return the slowest-mixing of `chains`, whose stationary distributions are `stationary`.

    Returns None if all have mixed at a power of two below `min_time`. A chain is removed from the
    batch as soon as another is known to be slower.
    """
    active_indices = np.arange(len(chains))

    def compute_distances(powers: Floats) -> Floats:
        distances: Floats = (
            np.abs(powers - stationary[active_indices, None]).sum(axis=2).max(axis=1)
        )
        return distances

    # squares[−1] is P^(2^k). The oldest are dropped: their effect is below the rounding error.
    max_squares = _MAX_STORED_ENTRIES // min(chains.size, _MAX_BATCH_ENTRIES)
    squares, k = deque([chains], maxlen=max_squares), 0

    def retain_chains(is_unmixed: Bools) -> None:
        nonlocal active_indices
        if not is_unmixed.all():
            active_indices = active_indices[is_unmixed]
            for i in range(len(squares)):
                squares[i] = squares[i][is_unmixed]

    while (is_unmixed := compute_distances(squares[-1]) > MIXING_THRESHOLD + TIE_TOLERANCE).any():
        if k >= _MAX_SQUARINGS:
            raise ComputationLimitError(
                f"a policy's t_mix exceeds the limit of 2^{_MAX_SQUARINGS} steps"
            )
        retain_chains(is_unmixed)
        squares.append(multiply_stochastic(squares[-1], squares[-1]))
        k += 1
    if 2**k < min_time:
        return None

    unmixed_steps, power = 0, np.broadcast_to(np.eye(chains.shape[1]), squares.pop().shape)
    while squares:
        next_power, k = multiply_stochastic(power, squares.pop()), k - 1
        if (is_unmixed := compute_distances(next_power) > MIXING_THRESHOLD + TIE_TOLERANCE).any():
            unmixed_steps, power = unmixed_steps + 2**k, next_power[is_unmixed]
            retain_chains(is_unmixed)
    last_distances = compute_distances(power if unmixed_steps else chains).round(9)
    return _SlowestChain(
        unmixed_steps + 1, float(last_distances.max()), int(active_indices[last_distances.argmax()])
    )


def _align_with_slowest_mode(policies: DeterministicPolicySet, candidates: Ints) -> Ints:
    """Return slower-mixing variants of the policies `candidates`.

    Power iteration estimates each chain's slowest mode. Each state then takes the action that best
    preserves its sign in that mode.
    """
    state_count = candidates.shape[1]
    modes = np.random.default_rng(0).normal(size=candidates.shape)
    for _ in range(6):
        chains, stationary = policies.build_chains(candidates)
        for _ in range(state_count):
            modes = (modes + (chains @ modes[:, :, None])[:, :, 0]) / 2
            modes -= (stationary * modes).sum(axis=1, keepdims=True)
            modes /= np.abs(modes).max(axis=1, keepdims=True) + 1e-300
        next_modes = np.moveaxis(policies.dense_kernel @ modes.T, 2, 0)
        candidates = (np.sign(modes.round(9))[:, :, None] * next_modes).round(9).argmax(axis=2)
    return candidates


def _sample_neighbors(policy: Ints, action_count: int, rng: np.random.Generator) -> Ints:
    """Return the policies that differ from `policy` in one state, or a random sample of them."""
    state_count = len(policy)
    max_count = max(1, _MAX_NEIGHBOR_WORK // state_count**3)
    changes = rng.permutation(state_count * action_count)[:max_count]
    candidates = np.tile(policy, (len(changes), 1))
    candidates[np.arange(len(changes)), changes // action_count] = changes % action_count
    return candidates


def compute_coupling_bound(policies: DeterministicPolicySet, lower_bound: int) -> int | None:
    """Return an upper bound on t_mix over all stationary policies of the kernel of `policies`.

    The bound covers randomized policies. Returns None if no finite bound is found, and stops early
    if the bound reaches `lower_bound`.
    """
    if max(policies.action_counts) == 1:
        return lower_bound
    bound = previous_bound = _compute_doeblin_bound(policies)
    if bound <= lower_bound:
        return lower_bound
    for t, meeting_probability in enumerate(_iterate_meeting_probabilities(policies), start=1):
        bound = min(bound, t * _count_coupling_blocks(meeting_probability))
        if bound <= max(lower_bound, t + 1):
            break
        if t >= 32 and t.bit_count() == 1:
            if math.isfinite(bound) and bound > 0.99 * previous_bound:
                break
            previous_bound = bound
    return max(lower_bound, int(bound)) if math.isfinite(bound) else None


def _compute_doeblin_bound(policies: DeterministicPolicySet) -> float:
    """Return an upper bound on t_mix from the mass common to all rows, which is at most m_1."""
    return _count_coupling_blocks(policies.dense_kernel.min(axis=(0, 1)).sum())


def _count_coupling_blocks(meeting_probability: float) -> float:
    """Return the smallest k with 2·(1 − `meeting_probability`)ᵏ ≤ 1/4, rounded conservatively."""
    if meeting_probability < 1e-300:
        return math.inf
    return math.ceil(
        math.log(MIXING_THRESHOLD / 2) / math.log1p(-min(meeting_probability, 0.99)) * (1 + 1e-12)
    )


def _iterate_meeting_probabilities(policies: DeterministicPolicySet) -> Iterator[float]:
    """Yield m_1, m_2, … for `policies` by dynamic programming on state pairs, up to the limits."""
    distribution_ids, state_count = policies.distribution_ids, len(policies.distribution_ids)
    _, distinct_rows = np.unique(distribution_ids, return_index=True)
    rows = policies.dense_kernel.reshape(-1, state_count)[distinct_rows]
    entry_count = len(rows) * (len(rows) - 1) // 2 * state_count
    if entry_count > MAX_COUPLING_ENTRIES:
        if entry_count <= MAX_ONE_STEP_WORK and entry_count // state_count <= MAX_COUPLING_ENTRIES:
            # m_1 alone is the minimum overlap of two rows, and needs no table.
            yield 1 - pdist(rows, "cityblock").max() / 2 - TIE_TOLERANCE * state_count
        return
    left_indices, right_indices = np.triu_indices(len(rows), k=1)
    left, right = rows[left_indices], rows[right_indices]
    common_mass = np.minimum(left, right)
    left -= common_mass
    right -= common_mass
    right /= np.maximum(right.sum(axis=1, keepdims=True), 1e-300)
    overlap = common_mass.sum(axis=1)

    meeting_probability, by_distribution = np.eye(state_count), np.eye(len(rows))
    work = entry_count * state_count + 20 * distribution_ids.size**2
    for _ in range(min(MAX_COUPLING_STEPS, max(1, MAX_COUPLING_WORK // work))):
        probabilities = overlap + np.einsum("ij,ij->i", left @ meeting_probability, right)
        by_distribution[left_indices, right_indices] = probabilities
        by_distribution[right_indices, left_indices] = probabilities
        previous = meeting_probability
        meeting_probability = (
            by_distribution[distribution_ids].min(axis=1)[:, distribution_ids].min(axis=2)
        )
        np.fill_diagonal(meeting_probability, 1)
        yield float(meeting_probability.min())
        if meeting_probability.min() == 0 and ((meeting_probability > 0) == (previous > 0)).all():
            return  # some pair of states never has to meet
