"""`verify` compares figures by their pixels."""

import io

import matplotlib as mpl
import pypdfium2 as pdfium
import pytest
from PIL import Image

from avgrl.plotting import figures
from avgrl.plotting.panels import Panel, build_line
from avgrl.replication.figure_checks import describe_difference


def render_test_figure(middle=30.0, label="slope 0.65", figure_style=None):
    lines = [build_line(label, [1, 10, 100], [1, middle, 100])]
    return figures.render_figure(
        [Panel(x_label="steps", y_label="regret", lines=lines)], {}, figure_style
    )


@pytest.fixture(scope="module")
def expected():
    return render_test_figure()


def test_recompressed_png_without_alpha_or_metadata_matches(expected):
    image = Image.open(io.BytesIO(expected["png"])).convert("RGB")
    image.save(stored := io.BytesIO(), "png", compress_level=1)
    assert stored.getvalue() != expected["png"]
    assert describe_difference(stored.getvalue(), expected["png"], "png") is None


def test_recompressed_pdf_matches(expected, monkeypatch):
    monkeypatch.setitem(
        figures.DEFAULT_RC_PARAMS, "pdf.compression", mpl.rcParams["pdf.compression"] - 5
    )
    stored = render_test_figure()["pdf"]
    assert stored != expected["pdf"]
    assert describe_difference(stored, expected["pdf"], "pdf") is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"middle": 30.03}, "pixels differ"),
        ({"label": "slope 0.66"}, "pixels differ"),
        ({"figure_style": figures.FigureStyle(width=4)}, "its size is"),
    ],
)
def test_changed_point_label_or_size_differs(expected, change, message):
    for suffix, stored in render_test_figure(**change).items():
        assert message in describe_difference(stored, expected[suffix], suffix)


@pytest.mark.parametrize("suffix", ["png", "pdf"])
def test_empty_truncated_or_wrong_format_file_is_unreadable(expected, suffix):
    other_format = expected["pdf" if suffix == "png" else "png"]
    for stored in (b"", expected[suffix][:2000], other_format):
        assert "not a readable" in describe_difference(stored, expected[suffix], suffix)


def test_pdf_with_extra_page_differs(expected):
    with pdfium.PdfDocument(expected["pdf"]) as document:
        document.new_page(100, 100)
        document.save(stored := io.BytesIO())
    assert "2 pages" in describe_difference(stored.getvalue(), expected["pdf"], "pdf")
