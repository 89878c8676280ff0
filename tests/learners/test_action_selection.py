"""`ArgmaxTable` and the sum tree, against NumPy and SciPy."""

import numpy as np
import pytest
from helpers import fast_hypothesis_settings
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from avgrl.learners.common.action_selection import (
    clip_weights,
    create_argmax_table,
    create_sum_tree,
    multiply_weight,
    sample_weighted_action,
    set_value,
    set_value_branch_free,
)


@fast_hypothesis_settings
@given(
    st.just(2) | st.integers(1, 9),  # two actions have two fast paths
    st.lists(st.tuples(st.integers(0, 8), st.integers(-2, 2), st.booleans()), max_size=60),
)
def test_set_value_maintains_first_argmax_and_maximum(action_count, updates):
    table = create_argmax_table(1, action_count, 0.0)
    row = table.values[0]
    for a, value, is_branch_free in updates:
        update = set_value_branch_free if is_branch_free and action_count == 2 else set_value
        update(table, 0, a % action_count, float(value))
        assert (table.argmax[0], table.max_value[0]) == (row.argmax(), row.max())
        assert action_count == 1 or table.second_value[0] == np.sort(row)[-2]


@fast_hypothesis_settings
@given(st.integers(1, 9), st.lists(st.tuples(st.integers(0, 8), st.floats(-9, 9)), max_size=40))
def test_sum_tree_samples_actions_in_proportion_to_weights(action_count, updates):
    tree, log_weights = create_sum_tree(1, action_count), np.zeros(action_count)
    for a, change in updates:
        total_ratio = multiply_weight(tree, 0, a % action_count, np.exp(change))
        old_log_total = logsumexp(log_weights)
        log_weights[a % action_count] += change
        expected = logsumexp(log_weights) - old_log_total
        assert np.log(total_ratio) == pytest.approx(expected, abs=1e-9)
    probabilities = softmax(log_weights)
    assert tree[0, action_count:] / tree[0, 1] == pytest.approx(probabilities)
    actions = [int(sample_weighted_action(tree, 0, sample)) for sample in np.arange(500) / 500]
    frequencies = np.bincount(actions, minlength=action_count) / 500
    assert frequencies == pytest.approx(probabilities, abs=1.01 / 500)


@pytest.mark.parametrize("factor", [0.0, 1e-40, 1e40, np.inf])
def test_multiply_weight_does_not_overflow_or_underflow(factor):
    tree = create_sum_tree(1, 2)
    for a in [0, 1] * 100:
        multiply_weight(tree, 0, a, factor)
    assert tree[0, 2] / tree[0, 1] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("fraction", "expected"), [(1.0, [1, 3, 6]), (0.4, [1, 3, 4]), (0.0, [1, 1, 1])]
)
def test_clip_weights_reduces_only_weights_above_fraction(fraction, expected):
    tree = create_sum_tree(1, 3)
    for a, factor in enumerate([1.0, 3.0, 6.0]):
        multiply_weight(tree, 0, a, factor)
    clip_weights(tree, 0, fraction)
    assert tree[0, 3:] / tree[0, 1] == pytest.approx(np.divide(expected, sum(expected)))
