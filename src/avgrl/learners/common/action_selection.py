"""Action selection: sampling from a policy table, a sum tree, and a table with a cached argmax.

Both trees are implicit binary trees, one row a state. Node m has the children 2m and 2m + 1,
node 1 is the root, and action a is the leaf A + a.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgrl.arrays import Floats
from avgrl.learners.common.compilation import hot

_MIN_WEIGHT, _MAX_WEIGHT = 1e-100, 1e100
"""The limits of a sum tree's root and of a factor. Within them no product overflows."""
_ONE = np.uint64(1)


@hot
def sample_action(policy: Floats, s: int, uniform_sample: float) -> int:
    """Return the action at the quantile `uniform_sample` of the distribution `policy[s]`."""
    # Counting, unlike an early exit, has no branch to mispredict. Two actions skip the loop.
    cumulative = policy[s, 0]
    action = int(uniform_sample >= cumulative)
    for a in range(1, policy.shape[1] - 1):
        cumulative += policy[s, a]
        action += uniform_sample >= cumulative
    return action


class ArgmaxTable(NamedTuple):
    """Action values [S][A] with each state's cached argmax. Ties go to the lowest action.

    An update that keeps the argmax above the second-highest value takes O(1). Any other update
    recomputes one path of a tournament tree, in O(log A).
    """

    values: Floats
    argmax: NDArray[np.uint32]
    max_value: Floats
    """values[s, argmax[s]]."""
    second_value: Floats
    """The maximum of the other actions' values."""
    tree: NDArray[np.uint32]
    """The argmax of each node's subtree."""


def create_argmax_table(state_count: int, action_count: int, value: float) -> ArgmaxTable:
    """Create a table of shape [`state_count`][`action_count`] that is filled with `value`."""
    tree = np.tile(np.arange(action_count, dtype=np.uint32), 2)
    for node in range(action_count - 1, 0, -1):
        tree[node] = min(tree[2 * node], tree[2 * node + 1])
    return ArgmaxTable(
        values=np.full((state_count, action_count), value),
        argmax=np.zeros(state_count, np.uint32),
        max_value=np.full(state_count, value),
        second_value=np.full(state_count, value),
        tree=np.tile(tree, (state_count, 1)),
    )


@hot
def set_value(table: ArgmaxTable, s: int, a: int, value: float) -> None:
    """Set `table.values[s, a]` to `value`, and update the argmax and the maximum of `s`."""
    table.values[s, a] = value
    is_argmax, second_value = a == table.argmax[s], table.second_value[s]
    if is_argmax and (value > second_value or (value == second_value and a == 0)):
        table.max_value[s] = value
    elif is_argmax and value <= second_value and table.values.shape[1] == 2:
        # A predicted branch selects the argmax, so the next step does not wait for `value`.
        table.argmax[s] = table.tree[s, 1] = 1 - a
        table.max_value[s], table.second_value[s] = second_value, value
    else:
        _update_path(table, s, a)


@hot
def set_value_branch_free(table: ArgmaxTable, s: int, a: int, value: float) -> None:
    """Do as `set_value` does, for two actions. It is faster if the argmax changes often."""
    table.values[s, a] = value
    first, second = table.values[s, 0], table.values[s, 1]
    table.argmax[s] = table.tree[s, 1] = second > first
    table.max_value[s], table.second_value[s] = max(first, second), min(first, second)


@hot
def _update_path(table: ArgmaxTable, s: int, a: int) -> None:
    """Recompute the tournament tree of `s` from the leaf of `a` to the root."""
    action_count = np.uint64(table.values.shape[1])
    argmax, max_value = np.uint32(a), table.values[s, a]
    node = action_count + argmax
    while node > _ONE:
        sibling_argmax = table.tree[s, node ^ _ONE]
        value = table.values[s, sibling_argmax]
        is_better = (value > max_value) | ((value == max_value) & (sibling_argmax < argmax))
        argmax = sibling_argmax if is_better else argmax
        max_value = max(max_value, value)
        node >>= _ONE
        table.tree[s, node] = argmax
    table.argmax[s], table.max_value[s] = argmax, max_value

    # The second-highest value is in one of the sibling subtrees along the argmax's path.
    second_value, node = -np.inf, action_count + argmax
    while node > _ONE:
        second_value = max(second_value, table.values[s, table.tree[s, node ^ _ONE]])
        node >>= _ONE
    table.second_value[s] = second_value


def create_sum_tree(state_count: int, action_count: int) -> Floats:
    """Create `state_count` sum trees, in which each of `action_count` actions has the weight 1."""
    row = np.ones(2 * action_count)
    for node in range(action_count - 1, 0, -1):
        row[node] = row[2 * node] + row[2 * node + 1]
    return np.tile(row, (state_count, 1))


@hot
def multiply_weight(tree: Floats, s: int, a: int, factor: float) -> float:
    """Multiply the weight of (`s`, `a`) by `factor`, and return the new total ÷ the old one."""
    old_total = tree[s, 1]
    node = _get_action_count(tree) + np.uint64(a)
    total = tree[s, node] * min(max(factor, _MIN_WEIGHT), _MAX_WEIGHT)
    while node > _ONE:
        tree[s, node] = total
        total += tree[s, node ^ _ONE]
        node >>= _ONE
    tree[s, 1] = total
    if not _MIN_WEIGHT < total < _MAX_WEIGHT:
        for index in range(1, tree.shape[1]):
            tree[s, index] /= total
    return float(total / old_total)


@hot
def clip_weights(tree: Floats, s: int, fraction: float) -> None:
    """Clip each weight of `s` to `fraction` of the total, and rescale the row. It takes O(A)."""
    action_count, maximum = tree.shape[1] // 2, tree[s, 1] * max(fraction, _MIN_WEIGHT)
    for node in range(action_count, 2 * action_count):
        tree[s, node] = min(tree[s, node] / maximum, 1.0)
    for node in range(action_count - 1, 0, -1):
        tree[s, node] = tree[s, 2 * node] + tree[s, 2 * node + 1]


@hot
def sample_weighted_action(tree: Floats, s: int, uniform_sample: float) -> np.uint64:
    """Map `uniform_sample` in [0, 1) to an action of `s`, with a probability ∝ its weight."""
    node, remainder = _ONE, uniform_sample * tree[s, 1]
    while node < _get_action_count(tree):
        left_weight = tree[s, node + node]
        is_right = remainder >= left_weight
        remainder -= left_weight * is_right  # branch-free
        node += node + np.uint64(is_right)
    return node - _get_action_count(tree)


@hot
def _get_action_count(tree: Floats) -> np.uint64:
    return np.uint64(tree.shape[1]) >> _ONE
