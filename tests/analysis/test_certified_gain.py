"""The optimal gain of ill-conditioned MDPs, and its certificate."""

import json
from pathlib import Path

import gmpy2
import hard_mdps
import numpy as np
import pytest
import reference_solver

import avgrl
from avgrl.analysis import certificate, multiprecision_chain
from avgrl.analysis.base import create_double_double
from avgrl.analysis.chain import MAX_ELIMINATION_ONLY_STATES
from avgrl.analysis.constants import Analysis
from avgrl.analysis.float_solver import MAX_SMALL_MDP_STATES
from avgrl.analysis.improvement import PolicyEvaluation
from avgrl.instances.registry import load_mdp
from avgrl.mdp import MDP

REGRESSION_DIRECTORY = Path(__file__).parents[1] / "data" / "faults"


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("two_classes_502.npz", [0.679129053763, 0.708288652057]),
        ("birth_death_20.json", [0.848278469455]),
        ("birth_death_100.json", [0.969981534871]),
        ("birth_death_400.json", [0.948035401104]),
        ("large_penalty_25.json", [0.33]),
    ],
)
def test_gain_matches_policy_iteration_in_150_digits(file_name, expected):
    assert np.unique(avgrl.analyze(REGRESSION_DIRECTORY / file_name).gain) == pytest.approx(
        expected, abs=1e-12
    )


def test_gain_of_long_river_swim_with_jumps_equals_mean_discounted_value():
    river, jump = load_mdp("river_swim:states=2500"), 0.001
    rows, rewards = reference_solver.list_transitions(river), river.rewards.tolist()
    analysis = avgrl.analyze(f"river_swim:states=2500,jump={jump}")
    with gmpy2.context(precision=200):
        rate = gmpy2.mpfr(jump / (1 - jump))
        gains, _ = reference_solver.solve_discounted(rows, rewards, analysis.policy.tolist(), rate)
    assert analysis.gain == pytest.approx(gains.mean(), abs=1e-12)


@pytest.mark.parametrize("family", hard_mdps.FAMILIES)
@pytest.mark.parametrize(
    ("state_count", "seed_count"),
    [
        (12, 8),
        (60, 4),
        (MAX_SMALL_MDP_STATES, 1),
        (MAX_SMALL_MDP_STATES + 1, 1),
        (MAX_ELIMINATION_ONLY_STATES, 1),
        (MAX_ELIMINATION_ONLY_STATES + 1, 2),
    ],
)
def test_gain_matches_independent_solver(family, state_count, seed_count):
    for seed in range(seed_count):
        mdp, compute_gain = hard_mdps.build_case(family, state_count, seed)
        analysis = Analysis(mdp)
        gain, expected = analysis.gain, compute_gain(analysis.policy)
        assert hard_mdps.compute_error(gain, expected) < 1e-10, seed


def test_reference_solver_improves_suboptimal_initial_policy():
    mdp = load_mdp("river_swim")
    assert reference_solver.compute_gain(mdp, [0] * 6) == pytest.approx(0.42862243, abs=1e-8)


def build_two_wells(state_count):
    """Build a symmetric chain that drifts away from its middle, with reward 1 in its right half."""
    is_right = np.arange(state_count) >= state_count // 2
    weights = np.where(is_right[:, None, None], [0.001, 0, 0.999], [0.999, 0, 0.001])
    successors = (np.arange(state_count)[:, None, None] + [-1, 0, 1]).clip(0, state_count - 1)
    return MDP(hard_mdps.build_kernel(successors, weights), is_right[:, None].astype(float))


def test_gain_is_returned_when_bias_overflows():
    analysis = avgrl.analyze(build_two_wells(210))  # the bias span is about 999^105 = 1e315
    constants = json.loads(json.dumps(analysis.to_dict(), allow_nan=False))
    assert constants["gain"] == pytest.approx([0.5] * 210, abs=1e-12)
    assert (constants["bias"], constants["bias_span"]) == (None, None)
    assert constants["notes"][0].startswith("bias: not computed: the span of the bias is above")
    assert "0.5" in str(analysis)


