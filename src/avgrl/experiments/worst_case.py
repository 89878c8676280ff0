"""Runs a worst-case experiment of the configuration, and tabulates every run of it.

In the tables, `level` is the index of a factor level, `family` the label of a gap family, and
`search` the number of the search that evolved it (0 for a named family).
"""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, override

from avgrl import learners, storage
from avgrl.experiments.adversary import (
    SelectedCandidate,
    candidates,
    create_pool_families,
    racing,
    read_pool,
)
from avgrl.experiments.adversary.candidates import Candidate, GapFamily
from avgrl.experiments.adversary.evaluator import CandidateEvaluator, CandidateRuns, CandidateSeed
from avgrl.simulation.policy_evaluation import compute_uniform_gain
from avgrl.studies import MAX_SEED_COUNT, plan
from avgrl.studies.adversary_config import AdversaryConfig, WorstCaseExperiment, is_aggregated

Row = dict[str, Any]

_pool_families: dict[tuple[bytes, bool], list[GapFamily]] = {}
"""The cache of `_load_pool_families`, by the file's content and whether runs are aggregated."""


class RunKey(NamedTuple):
    """The columns of runs.csv that identify a run."""

    level: int
    horizon: int
    family: str
    gap: float
    seed: int

    @classmethod
    def from_row(cls, row: Row) -> RunKey:
        """Create the key of `row`, whose values may be strings."""
        return cls(*(field_type(row[key]) for key, field_type in cls.__annotations__.items()))


class Replay:
    """Substitutes the `rows` of a runs.csv for the runs of an experiment.

    A selection reads each candidate's score, which is its regret and its bound factor, from `rows`.
    A measurement reads only the regret. `runs` collects the runs that were requested.
    """

    def __init__(self, rows: Iterable[Row]) -> None:
        self.rows = {RunKey.from_row(row): row for row in rows}
        self.runs: dict[RunKey, tuple[Candidate, CandidateRuns]] = {}
        self.selection_factors = {
            run._replace(seed=0): float(row["bound_factor"])
            for run, row in self.rows.items()
            if row["stage"] == "selection"
        }

    def read_regret(self, run: RunKey, candidate: Candidate, record: CandidateRuns) -> float:
        """Return the expected regret of `run` on `candidate`. Raises KeyError if it has no row."""
        self.runs[run] = candidate, record
        return float(self.rows[run]["expected_regret"])


class _RecordingEvaluator(CandidateEvaluator):
    """An evaluator that rounds as the tables do, so that its selection can be replayed."""

    level_index = 0
    stage = "selection"
    replay: Replay | None = None

    def get_run_key(self, candidate: Candidate, seed: int) -> RunKey:
        """Return the key in runs.csv of the run of `candidate` with `seed`."""
        return RunKey(self.level_index, self.horizon, *candidate.table_key, seed)

    @override
    def _create_record(self, candidate: Candidate) -> CandidateRuns | None:
        factors = self.replay.selection_factors if self.replay and self.stage == "selection" else {}
        # A candidate with no rows is analyzed, so that deleting its rows cannot exclude it.
        if factor := factors.get(self.get_run_key(candidate, seed=0)):
            return CandidateRuns(partial(self._create_simulation, candidate), factor)
        if record := super()._create_record(candidate):
            record.bound_factor = storage.round_significant(record.bound_factor)
        return record

    @override
    def _compute_regrets(self, pending_runs: list[CandidateSeed]) -> list[float]:
        if replay := self.replay:
            return [
                replay.read_regret(
                    self.get_run_key(candidate, seed), candidate, self.records[candidate]
                )
                for candidate, seed in pending_runs
            ]
        return list(map(storage.round_significant, super()._compute_regrets(pending_runs)))


def compute_tables(
    experiment: WorstCaseExperiment,
    adversary: AdversaryConfig,
    seed_block: int,
    pool_path: Path | None = None,
    replay: Replay | None = None,
) -> dict[str, str]:
    """Run `experiment`, and return the contents of cells.csv and runs.csv by file name.

    `pool_path` is the file of its pool, if it has one. `experiment.seed_block`, if set, overrides
    `seed_block`. `replay`, if set, replaces the simulation of every run.
    """
    cells: list[Row] = []
    runs: list[Row] = []
    pool = _load_pool_families(experiment, pool_path) if pool_path else []
    for level_index in range(len(experiment.factor_levels) or 1):
        evaluators, rankings = _run_level(
            experiment, level_index, pool, adversary, seed_block, replay
        )
        for ranking in rankings:
            cells += [
                _build_cell_row(level_index, rank, selected)
                for rank, selected in enumerate(ranking)
            ]
        for evaluator in evaluators:
            runs += _generate_run_rows(evaluator)
    return {"cells.csv": storage.format_csv(cells), "runs.csv": storage.format_csv(runs)}


