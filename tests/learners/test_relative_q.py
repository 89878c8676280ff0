"""`relative_q` on the MDPs that justify its components and constants."""

from math import sqrt
from pathlib import Path

import pytest

import avgrl
from avgrl.experiments.adversary import read_pool
from avgrl.studies import config

ROOT = Path(__file__).parents[2]
EXPERIMENTS = config.read_config(ROOT / "workflow/config.yaml").worst_cases
ABLATIONS = [
    name
    for name, experiment in EXPERIMENTS.items()
    if experiment.learner == "relative_q" and experiment.settings
]


def compute_normalized_regret(mdp, T, seed_count=8, **settings):
    """Return the mean regret on `mdp` after `T` steps, divided by max(span, 1)·√(S·A·T)."""
    analysis = avgrl.analyze(mdp)
    options = {"horizon": T, "seeds": seed_count, "settings": settings, "keep": "regret"}
    run = avgrl.run(mdp, "relative_q", **options)
    unit = max(analysis.bias_span, 1) * sqrt(analysis.mdp.rewards.size * T)
    return run.expected_regret[:, -1].mean() / unit


@pytest.mark.parametrize("name", [name for name in ABLATIONS if name != "no_clip"])
def test_default_has_lower_regret_than_ablation_on_its_adversarial_pool(name):
    pool = [base.mdp for base in read_pool(ROOT / config.POOLS / f"{name}.json")]
    threshold = 1.5 * max(compute_normalized_regret(mdp, 10**6, 2) for mdp in pool)
    settings = EXPERIMENTS[name].settings
    assert any(compute_normalized_regret(mdp, 10**6, 2, **settings) > threshold for mdp in pool)


def test_value_clipping_prevents_lock_in():
    mdp = ROOT / "tests/data/unclipped_lock_in.json"  # few searches find such an MDP
    assert compute_normalized_regret(mdp, 10**6) < 0.5
    assert compute_normalized_regret(mdp, 10**6, **EXPERIMENTS["no_clip"].settings) > 1


def test_regret_is_low_when_optimal_state_is_rarely_reached():
    regret = compute_normalized_regret(ROOT / "tests/data/hub.json", 10**6)
    assert regret < 0.5  # 3.3 if the state is never reached


def test_penalty_keeps_regret_low_after_early_value_increase():
    mdp = ROOT / "tests/data/small_span.json"
    assert compute_normalized_regret(mdp, 10**6) < 0.5
    assert compute_normalized_regret(mdp, 10**6, fee=0) > 0.5


def test_regret_scales_linearly_with_reward_differences():
    """Halving each reward's distance from 1, where ĝ starts, halves the span and every error."""
    original = avgrl.analyze("dense_random:states=5,actions=3,seed=7").mdp
    halved = avgrl.MDP(original.dense(), 1 - (1 - original.rewards) / 2)
    original_run, halved_run = (
        avgrl.run(mdp, "relative_q", horizon=1e4, seeds=4) for mdp in (original, halved)
    )
    assert original_run.regret == pytest.approx(2 * halved_run.regret)


def test_trajectory_is_independent_of_horizon():
    short, long = (avgrl.run("river_swim", "relative_q", horizon=t, seeds=2) for t in (1e4, 1e5))
    assert (long.regret[:, list(long.steps).index(10**4)] == short.regret[:, -1]).all()
