"""Tests of a panel's regions and limits, and that long and non-ASCII labels are not clipped."""

import io

import matplotlib as mpl
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from PIL import Image

from avgrl.api.regret_plot import plot_panels
from avgrl.plotting import figures, text
from avgrl.plotting.panels import Panel, Region, build_line

pytestmark = pytest.mark.filterwarnings("error")
LONG_TEXT = r"worst regret ÷ the other factors of $S \cdot A$ in the bound, at \$5 a step"


def build_panel(label="ours", **fields):
    lines = [build_line(label, [1, 100], [1, 10])]
    return Panel(**{"x_label": "x", "y_label": "y", "lines": lines} | fields)


def render_png(panel, width=None):
    png = figures.render_figure([panel], {}, figures.FigureStyle(width=width))["png"]
    return np.asarray(Image.open(io.BytesIO(png)).convert("L"))


@pytest.mark.parametrize(
    ("panel", "width"),
    [
        (build_panel(y_label="worst regret ÷ the other factors of the bound"), None),
        (build_panel(x_label=LONG_TEXT, y_label=LONG_TEXT), 2.5),
        (build_panel(title="a_file_name_without_spaces_" * 3), None),
        (build_panel(LONG_TEXT * 2, legend=True), None),
        (build_panel(LONG_TEXT * 2), None),
    ],
    ids=["envelope", "axis labels", "title", "legend", "line label"],
)
def test_long_text_leaves_figure_border_blank(panel, width, monkeypatch):
    monkeypatch.delitem(figures._METADATA_BY_FORMAT, "pdf")  # only the PNG file is inspected
    pixels = render_png(panel, width)
    assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255


def test_formula_cache_matches_matplotlib_after_a_change_of_rc_params():
    def measure_formula():
        return MathTextParser("path").parse("$f(x)$", 72, font_manager.FontProperties()).glyphs

    results = []
    for default_font in ("it", "bf", "it"):
        with mpl.rc_context({"mathtext.default": default_font}):
            with text.cache_formulas():
                results.append(measure_formula())
            assert results[-1] == measure_formula()
    assert results[0] != results[1]
    assert results[0] is results[2]


def test_panel_height_does_not_depend_on_legend_length(monkeypatch):
    monkeypatch.setattr(figures, "encode_figure", lambda figure: figure.axes[0].bbox.height)
    labels = [f"learner {i} with a long title (avgrl's default, exact span)" for i in range(12)]
    lines = [build_line(label, [1, 100], [1, 10]) for label in labels]
    one_entry_height, twelve_entry_height = (
        figures.render_figure([build_panel(lines=lines[:count])], {}) for count in (1, 12)
    )
    assert twelve_entry_height == pytest.approx(one_entry_height, rel=0.1)


def test_regions_are_clipped_to_the_limits_and_the_caption_follows_the_x_label():
    regions = [Region(label="early", end=10), Region(label="outside", start=1000)]
    axes = Figure().subplots()
    figures.draw_on_axes(axes, build_panel(regions=regions, x_limits=(2, 50), caption="exact"), {})
    [shaded] = axes.patches
    assert (shaded.get_x(), shaded.get_width()) == (2, 8)
    assert (axes.get_xlim(), axes.get_xlabel()) == ((2, 50), "x\n(exact)")
    assert [label.get_text() for label in axes.texts] == ["early"]


@pytest.fixture
def system_fonts(monkeypatch):
    """Patch Matplotlib's list of installed font paths, and yield that list, initially empty."""
    paths = []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    text._find_fallback_fonts.cache_clear()
    yield paths
    text._find_fallback_fonts.cache_clear()


def write_font(path, character):
    """Write a font to `path` whose only glyph, for `character`, is a filled triangle."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 800))
    pen.lineTo((1000, 0))
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "triangle"])
    builder.setupCharacterMap({ord(character): "triangle"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "triangle": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "triangle": (1000, 0)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Test", "styleName": "Regular", "psName": "Test"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)


def test_missing_glyph_becomes_code_point_with_one_warning(system_fonts, caplog):
    for _ in range(2):
        assert (render_png(build_panel("中")) == render_png(build_panel("(U+4E2D)"))).all()
    [message] = caplog.messages
    assert "no installed font has the characters '中'" in message


def test_installed_font_supplies_missing_glyph(system_fonts, tmp_path, caplog):
    write_font(tmp_path / "test.ttf", "中")
    (tmp_path / "damaged.ttf").write_text("not a font")
    system_fonts += map(str, tmp_path.glob("*.ttf"))
    assert (render_png(build_panel("中")) != render_png(build_panel("(U+4E2D)"))).any()

    axes = plot_panels([build_panel("中", title="中")], Figure().subplots())
    axes.figure.savefig(io.BytesIO(), format="png")
    assert axes.get_title() == axes.get_legend().get_texts()[0].get_text() == "中"
    assert not caplog.messages
