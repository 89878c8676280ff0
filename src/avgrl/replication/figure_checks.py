"""The checks of `verify` that compare the committed figures with newly rendered ones.

Figures are compared by pixels, since their bytes also depend on the versions of Pillow, fontTools
and zlib.
"""

import io
from functools import partial
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pypdfium2 as pdfium
from PIL import Image

from avgrl.claims.common.results import ClaimReport, ReportSection
from avgrl.plotting.figures import read_matplotlib_version
from avgrl.replication.integrity_checks import Check, CheckResult, Mismatch, RerunCoverage
from avgrl.replication.report_steps import FigureRenderer, build_figure_renderers

CHANNEL_TOLERANCE = 2
"""The allowed antialiasing error, out of 255. An edge shifted by 1/50 of a pixel exceeds it."""
_PDF_PIXELS_PER_POINT = 3


def build_figure_checks(
    root: Path, claim_report: ClaimReport, sections: list[ReportSection]
) -> tuple[list[Check], tuple[str, ...]]:
    """Return a check for each figure of `sections` under `root`, and notes for the user.

    Returns no checks and one note if another version of Matplotlib rendered the stored figures.
    """
    renderers = build_figure_renderers(claim_report.model_copy(update={"sections": sections}))
    first_path = root / f"figures/{next(iter(renderers))}.png"
    version = read_matplotlib_version(first_path) if first_path.exists() else None
    if version not in (None, mpl.__version__):
        return [], (
            f"The figures were NOT checked: they were rendered by Matplotlib {version}, and "
            f"{mpl.__version__} is installed. requirements.lock has the required versions.",
        )
    return [partial(_check_figure, root, name, render) for name, render in renderers.items()], ()


def _check_figure(root: Path, name: str, render: FigureRenderer) -> CheckResult:
    """Compare each file of the figure `name` under `root` with the result of `render`."""
    mismatches = []
    for suffix, expected in render().items():
        path = root / f"figures/{name}.{suffix}"
        difference = (
            describe_difference(path.read_bytes(), expected, suffix)
            if path.is_file()
            else "it is missing"
        )
        if difference:
            mismatches.append(Mismatch(name, f"{path}: does not match the tables: {difference}"))
    return mismatches, RerunCoverage()


def describe_difference(stored: bytes, expected: bytes, suffix: str) -> str | None:
    """Return how the `stored` file differs visibly from the `expected` one, or None."""
    if stored == expected:
        return None
    compare_files = _compare_pdfs if suffix == "pdf" else _compare_pngs
    try:
        return compare_files(stored, expected)
    except OSError, SyntaxError, ValueError, Image.DecompressionBombError, pdfium.PdfiumError:
        return f"it is not a readable {suffix.upper()} file"


def _compare_pngs(*files: bytes) -> str | None:
    return _compare_pixels(*(Image.open(io.BytesIO(file), formats=["PNG"]) for file in files))


def _compare_pdfs(stored: bytes, expected: bytes) -> str | None:
    with pdfium.PdfDocument(stored) as document, pdfium.PdfDocument(expected) as reference:
        if len(document) != 1:
            return f"it has {len(document)} pages, expected 1"
        pages = document[0], reference[0]
        # The sizes come first, since rendering allocates memory for the whole page.
        return _compare_sizes(*(page.get_size() for page in pages)) or _compare_pixels(
            *(page.render(scale=_PDF_PIXELS_PER_POINT).to_pil() for page in pages)
        )


def _compare_sizes(size: tuple[float, float], expected: tuple[float, float]) -> str | None:
    if size == expected:
        return None
    return f"its size is {size[0]:g} × {size[1]:g}, expected {expected[0]:g} × {expected[1]:g}"


def _compare_pixels(stored: Image.Image, expected: Image.Image) -> str | None:
    if size_difference := _compare_sizes(stored.size, expected.size):
        return size_difference
    channels = [np.asarray(image.convert("RGBA"), np.int16) for image in (stored, expected)]
    is_changed = (np.abs(channels[0] - channels[1]) > CHANNEL_TOLERANCE).any(axis=2)
    return f"{is_changed.sum():,} of its pixels differ" if is_changed.any() else None
