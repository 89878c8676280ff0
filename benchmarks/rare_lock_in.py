"""Searches for lock-ins that are too rare for the adversary, and simulates them to T = 10⁸.

    python benchmarks/rare_lock_in.py [LEARNER] [SEARCHES]

Each search evolves MDPs that maximize the regret of the worst runs. On each MDP, thousands of runs
start, and only those whose regret grows fastest continue. The learner must not depend on T.
"""

import logging
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from math import sqrt
from pathlib import Path

import numpy as np
from tabulate import tabulate

from avgrl.arrays import Floats
from avgrl.experiments.adversary import _evolve_mdps, compute_horizons
from avgrl.experiments.adversary.candidates import Candidate
from avgrl.experiments.adversary.evaluator import (
    CandidateEvaluator,
    CandidateRuns,
    CandidateSeed,
    compute_candidate_factor,
    create_simulation,
)
from avgrl.parallel import ignore_progress
from avgrl.simulation.learner_spec import LearnerSpec
from avgrl.studies import MAX_SEED_COUNT, config

CONFIG = config.read_config(Path(__file__).parents[1] / "workflow/config.yaml")
SEARCH = CONFIG.adversary.model_copy(update={"initial_run_count": 24, "round_count": 10})
SEARCH_HORIZON, HORIZONS = 10**5, compute_horizons(10**8)
FIRST_SEARCH_SEED, FIRST_SEED, RUN_COUNT = 9000, 9 * 10**9, 3000
MDPS_PER_SEARCH = 2
POWER = 4
"""The search ranks MDPs by the mean of this power of their runs' scores."""
LOCK_IN_SCORE = 2
"""A score, regret ÷ span·√(S·A·T), of about four times that of a sound learner on its worst MDP."""
RETAINED_FRACTION, MIN_RETAINED_RUNS = 0.4, 5
"""The runs that continue after each half decade."""


class TailRegretEvaluator(CandidateEvaluator):
    def _create_record(self, candidate: Candidate) -> CandidateRuns | None:
        unit = compute_regret_unit(self.spec, candidate)
        record = super()._create_record(candidate) if unit else None
        return record and replace(record, bound_factor=unit**POWER)

    def _compute_regrets(self, entries: list[CandidateSeed]) -> list[float]:
        return [max(regret, 0) ** POWER for regret in super()._compute_regrets(entries)]


def compute_regret_unit(spec: LearnerSpec, mdp: Candidate) -> float | None:
    """Return span·√(S·A) of `mdp`, or None if it is outside the MDP class of `spec`."""
    if compute_candidate_factor(spec, mdp) is None:
        return None
    return max(mdp.analysis.bias_span or 1, 1) * sqrt(mdp.analysis.mdp.rewards.size)


def evolve_mdps(spec: LearnerSpec, seed: int) -> list[Candidate]:
    """Return the MDPs with the heaviest tail of regret that the search with `seed` evolves."""
    evaluator = TailRegretEvaluator(spec, SEARCH_HORIZON, count(seed * 10**12, MAX_SEED_COUNT))
    return _evolve_mdps(evaluator, [], SEARCH, np.random.default_rng(seed))[:MDPS_PER_SEARCH]


def iterate_scores(spec: LearnerSpec, mdp: Candidate) -> Iterator[Floats]:
    """Yield the scores of the retained runs at each horizon."""
    simulation, unit = (
        create_simulation(spec, mdp, HORIZONS[-1]),
        compute_regret_unit(spec, mdp) or np.inf,
    )
    runs, previous_regrets = (
        [simulation.create_trajectory(FIRST_SEED + k) for k in range(RUN_COUNT)],
        np.zeros(RUN_COUNT),
    )
    for T in HORIZONS:
        for run in runs:
            run.advance_to(T, ignore_progress)
        regrets = np.array(
            [
                simulation.regret_calculator.compute_expected_regret(run.visits, run.state)
                for run in runs
            ]
        )
        yield regrets / (unit * sqrt(T))
        retained = np.argsort(previous_regrets - regrets)[
            : max(int(RETAINED_FRACTION * len(runs)), MIN_RETAINED_RUNS)
        ]
        runs, previous_regrets = [runs[k] for k in retained], regrets[retained]


def format_table(spec: LearnerSpec, search_count: int) -> str:
    """Tabulate the lock-in rates. They are lower bounds: a discarded run is not a lock-in."""
    mdps = [mdp for k in range(search_count) for mdp in evolve_mdps(spec, FIRST_SEARCH_SEED + k)]
    high_scores = [
        [scores[scores > LOCK_IN_SCORE] for scores in iterate_scores(spec, mdp)] for mdp in mdps
    ]
    counts, sums = (np.array([list(map(f, row)) for row in high_scores]) for f in (len, np.sum))
    columns = {
        "T": [f"{T:,}" for T in HORIZONS],
        f"locked-in runs of {RUN_COUNT:,}": counts.max(axis=0),
        "what they add to the mean score": sums.max(axis=0) / RUN_COUNT,
    }
    legend = f"{spec.title}: the maximum over {len(mdps)} MDPs.\n\n"
    return legend + tabulate(columns, "keys", "github", ".3f")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("learner", nargs="?", default="relative_q")
    parser.add_argument("search_count", nargs="?", type=int, default=8)
    arguments = parser.parse_args()
    print(format_table(LearnerSpec(learner=arguments.learner), arguments.search_count))
