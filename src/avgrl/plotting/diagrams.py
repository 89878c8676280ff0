"""State-transition diagrams: of a small MDP after a run, and schematics of two-state families."""

import io
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch

from avgrl.arrays import Floats, Ints
from avgrl.formatting import format_number
from avgrl.plotting.artists import LineStyle
from avgrl.plotting.figures import COLUMN_WIDTH, FigureStyle, encode_figure, use_style
from avgrl.plotting.text import use_fallback_fonts, wrap_text

_OPTIMAL_COLOR, _SUBOPTIMAL_COLOR = "#0072B2", "#D55E00"
_OPTIMAL_STYLE: LineStyle = {"color": _OPTIMAL_COLOR, "linestyle": "-", "linewidth": 1.8}
_SUBOPTIMAL_STYLE: LineStyle = {
    "color": _SUBOPTIMAL_COLOR,
    "linestyle": (0, (3, 1.5)),
    "linewidth": 1.3,
}
_ANY_ACTION_STYLE: LineStyle = {"color": "#444444", "linestyle": "-", "linewidth": 0.8}
_NODE_RADIUS = 0.19


class MDPDiagram(NamedTuple):
    """A small MDP, its optimal policy, and the statistics of one run of a learner on it."""

    title: str
    kernel: Floats
    rewards: Floats
    gaps: Floats
    start_state: int
    optimal_policy: Ints
    late_visits: Ints
    """The visit counts [S][A] in the final steps of the run."""
    regret: Floats
    """The regret [S][A] over the whole run."""


class Schematic(NamedTuple):
    """The labels of a two-state MDP whose left state has an optimal and a suboptimal action."""

    title: str
    state_labels: tuple[str, str]
    optimal_label: str
    suboptimal_label: str
    return_label: str
    """The label of the transition from the right state to the left one."""
    is_suboptimal_self_loop: bool = False


def render_mdp_diagram(diagram: MDPDiagram) -> bytes:
    """Render `diagram` as a PNG: a transition graph beside a table of all state-action pairs."""
    with use_style(), use_fallback_fonts(diagram.title) as replacements:
        figure = Figure((11.5, 5), layout="constrained")
        graph_axes, table_axes = figure.subplots(1, 2, width_ratios=[1, 1.35])
        title = figure.suptitle(diagram.title.translate(replacements), parse_math=False)
        wrap_text(title, figure.bbox.width)
        _draw_graph(graph_axes, diagram)
        _draw_table(table_axes, diagram)
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def _draw_graph(axes: Axes, diagram: MDPDiagram) -> None:
    state_count = len(diagram.rewards)
    rotation = 0.5 if state_count == 4 else 0.0
    positions = -np.exp(-2j * np.pi * (np.arange(state_count) + rotation) / state_count)
    for s, position in enumerate(positions):
        center = _convert_to_xy(position)
        axes.add_patch(Circle(center, _NODE_RADIUS, facecolor="#f0f0f0", edgecolor="k", zorder=3))
        label = f"{s}\nstart" if s == diagram.start_state else str(s)
        axes.text(*center, label, ha="center", va="center", zorder=4, fontsize=10)
        visits, actions = diagram.late_visits[s], [diagram.optimal_policy[s]]
        if visits.sum() > diagram.late_visits.sum() / 1000 and visits.argmax() != actions[0]:
            actions.append(visits.argmax())
        for policy_index, a in enumerate(actions):
            for next_state in np.flatnonzero(diagram.kernel[s, a]):
                probability = diagram.kernel[s, a, next_state]
                _draw_transition(axes, position, positions[next_state], probability, policy_index)
    axes.plot([], color=_OPTIMAL_COLOR, label="optimal policy")
    axes.plot(
        [],
        color=_SUBOPTIMAL_COLOR,
        linestyle="--",
        label="final policy, where it differs",
    )
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0.02), ncols=2)
    axes.set(xlim=(-1.75, 1.75), ylim=(-1.55, 1.55), aspect="equal")
    axes.set_axis_off()


def _draw_transition(
    axes: Axes, tail: complex, head: complex, probability: float, policy_index: int
) -> None:
    """Draw an arc from `tail` to `head`, with a line width that increases with `probability`.

    `policy_index` is 0 for the optimal policy and 1 for the learner's. It offsets the arc, so that
    the two do not overlap.
    """
    if tail == head:
        rotation = np.exp(0.6j * (1 - 2 * policy_index))
        tail, head = (
            head * (1 + _NODE_RADIUS * rotation * np.exp(side * 0.55j)) for side in (-1, 1)
        )
        curvature, label_fraction, margin = 2.6, 0.5, 0
    else:
        curvature, margin = 0.1 + 0.22 * policy_index, 19
        label_fraction = 0.28 + 0.22 * policy_index
    color, linestyle = (_SUBOPTIMAL_COLOR, "--") if policy_index else (_OPTIMAL_COLOR, "-")
    style: LineStyle = {"color": color, "linestyle": linestyle, "linewidth": 0.5 + 2 * probability}
    style |= {"arrowstyle": "-|>", "mutation_scale": 11, "shrinkA": margin, "shrinkB": margin}
    endpoints = _convert_to_xy(tail), _convert_to_xy(head)
    axes.add_patch(FancyArrowPatch(*endpoints, connectionstyle=f"arc3,rad={curvature}", **style))
    label_offset = label_fraction - 2j * curvature * label_fraction * (1 - label_fraction)
    x, y = _convert_to_xy(tail + (head - tail) * label_offset)
    bbox = {"facecolor": "white", "edgecolor": "none", "pad": 0.6}
    axes.text(x, y, f"{probability:.3g}", color=color, ha="center", va="center", bbox=bbox, size=8)


