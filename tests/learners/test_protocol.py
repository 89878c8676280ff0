"""Requirements that apply to every built-in learner."""

import ast
from itertools import combinations

import numpy as np
import pytest
from helpers import build_simulation
from numba import typeof

import avgrl
from avgrl import learners
from avgrl.caching import find_source_files
from avgrl.learners.custom.inspection import iterate_leaves
from avgrl.simulation.trajectory import ObservationOptions

pytestmark = pytest.mark.parametrize("learner", learners.list_learner_names())


@pytest.mark.parametrize("has_known_rewards", [True, False])
def test_regret_is_below_one_third_of_uniform_policy(learner, has_known_rewards):
    """One action is better by its transitions, and with unknown rewards also by its mean reward."""
    options = ObservationOptions(True, 1, not has_known_rewards, not has_known_rewards)
    mdp = "gap:gap=0.2" if has_known_rewards else "dense_random:states=3,actions=2,seed=1"
    uniform_regret, regret = (
        np.mean([simulation.compute_regrets([seed], [200_000])[0, 1] for seed in range(6)])
        for name in ("uniform", learner)
        for simulation in [build_simulation(mdp, name, 200_000, observation_options=options)]
    )
    if has_known_rewards:
        assert uniform_regret == pytest.approx(2e5 * (0.45 / 0.7 - 0.35 / 0.6), rel=0.01)
    assert regret < uniform_regret / 3 or learner == "uniform"


def test_every_preset_has_zero_regret_on_trivial_mdps(learner):
    zero_reward_mdp = avgrl.MDP(np.full((2, 2, 2), 0.5), np.zeros((2, 2)))
    single_action_mdp = avgrl.MDP([[[1]]], [[7]])
    cases = [(zero_reward_mdp, 500), (single_action_mdp, 500), (zero_reward_mdp, 1)]
    for preset in learners.load_learner(learner).PRESETS:
        for mdp, horizon in cases:
            result = avgrl.run(mdp, learner, preset=preset, horizon=horizon, seeds=1)
            assert not result.regret.any()
            assert not result.expected_regret.any()


def test_trajectory_depends_on_seed_and_not_on_checkpoints(learner):
    simulation = build_simulation("random_mdp", learner)
    checkpointed_run, direct_run, other_seed_run = (
        simulation.create_trajectory(seed) for seed in (5, 5, 6)
    )
    for step in (1, 2, 77, 4321, 10_000):
        checkpointed_run.advance_to(step)
    direct_run.advance_to(10_000)
    other_seed_run.advance_to(10_000)
    assert (checkpointed_run.visits == direct_run.visits).all()
    assert (other_seed_run.visits != direct_run.visits).any()


@pytest.mark.parametrize("copies", [1, 10])  # all tables are shape-specialised, or only some
def test_interleaved_runs_equal_separate_runs(learner, copies):
    simulation = build_simulation(
        f"gap:stay=true,entry=true,copies={copies}", learner, observation_options=[True]
    )
    separate_regrets = [simulation.compute_regrets([seed], [77, 10_000])[0] for seed in (5, 6)]
    assert (simulation.compute_regrets([5, 6], [77, 10_000]) == separate_regrets).all()
    assert (separate_regrets[0] != separate_regrets[1]).any()


def test_padding_changes_no_step_and_agent_arrays_share_no_memory(learner):
    simulation = build_simulation("random_mdp", learner)
    run, padded_run = simulation.create_trajectory(5), simulation.create_trajectory(5)
    leaves = [leaf for _, leaf in iterate_leaves(run.agent.agent_state)]
    assert not any(np.shares_memory(*pair) for pair in combinations(map(np.asarray, leaves), 2))
    padded_run.pad_tables(includes_agent=True)
    assert typeof(padded_run.agent.agent_state) == typeof(run.agent.agent_state)
    run.advance_to(10_000)
    padded_run.advance_to(10_000)
    assert (padded_run.visits == run.visits).all()


def test_learner_imports_no_module_with_access_to_the_kernel(learner):
    imported_modules = {
        node.module
        for path in find_source_files(f"avgrl.learners.{learner}")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom)
    }
    forbidden = ("avgrl.analysis", "avgrl.mdp", "avgrl.simulation", "avgrl.instances")
    assert not [module for module in imported_modules if module.startswith(forbidden)]