def _load_pool_families(experiment: WorstCaseExperiment, path: Path) -> list[GapFamily]:
    """Return the gap families of the pool file `path`, for the learner of `experiment`.

    Consecutive experiments on one pool get the same objects, and so share each MDP's analysis.
    """
    pool = read_pool(path)
    key = path.read_bytes(), is_aggregated(experiment)
    if key not in _pool_families:
        _pool_families.clear()
        _pool_families[key] = create_pool_families(experiment, pool)
    return _pool_families[key]


def _run_level(
    experiment: WorstCaseExperiment,
    level_index: int,
    pool: list[GapFamily],
    adversary: AdversaryConfig,
    seed_block: int,
    replay: Replay | None,
) -> tuple[list[_RecordingEvaluator], list[list[SelectedCandidate]]]:
    """Run the factor level `level_index` of `experiment`, or `pool` if it has no levels.

    Returns the evaluators, which alternate between selection and measurement, and the selected
    candidates [horizon][rank].
    """
    config = experiment.resolve_adversary(adversary)
    if experiment.factor_levels:
        family, horizon_factor, max_gap = experiment.factor_levels[level_index]
        gap_families = [candidates.create_named_families(family, max_gap)[0]]
        seed_key, max_search_horizon = family, 1
    else:
        gap_families = candidates.create_all_named_families(config.families)
        horizon_factor, seed_key = 1, experiment.pool
        max_search_horizon = min(config.max_search_horizon, adversary.max_search_horizon)
    # A negative control has the `seed_key` of its claim's experiment, and so the same seeds.
    first_seed = plan.compute_first_worst_case_seed(experiment.seed_block or seed_block, seed_key)
    first_seeds, evaluators = count(first_seed, MAX_SEED_COUNT), list[_RecordingEvaluator]()

    def create_evaluator(horizon: int) -> CandidateEvaluator:
        evaluator = _RecordingEvaluator(experiment, horizon, first_seeds)
        evaluator.level_index, evaluator.replay = level_index, replay
        evaluator.stage = "measurement" if len(evaluators) % 2 else "selection"
        evaluators.append(evaluator)
        return evaluator

    config = config.model_copy(update={"max_search_horizon": max_search_horizon})
    horizons = [horizon_factor * horizon for horizon in experiment.horizons]
    rankings = racing.select_worst_cases(
        create_evaluator,
        gap_families,
        pool,
        horizons,
        config,
        min_steps=experiment.min_steps,
    )
    return evaluators, rankings


def _generate_run_rows(evaluator: _RecordingEvaluator) -> Iterator[Row]:
    for candidate, runs in evaluator.records.items():
        for seed, regret in zip(runs.seeds, runs.regrets, strict=True):
            key = evaluator.get_run_key(candidate, seed)
            yield key._asdict() | {
                "stage": evaluator.stage,
                "expected_regret": regret,
                "bound_factor": runs.bound_factor,
            }


def _build_cell_row(level_index: int, rank: int, selected: SelectedCandidate) -> Row:
    candidate, T = selected.candidate, selected.horizon
    simulation = selected.measurement_runs.simulation
    analysis, mdp, (label, gap) = candidate.analysis, candidate.analysis.mdp, candidate.table_key
    bound_powers = learners.get_metadata(simulation.learner_name).bound_powers
    constant_names = sorted({"bias_span", *bound_powers} - {"states", "actions"})
    return {
        "level": level_index,
        "horizon": T,
        "rank": rank,
        "family": label,
        "gap": gap,
        "search": candidate.search,
        "search_count": selected.search_count,
        "boundary": candidate.get_boundary(T),
        "bound_factor": selected.measurement_runs.bound_factor,
        "uniform_regret": T * (float(analysis.gain[mdp.start]) - compute_uniform_gain(mdp)),
        "states": mdp.states,
        "actions": mdp.actions,
        **{name: getattr(analysis, name) for name in constant_names},
        "parameters": json.dumps(simulation.parameters.model_dump(exclude_none=True)),
    }
