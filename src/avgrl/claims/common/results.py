"""The result types of claim evaluation, the claim registry and the basic decision rules.

Results are serializable data, which `avgrl.claims.report` renders. Their text fields are Markdown,
with formulas between dollar signs.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

from avgrl.errors import InputError
from avgrl.formatting import format_number
from avgrl.plotting.panels import Panel, SerializableModel
from avgrl.statistics import Estimate
from avgrl.studies.config import DecisionThresholds

Verdict = Literal["verified", "supported", "contradicted", "inconclusive", "vacuous", "open"]
StatementSource = Literal["paper", "talk", "code", "derived", "literature"]
ReportPart = Literal[
    "q",
    "q_lemma",
    "oomd_lemma",
    "erratum",
    "relative_q",
    "slide",
    "oomd",
    "comparison",
    "experiment",
    "finding",
    "remark",
    "appendix",
]
"""The part of the report that contains a section."""
POSITIVE_VERDICTS: tuple[Verdict, ...] = ("supported", "verified")
CONTROL_PREFIX, POSITIVE_CONTROL_PREFIX = "control-", "repaired-"
"""The prefixes that turn a claim's id into the ids of its controls."""
_VERDICTS_WORST_FIRST: tuple[Verdict, ...] = (
    "contradicted",
    "inconclusive",
    "vacuous",
    *POSITIVE_VERDICTS,
)


class Decision(SerializableModel):
    """A verdict, with the estimate that it is based on."""

    verdict: Verdict
    estimate: Estimate | None = None
    inconclusive_reasons: list[str] = []
    """The reasons for a `verdict` of "inconclusive" or "vacuous", as complete sentences."""


class ClaimResult(SerializableModel):
    """The decisions on a claim and its controls, with their text, table and figure."""

    summary: str
    """The result in one or two sentences, for paper_claims.md."""
    headline: str = ""
    """A shorter `summary` for the overview of verdicts. If empty, the overview omits it."""
    setup: str
    """The experimental setup."""
    rule: str = ""
    statistic: str = ""
    """The quantity that `decision.estimate` and `control.estimate` estimate."""
    claimed: str = ""
    acceptance_region: str = ""
    decision: Decision | None = None
    """The decision on the claim, or None if the section reports a measurement only."""
    control: Decision | None = None
    """The decision on the negative control, a perturbed learner or statement."""
    positive_control: Decision | None = None
    """The decision on the positive control, the repaired version of a contradicted claim."""
    row_decisions: dict[str, Decision] = {}
    """The decision on each learner or curve that is tested separately, keyed by a stable id."""
    witness: str = ""
    """For a lemma, the MDP and setting at which its left side ÷ right side is largest."""
    remarks: list[str] = []
    table: list[dict[str, str]] = []
    panels: list[Panel] = []


class ClaimMetadata(SerializableModel):
    """The arguments of `register_claim`, which do not depend on the data."""

    id: str
    title: str
    part: ReportPart
    source: str
    """The claim's location in the paper, such as `Lemma 8`, or otherwise `talk` or `ours`."""
    statements: list[tuple[StatementSource, str]]
    control: str
    """The description of the negative control, which must be contradicted."""
    positive_control: str = ""
    """The description of the repaired version, which must be supported or verified."""


class ReportSection(SerializableModel):
    """The metadata, result and input tables of one evaluated claim."""

    metadata: ClaimMetadata
    result: ClaimResult
    tables: list[str]
    """The paths of the committed files and directories that `result` is computed from."""
    pilot_differences: list[str] = []
    """A sentence for each verdict of `result` that differs on a pilot seed block."""


class ClaimReport(SerializableModel):
    """All evaluated claims, with the thresholds and learner colors needed to render them."""

    size: str
    thresholds: DecisionThresholds
    sections: list[ReportSection]
    colors: dict[str, str]
    control_failures: dict[str, str] = {}
    """An error message for each control with an unexpected verdict, by its id in claims.json."""


type ClaimEvaluator = Callable[[Any], ClaimResult]
"""A function that evaluates one claim from its `ResultTables`."""
REGISTRY: dict[str, tuple[ClaimMetadata, ClaimEvaluator]] = {}


