"""The checks of `verify` that recompute tables, and the selection of the runs to repeat."""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import count
from math import comb, isclose
from pathlib import Path
from typing import NamedTuple

from avgrl import diagnostics, storage
from avgrl.experiments import instance_constants, worst_case
from avgrl.experiments.adversary.evaluator import compute_score_divisor
from avgrl.experiments.task_runner import run_task
from avgrl.experiments.worst_case import RunKey
from avgrl.replication.integrity_checks import (
    RUN_KEY_COLUMNS,
    CheckResult,
    Mismatch,
    RerunCoverage,
    Row,
    parse_rows,
    read_text,
)
from avgrl.simulation.runner import BatchResult, SeedRun, run_seeds
from avgrl.studies import format_run_tables, plan
from avgrl.studies.adversary_config import get_run_cost
from avgrl.studies.config import POOLS, Config

# Trajectories are bit-identical across processors, but J* and the bias are computed with BLAS.
RELATIVE_TOLERANCE = 1e-6
ABSOLUTE_TOLERANCE = 1e-8

MAX_MISS_PROBABILITY = 0.04
"""The maximum probability that the sample misses an edit to the majority of a point's runs."""
MAX_CLUSTER_SPREAD = 0.02
"""If a point's regrets differ by at most this fraction, none of them is an outlier."""
_MAX_UNIFORM_SAMPLE_STEPS = 10**7
_MAX_UNIFORM_SAMPLE_SIZE = 40


def compute_sample_size(run_count: int, outlier_count: int) -> int:
    """Return the smallest sample of a point's `run_count` runs that meets MAX_MISS_PROBABILITY.

    The sample excludes `outlier_count` runs, which are always rerun.
    """
    population_size = run_count - outlier_count
    unedited_count = (run_count - 1) // 2 - outlier_count  # the worst edit omits the outliers
    if unedited_count < 0:
        return 0
    return next(
        size
        for size in count(1)
        if comb(unedited_count, size) / comb(population_size, size) <= MAX_MISS_PROBABILITY
    )


def _sample_point[Key](regrets: Mapping[Key, float], rng: random.Random) -> list[Key]:
    """Return the keys of the outliers in `regrets`, and a sample of the other keys."""
    keys, outliers = sorted(regrets, key=regrets.__getitem__), []
    if not isclose(regrets[keys[0]], regrets[keys[-1]], rel_tol=MAX_CLUSTER_SPREAD):
        keys, outliers = keys[1:-1], [keys[0], keys[-1]]
    return outliers + rng.sample(keys, compute_sample_size(len(regrets), len(outliers)))


class RerunSampler(NamedTuple):
    """Selects the runs to repeat, so that an edit that changes a verdict is probably detected."""

    seed: int
    selects_all: bool
    is_stratified: bool = True

    def select_runs[Key: Hashable](
        self, table: str, costs: Mapping[Key, int], points: Sequence[Mapping[Key, float]]
    ) -> list[Key]:
        """Return the keys of the runs of `table` to repeat.

        `costs` has the cost of every run in steps, and `points` the regrets at each fitted point.
        The result is a uniform sample within a step budget. If `is_stratified`, it also has the
        outliers and a sample of the other runs of each of `points`.
        """
        if self.selects_all:
            return list(costs)
        rng, selected = random.Random(f"{self.seed} {table}"), []
        if self.is_stratified:
            for regrets in points:
                selected += _sample_point(regrets, rng)
        remaining_steps = _MAX_UNIFORM_SAMPLE_STEPS
        for key in rng.sample(list(costs), min(len(costs), _MAX_UNIFORM_SAMPLE_SIZE)):
            if costs[key] <= remaining_steps or not selected:
                selected.append(key)
                remaining_steps -= costs[key]
        return list(dict.fromkeys(selected))


def _is_close(first: str, second: str) -> bool:
    """Return whether two cells are numbers within the tolerances, or else equal strings."""
    try:
        return isclose(
            float(first), float(second), rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE
        )
    except ValueError:
        return first == second


def _compare_table(
    subject: str, path: Path, expected_text: str, key_columns: Sequence[str] = ()
) -> Iterator[Mismatch]:
    """Yield a mismatch for each row of the CSV `expected_text` that differs in the file `path`.

    Rows are matched by `key_columns`, or by index if it is empty.
    """

    def get_key(index: int, row: Row) -> tuple[object, ...]:
        return tuple(row.get(column) for column in key_columns) or (index,)

    stored_rows = {
        get_key(index, row): (index + 2, row)
        for index, row in enumerate(parse_rows(read_text(path)))
    }
    expected_rows = parse_rows(expected_text)
    if not key_columns and len(expected_rows) != len(stored_rows):
        message = f"{path}: has {len(stored_rows)} rows, and the code gives {len(expected_rows)}"
        yield Mismatch(subject, message)
        return
    for index, expected_row in enumerate(expected_rows):
        key = get_key(index, expected_row)
        if key not in stored_rows:
            yield Mismatch(subject, f"{path}: has no row for {key}")
            continue
        line_number, stored_row = stored_rows[key]
        if stored_row == expected_row:
            continue
        for column, expected in expected_row.items():
            if not _is_close(expected, stored_row.get(column, "")):
                message = f"{column} is {stored_row.get(column)}, the code gives {expected}"
                yield Mismatch(subject, f"{path}, line {line_number}: {message}")
                break


