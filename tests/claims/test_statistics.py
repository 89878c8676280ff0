"""Tests of the bootstrap and the basic decision rules, on data with known results."""

import numpy as np
import pandas as pd
import pytest
from claims.synthetic_results import CONFIG

from avgrl.claims.common.results import Decision, check_above, check_below, combine_decisions
from avgrl.claims.relative_q import is_linear
from avgrl.formatting import format_number, format_range
from avgrl.statistics import Estimate, bootstrap_mean, compute_interval, fit_line, fit_log_slope


def test_bootstrap_interval_has_nominal_coverage():
    samples = np.random.default_rng(0).normal(size=(500, 16))
    intervals = np.array(
        [compute_interval(bootstrap_mean(sample, 500, 0), 0.95) for sample in samples]
    )
    assert 0.91 < np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) < 0.98


@pytest.mark.parametrize("sample", [[0, 1], [1, 2, 6], [3, 1, 4, 1, 5, 9]])
def test_bootstrap_variance_matches_variance_of_sample_mean(sample):
    mean, *replicates = bootstrap_mean(sample, 20_000, 0)
    assert (mean, np.mean(replicates)) == (np.mean(sample), pytest.approx(mean, rel=0.02))
    assert np.var(replicates) == pytest.approx(np.var(sample, ddof=1) / len(sample), rel=0.03)


def test_bootstrap_resamples_rows_jointly_and_samples_independently():
    sample = np.arange(10.0)
    replicates = bootstrap_mean(np.column_stack([sample, 2 * sample]), 2000, 0)
    assert replicates[:, 1] == pytest.approx(2 * replicates[:, 0])
    first, repeated, *others = (
        bootstrap_mean(scale * sample, 2000, seed)
        for scale, seed in [(1, 0), (1, 0), (2, 0), (1, 1)]
    )
    assert first.tolist() == repeated.tolist()
    assert np.corrcoef(first, others)[0, 1:] == pytest.approx(0, abs=0.1)


def test_compute_interval_excludes_tails_and_point_estimate():
    assert compute_interval(np.array([1e9, *range(101)]), 0.9) == pytest.approx([5, 95])


def test_fit_line_and_fit_log_slope_match_least_squares():
    x, y = np.array([1.0, 2, 4, 9]), np.array([[3.0, 1, 4, 1], [2, 7, 1, 8]])
    assert np.array(fit_line(x, y)) == pytest.approx(np.polyfit(x, y.T, 1))
    assert fit_log_slope(x, y) == pytest.approx(np.polyfit(np.log(x), np.log(y.T), 1)[0])


def test_fit_log_slope_clips_negative_values():
    assert fit_log_slope([1, 10], np.array([-3.0, 1])) == pytest.approx(9)


@pytest.mark.parametrize(
    ("threshold", "below_verdict", "above_verdict"),
    [
        (0.9, "contradicted", "supported"),
        (1, "inconclusive", "inconclusive"),
        (4, "inconclusive", "inconclusive"),
        (4.1, "supported", "contradicted"),
    ],
)
def test_threshold_checks_are_inconclusive_when_interval_contains_threshold(
    threshold, below_verdict, above_verdict
):
    estimate = Estimate(2, 1, 4)
    decisions = check_below(estimate, threshold), check_above(estimate, threshold)
    assert [decision.verdict for decision in decisions] == [below_verdict, above_verdict]
    assert bool(decisions[0].inconclusive_reasons) == (below_verdict == "inconclusive")


def test_combine_decisions_returns_worst_verdict():
    verdicts = "verified", "supported", "inconclusive", "contradicted"
    best_first = [Decision(verdict=verdict) for verdict in verdicts]
    assert [combine_decisions(best_first[: k + 1]) for k in range(4)] == best_first


def test_format_number_and_format_range_round_to_significant_digits():
    values = [0, -0.5, 0.66666, 999.7, 12345.6, 1e8, 3.16e7, 2e-5, np.nan]
    expected = ["0", "−0.5", "0.667", "1,000", "12,346", "10⁸", "3.16×10⁷", "2×10⁻⁵", "–"]
    assert list(map(format_number, values)) == expected
    assert (format_range([31.4, 2.71, 5]), format_range([0.999, 1.001])) == ("2.7 to 31", "1")


def test_is_linear_applies_growth_and_late_fraction_thresholds():
    t, thresholds = np.array([0.25, 0.5, 1.0]), CONFIG.thresholds
    runs = {
        "linear": 1000 * t,
        "linear with an initial offset": 800 + 1000 * t,
        "exponent 2/3": 1000 * t ** (2 / 3),
        "small final increment": 1000 + 5 * (t == 1),
        "exponent below threshold": 1000 * t**0.89,
        "exponent above threshold": 1000 * t**0.91,
        "late fraction below threshold": 1010 + 1000 * t,
        "late regret below 1/4": 0.4 * t,
        "late regret above 1/4": 0.6 * t,
        "zero regret": 0 * t,
    }
    mask = is_linear(pd.DataFrame(runs).T, thresholds)
    assert list(mask.index[mask]) == [
        "linear",
        "linear with an initial offset",
        "exponent above threshold",
        "late regret above 1/4",
    ]
