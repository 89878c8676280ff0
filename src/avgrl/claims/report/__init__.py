"""Renders paper_claims.md, the pages and claims.json in figures/, and the README's verdicts."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

lazy from jinja2 import Environment, FileSystemLoader, StrictUndefined
lazy from tabulate import tabulate

from avgrl.claims.common.results import (
    CONTROL_PREFIX,
    POSITIVE_CONTROL_PREFIX,
    POSITIVE_VERDICTS,
    ClaimReport,
    Decision,
    typeset_formulas,
)
from avgrl.claims.report import outline
from avgrl.storage import round_significant

PAGE_PATH = "paper_claims.md"
README_PATH = "README.md"
REMARKS_PATH = "figures/remarks.md"
DETAILS_PATH = "figures/details.md"
CLAIMS_PATH = "figures/claims.json"
DIGESTS_PATH = "figures/data/SHA256SUMS"

_VERDICTS_BLOCK = re.compile(
    r"<!-- verdicts: generated -->\n.*?<!-- end of verdicts -->\n", re.DOTALL
)
_SOURCE_TITLES = {
    "paper": "the paper",
    "talk": "the authors' talk",
    "code": "the authors' code",
    "derived": "derived here",
    "literature": "other papers",
}


@cache
def _get_environment() -> Environment:
    """Return the Jinja environment, which compiles each template once."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "format_table": _format_table,
        "format_cell": _format_cell,
        "typeset_formulas": typeset_formulas,
        "group_by_verdict": outline.group_by_verdict,
        "summarize_verdicts": outline.summarize_verdicts,
        "describe_theorem": outline.describe_theorem,
    }
    return environment


def render_pages(claim_report: ClaimReport) -> dict[str, str]:
    """Return the text of the Markdown pages and of claims.json for `claim_report`, by path."""
    environment = _get_environment()
    context = outline.build_outline(claim_report.sections) | {
        "size": claim_report.size,
        "thresholds": claim_report.thresholds,
        "source_titles": _SOURCE_TITLES,
        "positive_verdicts": POSITIVE_VERDICTS,
    }
    pages = {
        path: _escape_formulas(environment.get_template(f"{Path(path).name}.jinja").render(context))
        for path in (PAGE_PATH, REMARKS_PATH, DETAILS_PATH)
    }
    records = ",\n".join(map(json.dumps, build_records(claim_report)))
    return pages | {CLAIMS_PATH: f"[\n{records}\n]\n"}


def render_readme(root_directory: Path, page: str) -> dict[str, str]:
    """Return {path: text} of the README in `root_directory`, with the verdicts block of `page`.

    The block is appended if the README has none. The result is empty if there is no README.
    """
    readme_path = root_directory / README_PATH
    if not readme_path.exists():
        return {}
    [verdicts] = _VERDICTS_BLOCK.findall(page.replace("](#", f"]({PAGE_PATH}#"))
    readme = readme_path.read_text(encoding="utf-8")
    readme, replacement_count = _VERDICTS_BLOCK.subn(lambda _: verdicts, readme)
    return {README_PATH: readme if replacement_count else f"{readme}\n{verdicts}"}


def _format_cell(text: str) -> str:
    """Return `text` on one line, with each | escaped so that it does not end a table's cell."""
    return " ".join(text.split()).replace("|", r"\|")


def _format_table(rows: list[dict[str, str]], columns: list[str] | None = None) -> str:
    """Return `rows` as a Markdown table of `columns` if it has them all, else of every column."""
    if columns and rows[0].keys() >= set(columns):
        rows = [{column: row[column] for column in columns} for row in rows]
    header, *body = (
        [_format_cell(typeset_formulas(cell)) for cell in cells]
        for cells in [list(rows[0]), *(row.values() for row in rows)]
    )
    return tabulate(body, header, "github", disable_numparse=True, stralign=None)


def _escape_formulas(text: str) -> str:
    """Wrap each formula of `text` in $` and `$, so that GitHub reads no * or _ as emphasis."""
    return re.sub(r"\$([^$\n]+)\$", r"$`\1`$", text)


def build_records(claim_report: ClaimReport) -> list[dict[str, Any]]:
    """Return the records of claims.json: each claim of `claim_report`, followed by its controls."""
    records = []
    for section in claim_report.sections:
        metadata, result = section.metadata, section.result
        artifact = f"figures/{metadata.id}.png" if result.panels else section.tables[0]
        for prefix, decision in [
            ("", result.decision),
            (CONTROL_PREFIX, result.control),
            (POSITIVE_CONTROL_PREFIX, result.positive_control),
        ]:
            if not (decision and result.decision):
                continue
            record: dict[str, Any] = {"id": prefix + metadata.id, "source": metadata.source}
            record |= _serialize_decision(decision) | {"artifact": artifact}
            if not prefix and result.row_decisions:
                record["row_decisions"] = {
                    key: _serialize_decision(row) for key, row in result.row_decisions.items()
                }
            if claim_report.size != "full":
                record["note"] = f"size {claim_report.size}: not the replication"
            records.append(record)
    return records


def _serialize_decision(decision: Decision) -> dict[str, Any]:
    value, *interval = map(round_significant, decision.estimate) if decision.estimate else [None]
    return {"verdict": decision.verdict, "estimate": value, "interval": interval or None}
