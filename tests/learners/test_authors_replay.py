"""On replayed trajectories of the authors' code, the learners must match its final tables."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import build_simulation

from avgrl.instances import registry

REPLAYS = {
    (replay["instance"], replay["learner"]): replay
    for replay in json.loads((Path(__file__).parents[1] / "data/authors_replay.json").read_text())
}
pytestmark = pytest.mark.parametrize("instance", ["random_mdp", "jump_river_swim"])


def replay_trajectory(instance, learner):
    """Return the final agent state, the authors' tables, and the fraction of matching actions."""
    replay = REPLAYS[instance, learner]
    states, actions = ([int(digit) for digit in replay[key]] for key in ("states", "actions"))
    rewards = registry.load_mdp(instance).rewards - 1
    agent_state, act, observe, plan = (
        build_simulation(instance, learner, preset="authors").create_trajectory(0).agent
    )
    match_count = 0
    for t, (s, a, s_next) in enumerate(zip(states, actions, states[1:], strict=False), start=1):
        match_count += act(agent_state, s, 0.5) == a
        if observe(agent_state, t, s, a, rewards[s, a], s_next):
            plan(agent_state, t)
    expected = {name: np.array(table) for name, table in replay["final"].items()}
    return agent_state, expected, match_count / len(actions)


def test_optimistic_q_matches_authors_actions_and_tables(instance):
    agent_state, expected, match_fraction = replay_trajectory(instance, "optimistic_q")
    assert match_fraction == 1
    assert pytest.approx(expected["q"], abs=1e-9) == agent_state.Q
    assert agent_state.Q_hat.values == pytest.approx(expected["q_hat"], abs=1e-9)


def test_epsilon_greedy_matches_authors_q_table(instance):
    agent_state, expected, _ = replay_trajectory(instance, "epsilon_greedy")
    assert agent_state.Q.values == pytest.approx(expected["q"], abs=1e-9)


def test_mdp_oomd_matches_authors_policy_within_bisection_tolerance(instance):
    agent_state, expected, _ = replay_trajectory(instance, "mdp_oomd")
    assert agent_state.policy == pytest.approx(expected["policy"], abs=1e-4)


def test_politex_matches_authors_policy_within_phase_offset_tolerance(instance):
    agent_state, expected, _ = replay_trajectory(instance, "politex")
    assert agent_state.policy == pytest.approx(expected["policy"], abs=1e-3)
