"""Small edge-case MDPs, whose expected constants come from brute force in exact arithmetic."""

import json
from pathlib import Path

import pytest

from avgrl.analysis.constants import Analysis
from avgrl.mdp import MDP

CASES = json.loads((Path(__file__).parents[1] / "data" / "mdp_cases.json").read_text())
# These differ between optimal policies, so the file has null for them.
AMBIGUOUS_CONSTANTS = {
    ("ergodic_tie", "rho"),
    ("zero_rewards_ergodic", "rho"),
    ("tie_horizon_ambiguous", "horizon_span"),
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_to_dict_matches_brute_force_constants(case):
    constants = Analysis(MDP(case["transitions"], case["rewards"])).to_dict()
    assert json.loads(json.dumps(constants, allow_nan=False)) == constants
    for name in constants.keys() - {"notes"}:
        if constants[name] is None:
            assert any(note.startswith(f"{name}: ") for note in constants["notes"][:-1])
    if constants["rho"]:
        assert constants["rho"]["lower"] == constants["rho"]["upper"]
        constants["rho"] = constants["rho"]["lower"]
    constants["t_mix_deterministic"] = constants["t_mix"] and constants["t_mix"]["lower"]

    for name, expected in case["expected"].items():
        if (case["name"], name) in AMBIGUOUS_CONSTANTS:
            assert constants[name] is not None
        elif expected is None or name == "class":
            assert constants[name] == expected, name
        else:
            assert constants[name] == pytest.approx(expected, rel=1e-6, abs=1e-6), name
