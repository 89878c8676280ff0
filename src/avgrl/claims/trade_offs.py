"""Claims on model-based against model-free learners: samples, memory and model error."""

from collections.abc import Iterable

import numpy as np

from avgrl.arrays import Floats
from avgrl.claims.common.results import (
    ClaimResult,
    Decision,
    check_below,
    check_exact,
    combine_decisions,
    register_claim,
)
from avgrl.claims.common.tables import ResultTables
from avgrl.formatting import format_number, format_row, join_names
from avgrl.learners import get_metadata
from avgrl.plotting.panels import CONTROL_COLOR_KEY, Line, Panel, build_line
from avgrl.simulation.conditions import Conditions
from avgrl.simulation.learner_spec import LearnerSpec
from avgrl.statistics import Estimate, fit_log_slope


def _annotate_title(arm: LearnerSpec) -> str:
    """Return the title of `arm`, with the source of its constants and of its span parameter."""
    return f"{arm.title}: {Conditions.from_spec(arm).describe('constants', 'span')}"


def build_interval_markers(estimates: Iterable[tuple[Estimate, str]]) -> list[Line]:
    """Return a marker with an error bar for each (estimate, color key) of `estimates`, by row."""
    return [
        build_line("", [value], [index], band=([low], [high]), kind="points", color_key=color_key)
        for index, ((value, low, high), color_key) in enumerate(estimates)
    ]


def estimate_geometric_mean(tables: ResultTables, ratios: Floats) -> Estimate:
    """Return the geometric mean of `ratios[0]`, with an interval from resampling the MDPs."""
    return tables.compute_estimate(np.exp(tables.bootstrap_instance_mean(np.log(ratios[:1]))))


@register_claim(
    "sample-efficiency",
    "Model-based learners need fewer samples",
    control="UCRL2 at its published constants",
    talk="Empirically, model-based methods are more sample efficient than model-free ones.",
)
def evaluate_sample_efficiency(tables: ResultTables) -> ClaimResult:
    """Test that the best model-based regret ÷ the best model-free regret is below 1."""
    study = tables.studies["suite"]
    regret_offset = np.sqrt(study.horizons[0])
    regrets = {
        name: tables.load_final_regrets("suite", name).regret + regret_offset for name in study.arms
    }
    [control_arm] = (name for name, arm in study.arms.items() if arm.baseline_arm)
    is_model_based = {
        name: get_metadata(arm.learner).is_model_based
        for name, arm in study.arms.items()
        if name != control_arm
    }
    model_free, model_based = (
        np.min([regrets[name] for name in is_model_based if is_model_based[name] == flag], 0)
        for flag in (False, True)
    )
    ratios = {
        name: estimate_geometric_mean(tables, regret / model_free)
        for name, regret in regrets.items()
    }
    overall_ratio = estimate_geometric_mean(tables, model_based / model_free)
    better_titles = [arm.title for name, arm in study.arms.items() if ratios[name].high < 1]
    worse_titles = [
        arm.title
        for name, arm in study.arms.items()
        if is_model_based.get(name) and ratios[name].low > 1
    ]
    color_keys = [
        CONTROL_COLOR_KEY if arm.baseline_arm else arm.learner for arm in study.arms.values()
    ]
    return ClaimResult(
        summary=f"On {len(study.instances)} MDPs, the best model-based learner has "
        f"{format_number(overall_ratio.value)} of the best model-free regret. Significantly better "
        f"on its own: {join_names(better_titles)}. Model-based, and significantly worse: "
        f"{join_names(worse_titles)}.",
        setup="Every learner's default, which was set on other MDPs, with known rewards, for "
        f"{format_number(study.horizons[0])} steps. The best of each kind is chosen for each MDP. "
        "√T is added to every regret, so that noise on an easy MDP has little weight.",
        rule="The interval of the geometric mean of the ratio, over the MDPs, must lie below 1.",
        statistic="model-based ÷ model-free regret",
        claimed="below 1",
        acceptance_region="below 1",
        decision=check_below(overall_ratio, 1),
        control=check_below(ratios[control_arm], 1),
        table=[
            format_row(
                {
                    "MDP": f"`{instance}`",
                    "best model-based": round(model_based[0, point] - regret_offset, 6),
                    "best model-free": round(model_free[0, point] - regret_offset, 6),
                }
            )
            for point, instance in enumerate(study.instances)
        ],
        panels=[
            Panel(
                x_label="regret ÷ the best model-free one",
                y_label="",
                lines=[
                    *build_interval_markers(zip(ratios.values(), color_keys, strict=True)),
                    build_line("", [1, 1], [-0.5, len(ratios) - 0.5], kind="reference_line"),
                ],
                row_labels=[_annotate_title(arm) for arm in study.arms.values()],
                caption="known rewards",
                log_axes="x",
            )
        ],
    )


