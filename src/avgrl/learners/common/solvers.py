"""Numerical solvers whose results are bit-identical on every processor.

The last bits of LAPACK and of a library power depend on the platform, and one bit can change a
whole trajectory. So the learners use these solvers for the inverse cube root, the log-barrier
mirror step and a diagonally dominant linear system.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from avgrl.arrays import Floats, Ints
from avgrl.learners.common.compilation import hot

_SERIES_RADIUS_BITS = 13
"""(t − t₀)/t₀ is at most 2⁻¹³, so the first omitted term of the Taylor series is below 2⁻⁵⁴."""
_BATCH_SIZE = 256
"""The series is evaluated for this many t at once, which hides its latency from the step loop."""


class InverseCubeRootCache(NamedTuple):
    """min(1, (t/unit)^(−1/3)) for increasing t, accurate to rounding error.

    A library power would cost three steps of Q-learning. Instead Newton's method solves at an
    expansion point t₀, and a Taylor series covers the t just after it.
    """

    times: Ints
    """t₀, the next expansion point, and the first t that is not in `batch`."""
    expansion: Floats
    """The root at t₀, and 1/t₀."""
    batch: Floats
    """The root at t, at the index t mod `_BATCH_SIZE`."""
    unit: float


def create_root_cache(unit: int) -> InverseCubeRootCache:
    """Create a cache of min(1, (t/`unit`)^(−1/3))."""
    root = 1.0
    while (root + 0.25) ** 3 <= unit:
        root += 0.25
    times, batch = np.zeros(3, np.int64), np.zeros(_BATCH_SIZE)
    return InverseCubeRootCache(times, np.array([root, 0.0]), batch, float(unit))


@hot
def get_inverse_cube_root(cache: InverseCubeRootCache, t: int) -> float:
    """Return min(1, (`t`/`cache.unit`)^(−1/3)). `t` must not decrease between calls."""
    if t >= cache.times[2]:
        if t >= cache.times[1]:
            _set_expansion_point(cache, t)
        _fill_batch(cache, t)
    return float(cache.batch[t & (_BATCH_SIZE - 1)])


@hot
def _set_expansion_point(cache: InverseCubeRootCache, t: int) -> None:
    root, x, correction = cache.expansion[0], t / cache.unit, 1.0
    while abs(correction) >= 1e-9:  # the remaining error is about correction²
        correction = (1 - x * root * root * root) * (1 / 3)
        root += root * correction
    cache.times[0], cache.times[1] = t, t + (t >> _SERIES_RADIUS_BITS) + 1
    cache.expansion[0], cache.expansion[1] = root, 1 / t


@hot
def _fill_batch(cache: InverseCubeRootCache, t: int) -> None:
    root, inverse_t0, first = cache.expansion[0], cache.expansion[1], t & (_BATCH_SIZE - 1)
    cache.times[2] = min(cache.times[1], t - first + _BATCH_SIZE)
    offset = float(t - first - cache.times[0])
    for index in range(first, first + cache.times[2] - t):
        d = (offset + np.int32(index)) * inverse_t0  # only the int32 conversion vectorises
        series = 1 - d * (1 / 3 - d * (2 / 9 - d * (14 / 81)))
        cache.batch[np.uint64(index)] = min(1.0, root * series)


@hot
def take_mirror_step(
    source: Floats, s: int, beta: Floats, eta: float, scratch: Floats, out: Floats
) -> None:
    """Take a step of mirror ascent on the simplex, with the log barrier (1/η)·Σ ln(1/x_a).

    Sets `out[s]` to 1/(1/`source[s]` − `eta`·`beta[s]` + λ), with the λ that makes it sum to 1.
    `out` may be `source`. `scratch` [A] is overwritten.
    """
    action_count = source.shape[1]
    if action_count == 2:
        _take_two_action_step(source, s, eta * (beta[s, 0] - beta[s, 1]), out)
        return

    # Divisions are in separate loops, which vectorise. The sums must keep their order.
    for a in range(action_count):
        scratch[a] = 1 / source[s, a] - eta * beta[s, a]
    # Write each denominator as offset_a + μ with the minimum offset 0. Then 1 ≤ μ ≤ A, and no
    # denominator loses digits to cancellation.
    weighted_beta, weight, minimum = 0.0, 0.0, scratch[0]
    for a in range(action_count):
        x = source[s, a]
        weighted_beta += x * x * beta[s, a]
        weight += x * x
        minimum = min(minimum, scratch[a])

    # 1/Σx is concave and nearly linear in μ, so Newton's method on it converges from any start.
    mu = min(max(minimum + eta * weighted_beta / weight, 1.0), action_count)  # first order in η
    has_converged = False
    while True:
        for a in range(action_count):
            out[s, a] = 1 / (scratch[a] - minimum + mu)
        if has_converged:
            return
        total, slope = 0.0, 0.0
        for a in range(action_count):
            total, slope = total + out[s, a], slope + out[s, a] * out[s, a]
        correction = total * (total - 1) / slope
        mu = max(mu + correction, 1.0)
        has_converged = not abs(correction) > 1e-9 * mu  # the remaining error is about correction²


@hot
def _take_two_action_step(source: Floats, s: int, eta_beta_difference: float, out: Floats) -> None:
    """Take the step in closed form: odds − 1/odds = |d|, the difference of the denominators."""
    first, second = source[s, 0], source[s, 1]
    d = (first - second) / (first * second) + eta_beta_difference
    odds = (abs(d) + sqrt(d * d + 4)) / 2
    smaller = 1 / (1 + odds)
    out[s, 0] = smaller if d < 0 else 1 - smaller
    out[s, 1] = 1 - smaller if d < 0 else smaller


@hot
def solve_dominant_system(matrix: Floats, x: Floats) -> None:
    """Overwrite `x` with `matrix`⁻¹·`x`, and `matrix` too. Diagonal dominance replaces pivoting."""
    size = len(x)
    for k in range(size):
        pivot_row = matrix[k, k:]
        for i in range(k + 1, size):
            if matrix[i, k] != 0:
                factor, row = matrix[i, k] / matrix[k, k], matrix[i, k:]
                x[i] -= factor * x[k]
                for j in range(len(row)):
                    row[j] -= factor * pivot_row[j]
    for k in range(size - 1, -1, -1):
        for j in range(k + 1, size):
            x[k] -= matrix[k, j] * x[j]
        x[k] /= matrix[k, k]
