"""Read access to a claim's result tables, with bootstrap means and confidence intervals.

In an array of replicates, row 0 is the point estimate and the other rows are bootstrap resamples.
"""

import json
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from avgrl import learners, statistics
from avgrl.arrays import Floats
from avgrl.errors import InputError
from avgrl.experiments.envelope_fit import (
    CandidateSamples,
    EnvelopeFit,
    bootstrap_worst_score,
    get_log_powers,
)
from avgrl.plotting.panels import Line, build_line, escape_label
from avgrl.statistics import Estimate, compute_interval, fit_log_slope
from avgrl.studies.config import Arm, Config


class FinalRegrets(NamedTuple):
    """The regret of one arm of a study at the horizon of each point."""

    arm: Arm
    points: pd.DataFrame
    """A row for each point, with the MDP's constants and the learner's parameters.

    The column `normalized_regret` is regret ÷ that of the uniform random policy.
    """
    regret: Floats
    """Replicates of the mean expected regret, with a column for each point."""


class RegretCurve(NamedTuple):
    """The regret of one arm at one point of a study, at each checkpoint."""

    steps: Floats
    runs: Floats
    """Regret indexed by [seed, checkpoint]."""
    regret: Floats
    """Replicates of the mean regret, with a column for each checkpoint."""

    def fit_last_decade_slope(self) -> Floats:
        """Return replicates of the log-log slope of `regret` from T/10 to T."""
        is_in_last_decade = self.steps >= self.steps[-1] / 10
        return fit_log_slope(self.steps[is_in_last_decade], self.regret[:, is_in_last_decade])

    def compute_regret_rates(self) -> Floats:
        """Return replicates of the regret per step between consecutive checkpoints."""
        return np.diff(self.regret, axis=1) / np.diff(self.steps)