def check_constants(data_directory: Path) -> CheckResult:
    """Recompute every row of instances.csv in `data_directory`."""
    path = data_directory / "instances.csv"
    instances = [row["instance"] for row in parse_rows(read_text(path))]
    expected_text = instance_constants.compute_constants_table(instances)
    return list(_compare_table("instances", path, expected_text)), RerunCoverage()


def check_diagnostic(config: Config, data_directory: Path, name: str) -> CheckResult:
    """Recompute every row of the diagnostic `name`."""
    first_seed = plan.compute_first_seed(config.seed_blocks.measurement, name)
    rows = diagnostics.compute_rows(config.diagnostics[name], first_seed)
    mismatches = _compare_table(name, data_directory / f"{name}.csv", storage.format_csv(rows))
    return list(mismatches), RerunCoverage()


def check_study(
    config: Config, data_directory: Path, name: str, sampler: RerunSampler
) -> CheckResult:
    """Repeat the runs of the study `name` that `sampler` selects, and compare their rows."""
    directory = config.get_table_path(name, data_directory)
    all_tasks = plan.generate_tasks(name, config.all_studies[name], config.seed_blocks)
    tasks = {(task.arm, task.point): task for task in all_tasks}
    points: dict[tuple[str, int], dict[tuple[str, int, int], float]] = defaultdict(dict)
    for row in parse_rows(read_text(directory / "runs.csv")):  # a run's last row has its total
        cell = row["arm"], int(row["point"])
        points[cell][*cell, int(row["seed"])] = float(row["expected_regret"] or row["regret"])
    costs = {
        run: get_run_cost(tasks[cell].spec, tasks[cell].steps[-1])
        for cell, runs in points.items()
        for run in runs
    }
    reruns = sampler.select_runs(name, costs, list(points.values()))
    seeds_by_cell = defaultdict(list)
    for arm, point, seed in reruns:
        seeds_by_cell[arm, point].append(seed)
    rerun_tasks = [
        tasks[cell]._replace(seed_count=len(seeds)) for cell, seeds in seeds_by_cell.items()
    ]
    results = (
        run_task(task, rerun_tasks, instance_constants.solve_instance, seeds)
        for task, seeds in zip(rerun_tasks, seeds_by_cell.values(), strict=True)
    )
    tables = format_run_tables(name, results)
    mismatches = [
        *_compare_table(name, directory / "cells.csv", tables["cells.csv"], ("arm", "point")),
        *_compare_table(name, directory / "runs.csv", tables["runs.csv"], RUN_KEY_COLUMNS),
    ]
    return mismatches, RerunCoverage.from_runs(costs, reruns)


def check_worst_case(
    config: Config, data_directory: Path, name: str, sampler: RerunSampler
) -> CheckResult:
    """Replay the selection of the experiment `name` from its stored scores, and compare tables.

    Then repeats the runs that `sampler` selects, and recomputes their bound factors.
    """
    directory = config.get_table_path(name, data_directory)
    runs_path = directory / "runs.csv"
    replay = worst_case.Replay(parse_rows(read_text(runs_path)))
    experiment, adversary = config.worst_cases[name], config.adversary
    if name in config.precomputed_names:  # it was computed at the full size, whatever `config` has
        max_search_horizon = config.sizes["full"].max_search_horizon
        adversary = adversary.model_copy(update={"max_search_horizon": max_search_horizon})
    seed_block = config.seed_blocks.measurement
    pool_path = POOLS / f"{experiment.pool}.json" if experiment.pool else None
    try:
        tables = worst_case.compute_tables(experiment, adversary, seed_block, pool_path, replay)
    except KeyError as missing_run:
        message = f"{runs_path}: lacks a run that successive halving requires: {missing_run}"
        return [Mismatch(name, message)], RerunCoverage()
    mismatches: list[Mismatch] = []
    for file_name, expected_text in tables.items():
        mismatches += _compare_table(name, directory / file_name, expected_text)

    points: dict[tuple[int, int], dict[RunKey, float]] = defaultdict(dict)
    first_fitted_horizon = experiment.horizons[-1] / 10 ** (experiment.fitted_decades + 1e-3)
    min_horizon = 0 if experiment.factor_levels else first_fitted_horizon
    for run, (_, record) in replay.runs.items():
        if (row := replay.rows[run])["stage"] == "measurement" and run.horizon >= min_horizon:
            points[run.level, run.horizon][run] = (
                float(row["expected_regret"]) / record.bound_factor
            )
    costs = {run: experiment.get_run_cost(run.horizon) for run in replay.runs}
    reruns = sampler.select_runs(name, costs, list(points.values()))
    seed_runs = [SeedRun(replay.runs[run][1].simulation, run.seed, [run.horizon]) for run in reruns]
    batches: list[BatchResult] = []
    run_seeds(seed_runs, name, batches.append, mix_simulations=True)
    line_numbers = dict(zip(replay.rows, count(2)))
    for batch in batches:
        for index, regret in zip(batch.indices, batch.regrets[:, 1, 0], strict=True):
            run = reruns[index]
            factor = compute_score_divisor(experiment, replay.runs[run][0], run.horizon)
            for column, value in {"expected_regret": regret, "bound_factor": factor or 0}.items():
                if not _is_close(str(value), stored := replay.rows[run][column]):
                    location = f"{runs_path}, line {line_numbers[run]}"
                    message = f"{column} is {stored}, the code gives {value:.10g}"
                    mismatches.append(Mismatch(name, f"{location}: {message}"))
    return mismatches, RerunCoverage.from_runs(costs, reruns)
