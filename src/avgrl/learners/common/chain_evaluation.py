"""Counts the transitions of a Markov chain, and solves for its values. Politex uses it.

An *edge* is a pair (s, s′), stored as 2¹⁶·s + s′.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgrl.arrays import Floats
from avgrl.learners.common.compilation import cold, hot
from avgrl.learners.common.solvers import solve_dominant_system

_MAX_ELIMINATION_STATES = 48
"""Above this state count, Jacobi iteration is faster than Gaussian elimination."""
_JACOBI_TOLERANCE = 1e-9
_MAX_CONTRACTION_RATE = 0.9


class TransitionCounts(NamedTuple):
    """The counts n(s, s′), in a direct-mapped cache and a list of the edges that it evicted.

    If S² is not much more than the number of transitions, the cache has an entry for each edge.
    Otherwise it is smaller than an S × S matrix, which would not fit the processor's cache.
    """

    counts: Floats
    """At (s′·S + s) & `mask`, the count of the edge in `cached_edges`."""
    cached_edges: NDArray[np.uint32]
    edges: NDArray[np.uint32]
    """The list. The count of an edge that it has several times is the sum of those `weights`."""
    weights: Floats
    edge_count: NDArray[np.uint32]
    """One element: the length of the list."""
    state_count: np.uint32
    mask: np.uint32


class _EvaluationSystem(NamedTuple):
    """The linear system (diag(`diagonal`) − n(s, s′))·V = `right_side`."""

    edges: NDArray[np.uint32]
    weights: Floats
    counts: Floats
    """If it has S² elements, n(s, s′) at s′·S + s."""
    diagonal: Floats
    right_side: Floats


def create_transition_counts(state_count: int, max_transitions: int) -> TransitionCounts:
    """Create zero counts for `state_count` ≤ 2¹⁶ states and `max_transitions` between resets."""
    size = state_count**2
    if size > 4 * max_transitions:
        size = 1 << (max_transitions // 2).bit_length()
    s_next, s = np.divmod(np.arange(size, dtype=np.uint32), state_count)
    capacity = min(state_count**2, max_transitions)
    return TransitionCounts(
        counts=np.zeros(size),
        cached_edges=s << 16 | s_next,
        edges=np.zeros(capacity + 1, np.uint32),
        weights=np.zeros(capacity + 1),
        edge_count=np.zeros(1, np.uint32),
        state_count=np.uint32(state_count),
        mask=np.uint32((1 << (size - 1).bit_length()) - 1),
    )


@hot
def add_transition(transitions: TransitionCounts, s: int, s_next: int) -> None:
    """Increment n(`s`, `s_next`)."""
    index = np.uint32((s_next * transitions.state_count + s) & transitions.mask)
    edge = np.uint32(s << 16 | s_next)
    if transitions.cached_edges[index] != edge:
        transitions.edge_count[0] = _append_edge(transitions, index, transitions.edge_count[0])
        transitions.cached_edges[index], transitions.counts[index] = edge, 0
    transitions.counts[index] += 1


@hot
def _append_edge(transitions: TransitionCounts, index: np.uint32, length: np.uint32) -> np.uint32:
    """Append the cache's entry `index` to the list of `length` edges, and return the new length."""
    # Branch-free: the edge is always written, but the list grows only if its count is nonzero.
    count = transitions.counts[index]
    transitions.edges[length], transitions.weights[length] = transitions.cached_edges[index], count
    return np.uint32(length + (count > 0))


@hot
def _split_edge(edge: np.uint32) -> tuple[np.uint16, np.uint16]:
    return np.uint16(edge >> 16), np.uint16(edge & 0xFFFF)


@cold
def solve_and_reset(
    transitions: TransitionCounts, reward_sums: Floats, gain: float, ridge: float, V: Floats
) -> None:
    """Solve (diag(n(s)) − n(s, s′) + `ridge`·I)·`V` = `reward_sums` − n(s)·`gain` for `V`.

    The counts n are those of `transitions`, which is then reset to zero.
    """
    counts, edge_count, state_count = transitions.counts, transitions.edge_count[0], len(V)
    for index in range(len(counts)):
        edge_count = _append_edge(transitions, np.uint32(index), edge_count)
    edges, weights = transitions.edges[:edge_count], transitions.weights[:edge_count]
    diagonal, right_side = np.zeros(state_count), np.empty(state_count)
    for i in range(len(edges)):
        diagonal[_split_edge(edges[i])[0]] += weights[i]
    for s in range(state_count):
        right_side[s] = reward_sums[s] - diagonal[s] * gain
        diagonal[s] += ridge

    system = _EvaluationSystem(edges, weights, counts, diagonal, right_side)
    if state_count <= _MAX_ELIMINATION_STATES or not _run_jacobi(system, ridge, V):
        _run_gaussian_elimination(system, V)
    for index in range(len(counts)):
        counts[index] = 0
    transitions.edge_count[0] = 0


@cold
def _run_jacobi(system: _EvaluationSystem, ridge: float, V: Floats) -> bool:
    """Solve `system` for `V` by Jacobi iteration. Return False if it converges too slowly.

    Only `ridge` determines the constant component of `V`, which would need thousands of sweeps.
    So each sweep also shifts the visited states by the constant that makes the residuals sum to 0.
    """
    diagonal, residual = system.diagonal, np.empty(len(V))
    shift_divisor, max_change = 0.0, 10.0  # the first sweep changes V by about one reward
    for s in range(len(V)):
        V[s], residual[s] = 0, system.right_side[s]
        if diagonal[s] > ridge:
            shift_divisor += ridge
    for edge in system.edges:  # the last transition may end in an unvisited state
        if diagonal[_split_edge(edge)[1]] == ridge:
            shift_divisor += 1
    while True:
        shift, change = 0.0, 0.0
        for s in range(len(V)):
            shift += residual[s]
        shift /= shift_divisor
        for s in range(len(V)):
            step = (residual[s] - ridge * shift) / diagonal[s] + shift
            V[s] += step
            change = max(change, abs(step))
        if not _JACOBI_TOLERANCE < change < max_change:
            return change <= _JACOBI_TOLERANCE
        max_change *= _MAX_CONTRACTION_RATE
        _compute_residual(system, V, residual)


@cold
def _compute_residual(system: _EvaluationSystem, V: Floats, residual: Floats) -> None:
    edges, state_count = system.edges, len(V)
    for s in range(state_count):
        residual[s] = system.right_side[s] - system.diagonal[s] * V[s]
    if len(system.counts) == state_count * state_count <= 6 * len(edges):
        for s_next in range(state_count):  # the dense product vectorises
            column, value = system.counts[s_next * state_count :], V[s_next]
            for s in range(state_count):
                residual[s] += column[s] * value
    else:
        for i in range(len(edges)):
            source, target = _split_edge(edges[i])
            residual[source] += system.weights[i] * V[target]


@cold
def _run_gaussian_elimination(system: _EvaluationSystem, x: Floats) -> None:
    """Solve `system` for `x`."""
    matrix = np.zeros((len(x), len(x)))
    for i in range(len(system.edges)):
        matrix[_split_edge(system.edges[i])] -= system.weights[i]
    for s in range(len(x)):
        matrix[s, s] += system.diagonal[s]
        x[s] = system.right_side[s]
    solve_dominant_system(matrix, x)
