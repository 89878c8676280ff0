"""Loading of Gymnasium environments from an id, an instance, or a transition table."""

import sys
from pathlib import Path

import pytest

import avgrl
from avgrl.instances import registry

gymnasium = pytest.importorskip("gymnasium")

TABLE = Path(__file__).parents[1] / "data" / "faults" / "gym_table.json"


def compute_gain(source):
    analysis = avgrl.analyze(source)
    return analysis.gain[analysis.mdp.start]


def make_small_lake():
    return gymnasium.make("FrozenLake-v1", desc=["SF", "HG"], is_slippery=False)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("FrozenLake-v1", 11 / 612),
        ("FrozenLake-v1,map_name=8x8,is_slippery=False", 1 / 14),  # the shortest path
        ("FrozenLake-v1,is_slippery=no", 1 / 6),
        ('FrozenLake-v1,is_slippery=false,desc=["SFG"]', 1 / 2),
        ("FrozenLake-v1,desc=['SFF', 'HHG'],is_slippery=0", 1 / 3),
        ("FrozenLake-v1,desc=[SF,HG],map_name=none,is_slippery=FALSE", 1 / 2),
        ("Taxi", 0.606733),
    ],
)
def test_gain_includes_restart_after_termination(name, expected, caplog):
    assert compute_gain(f"gymnasium:{name}") == pytest.approx(expected, rel=1e-6)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("FrozenPond-v1", "gymnasium.make failed: .*FrozenPond"),
        ("FrozenLake-v1,depth=3", "gymnasium.make failed: .*depth"),
        ("FrozenLake-v1,is_slippery=never", "is_slippery: expected true or false, found 'never'"),
        ("FrozenLake-v1,map_name=None", "different table `P` on each call"),
        ("FrozenLake-v1,desc=[sfg]", "check that the map has a start"),
        ("FrozenLake-v1,desc=[SF", "is not a Python or YAML literal"),
        ("FrozenLake-v1,start=16", "start: expected a state from 0 to 15"),
        ("CartPole-v1", "no table"),
    ],
)
def test_invalid_environment_source_raises_input_error(name, message):
    with pytest.raises(avgrl.InputError, match=message):
        registry.load_mdp(f"gymnasium:{name}")


def test_missing_gymnasium_error_has_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(avgrl.InputError, match="pip install gymnasium"):
        registry.load_mdp("gymnasium:FrozenLake-v1")


def test_wrapped_environment_base_and_table_have_equal_gain():
    lake = make_small_lake()
    for source in (lake, lake.unwrapped, lake.unwrapped.P):
        assert compute_gain(source) == pytest.approx(1 / 2)


def test_table_without_initial_distribution_restarts_at_start_state(caplog):
    assert compute_gain(f"{TABLE}:start=1") == pytest.approx(3)
    assert compute_gain({"P": make_small_lake().unwrapped.P, "start": 1}) == pytest.approx(1)
    assert not caplog.messages
    assert compute_gain(TABLE) == pytest.approx(1)
    assert "restart in state 0" in caplog.text


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({0: {0: [(1.0, 0, 0)]}}, r"P\[0\]\[0\]: expected outcomes \(probability, next state"),
        ({0: {0: [(1.0, 0, 0, "no")]}}, r"P\[0\]\[0\]\[0\]\[3\]: expected a number"),
        ({0: {0: [(1.0, 7, 0, False)]}}, "from 0 to 0, found 7"),
        ({0: {"left": []}}, r"P\[0\]: expected entries numbered from 0"),
    ],
)
def test_invalid_table_raises_input_error(table, message):
    with pytest.raises(avgrl.InputError, match=message):
        registry.load_mdp(table)


def test_start_option_does_not_change_restart_distribution():
    default, moved = (
        registry.load_mdp(f"gymnasium:FrozenLake-v1{option}") for option in ("", ",start=4")
    )
    assert (default.start, moved.start) == (0, 4)
    assert (default.transitions != moved.transitions).nnz == 0


def test_goal_without_reward_advantage_logs_warning(caplog):
    assert compute_gain("gymnasium:CliffWalking") == pytest.approx(-1)
    [line] = caplog.messages
    assert "the goal has no advantage when episodes restart" in line


@pytest.mark.parametrize(
    ("schedule", "expects_warning"),
    [("(-1,-100,-1)", True), ("(-2,-100,-1)", True), ("(0,-100,-1)", False), ("(0,0,1)", False)],
)
def test_goal_warning_ignores_placeholder_rewards_of_terminal_states(
    schedule, expects_warning, caplog
):
    registry.load_mdp(f"gymnasium:FrozenLake-v1,desc=[SFG,HFF],reward_schedule={schedule}")
    assert ("the goal has no advantage" in caplog.text) == expects_warning


def test_reachable_states_of_taxi_are_communicating():
    result = avgrl.analyze("gymnasium:Taxi").to_dict()
    assert (result["class"], len(result["gain"])) == ("multichain", 500)
    assert "only 400 of the 500 states; those are communicating" in result["notes"][0]