class ResultTables:
    """The tables `table_names` of `config`, loaded on demand from `data_directory`.

    No other table is accessible, because the workflow builds only those that a section lists.
    """

    def __init__(self, config: Config, data_directory: Path, table_names: list[str]) -> None:
        self.thresholds = config.thresholds
        self.worst_cases = _select_entries(config.worst_cases, table_names)
        self.studies = _select_entries(config.all_studies, table_names)
        self.diagnostics = _select_entries(config.diagnostics, table_names)
        self._data_directory = data_directory
        self._paths = {name: config.get_table_path(name, data_directory) for name in table_names}
        self._titles = config.titles
        self._read_table = cache(_read_csv)
        self.load_envelope = cache(self._load_envelope)

    @cached_property
    def instances(self) -> pd.DataFrame:
        """The constants of every MDP, indexed by instance name."""
        return self._read_table(self._data_directory / "instances.csv").set_index("instance")

    def get_title(self, instance: str) -> str:
        """Return the configured title of `instance`, or its name if it has none."""
        return self._titles.get(instance, instance)

    def load_diagnostic(self, name: str) -> pd.DataFrame:
        """Return the table of the diagnostic `name`."""
        return self._read_table(self._paths[name])

    def load_runs(self, study: str, arm: str) -> pd.DataFrame:
        """Return the rows of `arm` in the runs.csv of `study`."""
        runs = self._read_table(self._paths[study] / "runs.csv")
        return runs[runs.arm == arm]

    def load_final_regrets(self, study: str, arm: str) -> FinalRegrets:
        """Return the expected regret of `arm` at the horizon of each point of `study`."""
        cells = self._read_table(self._paths[study] / "cells.csv")
        points = _expand_parameters(cells[cells.arm == arm].set_index("point"))
        points = points.join(self.instances, on="instance")
        finals = self.load_runs(study, arm).groupby(["point", "seed"]).expected_regret.last()
        regret = np.column_stack([self.bootstrap_mean(finals[point]) for point in points.index])
        uniform_regret = points.horizon * (points.gain - points.uniform_gain)
        points["normalized_regret"] = regret[0] / uniform_regret
        return FinalRegrets(self.studies[study].arms[arm], points, regret)

    def load_regret_curve(
        self, study: str, arm: str, point: int, column: str = "expected_regret"
    ) -> RegretCurve:
        """Return the regret in `column` at each checkpoint, for `arm` at `point` of `study`."""
        runs = self.load_runs(study, arm)
        table = runs[runs.point == point].pivot(index="seed", columns="steps", values=column)
        steps = table.columns.to_numpy(float)
        return RegretCurve(steps, table.to_numpy(float), self.bootstrap_mean(table))

    def bootstrap_mean(self, sample: ArrayLike) -> Floats:
        """Return replicates of the mean of `sample` along its first axis."""
        thresholds = self.thresholds
        return statistics.bootstrap_mean(
            sample, thresholds.resample_count, thresholds.bootstrap_seed
        )

    def bootstrap_instance_mean(self, replicates: Floats) -> Floats:
        """Return replicates of the mean over the columns of `replicates`, which are sampled MDPs.

        Only the MDPs are resampled, since each MDP's mean already includes the noise of its seeds.
        """
        # The sample seeds the resampling, and a logarithm's last bit depends on the processor.
        return self.bootstrap_mean(replicates[0].round(9) + 0.0)

    def compute_estimate(self, replicates: Floats) -> Estimate:
        """Return the point estimate and confidence interval of `replicates`."""
        return statistics.compute_estimate(replicates, self.thresholds.confidence)

    def build_band_line(self, label: str, x: Any, replicates: Floats, **style: Any) -> Line:
        """Return the line of `replicates` over `x` with a confidence band. `label` is escaped."""
        band = compute_interval(replicates, self.thresholds.confidence)
        return build_line(escape_label(label), x, replicates[0], band=band, **style)

    def _load_envelope(self, name: str) -> EnvelopeFit:
        """Return the fit of the worst-case experiment `name`.

        Its points have the worst MDP's constants and the learner's parameters.
        """
        cells = self._read_table(self._paths[name] / "cells.csv")
        runs = self._read_table(self._paths[name] / "runs.csv")
        keys = ["level", "horizon", "family", "gap"]
        # Plain arrays, since each access to a pandas group costs as much as its bootstrap.
        regrets, indices = runs.expected_regret.to_numpy(), runs.groupby([*keys, "stage"]).indices
        selection, measurement = (
            [regrets[indices[*key, stage]] for key in cells[keys].to_numpy()]
            for stage in ("selection", "measurement")
        )
        columns = selection, measurement, cells.bound_factor, cells.search
        samples = list(map(CandidateSamples, *columns, strict=True))
        search_counts = cells.search_count.to_numpy()
        scores = [
            bootstrap_worst_score(
                [samples[row] for row in rows], self.thresholds, search_counts[rows].max()
            )
            for _, rows in sorted(cells.groupby(keys[:2]).indices.items())
        ]
        cells = cells.assign(regret=list(map(np.mean, measurement)))
        points = _expand_parameters(cells[cells["rank"] == 0].reset_index(drop=True))
        points["is_from_search"] = points.search > 0
        spec = self.worst_cases[name]
        if spec.is_max_gap_expected:
            points["boundary"] = points.boundary.where(points.boundary != "max_gap")
        claimed = learners.get_metadata(spec.learner).exponent
        log_powers = spec.log_powers or get_log_powers(spec)
        return EnvelopeFit(
            spec,
            points,
            np.column_stack(scores),
            claimed,
            log_powers,
            self.thresholds,
            spec.fitted_decades,
        )


def _select_entries[T](entries: dict[str, T], names: list[str]) -> dict[str, T]:
    """Return the items of `entries` whose keys are in `names`, in the order of `names`."""
    return {name: entries[name] for name in names if name in entries}


def _read_csv(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, dtype={"policy": str})
        if "horizon" in table and table.horizon.dtype.kind != "i":  # beyond 64-bit integers
            table["horizon"] = table.horizon.map(float)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path}: cannot be read: {str(error).strip()}; expected a CSV result table"
        ) from None
    return table


def _expand_parameters(cells: pd.DataFrame) -> pd.DataFrame:
    """Return `cells` with a column for each key of its JSON column `parameters`."""
    return cells.join(pd.DataFrame(map(json.loads, cells.parameters), index=cells.index))
