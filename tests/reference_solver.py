"""An independent solver for the optimal gain: vanishing discount, with thousands of bits.

With the discount rate δ, the optimal values solve δ·V = max_a r + Σ p·(V(s') − V(s)), and δ·V tends
to the gain. Each policy's system is solved by textbook Gaussian elimination, in the states' order.
"""

import gmpy2
import numpy as np
from gmpy2 import fsum, mpfr
from scipy import sparse
from scipy.sparse import csgraph


def list_transitions(mdp):
    """Return the (next state, probability) pairs of `mdp` as lists [s][a], without self-loops."""
    kernel = mdp.transitions
    pairs = np.split(np.rec.fromarrays([kernel.indices, kernel.data]), kernel.indptr[1:-1])
    return [
        [
            [(j, p) for j, p in pairs[s * mdp.actions + a].tolist() if j != s]
            for a in range(mdp.actions)
        ]
        for s in range(mdp.states)
    ]


def evaluate_policy(rows, rewards, policy, rate):
    eliminated = []
    for s, a in enumerate(policy):
        row = {j: -mpfr(p) for j, p in rows[s][a]}
        row[s], right_side = rate - fsum(row.values()), mpfr(rewards[s][a])
        while (k := min(row)) < s:
            factor, (later_entries, constant) = row.pop(k), eliminated[k]
            right_side -= factor * constant
            for j, entry in later_entries.items():
                row[j] = row.get(j, 0) - factor * entry
        inverse = 1 / row.pop(s)
        eliminated.append(({j: entry * inverse for j, entry in row.items()}, right_side * inverse))
    values = {}
    for s, (later_entries, constant) in reversed(list(enumerate(eliminated))):
        values[s] = constant - fsum([entry * values[j] for j, entry in later_entries.items()])
    return [values[s] for s in range(len(policy))]


def solve_discounted(rows, rewards, policy, rate):
    """Return the optimal δ·V and policy for δ = `rate`, by policy iteration from `policy`."""
    while True:
        values = evaluate_policy(rows, rewards, policy, rate)
        improved = []
        for s, current in enumerate(policy):
            q = [
                r + fsum([p * (values[j] - values[s]) for j, p in row])
                for r, row in zip(rewards[s], rows[s], strict=True)
            ]
            improved.append(q.index(max(q)) if max(q) > q[current] + 1e-15 else current)
        if improved == policy:
            return np.array([rate * value for value in values], dtype=float), policy
        policy = improved


def compute_gain(mdp, initial_policy):
    """Return the optimal gain of `mdp` to 1e-12. `initial_policy` affects only the running time."""
    rows, rewards, policy = list_transitions(mdp), mdp.rewards.tolist(), list(initial_policy)
    # The expected time in a component is at most its size over the least probability of a path.
    min_probabilities = [min((p for row in state for _, p in row), default=1) for state in rows]
    links = mdp.transitions.tocoo()
    graph = sparse.csr_array((links.data, (links.row // mdp.actions, links.col)), (mdp.states,) * 2)
    _, components = csgraph.connected_components(graph, connection="strong")
    path_bits = np.bincount(components, -np.log2(min_probabilities)).max()
    max_bits = int(np.log2(1 + np.abs(mdp.rewards).max()) + path_bits) + 100
    bits = 200
    while True:
        bits = min(3 * bits, max_bits)
        with gmpy2.context(precision=2 * bits + 200):
            rate = gmpy2.exp2(-bits)
            gain, policy = solve_discounted(rows, rewards, policy, rate)
        # For any δ, the optimal gain lies between the minimum and the maximum of δ·V.
        if np.ptp(gain) < 1e-13 or bits == max_bits:
            return gain
