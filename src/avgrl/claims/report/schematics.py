"""Schematics of the hard MDP families, for paper_claims.md."""

from avgrl.plotting.diagrams import Schematic

FAMILY_SCHEMATICS = [
    Schematic(
        "gap: hard through noise",
        state_labels=("low\nr = 0", "high\nr = 1"),
        optimal_label="probability 1/4 + ε",
        suboptimal_label="probability 1/4",
        return_label="probability 1/4",
    ),
    Schematic(
        "myopic: hard for a discount",
        state_labels=("home", "away\nr = 1"),
        optimal_label="go: r = 0",
        suboptimal_label="stay:\nr = 1/2 − ε",
        return_label="probability 1",
        is_suboptimal_self_loop=True,
    ),
    Schematic(
        "toll: hard for a short window",
        state_labels=("low", "high\nr = 1"),
        optimal_label="hurry: r = 0, probability 1/2",
        suboptimal_label="wait: r = 1/3 − 2ε,\nprobability 1/4",
        return_label="probability 1/4",
    ),
]
