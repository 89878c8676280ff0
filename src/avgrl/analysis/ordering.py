"""Fill-reducing orders for the elimination of a chain's states."""

from math import sqrt
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
lazy from scipy.sparse.linalg import spilu

from avgrl.analysis.base import Kernel, get_csr_arrays, get_dimensions
from avgrl.analysis.graph import get_edges
from avgrl.arrays import Ints
from avgrl.caching import compile_cached


def find_colamd_order(chain: Kernel) -> Ints:
    """Return the COLAMD elimination order of any `chain`.

    Minimum degree gives less fill-in, but is slow to compute on an unstructured graph.
    """
    return np.argsort(_compute_superlu_positions(chain, "COLAMD"))


def find_fill_reducing_order(kernel: Kernel) -> Ints | None:
    """Return an elimination order for all policies of `kernel`, or None if its bandwidth is large.

    Chains of small bandwidth, such as lines and grids, converge slowly under iteration and are
    cheap to eliminate. A few *hubs* of very high degree, such as a restart state, are excluded from
    the bandwidth and ordered last.
    """
    state_count, _ = get_dimensions(kernel)
    max_bandwidth = 4 * sqrt(state_count)
    if np.median(np.diff(kernel.indptr)) > 2 * max_bandwidth:
        return None
    adjacency = Kernel(
        (np.ones(kernel.nnz, bool), get_edges(kernel)), shape=(state_count, state_count)
    )
    adjacency = adjacency + adjacency.T
    is_hub = np.diff(adjacency.indptr) > max_bandwidth
    if 0 < is_hub.sum() <= max_bandwidth:
        hub_filter = sparse.diags_array(~is_hub, dtype=bool)
        adjacency = hub_filter @ adjacency @ hub_filter
    band_positions = np.argsort(csgraph.reverse_cuthill_mckee(adjacency, symmetric_mode=True))
    tails, heads = get_edges(adjacency)
    if np.abs(band_positions[tails] - band_positions[heads]).max(initial=0) > max_bandwidth:
        return None
    positions = _compute_superlu_positions(adjacency / state_count, "MMD_AT_PLUS_A")
    scratch = np.full((3, state_count + 1), state_count)
    postorder = _postorder_elimination_tree(
        *get_csr_arrays(adjacency)[:2], np.argsort(positions), positions, scratch
    )
    return np.lexsort((postorder[positions], is_hub))


def _compute_superlu_positions(matrix: Kernel, method: str) -> Ints:
    """Return each state's position in SuperLU's ordering `method` of the substochastic `matrix`.

    SciPy exposes these orderings only through a factorization.
    """
    dominant = (2 * sparse.eye_array(matrix.shape[0]) - matrix).tocsc()
    factorization = spilu(
        dominant, drop_tol=1, fill_factor=1, diag_pivot_thresh=0, permc_spec=method
    )
    positions: Ints = factorization.perm_c.astype(np.int64)
    return positions


@compile_cached()
def _postorder_elimination_tree(
    starts: Any, neighbors: Any, order: Any, positions: Any, scratch: Any
) -> Any:
    """Return the postorder index of each position in `order`, whose inverse is `positions`.

    A state's parent in the elimination tree is the first later state that its elimination updates.
    Giving each subtree consecutive positions keeps the same fill-in and improves locality (Liu
    1990).
    """
    state_count, parent, ancestor, subtree_size = len(order), scratch[0], scratch[1], scratch[2]
    for i in range(state_count):
        subtree_size[i] = 1
        for e in range(starts[order[i]], starts[order[i] + 1]):
            k = positions[neighbors[e]]
            while k < i:
                next_ancestor, ancestor[k] = ancestor[k], i
                if next_ancestor == state_count:
                    parent[k] = i
                    subtree_size[i] += subtree_size[k]
                k = next_ancestor
    # subtree_end[i] is the end of the range of positions for the next child of i.
    new_positions, subtree_end = ancestor, subtree_size  # reuses the scratch rows
    for i in range(state_count - 1, -1, -1):
        new_positions[i] = subtree_end[parent[i]] - 1
        subtree_end[parent[i]] -= subtree_size[i]
        subtree_end[i] = new_positions[i]
    return new_positions
