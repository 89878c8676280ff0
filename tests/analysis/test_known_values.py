"""Published values, closed forms, and inputs for which other solvers return wrong results."""

import numpy as np
import pytest

from avgrl.analysis import chain, mixing, policy_iteration
from avgrl.analysis.constants import Analysis
from avgrl.errors import InputError
from avgrl.instances.registry import load_mdp
from avgrl.mdp import MDP


def build_two_state_chain(p_01, p_10):
    return np.array([[1 - p_01, p_01], [p_10, 1 - p_10]])


def analyze_chain(matrix, rewards):
    return Analysis(MDP(np.array(matrix)[:, None], np.array(rewards)[:, None]))


@pytest.mark.parametrize(
    ("name", "gain", "span", "t_mix", "t_hit", "rho", "policy"),
    [
        ("random_mdp", 0.4761640892, 0.82232, 2, 13.8478, 6.91852, "111000"),
        ("jump_river_swim", 0.2096026667, 3.214737, 146, 600, 147.381, "001111"),
    ],
)
def test_constants_of_paper_mdps_match_known_values(name, gain, span, t_mix, t_hit, rho, policy):
    analysis = Analysis(load_mdp(name))
    assert analysis.mdp_class == "ergodic"
    assert analysis.gain == pytest.approx(gain, abs=1e-10)
    assert (analysis.bias_span, analysis.t_hit) == pytest.approx((span, t_hit), rel=1e-5)
    assert analysis.rho == pytest.approx((rho, rho), rel=1e-5)
    assert analysis.t_mix.lower == t_mix <= analysis.t_mix.upper
    assert "".join(map(str, analysis.policy)) == policy


@pytest.mark.parametrize(("state_count", "gain"), [(6, 0.42862243), (200, 3 / 7), (5000, 3 / 7)])
def test_river_swim_policy_moves_right_for_any_state_count(state_count, gain):
    analysis = Analysis(load_mdp(f"river_swim:states={state_count}"))
    assert analysis.gain == pytest.approx(gain, abs=1e-8)
    assert (analysis.mdp_class, analysis.policy.all()) == ("communicating", True)


def test_t_hit_of_river_swim_equals_state_count_over_jump_probability():
    analysis = Analysis(load_mdp("river_swim:states=60,jump=0.01"))
    assert analysis.t_hit == pytest.approx(60 / 0.01)


@pytest.mark.parametrize(("probability", "t_mix"), [(1e-4, 6931), (0.01, 69)])
def test_t_mix_of_two_state_chain_uses_l1_distance(probability, t_mix):
    constants = analyze_chain(build_two_state_chain(probability, probability), [1, 0]).to_dict()
    assert constants["gain"] == pytest.approx([0.5, 0.5], abs=1e-14)
    assert constants["t_mix"] == {"lower": t_mix, "upper": t_mix}
    assert "L1 distance is at most 1/4" in constants["notes"][-1]


def test_multichain_gain_differs_between_closed_classes():
    analysis = analyze_chain([[0, 0.25, 0.75], [0, 1, 0], [0, 0, 1]], [0, 1, 0])
    assert (analysis.mdp_class, analysis.gain.tolist()) == ("multichain", [0.25, 1, 0])
    assert "bias_span: undefined, because the gain depends" in analysis.to_dict()["notes"][0]
    with pytest.raises(InputError, match="expected one closed class per chain, got 2"):
        chain.compute_stationary_distribution(analysis.mdp.dense()[:, 0])


def test_periodic_chain_has_gain_and_bias_but_no_t_mix():
    analysis = analyze_chain(build_two_state_chain(1, 1), [1, 0])
    assert (analysis.gain.tolist(), analysis.bias_span, analysis.t_mix) == ([0.5, 0.5], 0.5, None)
    assert mixing.compute_mixing_time(build_two_state_chain(1, 1)) is None


def test_stationary_distribution_is_accurate_below_machine_epsilon():
    matrix = build_two_state_chain(1e-17, 2e-17)
    assert chain.compute_stationary_distribution(matrix) == pytest.approx([2 / 3, 1 / 3], rel=1e-14)
    gain, bias = policy_iteration.compute_gain_and_bias(matrix, [1, 0])
    assert (gain[0], bias[0] - bias[1]) == pytest.approx((2 / 3, 1 / 3e-17), rel=1e-14)


def test_spans_are_zero_for_zero_rewards():
    analysis = analyze_chain(build_two_state_chain(0.3, 0.4), [0, 0])
    assert (analysis.gain.tolist(), analysis.bias_span, analysis.horizon_span) == ([0, 0], 0, 0)


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1000, -5e6)])
def test_gain_and_bias_follow_affine_reward_transformation(scale, shift):
    mdp = load_mdp("jump_river_swim")
    original, transformed = (
        Analysis(mdp),
        Analysis(MDP(mdp.transitions, mdp.rewards * scale + shift)),
    )
    assert (transformed.gain - shift) / scale == pytest.approx(original.gain, rel=1e-9)
    assert transformed.bias / scale == pytest.approx(original.bias, rel=1e-9)


def test_to_dict_adds_note_when_bias_is_ill_conditioned():
    # The mean reward of states 0 and 1 equals that of state 2, over a sojourn of 1e12 steps.
    constants = analyze_chain([[0.9, 0.1, 1e-12], [0.2, 0.8, 0], [0, 0, 1]], [0, 3, 1]).to_dict()
    assert constants["notes"][0].startswith("bias: uncertain by up to")
    assert (
        not analyze_chain(build_two_state_chain(1e-12, 1e-12), [1, 0])
        .to_dict()["notes"][0]
        .startswith("bias")
    )


def test_analysis_computes_constants_lazily(monkeypatch):
    for function_name in (
        "hitting_times.compute_hitting_times",
        "mixing.find_max_mixing_time",
        "horizon.compute_horizon_span",
    ):
        monkeypatch.delattr(f"avgrl.analysis.{function_name}")
    analysis = Analysis(load_mdp("jump_river_swim"))
    assert (analysis.bias_span, analysis.rho_lower) == pytest.approx((3.214737, 147.381), rel=1e-5)
