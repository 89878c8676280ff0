"""Finds the differences between two agent states that rounding does not explain.

A fixed tolerance is not enough: rounding is amplified by cancellation, and can break a tie or end
a loop. So a call that differs is repeated in plain Python with its inputs perturbed at the level
of rounding. An element that such a perturbation changes as much is not reported.
"""

from collections.abc import Callable
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from avgrl.learners.custom import inspection
from avgrl.learners.custom.plain_python import UNINITIALIZED_BYTE
from avgrl.learners.custom.state_copy import Perturbation

type Fields = dict[str, Any]
type Differences = dict[str, Any]
"""For each field that differs, the flat indices of the elements that do."""

DOUBLE_TOLERANCE, SINGLE_TOLERANCE = 1e-10, 1e-5
_MIN_MAGNITUDE = 1e-2
"""The minimum magnitude to which the relative tolerance applies. Rewards lie in [0, 1]."""
_NUMERIC_KINDS = "biufc"
_DEVIATION_FACTOR = 8
_MAX_SMOOTH_DEVIATION = 1e3
"""In tolerances. A larger deviation means that the perturbed call took another branch."""


def collect_fields(state: Any) -> Fields:
    """Return each numeric array and number in `state`, keyed by its Python expression."""
    fields: Fields = {}
    for name, leaf in inspection.iterate_leaves(state):
        if isinstance(leaf, np.ndarray) and leaf.dtype.names:
            fields |= {f"{name}[{column!r}]": leaf[column] for column in leaf.dtype.names}
        elif isinstance(leaf, Number) or np.asarray(leaf).dtype.kind in _NUMERIC_KINDS:
            fields[name] = leaf
    return fields


def find_differences(compiled: Fields, plain: Fields, tolerance: float) -> Differences:
    """Return the elements that differ by more than the relative `tolerance`. NaN equals NaN.

    A field that is missing on one side, or has another shape there, has the single index 0.
    """
    differences = {}
    for name in compiled | plain:
        indices = _find_unequal_indices(compiled.get(name), plain.get(name), tolerance)
        if len(indices):
            differences[name] = indices
    return differences


def find_unexplained_differences(
    compiled: Fields,
    plain: Fields,
    run_perturbed: Callable[[Perturbation], Fields | None],
    tolerance: float,
    trial_count: int,
) -> Differences:
    """Return the differences that none of `trial_count` perturbations of the inputs explains.

    `run_perturbed` repeats the plain call, and returns None if that raises an exception.
    """
    differences = find_differences(compiled, plain, tolerance)
    rng = np.random.default_rng(0)
    previous: Fields = {}
    for trial in range(trial_count):
        if not differences:
            break
        includes_integers = bool(trial % 2)
        perturb = partial(_perturb_value, rng, tolerance / 10, includes_integers)
        perturbed = run_perturbed(perturb if trial else _cast_to_double)
        if perturbed is None:
            continue
        unequal = find_differences(compiled, perturbed, tolerance)
        remaining = {}
        for name in differences:
            if name not in unequal:
                continue
            indices = np.intersect1d(differences[name], unequal[name])
            # A float with an integer value is often a count, and a perturbed count takes other
            # branches. So such a trial explains only a small deviation, or an unstable integer.
            is_discrete = np.asarray(compiled.get(name)).dtype.kind in "biu"
            baseline = previous if includes_integers and is_discrete else plain
            limit = _MAX_SMOOTH_DEVIATION * tolerance
            limit = limit if includes_integers and not is_discrete else np.inf
            values = [fields.get(name) for fields in (compiled, plain, perturbed, baseline)]
            if _are_comparable(*values):
                actual, expected, shifted, base = (
                    _take_as_float(value, indices) for value in values
                )
                deviation = abs(shifted - base)
                is_covered = abs(actual - expected) < _DEVIATION_FACTOR * deviation
                indices = indices[~(is_covered & (deviation < limit))]
            if len(indices):
                remaining[name] = indices
        differences = remaining
        if includes_integers:
            previous = perturbed
    return differences


def describe_difference(differences: Differences, compiled: Fields, plain: Fields) -> str:
    """Describe the first element of `differences`, with its `compiled` and `plain` values."""
    name, indices = next(iter(differences.items()))
    values: list[Any] = [compiled.get(name), plain.get(name)]
    if _are_comparable(*values):
        if shape := np.shape(values[0]):
            name += str([int(index) for index in np.unravel_index(indices[0], shape)])
        values = [np.asarray(value).flat[indices[0]] for value in values]
    actual, expected = map(_format_value, values)
    return f"{name} is {actual} compiled, but {expected} in plain Python"


def _format_value(value: Any) -> str:
    if np.ndim(value):
        return f"an array of shape {value.shape}"
    return "absent" if value is None else f"{value!s:.60}"


def _are_comparable(*values: Any) -> bool:
    """Return whether all `values` are numeric and have the same shape."""
    arrays = list(map(np.asarray, values))
    return all(
        array.dtype.kind in _NUMERIC_KINDS and array.shape == arrays[0].shape for array in arrays
    )


def _take_as_float(value: Any, indices: Any) -> Any:
    elements = np.asarray(value).flat[indices]
    return elements.astype(np.result_type(elements, np.float64))


def _find_unequal_indices(compiled: Any, plain: Any, tolerance: float) -> Any:
    if not _are_comparable(compiled, plain):
        return [] if np.array_equal(compiled, plain) else [0]
    compiled, plain = np.asarray(compiled), np.asarray(plain)
    indices = (compiled != plain).ravel().nonzero()[0]
    if not len(indices):
        return indices
    actual, expected = compiled.flat[indices], plain.flat[indices]
    is_equal = (expected.view(np.uint8) == UNINITIALIZED_BYTE).reshape(len(indices), -1).all(axis=1)
    if {compiled.dtype.kind, plain.dtype.kind} & {"f", "c"}:
        magnitude = np.maximum(np.minimum(abs(actual), abs(expected)), _MIN_MAGNITUDE)
        is_equal |= abs(actual - expected) <= tolerance * magnitude
        is_equal |= (actual != actual) & (expected != expected)
    return indices[~is_equal]


def _perturb_value(
    rng: np.random.Generator, scale: float, includes_integers: bool, value: Any
) -> Any:
    """Return `value` with random relative errors of up to `scale`, or absolute errors at 0."""
    magnitude = np.where(value == 0, 1.0, abs(value))
    is_perturbed = np.isfinite(value) & (includes_integers | (value != np.rint(value)))
    error = np.where(is_perturbed, magnitude * rng.uniform(-scale, scale, np.shape(value)), 0.0)
    if isinstance(value, np.ndarray):
        return np.add(value, error, out=value, casting="same_kind")
    return type(value)(value + error)


def _cast_to_double(value: Any) -> Any:
    """Return `value` in double precision, in which Numba evaluates mixed expressions."""
    return value.astype(np.float64) if isinstance(value, np.ndarray) else np.float64(value)
