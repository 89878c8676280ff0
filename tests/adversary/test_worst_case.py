"""Tests the configuration's worst-case experiments: parameter scaling, pools and tables."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from avgrl.experiments import worst_case
from avgrl.experiments.adversary import candidates, read_pool, write_pool
from avgrl.experiments.adversary.candidates import Candidate
from avgrl.experiments.adversary.evaluator import compute_candidate_factor, create_simulation
from avgrl.instances import registry
from avgrl.replication import precomputed_steps
from avgrl.studies import config
from avgrl.studies.adversary_config import WorstCaseExperiment

ROOT = Path(__file__).parents[2]
CONFIG = config.read_config(ROOT / "workflow/config.yaml")


def resolve_parameters(experiment, instance, T=10**6):
    spec = CONFIG.worst_cases[experiment]
    return create_simulation(spec, Candidate(lambda: registry.load_mdp(instance)), T).parameters


@pytest.mark.parametrize(
    ("experiment", "key", "instances", "ratios"),
    [
        ("q_states", "H", ["gap:copies=2", "gap:copies=16"], (1 / 2, 1)),
        ("q_actions", "C", ["self_loop", "self_loop:actions=128"], (1, 2)),
        ("q_span", "C", ["gap:delta=0.2,gap=0", "gap:delta=0.05,gap=0"], (4, 8)),
    ],
)
def test_negative_control_changes_parameter_scaling_by_expected_ratio(
    experiment, key, instances, ratios
):
    for name, expected in zip([experiment, f"{experiment}_control"], ratios, strict=True):
        small, large = (getattr(resolve_parameters(name, instance), key) for instance in instances)
        assert large / small == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("experiment", "beta", "factor"),
    [("q_sixth", 1 / 6, 1.2), ("q", 1 / 3, 1)],
)
def test_scaling_H_also_updates_gamma_and_keeps_published_bonus(experiment, beta, factor):
    parameters = resolve_parameters(experiment, "self_loop", 4 * 10**6)
    H = factor * 1e6**beta / np.log(16e6 / 0.05) ** (1 / 3)
    expected = H, 1 - 1 / H, 4 * np.sqrt(np.log(8e6 / 0.05))
    assert (parameters.H, parameters.gamma, parameters.C) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["sixth", "third", "half"])
@pytest.mark.parametrize("T", [10**5, 10**7])
def test_balance_control_has_published_bonus_divided_by_square_root_of_H(name, T):
    parameters = resolve_parameters(f"flat_bonus_{name}", "self_loop", T)
    expected = 4 * np.sqrt(np.log(2 * T / 0.05))
    assert parameters.C * np.sqrt(parameters.H) == pytest.approx(expected, rel=0.05)


def test_span_bound_experiment_doubles_published_bonus():
    exact, bound = (resolve_parameters(name, "self_loop").C for name in ("q", "q_span_bound"))
    assert bound == pytest.approx(2 * exact)


def test_write_pool_and_read_pool_round_trip(tmp_path):
    mdp = registry.load_mdp("dense_random:states=3,actions=2")
    pool = [candidates.BaseMDP(mdp, 0.125, 10**24, search, "") for search in (1, 2, 2)]
    write_pool(pool, tmp_path / "pool.json")
    loaded = read_pool(tmp_path / "pool.json")
    assert [base.label for base in loaded] == ["search-1-mdp-1", "search-2-mdp-1", "search-2-mdp-2"]
    for read, written in zip(loaded, pool, strict=True):
        assert read[1:4] == written[1:4]
        assert read.mdp.rewards == pytest.approx(mdp.rewards, abs=1e-12)


def test_experiments_share_pool_families_until_the_file_changes(tmp_path):
    def load_family(experiment):
        return worst_case._load_pool_families(CONFIG.worst_cases[experiment], path)[0]

    mdp, path = registry.load_mdp("dense_random:states=3,actions=2"), tmp_path / "pool.json"
    for gap in (0.125, 0.25):
        write_pool([candidates.BaseMDP(mdp, gap, 100, 1, "")], path)
        assert load_family("q").base.gap == gap
    assert load_family("q") is load_family("q_half") is not load_family("oomd")


def test_searches_depend_on_measurement_block_unless_experiment_has_its_own(tmp_path):
    def evolve_pool(block, own_block=None):
        overrides = {"search_horizons": [100], "initial_population_size": 4, "offspring_count": 1}
        experiment = CONFIG.worst_cases["q"].model_dump() | {"seed_block": own_block}
        experiment |= {"search_count": 1, "adversary": overrides | {"families": {}}}
        spec = {"experiment": experiment, "adversary": {}, "seed_block": block}
        precomputed_steps.evolve_pool(spec, [], tmp_path / "pool.json")
        return (tmp_path / "pool.json").read_text()

    assert evolve_pool(13) == evolve_pool(14, own_block=13) != evolve_pool(14)


def test_experiment_rejects_unknown_adversary_key():
    content = CONFIG.worst_cases["q"].model_dump() | {"adversary": {"round": 1}}
    with pytest.raises(ValueError, match=r"adversary: .*round"):
        WorstCaseExperiment.model_validate(content)


def test_compute_tables_measures_on_disjoint_seeds_and_replays_from_runs_table():
    overrides = {
        "horizons": [100, 316, 1000],
        "factor_levels": [("myopic", 10, 0.5)],
        "seed_count": 8,
    }
    experiment = CONFIG.worst_cases["q_span"].model_copy(update=overrides)
    tables = worst_case.compute_tables(experiment, CONFIG.adversary, seed_block=99)
    cells, runs = (pd.read_csv(io.StringIO(text)) for text in tables.values())
    selection, measurement = (runs[runs.stage == stage] for stage in ("selection", "measurement"))
    assert set(selection.seed).isdisjoint(measurement.seed)
    worst = selection.groupby(["horizon", "gap"]).expected_regret.mean().groupby("horizon").idxmax()
    top_cells = cells.query("rank == 0")[["horizon", "gap"]]
    assert top_cells.to_numpy().tolist() == list(map(list, worst))

    replay = worst_case.Replay(runs.to_dict("records"))
    assert worst_case.compute_tables(experiment, CONFIG.adversary, 99, replay=replay) == tables
    assert len(replay.runs) == len(runs)


@pytest.mark.parametrize("name", CONFIG.pool_names)
def test_committed_pool_contains_only_mdps_in_learner_class(name):
    spec, pool = CONFIG.worst_cases[name], read_pool(ROOT / config.POOLS / f"{name}.json")
    assert len(pool) >= 5
    assert {base.search for base in pool} == set(range(1, spec.search_count + 1))
    assert all(compute_candidate_factor(spec, Candidate(lambda b=base: b.mdp)) for base in pool)
