"""Differential Q-learning, against manually computed steps and the exact gain."""

import numpy as np
import pytest
from helpers import build_simulation

import avgrl
from avgrl.learners import differential_q


def create_agent(action_count=2, **settings):
    parameters = differential_q.Parameters(**{"alpha": 0.5, "eta": 0.5, "epsilon": 0.2} | settings)
    return differential_q.create_agent(parameters, np.zeros((2, action_count)), None)


@pytest.mark.parametrize(
    ("decay", "value", "gain"), [(0, 21 / 32, 25 / 64), (1, 37 / 64, 45 / 128)]
)
def test_observe_matches_three_manually_computed_steps(decay, value, gain):
    agent_state, _, observe, _ = create_agent(decay=decay)
    observe(agent_state, 1, 0, 1, 1.0, 1)  # δ = 1
    assert (agent_state.Q.values[0, 1], agent_state.gain[0]) == (1 / 2, 1 / 4)
    observe(agent_state, 2, 1, 0, 0.0, 0)  # δ = 0 − 1/4 + 1/2 − 0
    assert (agent_state.Q.values[1, 0], agent_state.gain[0]) == (1 / 8, 5 / 16)
    observe(agent_state, 3, 0, 1, 1.0, 1)  # δ = 1 − 5/16 + 1/8 − 1/2, and α is 1/2 or has halved
    assert (agent_state.Q.values[0, 1], agent_state.gain[0]) == (value, gain)


def test_act_explores_uniformly_and_breaks_ties_uniformly():
    agent_state, act, observe, _ = create_agent(action_count=4)

    def count_actions():
        return np.bincount([act(agent_state, 0, (i + 0.5) / 600) for i in range(600)]).tolist()

    assert count_actions() == [150, 150, 150, 150]
    observe(agent_state, 1, 0, 1, -1.0, 1)
    assert count_actions() == [190, 30, 190, 190]
    observe(agent_state, 2, 0, 2, 1.0, 1)
    assert count_actions() == [30, 30, 510, 30]


def test_gain_estimate_is_exact_on_deterministic_mdp():
    run = build_simulation(
        "four_rooms:slip=0", "differential_q", epsilon=1, alpha=0.5
    ).create_trajectory(0)
    run.advance_to(300_000)
    assert run.agent.agent_state.gain[0] == pytest.approx(1 / 9, abs=1e-12)


@pytest.mark.parametrize("name", ["random_mdp", "four_rooms", "access_control"])
def test_gain_estimate_converges_to_optimal_gain_under_uniform_policy(name):
    analysis = avgrl.analyze(name)
    run = build_simulation(
        name, "differential_q", epsilon=1, alpha=0.5, decay=0.01
    ).create_trajectory(0)
    run.advance_to(10_000_000)
    scale = max(analysis.mdp.rewards.max(), 1)
    assert run.agent.agent_state.gain[0] * scale == pytest.approx(
        analysis.gain[0], rel=0.04
    )  # sampling noise
    assert (run.visits * analysis.mdp.rewards).sum() / run.step_count < 0.9 * analysis.gain[0]
