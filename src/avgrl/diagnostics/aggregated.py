"""Compares the aggregated method with the step loop, and runs it over many decades of T."""

from collections.abc import Iterator
from itertools import count, islice
from math import sqrt
from typing import Any

import numpy as np
from pydantic import Field

from avgrl.analysis.constants import Analysis
from avgrl.arrays import Floats
from avgrl.diagnostics import Rows
from avgrl.diagnostics.common import create_simulation
from avgrl.instances.registry import load_mdp
from avgrl.learners.common.explicit_bound import compute_lemma_19_terms
from avgrl.simulation.learner_spec import Horizon
from avgrl.simulation.policy_evaluation import compute_uniform_gain
from avgrl.simulation.runner import SeedRun, batch_runs
from avgrl.simulation.simulator import Simulation
from avgrl.simulation.uncertainty import compute_half_width
from avgrl.studies.config import DiagnosticConfig
from avgrl.validation import FrozenModel, NonNegativeInt


class ValidationSetting(FrozenModel):
    """An MDP and horizon, with parameter values in `set` that override the preset."""

    instance: str
    horizon: Horizon
    seed_count: tuple[NonNegativeInt, NonNegativeInt]
    """The seed counts of the step loop and of each aggregated variant. A count of 0 skips it."""
    set: dict[str, Any] = Field(default_factory=dict)


def compare_methods(config: DiagnosticConfig, first_seed: int) -> Rows:
    """Yield the mean regret of each arm, for each `ValidationSetting` in `options["settings"]`.

    The arm `aggregated` runs twice; the second time, as `halved`, with half its segment size. The
    arm `control` has at most `config.seed_count` runs. No two rows share a seed.
    """
    seeds = count(first_seed)
    for index, entry in enumerate(config.options["settings"]):
        setting = ValidationSetting.model_validate(entry)
        analysis = Analysis(load_mdp(setting.instance))
        (step_loop_count, aggregated_count) = setting.seed_count
        run_counts = {"steps": step_loop_count, "aggregated": aggregated_count}
        run_counts["halved"] = aggregated_count
        run_counts["control"] = min(aggregated_count, config.seed_count) if step_loop_count else 0
        for variant, run_count in run_counts.items():
            if not run_count:
                continue
            arm = config.arms["aggregated" if variant == "halved" else variant]
            simulation = create_simulation(
                analysis.mdp, arm, setting.horizon, analysis, **setting.set
            )
            if variant == "halved" and (model := simulation.aggregated_model):
                model.inputs = model.inputs._replace(max_change=model.inputs.max_change / 2)
            regrets = _compute_final_regrets(simulation, islice(seeds, run_count))
            yield {
                "setting": index,
                "instance": setting.instance,
                "overrides": " ".join(setting.set),
                "variant": variant,
                **_summarize_runs(simulation, regrets),
            }


def sweep_horizons(config: DiagnosticConfig, first_seed: int) -> Rows:
    """Yield the regret of the only arm on each instance, at T = 10^k for each k in `config.grid`.

    `branch` is the 1-based index of the minimum of Lemma 19's three step sizes, and `bound` is the
    sum of that lemma's three terms, each with a leading constant of 1.
    """
    [arm], seeds = config.arms.values(), count(first_seed)
    for instance in config.instances:
        analysis = Analysis(load_mdp(instance))
        t_mix, rho, A = analysis.t_mix, analysis.rho, analysis.mdp.actions
        assert t_mix and rho, f"instances: {instance} must be ergodic, but is {analysis.mdp_class}"
        for exponent in config.grid:
            T = 10 ** round(exponent)
            simulation = create_simulation(analysis.mdp, arm, T, analysis)
            regrets = _compute_final_regrets(simulation, islice(seeds, config.seed_count))
            row = _summarize_runs(simulation, regrets)
            N, B, eta = row["N"], row["B"], row["eta"]
            step_sizes = (
                1 / (270 * (N + 1)),
                B * sqrt(A / (rho.lower * T * N**3)),
                (B * A / (T * N**6)) ** 0.25,
            )
            yield {
                "instance": instance,
                **row,
                "branch": int(np.argmin(step_sizes)) + 1,
                "bound": sum(compute_lemma_19_terms(T, A, rho.lower, N, B, eta)),
                "actions": A,
                "t_mix_lower": t_mix.lower,
                "t_mix_upper": t_mix.upper,
                "rho_lower": rho.lower,
                "rho_upper": rho.upper,
            }


def _compute_final_regrets(simulation: Simulation, seeds: Iterator[int]) -> Floats:
    """Return the expected regret at the horizon for each of `seeds`."""
    T = simulation.problem.horizon
    runs = [SeedRun(simulation, seed, [T]) for seed in seeds]
    # An aggregated run is shorter than the overhead of a thread pool, so this thread runs them.
    batches = batch_runs(runs, T * len(runs), worker_count=1)
    regrets = [simulation.compute_regrets([runs[i].seed for i in batch], [T]) for batch in batches]
    return np.concatenate(regrets)[:, 1, 0]


def _summarize_runs(simulation: Simulation, regrets: Floats) -> dict[str, Any]:
    mdp, T = simulation.environment.mdp, simulation.problem.horizon
    return {
        "horizon": T,
        **simulation.parameters.model_dump(include={"N", "B", "eta", "reward_offset"}),
        "run_count": len(regrets),
        "regret": float(regrets.mean()),
        # Nearly equal runs leave few exact digits, and the others depend on the processor.
        "half_width": float(f"{compute_half_width(regrets - regrets[0]):.4g}"),
        "uniform_regret": T
        * (float(simulation.analysis.gain[mdp.start]) - compute_uniform_gain(mdp)),
    }
