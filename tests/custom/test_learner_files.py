"""Tests loading and running a custom learner that is defined in a file."""

import re
from pathlib import Path

import pytest
from helpers import build_simulation

import avgrl

EXAMPLE_PATH = Path(__file__).parents[2] / "docs/examples/decaying_q.py"
TEMPLATE = """
from avgrl import hot
def start(rewards, horizon, span, choice=1):
    return (choice,)
{decorator}
def act(memory, s, draw):
    return {action}
{decorator}
def observe(memory, t, s, a, r, s_next):
    pass
"""


def write_learner(directory, source):
    (path := directory / "learner.py").write_text(source)
    return str(path)


@pytest.fixture(scope="module")
def constant_learner_paths(tmp_path_factory):
    """Map each decorator to a learner whose action is its parameter `choice`."""
    return {
        decorator: write_learner(
            tmp_path_factory.mktemp("constant"),
            TEMPLATE.format(decorator=decorator, action="memory[0]"),
        )
        for decorator in ("@hot", "")
    }


def test_example_has_identical_regret_compiled_and_in_plain_python(tmp_path):
    plain_path = write_learner(tmp_path, EXAMPLE_PATH.read_text().replace("@hot\n", ""))
    compiled = avgrl.run("river_swim", EXAMPLE_PATH, horizon=5000, seeds=2)
    plain = avgrl.run("river_swim", plain_path, horizon=5000, seeds=2)
    assert (compiled.regret == plain.regret).all()
    assert compiled.regret[0, -1] != compiled.regret[1, -1]
    interleaved = build_simulation("river_swim", plain_path, horizon=5000).compute_regrets(
        [0, 1], compiled.steps
    )
    assert (interleaved[:, 0] == compiled.regret).all()


def test_interleaved_runs_preserve_overlap_of_arrays(tmp_path):
    source = TEMPLATE.format(decorator="@hot", action="memory[0][1]")
    source = source.replace("pass", "memory[1][0] = 1")
    source = source.replace("(choice,)", "(base := np.zeros(2, int)), base[1:]")
    simulation = build_simulation(
        "river_swim", write_learner(tmp_path, "import numpy as np" + source)
    )
    assert (
        simulation.compute_regrets([0, 1], [1000])[0] == simulation.compute_regrets([0], [1000])
    ).all()


def test_interleaved_runs_support_arrays_of_different_shapes(tmp_path):
    source = TEMPLATE.format(decorator="@hot", action="memory.shape[1] - 1")
    source = source.replace("span", "random")
    source = source.replace("(choice,)", "rewards[:, : random.integers(1, 3)].copy()")
    simulation = build_simulation("river_swim", write_learner(tmp_path, source))
    seeds_by_shape = {
        simulation.create_trajectory(seed).agent.agent_state.shape: seed for seed in range(9)
    }
    seeds = list(seeds_by_shape.values())
    first, second = (simulation.compute_regrets([seed], [100])[0] for seed in seeds)
    assert (simulation.compute_regrets(seeds, [100]) == [first, second]).all()


def test_run_overrides_start_defaults_and_reloads_edited_file(tmp_path):
    path = write_learner(tmp_path, TEMPLATE.format(decorator="@hot", action="memory[0]"))
    left = avgrl.run("river_swim", path, horizon=1000, seeds=1, settings={"choice": "0"})
    assert left.regret[0, -1] == pytest.approx(1000 * (0.42862243 - 0.005))
    assert left.parameters["horizon"] == 1000
    write_learner(tmp_path, TEMPLATE.format(decorator="@hot", action="1 - memory[0]"))
    right = avgrl.run("river_swim", path, horizon=1000, seeds=1, settings={"choice": 0})
    assert right.expected_regret[0, -1] < 7


def test_learners_import_sibling_modules_from_their_own_directories(tmp_path):
    source = "import sibling" + TEMPLATE.format(decorator="", action="sibling.CHOICE")
    for choice in (0, 1):
        (directory := tmp_path / str(choice)).mkdir()
        (directory / "sibling.py").write_text(f"CHOICE = {choice}")
        run = build_simulation("river_swim", write_learner(directory, source)).create_trajectory(0)
        run.advance_to(10)
        assert run.visits[:, choice].sum() == 10


def test_njit_function_may_allocate(tmp_path):
    source = TEMPLATE.format(decorator="@njit", action="int(np.ones(3).sum()) - 2")
    path = write_learner(tmp_path, "import numpy as np\nfrom numba import njit" + source)
    assert avgrl.run("river_swim", path, horizon=1000, seeds=1).expected_regret[0, -1] < 7


def test_agent_state_may_be_typed_list(tmp_path):
    source = TEMPLATE.format(decorator="@njit", action="memory[0]")
    source = "from numba import njit, typed" + source.replace("(choice,)", "typed.List([1])")
    simulation = build_simulation("river_swim", write_learner(tmp_path, source))
    assert simulation.compute_regrets([0, 1], [1000])[:, 1].max() < 7


def test_invalid_action_of_second_interleaved_run_raises_input_error(constant_learner_paths):
    valid_run = build_simulation(
        "river_swim", constant_learner_paths["@hot"], choice=1
    ).create_trajectory(0)
    invalid_run = build_simulation(
        "river_swim", constant_learner_paths["@hot"], choice=5
    ).create_trajectory(0)
    with pytest.raises(avgrl.InputError, match="step 1, state 0: the learner chose action 5"):
        valid_run.advance_to(10, interleaved=invalid_run)


@pytest.mark.parametrize("decorator", ["@hot", ""])
@pytest.mark.parametrize("action", [2, -1, 2**32])
def test_out_of_range_action_raises_input_error(constant_learner_paths, decorator, action):
    path = constant_learner_paths[decorator]
    with pytest.raises(avgrl.InputError, match=f"action {action}, but"):
        avgrl.run("river_swim", path, horizon=10, settings={"choice": action})


@pytest.mark.parametrize("decorator", ["@hot", ""])
def test_fractional_action_raises_input_error(tmp_path, decorator):
    path = write_learner(tmp_path, TEMPLATE.format(decorator=decorator, action="0.5"))
    with pytest.raises(avgrl.InputError, match=re.escape("action 0.5, but")):
        avgrl.run("river_swim", path, horizon=10)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (TEMPLATE.format(decorator="", action="1 // 0"), "line 7: ZeroDivisionError"),
        (
            TEMPLATE.format(decorator="@hot", action="memory.q"),
            "line 7: TypingError: Unknown attribute 'q'",
        ),
        ("def start(:", "SyntaxError"),
        ("def start(): pass", "needs a function act"),
        (
            TEMPLATE.format(decorator="", action=0).replace("span", "kernel"),
            "argument kernel needs",
        ),
    ],
    ids=["exception", "typing error", "syntax error", "missing act", "missing default"],
)
def test_invalid_file_raises_one_line_input_error(tmp_path, source, message):
    with pytest.raises(avgrl.InputError, match=message) as error_info:
        avgrl.run("river_swim", write_learner(tmp_path, source), horizon=10)
    assert "learner.py" in str(error_info.value)
    assert "\n" not in str(error_info.value)
