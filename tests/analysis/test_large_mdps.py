"""The algorithms for MDPs too large for enumeration or dense elimination, and their limits."""

import json

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from avgrl.analysis import chain, elimination, graph, hitting_times, mixing, ordering
from avgrl.analysis.constants import Analysis
from avgrl.errors import InputError
from avgrl.instances.registry import load_mdp
from avgrl.mdp import MDP


def build_random_walk(state_count, offsets, seed=0):
    """Build an MDP on a bounded line, in which each action has two random `offsets`."""
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(2 * state_count), 2)
    next_states = np.clip(rows // 2 + rng.choice(offsets, len(rows)), 0, state_count - 1)
    kernel = sparse.coo_array(
        (np.full(len(rows), 0.5), (rows, next_states)), (2 * state_count, state_count)
    )
    return MDP(kernel, rng.random((state_count, 2)))


def build_bellman_matrices(mdp):
    """Return the matrices that map v to v(s), and to v(s) − Σ p(s'|s,a)·v(s'), for each pair."""
    selector = sparse.kron(sparse.eye_array(mdp.states), np.ones((mdp.actions, 1)), format="csr")
    return selector, selector - mdp.transitions


def solve_gain_linear_program(mdp):
    selector, negative_drift = build_bellman_matrices(mdp)
    constraints = sparse.block_array([[negative_drift, None], [selector, negative_drift]])
    lower_bounds = np.append(np.zeros(mdp.rewards.size), mdp.rewards)
    cost = np.repeat([1, 0], mdp.states)
    return linprog(cost, -constraints, -lower_bounds, bounds=(None, None)).x[: mdp.states]


@pytest.mark.parametrize(
    "source",
    [
        "sparse_random:states=300,actions=3",
        "sparse_random:states=600,successors=1",
        build_random_walk(600, [-1, 0, 1]),
        build_random_walk(600, [0, 1, 2, 3]),
        build_random_walk(600, [-25, -1, 1, 25]),
    ],
    ids=["fast", "deterministic", "line", "one-way", "grid"],
)
def test_gain_matches_linear_program(source):
    mdp = load_mdp(source)
    assert Analysis(mdp).gain == pytest.approx(solve_gain_linear_program(mdp), abs=1e-6)


@pytest.mark.parametrize("source", ["sparse_random:states=20000", "dense_random:states=600"])
def test_gain_and_bias_satisfy_optimality_equation(source):
    analysis = Analysis(mdp := load_mdp(source))
    q = mdp.rewards + (mdp.transitions @ analysis.bias).reshape(mdp.rewards.shape)
    for best in (q.max(axis=1), q[np.arange(mdp.states), analysis.policy]):
        assert np.abs(best - analysis.bias - analysis.gain).max() < 1e-10


def test_to_dict_returns_none_with_note_above_state_limit():
    constants = Analysis(load_mdp("sparse_random:states=20000")).to_dict()
    assert json.loads(json.dumps(constants, allow_nan=False))["diameter"] is None
    assert constants["notes"][0].startswith("diameter: not computed: the MDP has 20,000 states")
    assert constants["bias_span"] <= constants["horizon_span"] <= 2 * constants["bias_span"]


@pytest.mark.parametrize("name", ["dense_random:states=25", "river_swim:states=25,jump=0.2"])
def test_hitting_times_from_value_iteration_match_policy_iteration(monkeypatch, name):
    mdp = load_mdp(name)
    expected = Analysis(mdp).diameter, Analysis(mdp).t_hit
    monkeypatch.setattr(hitting_times, "MAX_POLICY_ITERATION_ONLY_STATES", 0)
    monkeypatch.delattr(hitting_times._HittingTimeSolver, "solve_by_policy_iteration")
    assert (Analysis(mdp).diameter, Analysis(mdp).t_hit) == pytest.approx(expected, rel=1e-9)


def test_diameter_of_cycle_is_state_count_minus_one():
    mdp = MDP(np.roll(np.eye(120), 1, axis=1)[:, None], np.zeros((120, 1)))
    assert Analysis(mdp).diameter == pytest.approx(119)


@pytest.mark.parametrize("seed", range(10))
def test_rho_and_t_mix_brackets_contain_enumerated_values(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    kernel = 0.98 * rng.dirichlet(np.full(6, 0.3), size=(6, 3)) + 0.02 / 6
    mdp = MDP(kernel, rng.random((6, 3)))
    exact = Analysis(mdp)
    rho, t_mix = exact.rho.lower, exact.t_mix.lower
    monkeypatch.setattr(chain, "MAX_ENUMERATED_ENTRIES", 0)
    analysis = Analysis(mdp)
    assert 0.8 * rho <= analysis.rho.lower <= rho * (1 + 1e-12) <= analysis.rho.upper * (1 + 2e-12)
    assert t_mix / 2 <= analysis.t_mix.lower <= t_mix <= analysis.t_mix.upper
    assert analysis.rho.upper <= analysis.t_hit
    assert any(note.startswith("rho: a bracket") for note in analysis.to_dict()["notes"])


def test_t_mix_upper_uses_one_step_coupling_above_entry_limit(monkeypatch):
    mdp = load_mdp("dense_random:states=30")
    rows = mdp.dense().reshape(-1, 30)
    contraction = np.abs(rows[:, None] - rows).sum(axis=2).max() / 2
    monkeypatch.setattr(mixing, "MAX_COUPLING_ENTRIES", 2000)
    assert Analysis(mdp).t_mix.upper == np.ceil(np.log(1 / 8) / np.log(contraction))


def test_mdp_class_is_communicating_with_note_above_periodicity_work_limit(monkeypatch):
    mdp = MDP(((1 - np.eye(3)) / 2)[:, None], np.zeros((3, 1)))
    assert Analysis(mdp).mdp_class == "ergodic"
    monkeypatch.setattr(graph, "MAX_PERIODICITY_WORK", 0)
    constants = Analysis(mdp).to_dict()
    assert (constants["class"], constants["t_mix"]) == ("communicating", None)
    assert constants["notes"][0].startswith("class: the MDP may be ergodic")


def test_exceeding_work_limit_returns_none_or_raises_input_error(monkeypatch):
    mdp = load_mdp("dense_random:states=20")
    monkeypatch.setattr(hitting_times, "MAX_WORK", 1000)
    assert Analysis(mdp).diameter is None
    monkeypatch.setattr(elimination, "MAX_ELIMINATION_WORK", 10)
    with pytest.raises(InputError, match="too dense to eliminate"):
        Analysis(mdp).to_dict()


def build_drifting_grid(side, restart_weight, seed=0):
    """Build a grid with three randomly drifting actions, the last of which can also restart."""
    rng, state_count = np.random.default_rng(seed), side**2
    row, column = np.divmod(np.arange(state_count), side)
    next_states = [
        np.clip(row + down, 0, side - 1) * side + np.clip(column + right, 0, side - 1)
        for down, right in [(-1, 0), (0, 1), (1, -1)]
    ]
    kernel = np.zeros((state_count, 3, state_count))
    for next_state in next_states:
        kernel[np.arange(state_count), :, next_state] += 0.5 + rng.random((state_count, 3))
    kernel[:, 2, state_count // 2] += restart_weight
    return MDP(kernel / kernel.sum(axis=2, keepdims=True), rng.random((state_count, 3)))


@pytest.mark.parametrize("restart_weight", [0, 0.01])
def test_fill_reducing_order_lowers_elimination_work_on_grid(restart_weight):
    mdp = build_drifting_grid(24, restart_weight)
    order, reference_states = ordering.find_fill_reducing_order(mdp.transitions), np.array([7])
    assert sorted(order) == list(range(mdp.states))
    matrix, rewards = mdp.transitions[2::3], mdp.rewards[:, 2]
    factors = elimination.Elimination(matrix, reference_states, order)
    assert factors.work < elimination.Elimination(matrix, reference_states).work / 1.5

    is_eliminated = np.arange(mdp.states) != 7
    system = (np.eye(mdp.states) - matrix.toarray())[is_eliminated][:, is_eliminated]
    totals = np.linalg.solve(system, rewards[is_eliminated])
    visits = np.linalg.solve(system.T, matrix.toarray()[7, is_eliminated])
    assert factors.compute_totals(rewards, np.zeros((2, 1)))[0, is_eliminated] == pytest.approx(
        totals, rel=1e-9
    )
    assert factors.compute_visits()[is_eliminated] == pytest.approx(visits, rel=1e-9)

    analysis = Analysis(mdp)
    q = mdp.rewards + (mdp.transitions @ analysis.bias).reshape(mdp.rewards.shape)
    assert np.abs(q.max(axis=1) - analysis.bias - analysis.gain).max() < 1e-11


def test_find_fill_reducing_order_returns_none_for_random_graph():
    assert (
        ordering.find_fill_reducing_order(load_mdp("sparse_random:states=2000").transitions) is None
    )


def test_gain_of_machine_replacement_matches_renewal_formula():
    """Wear increases by 1 with probability 1/2, so a cycle up to wear n lasts 2n + 1 steps."""
    state_count, replacement_cost = 5000, 300
    wear = np.arange(state_count)
    rows = np.concatenate([2 * wear, 2 * wear, 2 * wear + 1])
    next_states = np.concatenate([wear, np.minimum(wear + 1, state_count - 1), 0 * wear])
    kernel = sparse.coo_array((np.repeat([0.5, 0.5, 1], state_count), (rows, next_states)))
    mdp = MDP(
        kernel, -np.column_stack([wear / state_count, np.full(state_count, replacement_cost)])
    )
    costs = (wear * (wear - 1) / state_count + replacement_cost) / (2 * wear + 1)
    assert Analysis(mdp).gain == pytest.approx(-costs.min(), rel=1e-13)


def test_t_mix_lower_is_independent_of_batch_size(monkeypatch):
    mdp = load_mdp("river_swim:states=6,jump=0.01")
    chains, _ = chain.DeterministicPolicySet(mdp.transitions).all_chains
    slowest = max(map(mixing.compute_mixing_time, chains))
    assert Analysis(mdp).t_mix_lower == slowest
    monkeypatch.setattr(mixing, "_MAX_BATCH_ENTRIES", 5 * 36)
    assert Analysis(mdp).t_mix_lower == slowest


def test_compute_mixing_time_stays_accurate_when_old_squares_are_dropped(monkeypatch):
    monkeypatch.setattr(mixing, "_MAX_BATCH_ENTRIES", 4)
    monkeypatch.setattr(mixing, "_MAX_STORED_ENTRIES", 48 * 4)
    switch_probability = 1e-40  # the distance is (1 − 2·swap)ᵗ
    t_mix = mixing.compute_mixing_time(np.array([[1, switch_probability], [switch_probability, 1]]))
    assert t_mix == pytest.approx(np.log(4) / (2 * switch_probability), rel=1e-11)
