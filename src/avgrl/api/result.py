"""`Result`, which `run` returns, and its JSON file format."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from math import ceil, isnan, log10, sqrt
from pathlib import Path
from typing import Any
lazy from zipfile import BadZipFile

import numpy as np
lazy import pandas as pd
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from avgrl import storage
from avgrl.api import regret_plot
from avgrl.api.display import Block, Displayable, format_float, format_step
from avgrl.api.output import OutputDirectory, check_output_paths, list_figure_names
from avgrl.api.problem import UNIFORM
from avgrl.api.traces import Trace, encode_traces, read_traces
from avgrl.arrays import Floats, Ints
from avgrl.errors import InputError
from avgrl.simulation.conditions import (
    Conditions,
    ConstantsSource,
    RewardSetting,
    SpanSource,
)
from avgrl.simulation.learner_spec import Method
from avgrl.simulation.uncertainty import MeanRegret
lazy from avgrl.api.trace_plot import TraceFigure
lazy from avgrl.plotting.figures import encode_figure, use_style
lazy from avgrl.plotting.heat_maps import FIGURE_SIZE

FORMAT_VERSION = 1
_RESULT_FILE, _TRACE_FILE = "result.json", "traces.npz"
_MAX_ROUNDING_ERROR = 1e-15
"""A bound on the relative rounding error of a regret."""
_ARRAY_DTYPES = frozendict(
    regret=float, expected_regret=float, policy=float, policy_gain=float, visits=None
)


@dataclass(frozen=True, eq=False)
class Result(Displayable):
    """The regret and final policies of one learner on one MDP. `run` creates it.

    Regret is in the MDP's units. A file of an earlier version may lack any attribute from
    `summary` on, which is then empty or None. docs/python.md explains the final policies.

    Attributes
    ----------
    mdp : str or None
        The MDP's name or source, or None for an unnamed `MDP` object.
    learner : str
        The learner's name or path.
    preset : str
        The preset that computed the parameters.
    parameters : dict
        The learner's parameter values.
    shuffle_actions : bool
        Whether the actions were permuted for each seed.
    seeds : list of int
        The seed of each run.
    steps : list of int
        The checkpoints: ten per decade and ten evenly spaced, ending at the horizon.
    regret : ndarray of float, shape (seeds, steps)
        The realized regret, t·J* − Σ r(s, a).
    expected_regret : ndarray of float, shape (seeds, steps), or None
        An estimator with the same mean as `regret`, and usually far less variance
        (docs/method.md#regret). None if J* depends on the start state, or the bias is unavailable.
    caveats : list of str
        Warnings, such as a large penalty (docs/method.md#regret), or a regret near or above the
        uniform random policy's. They are also logged.
    summary : list of dict
        The summary statistics. For each checkpoint: `steps`, the `mean` regret, its 95% interval
        from `low` to `high` (docs/method.md#the-interval-of-a-run), the `estimator` used, and the
        margin that the interval was `widened_by`. An MDP with over 50,000 transitions has two
        entries per decade.
    uniform_regret : list of float
        The regret of the uniform random policy at each of `steps`. It is exact up to 300 states
        and 10,000 state-action pairs, and from one run above that.
    label, title : str
        The learner's name in tables, and in figures.
    optimal_gain : float or None
        J* from the start state.
    reward_range : float or None
        The maximum reward minus the minimum.
    has_costs : bool
        Whether the MDP was specified with costs.
    policy : ndarray of float, shape (seeds, S, A), or None
        The probability of each action if the run took one more step in that state, including any
        remaining exploration.
    policy_gain : ndarray of float, shape (seeds,), or None
        The exact gain of `policy` from the start state; for costs, minus the average cost.
    visits : ndarray of int, shape (seeds, S, A), or None
        The visit count of each state-action pair. The aggregated method gives expected counts, as
        floats.
    tables : list of dict
        For each seed, the arrays and numbers in the learner's state, by name. They are not saved.
    constants : {"published", "default", "tuned", "custom", "none"} or None
        The source of the learner's constants (docs/compare.md#the-conditions-of-a-run).
    span : {"exact", "given", "none"} or None
        The bias span that was passed to the learner: the MDP's, the key `span=X`, or none.
    rewards : {"known", "unknown", "bernoulli"}
        Whether the learner was given the reward table, or which rewards it sampled.
    method : {"steps", "aggregated"}
        The simulation that produced the regret. An aggregated run samples no transitions, so its
        `regret` equals its `expected_regret`.
    traces : list of list of dict
        With `trace=True`, for each of `seeds` and each of `steps`: the `steps`, `visits` and
        `tables` at that checkpoint (docs/python.md#inside-a-run). Only `save_traces` saves them.

    Examples
    --------
    >>> import avgrl
    >>> result = avgrl.run("river_swim", "optimistic_q", horizon=1000, seeds=2)
    >>> result.policy.shape
    (2, 6, 2)
    >>> result.save("result.json")
    >>> avgrl.Result.load("result.json").summary == result.summary
    True
    """

    mdp: str | None
    learner: str
    preset: str
    parameters: dict[str, Any]
    shuffle_actions: bool
    seeds: list[int]
    steps: list[int]
    regret: Floats
    expected_regret: Floats | None
    caveats: list[str]
    summary: list[MeanRegret] = field(default_factory=list)
    uniform_regret: list[float] = field(default_factory=list)
    label: str = ""
    title: str = ""
    optimal_gain: float | None = None
    reward_range: float | None = None
    has_costs: bool = False
    policy: Floats | None = None
    policy_gain: Floats | None = None
    visits: Ints | None = None
    tables: list[dict[str, Any]] = field(default_factory=list, repr=False)
    constants: ConstantsSource | None = None
    span: SpanSource | None = None
    rewards: RewardSetting = "known"
    method: Method = "steps"
    traces: list[Trace] = field(default_factory=list, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return a JSON-serializable dict of `format` and each field but `tables` and `traces`."""
        names = [attribute.name for attribute in fields(self) if attribute.repr]
        entries = {name: getattr(self, name) for name in names}
        lists = {key: entries[key].tolist() for key in _ARRAY_DTYPES if entries[key] is not None}
        lists["policy_gain"] = replace_nan_with_none(lists.get("policy_gain"))
        return {"format": FORMAT_VERSION} | entries | lists

    def to_json(self) -> str:
        """Return `to_dict()` as one line of JSON."""
        return json.dumps(self.to_dict()) + "\n"

    def to_frame(self) -> pd.DataFrame:
        """Return a pandas DataFrame with a row for each seed and checkpoint."""
        expected_regret = self.expected_regret
        steps = np.array(self.steps, int if self.steps[-1] < 2**63 else float)
        return pd.DataFrame(
            {
                "mdp": self.mdp,
                "learner": self.label or self.learner,
                "horizon": steps[-1],
                "seed": np.repeat(self.seeds, len(self.steps)),
                "steps": np.tile(steps, len(self.seeds)),
                "regret": self.regret.ravel(),
                "expected_regret": np.nan if expected_regret is None else expected_regret.ravel(),
                **get_conditions(self)._asdict(),
            }
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the mean regret and its interval on `ax`, or on new axes, and return the axes."""
        # The label has every condition, since `ax` may hold results with other ones.
        title = get_conditions(self).annotate_title(self.title or self.label or self.learner)
        curve = regret_plot.build_regret_curve(title, self.learner, get_mean_regrets(self))
        mdp_name = regret_plot.strip_directory(self.mdp or "")
        panel = regret_plot.build_regret_panel(mdp_name, [curve], is_single_horizon=True)
        axes: Axes = regret_plot.plot_panels([panel], ax)
        return axes

    def plot_trace(
        self, *, seed: int | None = None, state: int | str | None = None, table: str | None = None
    ) -> Figure:
        """Draw the trace of one run on a new figure (docs/python.md#inside-a-run), and return it.

        By default `seed` is the one with the highest regret, `state` the one with the most regret
        late in that run, and `table` the learner's values. Raises InputError if one is unknown, or
        there are no traces.
        """
        return self._draw_trace(pyplot.figure, seed, state, table)

    def save_traces(
        self,
        directory: str | Path,
        *,
        seed: int | None = None,
        state: int | str | None = None,
        table: str | None = None,
    ) -> None:
        """Write the result, its traces and the figure of `plot_trace` to `directory`, for `load`.

        Raises InputError if there are no traces, or `directory` is locked or not writable. If
        `seed`, `state` or `table` is unknown, it is raised after the data are saved.
        """
        self._check_traces()
        output = open_trace_directory(Path(directory))
        with output.acquire_lock(), use_style():
            output.write_file(_RESULT_FILE, self.to_json())
            output.write_file(_TRACE_FILE, encode_traces(self.traces))
            try:
                figure = self._draw_trace(Figure, seed, state, table)
                for suffix, content in encode_figure(figure).items():
                    output.write_file(f"trace.{suffix}", content)
            finally:
                output.commit()

    def save(self, path: str | Path) -> None:
        """Write the result to `path` as JSON, with "format": 1, and no `tables` or `traces`.

        Raises InputError if `path` is not writable, or has content other than a saved result.
        """
        check_result_path(Path(path))
        storage.write_atomically(Path(path), self.to_json())

    @classmethod
    def load(cls, path: str | Path) -> Result:
        """Read the result that this or an earlier version saved at `path`.

        If `path` is a directory that `save_traces` wrote, the traces are loaded too. Raises
        InputError if a file is unreadable, is not a result, or has another format version.
        """
        try:
            if Path(path).is_dir():
                result = cls.load(Path(path, _RESULT_FILE))
                result.traces.extend(read_traces(Path(path, _TRACE_FILE), result.steps))
                return result
            entries = json.loads(Path(path).read_bytes())
            version = entries.pop("format")
            if version == FORMAT_VERSION:
                arrays: dict[str, Any] = {
                    key: np.array(entries[key], dtype)
                    for key, dtype in _ARRAY_DTYPES.items()
                    if entries.get(key) is not None
                }
                return cls(**entries | arrays)
        except InputError:
            raise
        except (
            OSError,
            EOFError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            BadZipFile,
        ) as error:
            raise InputError(
                f"{path}: not a saved result: {error}; expected the output of Result.save or "
                "Result.save_traces"
            ) from None
        raise InputError(
            f"{path}: has format {version}, and this avgrl reads format {FORMAT_VERSION}"
        )

    def _check_traces(self) -> None:
        if not self.traces:
            raise InputError(
                "traces: this result has none; pass trace=True to run, and store them with "
                "save_traces, since a JSON file omits them"
            )

    def _draw_trace(
        self, create_figure: Any, seed: int | None, state: int | str | None, table: str | None
    ) -> Figure:
        self._check_traces()
        if seed is not None and seed not in self.seeds:
            raise InputError(
                f"seed: expected one from {self.seeds[0]} to {self.seeds[-1]}, got {seed!r:.40}"
            )
        regrets = getattr(self, get_mean_regrets(self)[-1]["estimator"])
        index = int(regrets[:, -1].argmax()) if seed is None else self.seeds.index(seed)
        trace_figure = TraceFigure(self.traces[index], state, table)
        title = get_conditions(self).annotate_title(self.title or self.learner)
        title += f" on {regret_plot.strip_directory(self.mdp)}" if self.mdp else ""
        figure: Figure = create_figure(figsize=FIGURE_SIZE, layout="constrained")
        trace_figure.draw_panels(figure, f"{title}, seed {self.seeds[index]}", regrets[index])
        return figure

    def _render_blocks(self) -> Iterator[Block]:
        parameters = ", ".join(f"{key}={value}" for key, value in self.parameters.items())
        yield (
            f"{self.label or self.learner}, {self.preset} preset: {parameters}\n"
            f"Conditions: {get_conditions(self).describe()}.\n"
            f"Regret over {len(self.seeds):,} seeds, with the 95% interval of its mean."
        )
        uniform_regrets = dict(zip(self.steps, self.uniform_regret, strict=False))
        yield [
            {
                "steps": format_step(point["steps"]),
                "mean": _format_regret(point["mean"]),
                "low": _format_regret(point["low"]),
                "high": _format_regret(point["high"]),
                "uniform policy": _format_regret(uniform_regrets.get(point["steps"])),
                "estimator": point["estimator"],
            }
            for point in get_mean_regrets(self)
            if _is_power_of_ten(point["steps"]) or point["steps"] == self.steps[-1]
        ]
        if self.optimal_gain is not None:
            yield self._describe_final_reward_rate(self.optimal_gain)
        if warning := describe_excess_regret(self):
            yield f"This learner is {warning}."

    def _describe_final_reward_rate(self, optimal_gain: float) -> str:
        """Compare the reward per step in the last tenth of the horizon with `optimal_gain`."""
        steps, regret = [0, *self.steps], np.pad(self.regret, [(0, 0), (1, 0)])
        start_index = bisect_right(steps, steps[-1] * 9 // 10) - 1
        step_count = steps[-1] - steps[start_index]
        rewards = optimal_gain - (regret[:, -1] - regret[:, start_index]) / step_count
        # The subtraction cancels the regret of the earlier steps, but not its rounding error.
        error = _MAX_ROUNDING_ERROR * (np.abs(regret[:, -1]).max() / step_count + abs(optimal_gain))
        if error > 1e-3 * max(np.abs(rewards).max(), abs(optimal_gain)) > 0:
            return "The regret is too large to resolve the reward in the last tenth of the run."
        decimals = -ceil(log10(error or _MAX_ROUNDING_ERROR))
        verb, sign = ("cost", -1) if self.has_costs else ("earned", 1)
        values = sign * rewards
        mean, minimum, maximum, optimum = (
            _format_regret(round(float(value), decimals) + 0.0)
            for value in (values.mean(), values.min(), values.max(), sign * optimal_gain)
        )
        seed_range = "" if minimum == maximum else f" ({minimum} to {maximum} over the seeds)"
        return (
            f"The last tenth of the run {verb} {mean} a step{seed_range}; the optimum is {optimum}."
        )


def get_conditions(result: Result) -> Conditions:
    """Return the conditions that `result` records."""
    return Conditions(result.constants, result.span, result.rewards, result.method)


def get_mean_regrets(result: Result) -> list[MeanRegret]:
    """Return `result.summary`, or for an old file without one, the means of `result.regret`."""
    return result.summary or [
        MeanRegret(steps=t, mean=mean, low=None, high=None, widened_by=0.0, estimator="regret")
        for t, mean in zip(result.steps, result.regret.mean(axis=0).tolist(), strict=True)
    ]


def describe_excess_regret(result: Result) -> str | None:
    """Return a warning if the final regret of `result` exceeds the uniform random policy's.

    A regret under `reward_range`·√T may be noise, and an aggregated one has the method's error, so
    their whole interval must exceed it.
    """
    if result.learner == UNIFORM or not result.uniform_regret:
        return None
    final, T = get_mean_regrets(result)[-1], result.steps[-1]
    mean, uniform_regret = final["mean"], result.uniform_regret[-1]
    reward_range = result.reward_range or 0
    is_exact = result.method == "steps" and is_above_noise_level(mean, reward_range, T)
    lower_bound = mean if is_exact else final["low"]
    tolerance = 1e-12 * T * (reward_range + abs(result.optimal_gain or 0))
    if lower_bound is None or lower_bound <= uniform_regret + tolerance:
        return None
    regrets = f"its regret is {_format_regret(mean)}, against {_format_regret(uniform_regret)}"
    return f"worse than the uniform policy: {regrets}"


def is_above_noise_level(regret: float, reward_range: float, horizon: int) -> bool:
    """Return whether `regret` exceeds `reward_range`·√`horizon`, and that level is positive."""
    return regret > reward_range * sqrt(horizon) > 0


def replace_nan_with_none(value: Any) -> Any:
    """Return `value` with None for each NaN in its nested dicts and lists, as JSON requires."""
    if isinstance(value, dict):
        return {key: replace_nan_with_none(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return list(map(replace_nan_with_none, value))
    return None if isinstance(value, float) and isnan(value) else value


def check_result_path(path: Path, input_paths: Iterable[Path] = ()) -> None:
    """Raise InputError unless `path` is new, empty or a saved result, and not in `input_paths`."""
    check_output_paths([path], list(input_paths), is_replaceable=_is_saved_result)


def open_trace_directory(path: Path) -> OutputDirectory:
    """Open the directory `path` for `Result.save_traces`. Raises InputError if not writable."""
    return OutputDirectory(path, "trace", [_RESULT_FILE, _TRACE_FILE, *list_figure_names("trace")])


def _is_saved_result(path: Path) -> bool:
    try:
        Result.load(path)
    except InputError:
        return False
    return True


def _is_power_of_ten(number: int) -> bool:
    return str(number).rstrip("0") == "1"


def _format_regret(value: float | None) -> str:
    return format_float(value, 6, grouped=True)
