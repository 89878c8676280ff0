"""Lays out panels as a figure, and renders it as PNG and PDF."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from avgrl.errors import InputError
from avgrl.plotting.artists import (
    MAX_INLINE_LABEL_LENGTH,
    MAX_INLINE_LABELS,
    add_inline_labels,
    assign_line_styles,
    draw_panel,
)
from avgrl.plotting.panels import Panel
from avgrl.plotting.text import cache_formulas, fit_figure_text, use_panel_fonts, wrap_legend

COLUMN_WIDTH = 3.5
"""The width of a journal column, in inches."""
DEFAULT_RC_PARAMS: Any = {
    "font.size": 8,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.use_mathtext": True,
    "axes.formatter.limits": (-4, 6),
    "grid.color": "#eeeeee",
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "savefig.dpi": 170,
}
# Omitting the timestamp makes the files reproducible.
_METADATA_BY_FORMAT: dict[str, dict[str, None]] = {"png": {}, "pdf": {"CreationDate": None}}


class FigureStyle(NamedTuple):
    """The user's overrides of the default style and width."""

    style: str = ""
    """The name or path of a Matplotlib style. If empty, `DEFAULT_RC_PARAMS` applies."""
    width: float | None = None
    """The figure width in inches. Defaults to `COLUMN_WIDTH` per column; row labels take one."""


@contextmanager
def use_style(figure_style: FigureStyle | None = None) -> Iterator[None]:
    """Apply `figure_style` on top of Matplotlib's defaults, ignoring the user's rcParams."""
    style = DEFAULT_RC_PARAMS
    if figure_style and figure_style.style:
        output_params = {key: DEFAULT_RC_PARAMS[key] for key in ("pdf.fonttype", "savefig.dpi")}
        style = [output_params, figure_style.style]
    with mpl.style.context(style, after_reset=True), cache_formulas():
        yield


def validate_style(figure_style: FigureStyle) -> None:
    """Raise InputError if Matplotlib cannot load `figure_style.style`."""
    try:
        with use_style(figure_style):
            pass
    except OSError:
        choices = ", ".join(name for name in mpl.style.available if not name.startswith("_"))
        raise InputError(
            f"style: {figure_style.style!r} is neither a file nor one of {choices}"
        ) from None


def render_figure(
    panels: Sequence[Panel],
    fixed_colors: Mapping[str, str],
    figure_style: FigureStyle | None = None,
) -> dict[str, bytes]:
    """Render `panels` as one figure in `figure_style`, and return the bytes of each file format.

    `fixed_colors` maps color keys to colors. Other keys get colors from the palette.
    """
    with use_style(figure_style), use_panel_fonts(panels) as panels:
        figure = _create_figure(panels, figure_style.width if figure_style else None)
        styles = assign_line_styles(panels, fixed_colors)
        for axes, panel in zip(figure.axes, panels, strict=True):
            draw_panel(axes, panel, styles)
        _add_legend(figure, panels)
        fit_figure_text(figure)
        figure.set_layout_engine(None)  # inline labels need final positions, and layout is slow
        for axes, panel in zip(figure.axes, panels, strict=True):
            if not _has_legend(panel):
                add_inline_labels(axes, panel, styles)
        return encode_figure(figure)


def encode_figure(figure: Figure) -> dict[str, bytes]:
    """Return the contents of `figure` as a PNG and a PDF file, keyed by "png" and "pdf"."""
    if layout_engine := figure.get_layout_engine():  # each savefig would repeat the layout
        layout_engine.execute(figure)
        figure.set_layout_engine(None)
    contents = {}
    for suffix, metadata in _METADATA_BY_FORMAT.items():
        figure.savefig(buffer := io.BytesIO(), format=suffix, metadata=metadata)
        contents[suffix] = buffer.getvalue()
    return contents


def read_matplotlib_version(png_path: Path) -> str | None:
    """Return the Matplotlib version in the metadata of `png_path`, or None if it has none."""
    match = re.search(rb"Matplotlib version([\w.+]+),", png_path.read_bytes())
    return match[1].decode() if match else None


def draw_on_axes(axes: Axes, panel: Panel, fixed_colors: Mapping[str, str]) -> None:
    """Draw `panel` on `axes` with the caller's rcParams, and with labels for `axes.legend`.

    `fixed_colors` is as in `render_figure`.
    """
    draw_panel(axes, panel, assign_line_styles([panel], fixed_colors))


def _create_figure(panels: Sequence[Panel], width: float | None) -> Figure:
    column_count = 1 if len(panels) == 1 else 2 if len(panels) <= 4 else 3
    row_count = ceil(len(panels) / column_count)
    row_label_count = len(panels[0].row_labels)
    width = width or COLUMN_WIDTH * max(column_count, 2 if row_label_count else 1)
    font_height = mpl.rcParams["font.size"] / 72
    panel_height = 0.8 * width / column_count
    if row_label_count:
        panel_height = (7 + 1.6 * row_label_count) * font_height
    figure = Figure((width, panel_height * row_count), layout="constrained")
    for i, panel in enumerate(panels):
        figure.add_subplot(
            row_count, column_count, i + 1, sharey=figure.axes[0] if panel.share_y else None
        )
    return figure


def _has_legend(panel: Panel) -> bool:
    labels = {line.label for line in panel.lines}
    return (
        panel.legend
        or bool(panel.row_labels)
        or len(labels) > MAX_INLINE_LABELS
        or any(len(label) > MAX_INLINE_LABEL_LENGTH for label in labels)
    )


def _add_legend(figure: Figure, panels: Sequence[Panel]) -> None:
    """Add one legend to `figure`, for the lines of those `panels` that have no inline labels.

    The figure grows by the legend's height, so the panels keep theirs.
    """
    handles: dict[str, Any] = {}
    for axes, panel in zip(figure.axes, panels, strict=True):
        if _has_legend(panel):
            artists, labels = axes.get_legend_handles_labels()
            handles |= dict(zip(labels, artists, strict=True))
    if handles:
        characters_per_row = figure.get_figwidth() * 72 / mpl.rcParams["font.size"] * 1.8
        max_columns = int(characters_per_row / (max(map(len, handles)) + 8))
        column_count = max(1, min(len(handles), max_columns))
        legend = figure.legend(
            handles.values(), handles, loc="outside lower center", ncols=column_count
        )
        wrap_legend(legend, figure.bbox.width)
        legend_height = legend.get_window_extent().height / figure.dpi
        # Rounded, so that a small change of the font metrics does not change the image's size.
        figure.set_figheight(figure.get_figheight() + round(legend_height, 1))
