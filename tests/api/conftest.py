"""Shortens what takes most of a small command's time: rendering, and the adversary's search."""

import pytest
from helpers import shrink_search, stub_rendering


@pytest.fixture
def render_figures():
    """Make the test render its figures and diagrams."""


@pytest.fixture(autouse=True)
def shorten_commands(request, monkeypatch):
    shrink_search(monkeypatch)
    if "render_figures" not in request.fixturenames:
        stub_rendering(monkeypatch)
