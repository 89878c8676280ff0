"""Evaluates the paper's claims from result tables.

Each module of this package defines one claim, or a few related ones, with `@register_claim`.
"""

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from avgrl import learners
from avgrl.claims.common.results import (
    CONTROL_PREFIX,
    POSITIVE_CONTROL_PREFIX,
    POSITIVE_VERDICTS,
    REGISTRY,
    ClaimEvaluator,
    ClaimMetadata,
    ClaimReport,
    ClaimResult,
    Decision,
    ReportSection,
    mark_inconclusive,
    typeset_formulas,
)
from avgrl.errors import InputError
from avgrl.studies.config import Config
from avgrl.validation import prefix_errors, validate_choice
lazy from avgrl.claims.common import pilots
lazy from avgrl.claims.common.tables import ResultTables


def evaluate_claims(
    config: Config, data_directory: Path, size: str = "full", *, is_pilot: bool = False
) -> ClaimReport:
    """Evaluate every entry of `config.sections` from the tables in `data_directory`.

    Raises InputError if a section is unknown, if a table cannot be read, or if `size` is "full"
    and a control has an unexpected verdict. With `is_pilot`, such a control is only recorded.
    """
    sections, registry = [], _load_registry()
    is_published = size == "full" and not is_pilot
    pilot_decisions = pilots.read_pilot_decisions() if is_published else []
    for claim_id, table_names in config.sections.items():
        with prefix_errors("configuration: sections"):
            validate_choice("section", claim_id, registry)
        metadata, evaluate_claim = registry[claim_id]
        tables = ResultTables(config, data_directory, table_names)
        table_paths = [config.get_table_path(name).as_posix() for name in table_names]
        result = _apply_controls(evaluate_claim(tables))
        result.panels = [panel.map_labels(typeset_formulas) for panel in result.panels]
        differences = pilots.describe_differences(claim_id, result, pilot_decisions)
        sections.append(
            ReportSection(
                metadata=metadata, result=result, tables=table_paths, pilot_differences=differences
            )
        )
    failures = _find_control_failures(sections)
    if failures and is_published:  # the thresholds suit the full size only
        errors = "; ".join(f"{control_id}: {error}" for control_id, error in failures.items())
        raise InputError(f"{errors}; the decision rules do not separate true and false claims")
    return ClaimReport(
        size=size,
        thresholds=config.thresholds,
        sections=sections,
        colors=learners.get_colors(),
        control_failures=failures,
    )


def check_claims_are_configured(config: Config) -> None:
    """Raise InputError if a registered claim is not in `config.sections` or `config.skipped`."""
    missing_ids = _load_registry().keys() - {*config.sections, *config.skipped}
    if missing_ids:
        claim_id = min(missing_ids)
        raise InputError(
            f"configuration: sections: claim {claim_id!r} has no entry; "
            f"add `{claim_id}: [names of the tables that it reads]`"
        )


def _load_registry() -> dict[str, tuple[ClaimMetadata, ClaimEvaluator]]:
    """Import every claim module, and return the registered claims by id."""
    for module in iter_modules(__path__):
        if not module.ispkg:
            import_module(f"{__name__}.{module.name}")
    return REGISTRY


def _apply_controls(result: ClaimResult) -> ClaimResult:
    """Make each verdict of `result` inconclusive if the test failed the control of that verdict.

    A positive verdict needs a contradicted negative control. A contradicted one needs its positive
    control to pass, if it has one.
    """
    reasons: dict[str, list[str]] = {}
    rejection = result.control or result.decision  # a contradicted claim shows that a test can fail
    if not rejection or rejection.verdict != "contradicted":
        reason = "No negative control was contradicted by the same test."
        reasons |= {verdict: [reason] for verdict in POSITIVE_VERDICTS}
    if result.positive_control and result.positive_control.verdict not in POSITIVE_VERDICTS:
        reasons["contradicted"] = ["The repaired version did not pass the same test."]

    def apply_reasons(decision: Decision) -> Decision:
        return mark_inconclusive(decision, reasons.get(decision.verdict, []))

    if result.decision:
        result.decision = apply_reasons(result.decision)
    result.row_decisions = {key: apply_reasons(row) for key, row in result.row_decisions.items()}
    return result


def _find_control_failures(sections: list[ReportSection]) -> dict[str, str]:
    """Return an error message for each control in `sections` with an unexpected verdict, by id."""
    failures = {}
    for section in sections:
        result = section.result
        for prefix, kind, control, expected in (
            (CONTROL_PREFIX, "negative", result.control, ("contradicted",)),
            (POSITIVE_CONTROL_PREFIX, "positive", result.positive_control, POSITIVE_VERDICTS),
        ):
            if control and control.verdict not in expected:
                failures[prefix + section.metadata.id] = (
                    f"{kind} control is {control.verdict}, expected {' or '.join(expected)} "
                    f"({result.statistic}: {control.estimate})"
                )
    return failures