@pytest.mark.parametrize("state_count", [140, 300])
def test_run_measures_regret_when_bias_is_large_or_overflows(state_count):
    # The run stays in the left well, whose reward is 0, while the gain is 1/2.
    result = avgrl.run(build_two_wells(state_count), "uniform", horizon=1000, seeds=3)
    assert result.summary[-1]["mean"] == pytest.approx(500)
    assert result.policy_gain == pytest.approx(0.5)
    json.dumps(result.to_dict(), allow_nan=False)


def test_gain_includes_path_whose_probability_underflows():
    """400 consecutive transitions, each of probability 0.1, raise the gain from 0.3 to 0.7."""
    last_state = 400
    kernel, rewards = np.zeros((last_state + 1, 2, last_state + 1)), np.zeros((last_state + 1, 2))
    kernel[:last_state, :, 0] = 1, 0.9
    kernel[np.arange(last_state), 1, np.arange(last_state) + 1] = 0.1
    kernel[last_state, :, last_state], rewards[0, 0], rewards[last_state] = 1, 0.3, 0.7
    assert Analysis(MDP(kernel, rewards)).gain == pytest.approx(0.7, abs=1e-12)


@pytest.mark.parametrize("penalty", [1e12, 1e100, 1.7e308])
def test_unused_penalty_does_not_change_gain_or_bias(penalty):
    mdp = load_mdp("jump_river_swim")
    expected, rewards = Analysis(mdp), mdp.rewards * 1e-10
    rewards[0, 1 - expected.policy[0]] = -penalty
    penalized = Analysis(MDP(mdp.transitions, rewards))
    assert penalized.gain == pytest.approx(expected.gain * 1e-10, rel=1e-12, abs=0)
    assert penalized.bias == pytest.approx(expected.bias * 1e-10, rel=1e-9, abs=0)


def evaluate_policy(mdp, policy):
    return PolicyEvaluation(mdp.transitions, mdp.rewards, np.array(policy), None, None)


def test_certificate_accepts_only_the_optimal_policy():
    mdp = load_mdp("random_mdp")
    policies = [
        policy
        for policy in np.ndindex(*[2] * 6)
        if evaluate_policy(mdp, policy).is_certified(min_reward_scale=0)
    ]
    assert policies == [(1, 1, 1, 0, 0, 0)]


@pytest.mark.parametrize("error", [-1e-9, 1e-9, np.nan])
def test_certificate_rejects_inexact_gain(error):
    evaluation = evaluate_policy(load_mdp("random_mdp"), [1, 1, 1, 0, 0, 0])
    evaluation.gain = create_double_double(evaluation.gain[0] + error)
    assert not evaluation.is_certified(min_reward_scale=0)


def test_certificate_rejects_policy_that_ignores_rare_exit_to_better_class():
    mdp = MDP([[[1, 0], [1, 1e-300]], [[0, 1], [0, 1]]], [[0.5, 0], [0.6, 0.6]])
    assert not evaluate_policy(mdp, [0, 0]).is_certified(min_reward_scale=0)
    assert Analysis(mdp).gain == pytest.approx(0.6)


def test_gain_raises_input_error_when_certificate_always_fails(monkeypatch):
    monkeypatch.setattr(certificate, "is_certified", lambda *arguments: False)
    with pytest.raises(avgrl.InputError, match="limit of 49,152 bits"):
        _ = avgrl.analyze("random_mdp").gain


def test_multiprecision_stops_at_operation_limit(monkeypatch):
    monkeypatch.setattr(multiprecision_chain, "MAX_OPERATIONS", 30_000)
    with pytest.raises(avgrl.InputError, match="limit of 30,000 operations"):
        _ = avgrl.analyze(REGRESSION_DIRECTORY / "birth_death_400.json").gain
