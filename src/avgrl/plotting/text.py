"""Text layout: a cache of formulas, fallback fonts for missing glyphs, and line wrapping."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.cbook import is_math_text
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, FontProperties
from matplotlib.ft2font import FT2Font
from matplotlib.legend import Legend
from matplotlib.mathtext import MathTextParser
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from avgrl.plotting.panels import Panel

log = logging.getLogger(__name__)

_WORD = re.compile(r"(?:\\\$|\$[^$]*\$|\S)+")
"""Matches one word for line wrapping. A $…$ formula is one word, even if it has spaces."""
_HINTING_FACTOR = 1.06
"""The ratio of the width of hinted text in a PNG to the width of its outline."""
_WRAPPED_FRACTION = 0.93
"""The fraction of the available width that wrapped text uses, since layout can move it."""
_MAX_PASSES = 3
_parse_formula = MathTextParser.parse


@contextmanager
def cache_formulas() -> Iterator[None]:
    """Reuse the layout of each formula across figures that have the current font rcParams.

    Matplotlib's own cache is per renderer, so every figure would parse the same tick labels again.
    """
    font_params = repr(mpl.rcParams.find_all(r"^(font|mathtext|text)\."))

    def parse(parser: object, formula: str, dpi: float, font: FontProperties, **_: Any) -> Any:
        return _lay_out_formula(formula, dpi, font.copy(), font_params)

    MathTextParser.parse = parse  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        MathTextParser.parse = _parse_formula  # type: ignore[method-assign]


@lru_cache(maxsize=1024)
def _lay_out_formula(formula: str, dpi: float, font: FontProperties, font_params: str) -> Any:
    """Return the glyph outlines of `formula`. `font_params` is only a part of the cache key."""
    return _parse_formula(MathTextParser("path"), formula, dpi, font)


@contextmanager
def use_panel_fonts(panels: Sequence[Panel]) -> Iterator[list[Panel]]:
    """Apply `use_fallback_fonts` to the titles and labels of `panels`, and yield the copies."""
    labels = (line.label for panel in panels for line in panel.lines)
    with use_fallback_fonts("".join([*(panel.title for panel in panels), *labels])) as table:
        yield [panel.map_labels(lambda label: label.translate(table)) for panel in panels]


@contextmanager
def use_fallback_fonts(text: str) -> Iterator[dict[int, str]]:
    """Extend `font.family` to cover `text`, and yield a table for `str.translate`.

    The table replaces each character that no installed font has by its code point, and one
    warning is logged for those characters.
    """
    missing = {ord(character) for character in text if not character.isascii()}
    for family in mpl.rcParams["font.family"]:
        if not missing:
            break
        font = font_manager.get_font(font_manager.findfont(FontProperties(family=[family])))
        missing -= font.get_charmap().keys()
    families, replacements = _find_fallback_fonts(frozenset(missing))
    with mpl.rc_context({"font.family": [*mpl.rcParams["font.family"], *families]}):
        yield replacements


@cache
def _find_fallback_fonts(code_points: frozenset[int]) -> tuple[list[str], dict[int, str]]:
    """Return font families that cover `code_points`, and replacements for the uncovered ones."""
    families, missing = [], set(code_points)
    candidates = _read_font_coverage(code_points) if missing else {}
    while any(covered & missing for covered in candidates.values()):
        path = max(candidates, key=lambda path: len(candidates[path] & missing))
        missing -= candidates[path]
        # Matplotlib's cached font list omits fonts that were installed after it was built.
        families.append(family := f"avgrl fallback {Path(path).stem}")
        font_manager.fontManager.ttflist.append(FontEntry(path, name=family, size="scalable"))
    if missing:
        log.warning(
            "no installed font has the characters %r, so figures show their code points; "
            "install a font that has them (for Chinese, Noto Sans CJK), or change the label",
            "".join(map(chr, sorted(missing))),
        )
    return families, {code_point: f"(U+{code_point:04X})" for code_point in missing}


def _read_font_coverage(code_points: frozenset[int]) -> dict[str, frozenset[int]]:
    """Map each installed outline font's path to its `code_points`, regular styles first."""
    fonts = []
    for path in font_manager.findSystemFonts():
        with suppress(OSError, RuntimeError):  # FreeType cannot load every font file
            font = FT2Font(path)
            # Unicode's Last Resort font, which macOS has, maps every character to a placeholder.
            if font.scalable and "lastresort" not in font.postscript_name.lower():
                covered = frozenset(filter(font.get_char_index, code_points))
                fonts.append((font.style_name not in ("Regular", "Book"), path, covered))
    return {path: covered for _, path, covered in sorted(fonts)}


def wrap_legend(legend: Legend, max_width: float) -> None:
    """Wrap the entries of `legend` if it is wider than `max_width` pixels."""
    overflow = legend.get_window_extent().width - max_width
    if overflow > 0:
        widest = max(text.get_window_extent().width for text in legend.get_texts())
        for text in legend.get_texts():
            wrap_text(text, widest - overflow)


def fit_figure_text(figure: Figure) -> None:
    """Lay out `figure`, wrapping each title and axis label that exceeds its cell."""
    layout_engine = figure.get_layout_engine()
    assert layout_engine, "figure: expected a layout engine, got None"
    layout_engine.execute(figure)
    for _ in range(_MAX_PASSES):  # wrapping a label moves the axes, and so the other labels
        if not _wrap_axes_text(figure):
            break
        layout_engine.execute(figure)


def _wrap_axes_text(figure: Figure) -> bool:
    """Wrap the titles and axis labels of `figure`, and return whether any changed."""
    has_wrapped = False
    for axes in figure.axes:
        row_count, column_count = axes.get_gridspec().get_geometry()  # type: ignore[union-attr]
        for text, dimension, cell_count in [
            (axes.title, 0, column_count),
            (axes.xaxis.label, 0, column_count),
            (axes.yaxis.label, 1, row_count),
        ]:
            center = axes.bbox.get_points().mean(axis=0)[dimension]
            figure_length = figure.bbox.size[dimension]
            max_length = min(2 * center, 2 * (figure_length - center), figure_length / cell_count)
            has_wrapped |= wrap_text(text, max_length)
    return has_wrapped


def wrap_text(text: Text, max_length: float) -> bool:
    """Fit each line of `text` in `max_length` pixels, and return whether `text` changed.

    Lines break at spaces. The font shrinks if a single word is still too long.
    """
    if _measure_text_width(text, text.get_text()) <= max_length:
        return False
    max_length *= _WRAPPED_FRACTION
    lines: list[str] = []
    for word in _WORD.findall(text.get_text()):
        if lines and _measure_text_width(text, f"{lines[-1]} {word}") <= max_length:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    text.set_text("\n".join(lines))
    if (length := _measure_text_width(text, text.get_text())) > max_length:
        text.set_fontsize(float(text.get_fontsize()) * max_length / length)
    return True


def _measure_text_width(text: Text, content: str) -> float:
    """Return the maximum pixel width of a line of `content` in the font of `text`."""
    points = max(
        text_to_path.get_text_width_height_descent(
            line, text.get_fontproperties(), text.get_parse_math() and is_math_text(line)
        )[0]
        for line in content.split("\n")
    )
    return float(_HINTING_FACTOR * points * text.figure.dpi / 72)
