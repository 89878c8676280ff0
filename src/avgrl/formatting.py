"""Formats numbers, table rows and lists for display."""

from collections.abc import Iterable
from math import isfinite
from typing import Any

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or with all its integer digits if it has more.

    Magnitudes outside [1e-4, 1e6) use scientific notation. NaN and infinity become a dash.
    """
    if not isfinite(value):
        return "–"
    if value and not 1e-4 <= abs(value) < 1e6:
        mantissa, exponent = f"{value:.2e}".split("e")
        superscript = str(int(exponent)).translate(_SUPERSCRIPTS)
        text = f"{float(mantissa):g}×10{superscript}".removeprefix("1×")
    else:
        text = f"{value:,.0f}" if abs(value) >= 999.5 else f"{value + 0.0:.3g}"
    return text.replace("-", "−")


def format_row(cells: dict[str, Any]) -> dict[str, str]:
    """Convert each value of `cells` to a string, using `format_number` for numeric values."""
    return {
        column: format_number(value) if hasattr(value, "__float__") else str(value)
        for column, value in cells.items()
    }


def join_names(names: Iterable[object]) -> str:
    """Join `names` as "a, b and c", or return "none" if `names` is empty."""
    *leading, last = [*map(str, names)] or ["none"]
    return f"{', '.join(leading)} and {last}" if leading else last


def format_range(values: Iterable[float]) -> str:
    """Format `values` as "MIN to MAX" with two significant digits, or as one number if equal."""
    rounded = sorted(float(f"{value:.2g}") for value in values)
    return " to ".join(dict.fromkeys(map(format_number, (rounded[0], rounded[-1]))))
