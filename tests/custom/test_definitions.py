"""Tests a custom learner that is a module or a notebook's class, and its `RANGES`."""

import sys
from types import ModuleType

import pytest
from helpers import build_simulation

import avgrl
from avgrl import learners
from avgrl.learners import custom, optimistic_q

PLAIN_CLASS = """
class Constant:
    RANGES = {"choice": (0, 1)}
    def __init__(self, rewards, choice=0):
        self.choice = choice
    def act(self, s, draw):
        return ACTION
    def observe(self, t, s, a, r, s_next):
        pass
"""
COMPILED_CLASS = """
from typing import NamedTuple
from avgrl import hot
CHOICE = 0
@hot
def get_choice():
    return CHOICE
class Compiled(NamedTuple):
    unused: float
    @classmethod
    def start(cls, rewards):
        return cls(0.0)
    @hot
    def act(self, s, draw):
        return get_choice()
    @hot
    def observe(self, t, s, a, r, s_next):
        pass
"""


@pytest.fixture
def run_cell(monkeypatch):
    """Return a function that executes code as a notebook does: in one module, with no file."""
    monkeypatch.setitem(sys.modules, "notebook", notebook := ModuleType("notebook"))
    monkeypatch.setattr(custom, "_object_getters", {})

    def execute_code(code):
        exec(compile(code, "<cell>", "exec"), vars(notebook))
        return notebook

    return execute_code


def measure_action(name):
    """Return the most frequent action of the learner `name` in 10 steps."""
    run = build_simulation("river_swim", name).create_trajectory(0)
    run.advance_to(10)
    return run.visits.sum(axis=0).argmax()


def test_resolve_learner_name_accepts_strings_paths_and_built_in_modules(tmp_path):
    assert learners.resolve_learner_name("ucrl2") == "ucrl2"
    assert learners.resolve_learner_name(tmp_path / "a.py") == str(tmp_path / "a.py")
    assert learners.resolve_learner_name(optimistic_q) == "optimistic_q"
    with pytest.raises(avgrl.InputError, match=r"a module or a class, \w+ 3"):
        learners.resolve_learner_name(3)


def test_registered_name_resolves_to_redefined_class(run_cell):
    old_class = run_cell(PLAIN_CLASS.replace("ACTION", "self.choice")).Constant
    assert learners.resolve_learner_name(old_class) == "Constant"
    assert learners.get_metadata("Constant").tuning_ranges == {"choice": (0, 1)}
    assert measure_action("Constant") == 0
    new_class = run_cell(PLAIN_CLASS.replace("ACTION", "1 - self.choice")).Constant
    assert measure_action("Constant") == 1
    assert learners.resolve_learner_name(new_class) == "Constant"
    assert learners.resolve_learner_name(old_class) == "Constant#2"
    assert measure_action("Constant#2") == 0


def test_class_is_recompiled_after_global_or_helper_is_redefined(run_cell):
    name = learners.resolve_learner_name(run_cell(COMPILED_CLASS).Compiled)
    assert measure_action(name) == 0
    assert learners.load_learner(name) is learners.load_learner(name)
    run_cell("CHOICE = 1")
    assert measure_action(name) == 1
    run_cell("@hot\ndef get_choice(): return 1 - CHOICE")
    assert measure_action(name) == 0


def test_class_without_module_is_bounds_checked():
    code = COMPILED_CLASS.replace("get_choice()\n", "self[0][9]\n").replace("0.0", "rewards[0]")
    exec(code, namespace := {})
    name = learners.resolve_learner_name(namespace["Compiled"])
    with pytest.raises(avgrl.InputError, match="line 15: IndexError: an index is out of bounds"):
        build_simulation("river_swim", name).compute_regrets([0], [10])


def test_module_learner_reads_current_value_of_global(run_cell):
    aliases = "start, act, observe = Constant, Constant.act, Constant.observe"
    notebook = run_cell(f"{PLAIN_CLASS}ACTION = 0\n{aliases}")
    assert measure_action(learners.resolve_learner_name(notebook)) == 0
    notebook.ACTION = 1
    assert measure_action("notebook") == 1


def test_class_name_does_not_shadow_built_in_learner(run_cell):
    definition = run_cell(PLAIN_CLASS.replace("Constant", "uniform")).uniform
    assert learners.resolve_learner_name(definition) == "uniform#2"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ACTION", "1 // 0", "^Constant, line 7: ZeroDivisionError"),
        ("ACTION", "None", "^Constant.act, line 7: act can return None"),
        ("ACTION", "random.randrange(2)", "^Constant.act, line 7: random.randrange ignores the"),
        ("__init__", "start", "start takes no self"),
        ("def observe", "def update", "^Constant: a learner needs a function observe"),
        ('{"choice": (0, 1)}', "[0, 1]", r"^Constant: RANGES: expected a dict .* got \[0, 1\]"),
        ('"choice":', '"chioce":', "unknown numeric parameter 'chioce'; choose from .*choice"),
        ("(0, 1)", "(0, 1, 2)", "choice: expected two finite numbers"),
        ("(0, 1)", "(0, 1e999)", "choice: expected two finite numbers"),
        ("(0, 1)", "(1, 1)", "must be below the upper bound 1"),
        ("(0, 1)", "(0, 0.5)", r"expected integer bounds.*choice=0\.0"),
    ],
)
def test_invalid_class_raises_input_error(run_cell, old, new, message):
    definition = run_cell("import random" + PLAIN_CLASS.replace(old, new)).Constant
    name = learners.resolve_learner_name(definition)
    with pytest.raises(avgrl.InputError, match=message):
        build_simulation("river_swim", name).compute_regrets([0], [10])
