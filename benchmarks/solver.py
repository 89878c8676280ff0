"""Solves many ill-conditioned MDPs, and compares each gain with an independent solver's.

    OMP_NUM_THREADS=1 python benchmarks/solver.py [COUNT [FIRST_SEED]]

The families and the reference solver are those of the tests. Sizes are log-uniform.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from avgrl.analysis.constants import Analysis
from avgrl.errors import InputError

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import hard_mdps

MIN_STATES, MAX_STATES = 10, 5000
TOLERANCE, MAX_SECONDS = 1e-9, 10


class SolveResult(NamedTuple):
    family: str
    state_count: int
    seed: int
    gain_seconds: float
    policy_seconds: float
    """The cumulative time for the gain and the bias-optimal policy."""
    error: float
    """NaN if the solver raised InputError."""


def solve_case(family: str, state_count: int, seed: int) -> SolveResult:
    mdp, compute_gain = hard_mdps.build_case(family, state_count, seed)
    analysis, start = Analysis(mdp), time.process_time()
    try:
        gain, gain_seconds = analysis.gain, time.process_time() - start
        policy, policy_seconds = analysis.policy, time.process_time() - start
    except InputError:
        seconds = time.process_time() - start
        return SolveResult(family, state_count, seed, seconds, seconds, np.nan)
    error = hard_mdps.compute_error(gain, compute_gain(policy))
    return SolveResult(family, state_count, seed, gain_seconds, policy_seconds, error)


def solve_cases(seeds: range) -> Iterator[SolveResult]:
    families = list(hard_mdps.FAMILIES)
    for family in families:
        solve_case(family, 600, seed=0)  # excludes compilation from the timings
    for seed in seeds:
        fraction = np.random.default_rng(seed).random()
        state_count = round(MIN_STATES * (MAX_STATES / MIN_STATES) ** fraction)
        result = solve_case(families[seed % len(families)], state_count, seed)
        if not (result.error <= TOLERANCE and result.policy_seconds <= MAX_SECONDS):
            print(result, file=sys.stderr, flush=True)
        yield result


def main(case_count: int = 2000, first_seed: int = 0) -> None:
    results = pd.DataFrame(solve_cases(range(first_seed, first_seed + case_count)))
    summary = results.groupby("family").agg(
        case_count=("seed", "size"),
        max_states=("state_count", "max"),
        rejected_count=("error", lambda errors: errors.isna().sum()),
        mismatch_count=("error", lambda errors: (errors > TOLERANCE).sum()),
        max_error=("error", "max"),
        max_gain_seconds=("gain_seconds", "max"),
        max_policy_seconds=("policy_seconds", "max"),
    )
    print(summary.to_markdown(floatfmt=".4g"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
