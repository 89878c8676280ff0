"""The workflow steps that evaluate the claims, and render and publish the report.

The imports are lazy, so that a job loads only the modules that its step uses.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

from avgrl import storage
from avgrl.digests import compute_digest
lazy from avgrl import claims
lazy from avgrl.claims import report
lazy from avgrl.claims.common.results import ClaimReport
lazy from avgrl.claims.report.schematics import FAMILY_SCHEMATICS
lazy from avgrl.parallel import create_process_pool
lazy from avgrl.plotting.diagrams import render_schematics
lazy from avgrl.plotting.figures import FigureStyle, render_figure, validate_style
lazy from avgrl.studies import config

RESTYLED_DIRECTORY = Path("results/restyled")
_MAX_WORKERS = 4
_FIGURE_LINK = re.compile(r"!\[([\w-]+)\]\((?:figures/)?\1\.png\)")
"""The form in which the templates embed a claim's figure."""

type FigureRenderer = Callable[[], dict[str, bytes]]
"""Returns the content of a figure's files, by suffix."""


def evaluate_claims(spec: dict[str, Any], inputs: list[Path], output: Path) -> None:
    """Evaluate the claims in `spec` on the tables `inputs`; write the ClaimReport to `output`."""
    workflow_config = config.validate_config(spec["config"])
    claim_report = claims.evaluate_claims(
        workflow_config, inputs[0].parent, spec["size"], is_pilot=spec.get("is_pilot", False)
    )
    storage.write_atomically(output, claim_report.model_dump_json())


def build_figure_renderers(
    claim_report: ClaimReport, style: FigureStyle | None = None
) -> dict[str, FigureRenderer]:
    """Return a picklable renderer for each figure of `claim_report`, by figure name."""
    renderers: dict[str, FigureRenderer] = {
        "families": partial(render_schematics, FAMILY_SCHEMATICS, style)
    }
    for section in claim_report.sections:
        if panels := section.result.panels:
            renderer = partial(render_figure, panels, claim_report.colors, style)
            renderers[section.metadata.id] = renderer
    return renderers


def _render_files(
    claim_report: ClaimReport, style: FigureStyle | None = None
) -> dict[str, str | bytes]:
    """Return the pages, claims.json and the figures of `claim_report`, by relative path."""
    contents: dict[str, str | bytes] = dict(report.render_pages(claim_report))
    renderers = build_figure_renderers(claim_report, style)
    with create_process_pool(_MAX_WORKERS) as pool:
        for name, formats in zip(renderers, pool.map(call, renderers.values()), strict=True):
            contents |= {f"figures/{name}.{suffix}": data for suffix, data in formats.items()}
    return contents


def collect_tables(tables: list[Path]) -> dict[str, bytes]:
    """Return the CSV files of `tables` and the file of their digests, by published path.

    Each of `tables` is a file or a directory, and the first is instances.csv.
    """
    data_directory = tables[0].parent
    paths = [path for table in tables for path in list(table.glob("*.csv")) or [table]]
    contents = {}
    for path in sorted(paths):
        published_path = path
        if path.is_relative_to(data_directory):
            published_path = config.DATA / path.relative_to(data_directory)
        # Text mode converts CRLF to LF, so the digest is the same on every platform.
        contents[published_path.as_posix()] = path.read_text(encoding="utf-8").encode()
    digests = "".join(f"{compute_digest(data)}  {name}\n" for name, data in contents.items())
    return contents | {report.DIGESTS_PATH: digests.encode()}


def render_report(spec: None, inputs: list[Path], output: Path) -> None:
    """Write paper_claims.md, figures/ and the tables to `output`, in the repository's layout.

    `inputs` is the output of `evaluate_claims`, followed by the tables.
    """
    report_path, *tables = inputs
    claim_report = ClaimReport.model_validate(storage.read_json(report_path))
    for name, content in (_render_files(claim_report) | collect_tables(tables)).items():
        storage.write_atomically(output / name, content)


def _list_published_figures(root: Path) -> set[Path]:
    """Return the PNG and PDF paths of the claims' figures that the pages under `root` embed."""
    pages = (root / name for name in (report.PAGE_PATH, report.REMARKS_PATH, report.DETAILS_PATH))
    text = "".join(page.read_text("utf-8", "replace") for page in pages if page.is_file())
    names = _FIGURE_LINK.findall(text)
    return {root / f"figures/{name}.{suffix}" for name in names for suffix in ("png", "pdf")}


def _list_published_tables() -> set[Path]:
    """Return the paths of the tables in figures/data/ that match their stored digests."""
    digests_path = Path(report.DIGESTS_PATH)
    if not digests_path.is_file():
        return set()
    entries = set(digests_path.read_text("utf-8", "replace").splitlines())
    return {
        path
        for path in filter(Path.is_file, digests_path.parent.rglob("*.csv"))
        if f"{compute_digest(path.read_text('utf-8', 'replace'))}  {path.as_posix()}" in entries
    }


def _delete_files(paths: set[Path]) -> None:
    """Delete `paths`, and each parent directory that is then empty."""
    for path in paths:
        with storage.translate_write_errors(path):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            path.parent.rmdir()


def publish_report(spec: None, inputs: list[Path], output: Path) -> None:
    """Copy the `render_report` directory in `inputs` to the working directory; update the README.

    Each file is replaced atomically. Then the earlier report's figures and unmodified tables that
    are not part of the new report are deleted. The list of copied paths is written to `output`.
    """
    [site] = inputs
    paths = sorted(path.relative_to(site) for path in site.rglob("[!.]*") if path.is_file())
    contents = {path: (site / path).read_bytes() for path in paths}
    page = contents[Path(report.PAGE_PATH)].decode()
    for name, text in report.render_readme(Path(), page).items():
        contents[Path(name)] = text.encode()
    stale_paths = (_list_published_figures(Path()) | _list_published_tables()) - contents.keys()
    for path, content in contents.items():
        # An unchanged file keeps its modification time, which would otherwise trigger a rerun.
        if not path.exists() or path.read_bytes() != content:
            storage.write_atomically(path, content)
    _delete_files(stale_paths)
    storage.write_atomically(output, json.dumps([path.as_posix() for path in paths]))


def rebuild_report(spec: dict[str, Any], inputs: list[Path], output: Path) -> None:
    """Evaluate the claims on the committed tables under `output`, and rewrite the report there.

    The earlier report's other figures are deleted. If the configuration in `spec` sets `style` or
    `width`, it only writes the figures, to RESTYLED_DIRECTORY.
    """
    workflow_config = config.validate_config(spec["config"])
    style = FigureStyle(workflow_config.style, workflow_config.width)
    validate_style(style)
    contents = _render_files(claims.evaluate_claims(workflow_config, output / config.DATA), style)
    stale_paths: set[Path] = set()
    if style == FigureStyle():
        stale_paths = _list_published_figures(output) - set(map(output.joinpath, contents))
        contents |= report.render_readme(output, str(contents[report.PAGE_PATH]))
    else:
        contents = {
            str(RESTYLED_DIRECTORY / Path(name).name): content
            for name, content in contents.items()
            if name.endswith((".png", ".pdf"))
        }
    for name, content in contents.items():
        storage.write_atomically(output / name, content)
    _delete_files(stale_paths)