def register_claim(
    id: str,
    title: str,
    part: ReportPart = "remark",
    control: str = "",
    source: str = "talk",
    positive_control: str = "",
    **statements: str,
) -> Callable[[ClaimEvaluator], ClaimEvaluator]:
    """Return a decorator that registers an evaluator under `id`.

    `control` and `positive_control` describe the controls. `statements` maps each `StatementSource`
    to what that source states. The decorator raises InputError if `id` is already registered.
    """
    metadata = ClaimMetadata.model_validate(
        {"id": id, "title": title, "part": part, "control": control, "source": source}
        | {"positive_control": positive_control, "statements": list(statements.items())}
    )

    def register_evaluator(evaluator: ClaimEvaluator) -> ClaimEvaluator:
        if id in REGISTRY:
            first_module = REGISTRY[id][1].__module__
            raise InputError(
                f"{evaluator.__module__}: claim id {id!r} is already registered by {first_module}; "
                "ids must be unique"
            )
        REGISTRY[id] = metadata, evaluator
        return evaluator

    return register_evaluator


def check_exact(condition: Any, value: float) -> Decision:
    """Return "verified" if `condition` is true, else "contradicted", with the estimate `value`."""
    verdict: Verdict = "verified" if condition else "contradicted"
    return Decision(verdict=verdict, estimate=Estimate.from_value(value))


def check_below(estimate: Estimate, threshold: float) -> Decision:
    """Decide whether the confidence interval of `estimate` lies below `threshold`."""
    return _build_decision(estimate, threshold, estimate.high < threshold, estimate.low > threshold)


def check_above(estimate: Estimate, threshold: float) -> Decision:
    """Decide whether the confidence interval of `estimate` lies above `threshold`."""
    return _build_decision(estimate, threshold, estimate.low > threshold, estimate.high < threshold)


def _build_decision(
    estimate: Estimate, threshold: float, is_supported: bool, is_contradicted: bool
) -> Decision:
    # Round, so that the report shows neither floating-point error nor −0.
    estimate = Estimate(*(round(value, 12) + 0.0 for value in estimate))
    if is_supported or is_contradicted:
        return Decision(verdict="supported" if is_supported else "contradicted", estimate=estimate)
    reason = f"The interval lies on both sides of the limit, {format_number(threshold)}."
    return Decision(verdict="inconclusive", estimate=estimate, inconclusive_reasons=[reason])


def mark_inconclusive(decision: Decision, reasons: list[str]) -> Decision:
    """Return an inconclusive copy of `decision` with `reasons`, or `decision` if there are none."""
    if not reasons:
        return decision
    all_reasons = [*decision.inconclusive_reasons, *reasons]
    return decision.model_copy(
        update={"verdict": "inconclusive", "inconclusive_reasons": all_reasons}
    )


def mark_vacuous(decision: Decision, reason: str) -> Decision:
    """Return a vacuous copy of `decision` with `reason` if its verdict is positive, else itself."""
    if decision.verdict not in POSITIVE_VERDICTS:
        return decision
    return decision.model_copy(update={"verdict": "vacuous", "inconclusive_reasons": [reason]})


def combine_decisions(decisions: Iterable[Decision]) -> Decision:
    """Return the decision on the conjunction of `decisions`: the first with the worst verdict."""
    return min(decisions, key=lambda decision: _VERDICTS_WORST_FIRST.index(decision.verdict))


def combine_controls(controls: Iterable[Decision]) -> Decision:
    """Return the first of `controls` with the best verdict: contradicted only if all are."""
    return max(controls, key=lambda control: _VERDICTS_WORST_FIRST.index(control.verdict))


def typeset_formulas(text: str) -> str:
    """Convert the plain-text formulas of `text`, outside dollar signs and backticks, to LaTeX."""

    def typeset_span(span: str) -> str:
        span = re.sub(r"\b(t_mix|span|[A-Zρ])\^(?:\((\d+/\d+)\)|(\d\.\d+))", r"$\1^{\2\3}$", span)
        span = span.replace("$span^", r"$\mathrm{span}^").replace("$ρ^", r"$\rho^")
        span = re.sub(r"O\(\$([^$]*)\$\)", r"$O(\1)$", span)
        span = re.sub(r"\b([JQVqv])\*", r"$\1^\\star$", span)
        span = re.sub(r"(?<!\$)(?<!\$O\()t_(mix|hit)", r"$t_\1$", span)
        return re.sub(r"t_(mix|hit)", r"t_\\mathrm{\1}", span)

    spans = re.split(r"(\$[^$]*\$|`[^`]*`)", text)
    return "".join(span if i % 2 else typeset_span(span) for i, span in enumerate(spans))
