"""Claims on the properties of ergodic and weakly communicating MDPs, and a table of constants."""

import numpy as np
import pandas as pd

from avgrl.arrays import Floats
from avgrl.claims.common.results import (
    ClaimResult,
    Decision,
    check_above,
    check_exact,
    register_claim,
)
from avgrl.claims.common.tables import ResultTables
from avgrl.formatting import format_number, format_row


@register_claim(
    "inclusion",
    "Ergodic MDPs are weakly communicating, and not the other way round",
    control="every unichain MDP is ergodic",
    talk="The ergodic MDPs are a subset of the weakly communicating ones.",
)
def evaluate_class_inclusion(tables: ResultTables) -> ClaimResult:
    """Test the strict inclusion on an enumeration of the supports of small transition kernels."""
    table = tables.load_diagnostic("supports")
    counts, witnesses = table.drop(columns="witness"), table.witness.dropna()
    decision, control = (
        check_exact(exception_count == 0 and not witnesses.empty, exception_count)
        for exception_count in (table.ergodic_only.sum(), table.unichain_only.sum())
    )
    titles = {"unichain_only": "unichain, not ergodic"}
    remarks = []
    if not witnesses.empty:
        remarks.append(f"A witness, as (state, action) → next state: {witnesses.iloc[0]}.")
    return ClaimResult(
        summary="The table counts every pattern of possible transitions with two actions. An MDP "
        "is *unichain* if every policy has a single recurrent class.",
        setup="The classes depend only on which transitions are possible. Every such pattern with "
        f"two actions and up to {table.states.max()} states is classified from the definitions, "
        "policy by policy.",
        rule="No pattern may be an exception, and some pattern must be weakly communicating only.",
        statistic="exceptions",
        claimed="0",
        acceptance_region="0",
        decision=decision,
        control=control,
        remarks=remarks,
        table=[
            format_row(
                {titles.get(name, name.replace("_", " ")): count for name, count in record.items()}
            )
            for record in counts.to_dict("records")
        ],
    )


@register_claim(
    "minimal-assumption",
    "Without weak communication, sublinear regret is impossible",
    control="the traps with a way out",
    talk="Weak communication is the minimal assumption for sublinear regret.",
    derived="In a pair of indistinguishable traps, one action leads to an absorbing state with "
    "reward and the other to one without. Any learner has a regret of T/2 or more in one of them.",
)
def evaluate_minimal_assumption(tables: ResultTables) -> ClaimResult:
    """Test that every learner has linear regret on at least one of a pair of trap MDPs."""
    study, threshold = tables.studies["traps"], tables.thresholds.min_linear_slope

    def fit_max_regret_slope(arm: str, pair: tuple[int, int]) -> Floats:
        first, second = (tables.load_regret_curve("traps", arm, point, "regret") for point in pair)
        max_curve = first._replace(regret=np.maximum(first.regret, second.regret))
        return max_curve.fit_last_decade_slope()

    pairs = {"in the traps": (0, 1), "with a way out": (2, 3)}
    slopes = {key: [fit_max_regret_slope(arm, pairs[key]) for arm in study.arms] for key in pairs}
    decision, control = (
        check_above(tables.compute_estimate(np.min(arm_slopes, axis=0)), threshold)
        for arm_slopes in slopes.values()
    )
    return ClaimResult(
        summary="Two MDPs look identical, but in each a different action leads to an absorbing "
        "state with no reward. The table has the late slope of regret in the worse one.",
        setup=f"Each learner on both traps, for {format_number(study.horizons[0])} steps. Only the "
        "realised regret is defined in a trap.",
        rule=f"The interval of the smallest slope must lie above {format_number(threshold)}.",
        statistic="smallest late slope",
        claimed="1",
        acceptance_region=f"above {format_number(threshold)}",
        decision=decision,
        control=control,
        table=[
            format_row(
                {"learner": arm.title}
                | {key: arm_slopes[index][0].round(2) for key, arm_slopes in slopes.items()}
            )
            for index, arm in enumerate(study.arms.values())
        ],
    )


@register_claim(
    "bias-span",
    "The talk's D is finite in weakly communicating MDPs",
    control="a trap",
    talk="Under the optimal policy, the total reward from one start state exceeds that from "
    "another by at most D, over any number of steps.",
    derived="D lies between the bias span and twice that.",
)
def evaluate_bias_span(tables: ResultTables) -> ClaimResult:
    """Test that D lies between the bias span and twice the bias span on every MDP."""
    table, slack = tables.load_diagnostic("advantage"), 1 + tables.thresholds.exact_tolerance
    final = table.groupby("instance", sort=False).last()

    def check_span_ratio(instances: pd.DataFrame) -> Decision:
        ratios = instances.peak / instances.bias_span
        return check_exact(ratios.between(1 / slack, 2 * slack).all(), ratios.max())

    is_trap = final["class"] == "multichain"
    return ClaimResult(
        summary="The table has the largest difference in total reward between two start states, "
        f"in up to {format_number(table.tau.max())} steps.",
        setup=f"Exact differences at every number of steps, on {(~is_trap).sum()} weakly "
        "communicating MDPs and a trap.",
        rule="Each largest difference must lie between the bias span and twice that.",
        statistic="largest difference ÷ bias span",
        claimed="at most 2",
        acceptance_region="1 to 2",
        decision=check_span_ratio(final[~is_trap]),
        control=check_span_ratio(final[is_trap]),
        table=[
            format_row(
                {"MDP": tables.get_title(name), "bias span": row.bias_span, "difference": row.peak}
            )
            for name, row in final.iterrows()
        ],
    )


def _format_bracket(lower: float, upper: float) -> str:
    """Format `lower` and `upper` as one number, a range, or "≥ lower" if `upper` is NaN."""
    low, high = format_number(lower), format_number(upper)
    if low == high:
        return low
    return f"≥ {low}" if high == "–" else f"{low} to {high}"


@register_claim("instance-constants", "The constants of the MDPs", "appendix", source="ours")
def evaluate_instance_constants(tables: ResultTables) -> ClaimResult:
    """Tabulate the exact constants of the instances of the section's study."""
    [study] = tables.studies.values()
    return ClaimResult(
        summary=r"A range brackets the exact value. A dash means that the MDP is not ergodic, or "
        "that its diameter is infinite.",
        setup="Computed from each MDP's tables, as `avgrl analyze` does.",
        table=[
            format_row(
                {
                    "MDP": f"`{instance}`",
                    "S × A": f"{row.states} × {row.actions}",
                    "class": row["class"].replace("_", " "),
                    r"$J^\star$": f"{row.gain:.4g}",
                    "bias span": row.bias_span,
                    "diameter": row.diameter,
                    r"$t_\mathrm{mix}$": _format_bracket(row.t_mix_lower, row.t_mix_upper),
                    r"$t_\mathrm{hit}$": row.t_hit,
                    r"$\rho$": _format_bracket(row.rho_lower, row.rho_upper),
                }
            )
            for instance, row in tables.instances.loc[study.instances].iterrows()
        ],
    )
