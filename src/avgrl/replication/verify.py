"""Verifies that the committed results follow from the code. See docs/method.md#avgrl-verify."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from operator import add, call
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from avgrl import claims
from avgrl.claims import report
from avgrl.claims.common.results import ReportSection
from avgrl.errors import InputError
from avgrl.parallel import create_process_pool
from avgrl.replication import figure_checks, integrity_checks, recomputation
from avgrl.replication.integrity_checks import Check, CheckResult, Mismatch, RerunCoverage
from avgrl.replication.project import CONFIG_PATH
from avgrl.replication.recomputation import RerunSampler
from avgrl.studies import config
from avgrl.studies.scaling import scale_config
from avgrl.validation import validate_choice

_PILOTS_NOTE = (
    f"{config.PILOTS.as_posix()} was checked against its digest and the pages only; "
    "`snakemake pilots` recomputes it."
)


class VerificationResult(NamedTuple):
    """The verified sections, the mismatches, the rerun counts, and notes on skipped checks."""

    sections: list[ReportSection]
    mismatches: list[Mismatch]
    coverage: RerunCoverage = RerunCoverage()
    notes: tuple[str, ...] = ()

    def has_mismatch(self, section: ReportSection) -> bool:
        """Return whether a mismatch concerns `section` or a table that it reads."""
        subjects = {section.metadata.id, "instances", *(Path(name).stem for name in section.tables)}
        return any(mismatch.subject in subjects for mismatch in self.mismatches)


def verify_results(
    root: Path, seed: int, claim: str | None = None, size: str = "full", rerun_all: bool = False
) -> VerificationResult:
    """Check the tables, pages and figures under `root`, which the workflow wrote at `size`.

    Reruns a sample of the runs, selected by `seed`. With `claim`, reruns every run of that claim;
    with `rerun_all`, every run. Raises InputError if `root` has no results or `claim` is unknown.
    """
    if not (root / report.CLAIMS_PATH).exists():
        raise InputError(
            f"{root / report.CLAIMS_PATH} is missing: run this in the repository's root directory"
        )
    workflow_config = scale_config(config.read_config(CONFIG_PATH), size)
    claims.check_claims_are_configured(workflow_config)
    if claim:
        validate_choice("claim", claim, workflow_config.sections)
    data_directory = root / config.DATA

    mismatches = [
        *integrity_checks.check_digests(root, workflow_config),
        *integrity_checks.check_planned_runs(workflow_config, data_directory),
    ]
    if any(mismatch.is_fatal for mismatch in mismatches):
        return VerificationResult([], mismatches)
    claim_ids = [claim] if claim else list(workflow_config.sections)
    sampler = RerunSampler(seed, rerun_all or claim is not None)
    # The workers inherit this. They occupy every core, so more BLAS threads would only busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with create_process_pool() as pool, ExitStack() as stack:
        stack.callback(pool.shutdown, cancel_futures=True)
        # These checks need no verdicts, so they run while this process evaluates the claims.
        checks = _build_diagnostic_checks(workflow_config, data_directory, claim_ids)
        futures = [pool.submit(check) for check in checks]
        try:
            claim_report = claims.evaluate_claims(workflow_config, data_directory, size)
        except Exception:
            if not mismatches:
                raise
            return VerificationResult([], mismatches)  # an edited table can cause any exception
        sections = [
            section for section in claim_report.sections if section.metadata.id in claim_ids
        ]
        check_groups = _build_rerun_checks(workflow_config, data_directory, sections, sampler)
        image_checks, notes = figure_checks.build_figure_checks(root, claim_report, sections)
        # The checks of a group run in one process, so that they share its caches.
        futures += [pool.submit(_run_checks, group) for group in [image_checks, *check_groups]]
        mismatches += integrity_checks.check_pages(root, claim_report)
        progress = tqdm(futures, "verify", leave=False, unit="check", disable=None)
        check_mismatches, coverage = _merge_results(future.result() for future in progress)
    if config.PILOTS.exists():
        notes += (_PILOTS_NOTE,)
    return VerificationResult(sections, mismatches + check_mismatches, coverage, notes)


def _run_checks(checks: list[Check]) -> CheckResult:
    return _merge_results(map(call, checks))


def _merge_results(results: Iterable[CheckResult]) -> CheckResult:
    """Return the concatenated mismatches and the summed coverage of `results`."""
    mismatches, total = list[Mismatch](), RerunCoverage()
    for check_mismatches, coverage in results:
        mismatches += check_mismatches
        total = RerunCoverage(*map(add, total, coverage, strict=True))
    return mismatches, total


def _build_diagnostic_checks(
    workflow_config: config.Config, data_directory: Path, claim_ids: list[str]
) -> list[Check]:
    """Return a check for instances.csv, and one for each diagnostic that `claim_ids` read."""
    table_names = {name for claim in claim_ids for name in workflow_config.sections[claim]}
    checks: list[Check] = [partial(recomputation.check_constants, data_directory)]
    return checks + [
        partial(recomputation.check_diagnostic, workflow_config, data_directory, name)
        for name in workflow_config.diagnostics
        if name in table_names
    ]


def _build_rerun_checks(
    workflow_config: config.Config,
    data_directory: Path,
    sections: list[ReportSection],
    sampler: RerunSampler,
) -> list[list[Check]]:
    """Return a check for each worst-case experiment and study that `sections` read, in groups.

    Experiments on the same MDPs are in one group. The sample of reruns is stratified for the tables
    that determine a verdict.
    """
    table_names, verdict_table_names = set(), set()
    for section in sections:
        section_tables = workflow_config.sections[section.metadata.id]
        table_names.update(section_tables)
        if section.result.decision:
            verdict_table_names.update(section_tables)
    groups: dict[object, list[Check]] = defaultdict(list)
    for name in [*workflow_config.worst_cases, *workflow_config.all_studies]:
        if name not in table_names:
            continue
        if experiment := workflow_config.worst_cases.get(name):
            check_table = recomputation.check_worst_case
            key: object = experiment.pool, *experiment.factor_levels
        else:
            check_table, key = recomputation.check_study, name
        table_sampler = sampler._replace(is_stratified=name in verdict_table_names)
        groups[key].append(
            partial(check_table, workflow_config, data_directory, name, table_sampler)
        )
    return list(groups.values())