@register_claim(
    "memory",
    "Model-free learners need less memory",
    control="the authors' variant of Politex with long phases, which counts all transitions",
    talk="Model-free methods are more memory efficient than model-based ones.",
)
def evaluate_memory_usage(tables: ResultTables) -> ClaimResult:
    """Test that the paper's learners use memory linear in S, and less than any model-based one."""
    arms, limit = tables.diagnostics["footprint"].arms, 1 + tables.thresholds.exponent_margin
    sizes = tables.load_diagnostic("footprint").pivot(index="states", columns="arm", values="bytes")
    slopes = {
        name: float(fit_log_slope(sizes.index[-2:], sizes[name].to_numpy()[-2:])) for name in arms
    }
    final_sizes = sizes.iloc[-1]
    model_based_arms = [name for name in arms if get_metadata(arms[name].learner).is_model_based]
    min_model_based_size = final_sizes[model_based_arms].min()

    def check_memory_usage(*names: str) -> Decision:
        slope, size = max(slopes[name] for name in names), final_sizes[list(names)].max()
        return check_exact(slope < limit and size < min_model_based_size, slope)

    return ClaimResult(
        summary=f"At $S$ = {format_number(sizes.index[-1])}, the paper's learners take at most "
        f"{final_sizes[['q', 'oomd']].max() / min_model_based_size:.1%} of a model-based learner's "
        "memory. Politex is model-free in principle, but the authors' variant counts transitions.",
        setup="The bytes in each learner's arrays, at its default, with two actions. The "
        "model-based learners allocate a count for every transition. So does Politex with phases "
        "of 10⁵ steps, as here; with short phases it stores only the transitions that it observes.",
        rule=f"Between the two largest S, the slope of the bytes must be below {limit:g}. At the "
        "largest, they must be fewer than any model-based learner's.",
        statistic="exponent of S",
        claimed="1",
        acceptance_region=f"below {limit:g}",
        decision=check_memory_usage("q", "oomd"),
        control=check_memory_usage("politex"),
        table=[
            format_row(
                {
                    "learner": _annotate_title(arm),
                    "bytes at the largest S": final_sizes[name],
                    "slope": slopes[name],
                }
            )
            for name, arm in arms.items()
        ],
    )


@register_claim(
    "model-error",
    "Model-free learners are robust to model error",
    control="TSDE with a wrong support, counted as model-free",
    talk="Empirically, model-free methods are more robust to model error than model-based ones.",
)
def evaluate_model_error(tables: ResultTables) -> ClaimResult:
    """Test that state aliasing adds less regret to model-free learners than to model-based ones."""
    study = tables.studies["model_error"]
    max_learned_regret = tables.thresholds.by_claim["model-error"]["max_learned_regret"]
    T = study.horizons[0]
    finals = {name: tables.load_final_regrets("model_error", name) for name in study.arms}
    error_arms = {name: arm for name, arm in study.arms.items() if arm.baseline_arm}
    baselines = {name: finals[str(arm.baseline_arm)] for name, arm in error_arms.items()}
    is_learned = np.all(
        [baseline.points.normalized_regret < max_learned_regret for baseline in baselines.values()],
        axis=0,
    )
    has_enough_mdps = is_learned.sum() >= 2
    added_regrets = {
        name: (finals[name].regret - baselines[name].regret)[:, is_learned] / T
        for name in error_arms
    }
    aliased_arms = [name for name, arm in error_arms.items() if arm.merge_states > 1]
    is_model_based = {
        name: get_metadata(error_arms[name].learner).is_model_based for name in aliased_arms
    }
    model_based = np.mean([added_regrets[name] for name in aliased_arms if is_model_based[name]], 0)
    [control_arm] = error_arms.keys() - set(aliased_arms)

    def check_below_model_based(added_regret: Floats) -> Decision:
        if not has_enough_mdps:
            reason = "Too few MDPs were learnt by all learners."
            return Decision(verdict="inconclusive", inconclusive_reasons=[reason])
        differences = tables.bootstrap_instance_mean(added_regret - model_based)
        return check_below(tables.compute_estimate(differences), 0)

    rows = {
        name: check_below_model_based(added_regrets[name])
        for name in aliased_arms
        if not is_model_based[name]
    }
    estimates, panels = {}, []
    if has_enough_mdps:
        estimates = {
            name: tables.compute_estimate(tables.bootstrap_instance_mean(added_regret))
            for name, added_regret in added_regrets.items()
        }
        color_keys = [
            CONTROL_COLOR_KEY if name == control_arm else arm.learner
            for name, arm in error_arms.items()
        ]
        panels.append(
            Panel(
                x_label="regret per step added by the error",
                y_label="",
                lines=build_interval_markers(zip(estimates.values(), color_keys, strict=True)),
                row_labels=[_annotate_title(arm) for arm in error_arms.values()],
                caption="known rewards",
                log_axes="",
            )
        )
    summary = "Pairs of states were aliased, so that they give the same observation."
    for name, row in rows.items():
        if row.estimate and (scale := model_based[0].mean()) > 0:
            change = Estimate(*(round(100 * limit / scale) for limit in row.estimate))
            summary += (
                f" The regret that this adds to {error_arms[name].title} differs from the "
                f"model-based learners' by {change} percent"
                + (
                    ", so these runs cannot rank that learner."
                    if row.verdict == "inconclusive"
                    else "."
                )
            )
    return ClaimResult(
        summary=summary,
        setup=f"{len(is_learned)} random MDPs, for {format_number(T)} steps. The "
        f"{is_learned.sum()} are included on which every learner, with no error, has under "
        f"{max_learned_regret:.0%} of the uniform random policy's regret. The error "
        "aliases two states that have the same rewards and different transitions, so it can "
        "affect any learner. The control's prior excludes transitions that do occur.",
        rule="For each model-free learner, the interval over the MDPs of its added regret minus "
        "the model-based learners' mean must lie below 0. A learner that has more regret without "
        "the error has less to lose, which favours it.",
        statistic="model-free − model-based added regret per step",
        claimed="below 0",
        acceptance_region="below 0",
        decision=combine_decisions(rows.values()),
        row_decisions=rows,
        control=check_below_model_based(added_regrets[control_arm]),
        table=[
            format_row(
                {
                    "learner": _annotate_title(error_arms[name]),
                    "added regret per step": estimate,
                    "without the error": baselines[name].regret[0, is_learned].mean() / T,
                    "verdict": rows[name].verdict if name in rows else "–",
                }
            )
            for name, estimate in estimates.items()
        ],
        panels=panels,
    )
