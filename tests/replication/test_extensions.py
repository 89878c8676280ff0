"""Adding a learner, family or claim as in docs/architecture.md reruns only the affected jobs."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from avgrl.formatting import format_number
from avgrl.studies.config import read_config

ROOT = Path(__file__).parents[2]
FAMILY = """
import numpy as np

from avgrl.instances import MDPFamily
from avgrl.mdp import MDP


class Levers(MDPFamily):
    NAME = "levers"

    gap: float = 0.1

    def build_mdp(self) -> MDP:
        return MDP(np.ones((1, 2, 1)), np.array([[0.5, 0.5 + self.gap]]))
"""

CLAIM = """
from avgrl.claims.common.results import ClaimResult, check_exact, register_claim


@register_claim("few-subsets", "Subsets are rare", "q", control="so are triples", source="Lemma 2")
def evaluate_few_subsets(tables):
    last = tables.load_diagnostic("counts").iloc[-1]
    decision, control = (check_exact(count < 40, count) for count in (last.subsets, last.triples))
    summary = f"{last.subsets:g} of {last.triples:g}"
    return ClaimResult(summary=summary, setup="A count.", decision=decision, control=control)
"""

LEARNER = """
import numpy as np
lazy from lib.choice import NAME
def start(): return [int(np.loadtxt(f"{NAME}.txt"))]
def act(memory, s, draw): return memory[0]
def observe(memory, t, s, a, r, s_next): pass
"""
BANDIT = "state,action,next_state,probability,reward\n0,0,0,1,0\n0,1,0,1,1\n"


def test_copied_learner_runs_only_its_study_and_is_classified_as_model_based(checkout):
    # A real planner would take ten times as long to compile.
    source = (checkout.path / "src/avgrl/learners/differential_q.py").read_text()
    assert "is_model_based=False" in source
    copy = source.replace("is_model_based=False", "is_model_based=True")
    checkout.write_module("learners/new_learner.py", copy)
    for path in (ROOT / "src/avgrl/claims").glob("*.py"):
        checkout.write_module(f"claims/{path.name}", path.read_text())
    with checkout.edit_config() as content:
        content["skipped"] = list(read_config(ROOT / "workflow/config.yaml").sections)
    with checkout.edit_experiments() as content:
        arms = {
            name: {"learner": name, "title": name} for name in ("epsilon_greedy", "new_learner")
        }
        arms["control"] = {"learner": "uniform", "title": "control", "baseline_arm": "new_learner"}
        instances = ["gap", "gap:gap=0.2"]
        content["studies"]["suite"] = {"instances": instances, "horizons": [10**5], "arms": arms}
        content["sections"]["sample-efficiency"] = ["suite"]

    verdicts_path = "results/full/verdicts/all.json"
    started = re.findall(r"(?:simulate|measure) (\w+)", checkout.run_snakemake(verdicts_path))
    assert {name for name in started if not name.isdigit()} == {
        "epsilon_greedy",
        "new_learner",
        "uniform",
    }
    row, _ = json.loads((checkout.path / verdicts_path).read_text())["sections"][-1]["result"][
        "table"
    ]
    runs = pd.read_csv(checkout.path / "results/full/data/suite/runs.csv").query("point == 0")
    means = runs.groupby("arm").expected_regret.mean()
    assert row["best model-based"] == format_number(means["new_learner"])
    assert row["best model-free"] == format_number(means["epsilon_greedy"])


def test_unused_learner_and_family_rerun_no_jobs(checkout):
    checkout.write_module("learners/ucrl2_copy.py", "from avgrl.learners.ucrl2 import *")
    checkout.write_module("instances/levers.py", FAMILY)
    assert "Nothing to be done" in checkout.run_snakemake("--dry-run")


def test_worst_case_experiment_selects_worst_gap_of_new_family(checkout):
    checkout.write_module("instances/levers.py", FAMILY)
    with checkout.edit_experiments() as content:
        experiment = {
            "learner": "uniform",
            "title": "uniform",
            "horizons": [1e3, 3e3, 1e4],
            "seed_count": 8,
        }
        content["worst_cases"]["levers"] = experiment | {"factor_levels": [["levers", 1, 0.25]]}

    output = checkout.run_snakemake("results/full/data/levers", "results/full/data/q")
    assert re.findall(r"^Job \d+: (.*)", output, re.MULTILINE) == ["measure levers"]
    cell = pd.read_csv(checkout.path / "results/full/data/levers/cells.csv").iloc[-1]
    # The regret of the uniform random policy is maximal at the largest gap.
    assert (cell.horizon, cell.family, cell.gap, cell.boundary) == (
        10**4,
        "levers",
        0.25,
        "max_gap",
    )


def test_new_claim_is_evaluated_and_published_without_simulation(checkout):
    checkout.stub_rendering()
    checkout.write_module("claims/few_subsets.py", CLAIM)
    with checkout.edit_experiments() as content:
        content["sections"]["few-subsets"] = ["counts"]

    rules = re.findall(r"^(\w+) +\d+$", checkout.run_snakemake(), re.MULTILINE)
    assert set(rules) == {"evaluate_claims", "render_report", "publish_report", "all", "total"}
    record = json.loads((checkout.path / "figures/claims.json").read_text())[-2]
    assert (record["id"], record["verdict"]) == ("few-subsets", "verified")
    assert "16 of 81" in (checkout.path / "paper_claims.md").read_text()


def test_own_target_reruns_only_after_a_dependency_changes(checkout):
    checkout.stub_rendering()
    (checkout.path / "custom/lib").mkdir(parents=True)
    (checkout.path / "custom/learner.py").write_text(LEARNER)
    (module_path := checkout.path / "custom/lib/choice.py").write_text("NAME = 'action'")
    (data_path := checkout.path / "action.txt").write_text("0")
    (checkout.path / "bandit.csv").write_text(BANDIT)
    with checkout.edit_config() as content:
        content["mdps"], content["learners"] = ["bandit.csv", "gap"], ["custom/learner.py"]
        content["own"] = {"horizons": [100], "seeds": 2, "tune": False, "only": True}
    target = "results/own/across/regret.pdf"

    def read_regret():
        table = pd.read_csv(checkout.path / "results/own/across/regret.csv")
        return table.set_index("mdp")["mean"]["bandit.csv"]

    checkout.run_snakemake(target)
    assert read_regret() == 100
    assert "Nothing to be done" in checkout.run_snakemake(target)

    data_path.write_text("not a number")
    checkout.run_snakemake(target, should_fail=True)
    assert len(list(checkout.path.glob("results/own/compare/*/1-learner.json"))) == 2
    assert read_regret() == 100

    data_path.write_text("1")
    checkout.run_snakemake(target)
    assert read_regret() == 0
    assert "Nothing to be done" in checkout.run_snakemake(target)

    module_path.write_text("NAME = 'another'")
    assert re.search(
        r"^compare_learners +2\n(.*\n)*total +3$", checkout.run_snakemake("-n", target), re.M
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "claims/with_duplicate.py",
            CLAIM.replace("few-subsets", "counting"),
            "avgrl.claims.with_duplicate: claim id 'counting' is already registered by "
            "avgrl.claims.tiny_claims; ids must be unique",
        ),
        (
            "instances/with_duplicate.py",
            FAMILY.replace("levers", "trap"),
            "avgrl.instances.with_duplicate: NAME 'trap' is already registered by "
            "avgrl.instances.synthetic_mdps, expected a unique name",
        ),
        (
            "claims/few_subsets.py",
            CLAIM,
            "configuration: sections: claim 'few-subsets' has no entry; add `few-subsets: "
            "[names of the tables that it reads]`",
        ),
    ],
    ids=["duplicate claim id", "duplicate family name", "claim without a section"],
)
def test_invalid_extension_is_rejected_without_traceback(
    checkout, published_files, name, text, message
):
    checkout.write_module(name, text)
    output = checkout.run_snakemake(should_fail=True)
    assert f"avgrl: {message}" in output.splitlines(), output
    assert "Traceback" not in output
    assert checkout.read_published_files() == published_files
