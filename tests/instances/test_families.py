"""The built-in MDP families have their closed-form constants and their documented classes."""

import pytest

import avgrl


@pytest.mark.parametrize(
    ("parameters", "mdp_class"),
    [
        ("actions=5", "ergodic"),
        ("copies=3", "ergodic"),
        ("stay=true", "communicating"),
        ("stay=true,entry=true,copies=2", "weakly_communicating"),
    ],
)
def test_gap_family_has_closed_form_gain_and_bias_span(parameters, mdp_class):
    analysis = avgrl.analyze(f"gap:delta=0.1,gap=0.03,{parameters}")
    assert analysis.mdp_class == mdp_class
    assert analysis.gain == pytest.approx(0.13 / 0.23)
    assert analysis.bias[1] - analysis.bias[0] == pytest.approx(1 / 0.23)


def test_rarity_scales_rho_and_preserves_t_mix():
    common, rare = (avgrl.analyze(f"rare_state:rarity={q},gap=0.1") for q in (0.01, 0.001))
    assert rare.gain == pytest.approx(0.6 / 3.6)
    assert rare.t_mix_lower == common.t_mix_lower
    assert rare.rho_lower / common.rho_lower == pytest.approx(10, rel=0.05)


def test_traps_have_equal_rewards_and_different_optimal_policies():
    first, second = (avgrl.analyze(f"trap:good_door={door}") for door in (0, 1))
    assert (first.mdp.rewards == second.mdp.rewards).all()
    assert (first.mdp_class, first.policy[0], second.policy[0]) == ("multichain", 0, 1)


@pytest.mark.parametrize("seed", range(5))
def test_random_families_have_documented_mdp_class(seed):
    assert avgrl.analyze(f"dense_random:seed={seed}").mdp_class == "ergodic"
    assert avgrl.analyze(f"sparse_random:seed={seed},successors=1").mdp_class == "communicating"


def test_deterministic_lock_and_grid_gain_is_inverse_cycle_length():
    assert avgrl.analyze("lock:states=7,slip=0").gain == pytest.approx(1 / 7)
    assert avgrl.analyze("grid:side=4,slip=0").gain == pytest.approx(1 / 7)


def test_queue_with_capacity_one_has_birth_death_gain():
    def compute_gain(service):
        full_probability = 0.3 / (0.3 + service)
        return (
            1
            - ((1 - full_probability) * 0.4**2 + full_probability * (1 + (service / 0.5) ** 2)) / 2
        )

    expected = max(map(compute_gain, (0.2, 0.35, 0.5)))
    assert avgrl.analyze("queue:capacity=1,arrival=0.3").gain == pytest.approx(expected)


def test_cycle_is_communicating_and_has_no_mixing_time():
    analysis = avgrl.analyze("cycle:period=3")
    assert (analysis.mdp_class, analysis.t_mix) == ("communicating", None)


@pytest.mark.parametrize(
    ("name", "mdp_class", "gain"),
    [
        ("myopic:gap=0.01", "communicating", 1 / 2),
        ("toll:gap=0.01", "ergodic", 2 / 3),
        ("toll:gap=0.01,delta=0.03", "ergodic", 2 / 3),
    ],
)
def test_suboptimal_action_reduces_gain_by_gap(name, mdp_class, gain):
    analysis = avgrl.analyze(name)
    suboptimal = avgrl.analyze(avgrl.MDP(analysis.mdp.dense()[:, :1], analysis.mdp.rewards[:, :1]))
    assert (analysis.mdp_class, analysis.policy[0]) == (mdp_class, 1)
    assert (analysis.gain[0], suboptimal.gain[0]) == pytest.approx((gain, gain - 0.01))