def _draw_table(axes: Axes, diagram: MDPDiagram) -> None:
    state_count, action_count = diagram.rewards.shape
    visit_fractions = diagram.late_visits / np.maximum(diagram.late_visits.sum(), 1)
    regret_fractions = diagram.regret / (diagram.regret.sum() or 1)
    headers = ["state", "action", "reward", *(f"to {s}" for s in range(state_count))]
    headers += ["gap", "final visit\nfraction", "regret\nfraction"]
    rows = [
        [
            str(s) if a == 0 else "",
            f"{a} optimal" if a == diagram.optimal_policy[s] else str(a),
            f"{diagram.rewards[s, a]:.4g}",
            *(f"{p:.3g}" if p else "" for p in diagram.kernel[s, a]),
            format_number(round(float(diagram.gaps[s, a]), 6)),
            *(f"{fractions[s, a]:.0%}" for fractions in (visit_fractions, regret_fractions)),
        ]
        for s, a in np.ndindex(state_count, action_count)
    ]
    table = axes.table(rows, colLabels=headers, loc="center", cellLoc="right", colLoc="right")
    table.auto_set_font_size(False)
    table.set_fontsize(8)
    for (row, _), cell in table.get_celld().items():
        s, a = divmod(row - 1, action_count)
        cell.set(height=0.065 if row else 0.1, linewidth=0, facecolor="w" if s % 2 else "#f4f4f4")
        is_optimal = a == diagram.optimal_policy[s]
        if row and (is_optimal or regret_fractions[s, a] > 0.1):
            cell.get_text().set_color(_OPTIMAL_COLOR if is_optimal else _SUBOPTIMAL_COLOR)
    axes.set_axis_off()


def _convert_to_xy(point: complex) -> tuple[float, float]:
    return point.real, point.imag


def render_schematics(
    schematics: list[Schematic], figure_style: FigureStyle | None = None
) -> dict[str, bytes]:
    """Render `schematics` in one row in `figure_style`, and return the bytes of each format."""
    with use_style(figure_style):
        width = (figure_style and figure_style.width) or 2 * COLUMN_WIDTH
        figure = Figure((width, width * 0.3), layout="constrained")
        for axes, schematic in zip(figure.subplots(1, len(schematics)), schematics, strict=True):
            _draw_schematic(axes, schematic)
        for label, style in {
            "optimal action": _OPTIMAL_STYLE,
            "suboptimal action": _SUBOPTIMAL_STYLE,
            "any action": _ANY_ACTION_STYLE,
        }.items():
            figure.axes[0].plot([], label=label, **style)
        figure.legend(loc="outside lower center", ncols=3)
        return encode_figure(figure)


def _draw_schematic(axes: Axes, schematic: Schematic) -> None:
    def draw_arrow(tail: Any, head: Any, curvature: float, style: LineStyle) -> None:
        options: dict[str, Any] = {"arrowstyle": "-|>", "shrinkA": 1, "shrinkB": 1}
        arc = f"arc3,rad={curvature}"
        axes.add_patch(
            FancyArrowPatch(tail, head, connectionstyle=arc, mutation_scale=9, **options, **style)
        )

    def draw_text(x: float, y: float, text: str, style: LineStyle) -> None:
        axes.text(x, y, text, color=style["color"], ha="center", va="center", size="small")

    for x, label in zip((-1, 1), schematic.state_labels, strict=True):
        axes.add_patch(Circle((x, 0), 0.36, facecolor="#f0f0f0", edgecolor="k", linewidth=0.8))
        draw_text(x, 0, label, {"color": "k"})
    draw_arrow((-0.8, 0.32), (0.8, 0.32), -0.4, _OPTIMAL_STYLE)
    draw_text(0, 0.82, schematic.optimal_label, _OPTIMAL_STYLE)
    draw_arrow((0.8, -0.32), (-0.8, -0.32), -0.4, _ANY_ACTION_STYLE)
    draw_text(0, -0.82, schematic.return_label, _ANY_ACTION_STYLE)
    if schematic.is_suboptimal_self_loop:
        draw_arrow((-0.7, 0.16), (-0.7, -0.16), -2.4, _SUBOPTIMAL_STYLE)
        draw_text(0.15, 0, schematic.suboptimal_label, _SUBOPTIMAL_STYLE)
    else:
        draw_arrow((-0.64, -0.08), (0.64, -0.08), 0, _SUBOPTIMAL_STYLE)
        draw_text(0, 0.18, schematic.suboptimal_label, _SUBOPTIMAL_STYLE)
    axes.set(xlim=(-1.45, 1.45), ylim=(-0.95, 0.95), aspect="equal", title=schematic.title)
    axes.set_axis_off()
