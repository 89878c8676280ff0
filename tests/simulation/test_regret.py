"""Compares the computed regret with closed forms."""

import numpy as np
import pytest
from helpers import build_simulation, iterate_steps

import avgrl
from avgrl.instances import registry


def test_realized_regret_equals_optimal_reward_minus_collected_reward():
    simulation, mdp = (
        build_simulation("river_swim", "optimistic_q"),
        registry.load_mdp("river_swim"),
    )
    total_reward = sum(
        mdp.rewards[s, a] for _, s, a, _ in iterate_steps(simulation.create_trajectory(4), 3000)
    )
    assert simulation.compute_regrets([4], [3000])[0][0, 0] == pytest.approx(
        3000 * 0.42862243 - total_reward, abs=1e-4
    )


@pytest.mark.parametrize("shuffle", [False, True])
def test_both_estimators_match_exact_mean_regret_of_uniform_policy(shuffle):
    mdp, T = registry.load_mdp("river_swim:states=3"), 12
    chain, rewards = mdp.dense().mean(axis=1), mdp.rewards.mean(axis=1)
    exact_regret = T * avgrl.analyze(mdp).gain[0]
    exact_regret -= sum(np.linalg.matrix_power(chain, t)[0] @ rewards for t in range(T))
    simulation = build_simulation(mdp, "epsilon_greedy", observation_options=[shuffle], epsilon=1)
    regrets = np.array([simulation.compute_regrets([seed], [T])[0][:, 0] for seed in range(3000)])
    standard_errors = regrets.std(axis=0) / np.sqrt(len(regrets))
    assert (np.abs(regrets.mean(axis=0) - exact_regret) < 4 * standard_errors).all()


def test_regret_is_exact_after_ten_billion_steps():
    simulation = build_simulation("gap:gap=0,delta=1", "optimistic_q", preset="authors")
    trajectory, skipped_steps = simulation.create_trajectory(0), 10**10
    trajectory.step_count = skipped_steps
    trajectory._environment_state.visits[:, 0] = skipped_steps // 2
    trajectory.advance_to(skipped_steps + 1001)
    assert trajectory.visits.sum() == skipped_steps + 1001
    calculator = simulation.regret_calculator
    assert calculator.compute_realized_regret(trajectory.visits) == 0.5
    assert calculator.compute_expected_regret(trajectory.visits, trajectory.state) == 0.5


def test_regret_scales_with_reward_units():
    mdp = registry.load_mdp("river_swim")
    rescaled_mdp = avgrl.MDP(mdp.transitions, 1024 * mdp.rewards - 512)
    original = avgrl.run(mdp, "mdp_oomd", horizon=1e4, seeds=2)
    rescaled = avgrl.run(rescaled_mdp, "mdp_oomd", horizon=1e4, seeds=2)
    assert rescaled.regret == pytest.approx(1024 * original.regret)
    assert rescaled.expected_regret == pytest.approx(1024 * original.expected_regret)


def test_expected_regret_is_none_when_gain_depends_on_start_state():
    result = avgrl.run("trap:good_door=1", "optimistic_q", horizon=100, seeds=1)
    assert (result.regret[0, -1], result.expected_regret) == (100, None)


def test_merge_states_aggregates_visit_counts_of_aliased_states():
    mdp = "sparse_random:states=6,alike=2"
    simulation = build_simulation(mdp, "optimistic_q", observation_options=[True, 2])
    trajectory = simulation.create_trajectory(0)
    trajectory.advance_to(5000)
    agent_visits = np.sort(trajectory.agent.agent_state.visits)
    assert (agent_visits == np.sort(trajectory.visits.reshape(3, 2, 2).sum(axis=1))).all()
