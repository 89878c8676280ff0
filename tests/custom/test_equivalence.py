"""Tests the equivalence check, which compares a compiled learner with its plain Python form."""

from functools import partial
from pathlib import Path
from textwrap import indent

import numpy as np
import pytest
from helpers import build_simulation, iterate_steps, shrink_search

import avgrl
from avgrl import learners
from avgrl.learners import custom
from avgrl.simulation import learner_checks
from avgrl.simulation.equivalence import check_equivalence

LEARNER_DIRECTORY = Path(__file__).parents[1] / "data/learners"
TEMPLATE = """
import numpy as np
from numba import experimental, extending, float64, int64, njit, uint64
from avgrl import cold, hot
{header}
def start(rewards, random, mode="first", rate=1.0):
    return {state}
@cold
def act(m, s, draw):
{act}
@cold
def observe(m, t, s, a, r, s_next):
{observe}
{footer}
"""
PLAIN_PLAN = "def plan(m, t): pass"
"""An undecorated `plan` makes the step loop run in Python, which saves compiling it."""
LONG_PLAN = "@cold\ndef plan(m, t):\n    for i in range(10**12):\n        m[1] = 1"
HALVE_FUNCTION = "def halve(t):\n    return 1 / 2**t\n"
BUFFER_CLASS = """
@experimental.jitclass([("items", float64[:]), ("size", int64), ("digest", uint64)])
class Buffer:
    def __init__(self):
        self.items, self.size, self.digest = np.empty(1, float64), 0, np.uint64(1)
    def append(self, item):
        if self.size == len(self.items):
            items = np.empty(2 * self.size)
            items[: self.size] = self.items
            self.items = items
        self.items[self.size] = item
        self.size += 1
        self.digest *= np.uint64(0x9E3779B97F4A7C15)
"""


@pytest.fixture
def write_learner(tmp_path):
    def write_file(
        state="np.zeros(1)",
        act="return int(2 * draw)",
        observe="pass",
        header="",
        footer=PLAIN_PLAN,
    ):
        bodies = {"act": indent(act, "    "), "observe": indent(observe, "    ")}
        path = tmp_path / "custom.py"
        path.write_text(TEMPLATE.format(state=state, header=header, footer=footer, **bodies))
        return path

    return write_file


def run_first_step(path, horizon=300, **parameters):
    return build_simulation("river_swim", str(path), horizon, **parameters).compute_regrets(
        [0], [1]
    )


def get_error_message(path, **options):
    with pytest.raises(avgrl.InputError) as error_info:
        run_first_step(path, **options)
    assert "\n" not in str(error_info.value)
    return str(error_info.value)


def run_to_horizon(path):
    """Return the final state of a checked run, and each (t, s, a, s_next)."""
    run_first_step(path)
    run = build_simulation("river_swim", str(path), 300).create_trajectory(0)
    return run.agent.agent_state, list(iterate_steps(run, 300))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("halving", "line 8: after observe at step 64, memory[0] is inf compiled, but 1.0 in"),
        ("in_place_alias", "observe at step 1, memory[1, 0] is 3.0 compiled, but 2.0 in plain"),
        ("list_of_zeros", "observe at step 1, memory[0] is 0.0 compiled, but 0.5 in plain"),
        ("unbound", "line 12: observe at step 2 raises UnboundLocalError in plain Python"),
    ],
)
def test_miscompiled_learner_is_rejected_with_function_step_and_field(name, expected):
    path = str(LEARNER_DIRECTORY / f"{name}.py")
    start_run = partial(build_simulation("river_swim", path, 300).create_trajectory, 0)
    with pytest.raises(avgrl.InputError) as error_info, custom.translate_errors(path):
        check_equivalence(custom.load_learner(path), start_run, 300)
    assert expected in str(error_info.value)
    assert "\n" not in str(error_info.value)


def test_indices_are_signed_when_a_loop_reuses_their_names():
    state, steps = run_to_horizon(LEARNER_DIRECTORY / "loop_reuses_s_a.py")
    differences = [a - s for _, s, a, _ in steps]
    assert min(differences) < 0
    assert state.ravel().tolist() == [min(differences), max(map(abs, differences))]


def test_index_can_be_reassigned_to_a_float():
    state, steps = run_to_horizon(LEARNER_DIRECTORY / "one_line.py")
    assert state[0] == (steps[-1][1] + 1) / 7


def test_indices_can_be_reassigned_together_and_are_signed_in_the_final_policy(write_learner):
    observe = "s, a = s + 0.5, a + 0.5\nm[0] = s - a / 4"
    path = write_learner(act="return int(-s < -2)", observe=observe, footer="")
    result = avgrl.run("river_swim", path, horizon=10, seeds=1, keep="tables")
    assert result.tables[0]["memory"][0] == 0.375
    assert result.policy[0].argmax(axis=1).tolist() == [0, 0, 0, 1, 1, 1]


def test_lazily_imported_constant_is_compiled():
    state, _ = run_to_horizon(LEARNER_DIRECTORY / "lazy_import.py")
    assert state[0] == 150


def test_lazy_modules_and_lazy_imports_of_helpers_are_compiled(write_learner, tmp_path):
    (tmp_path / "lazy_values.py").write_text("STEP = 0.25")
    (tmp_path / "lazy_helper.py").write_text(
        "from avgrl import hot\nlazy from lazy_values import STEP\nlazy import math\n"
        "@hot\ndef get_step():\n    return math.sqrt(STEP)"
    )
    header = "lazy import lazy_helper, lazy_values"
    path = write_learner(
        header=header, observe="m[0] += lazy_helper.get_step() + lazy_values.STEP", footer=""
    )
    assert run_to_horizon(path)[0][0] == 225


def test_failing_lazy_import_raises_input_error_with_its_name(write_learner):
    path = write_learner(
        header="lazy from absent_module import STEP", observe="m[0] += STEP", footer=""
    )
    assert "the lazy import of STEP fails" in get_error_message(path)


@pytest.mark.parametrize(
    ("expected", "parts"),
    [
        (
            "act at step 1, the action is 0 compiled, but 1",
            {"act": "return int((s + 2)**(s + 64) > 0)"},
        ),
        (
            "observe at step 63, the return value is False compiled, but True",
            {"observe": "return 2**t > 0", "footer": "@cold\ndef plan(m, t): pass"},
        ),
        (
            "plan at step 100, memory[0] is inf",
            {
                "observe": "return t == 100",
                "footer": f"@extending.register_jitable\n{HALVE_FUNCTION}"
                "@cold\ndef plan(m, t): m[0] = halve(t)",
            },
        ),
        (
            "observe at step 64, memory.items[63] is inf",
            {
                "header": BUFFER_CLASS.replace("= item\n", "= 1 / 2**item\n"),
                "state": "Buffer()",
                "observe": "m.append(t)",
            },
        ),
        (
            "observe at step 64, memory[6400] is inf",
            {"state": "np.zeros(10**5)", "observe": "m[100 * t] = 1 / 2**t"},
        ),
    ],
)
def test_error_reports_function_step_and_element_of_difference(write_learner, expected, parts):
    assert expected in get_error_message(write_learner(**parts))


def test_closure_in_imported_file_is_converted_to_plain_python(write_learner, tmp_path):
    (tmp_path / "closures.py").write_text(
        "from avgrl import hot\ndef wrap_function(f):\n    return hot(lambda t: f(t))\n"
        f"@wrap_function\n@hot\n{HALVE_FUNCTION}"
    )
    path = write_learner(header="import closures", observe="m[0] += closures.halve(t)")
    assert "step 64, memory[0] is inf" in get_error_message(path)


def test_compiled_helper_of_a_plain_class_is_checked():
    @avgrl.hot
    def halve(t):
        return 1 / 2**t

    class PlainLearner:
        def __init__(self):
            self.totals = {"rate": 0}

        def act(self, s, draw):
            return 0

        def observe(self, t, s, a, r, s_next):
            self.add_rate(t)

        def add_rate(self, t):
            self.totals["rate"] += halve(t)

    with pytest.raises(avgrl.InputError, match=r"step 64, memory.totals\['rate'\] is inf"):
        avgrl.run("river_swim", PlainLearner, horizon=100, seeds=1)


def test_every_configuration_is_checked_with_decreasing_step_budget(write_learner, monkeypatch):
    observe = "if m[1] and t > 250 or m[2] > 8:\n    m[0][0] = 1 / 2**t"
    path = write_learner(state="np.zeros(1), mode == 'second', rate", observe=observe)
    step_counts, check = [], learner_checks.check_equivalence

    def record_and_check(learner, start_run, step_count):
        step_counts.append(step_count)
        return check(learner, start_run, step_count)

    monkeypatch.setattr(learner_checks, "check_equivalence", record_and_check)
    for rate in (1, 1, 2, 3, 4):
        run_first_step(path, 10**6, rate=rate)
    assert step_counts == [2000, 2000, 2000, 200]
    assert "step 64" in get_error_message(path, rate=9)
    assert "step 251" in get_error_message(path, mode="second")


def test_tune_compare_and_envelope_run_equivalence_check(write_learner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_learner(header="RANGES = {'rate': (1, 2)}", observe="m[0] += 1 / 2**t")
    with pytest.raises(avgrl.InputError, match="step 64"):
        avgrl.tune("river_swim", path, horizon=100)
    with pytest.raises(avgrl.InputError, match="step 64"):
        avgrl.compare("river_swim", [path], horizon=100)
    shrink_search(monkeypatch)
    with pytest.raises(avgrl.InputError, match="step 64"):
        avgrl.envelope(path)


CORRECT_LEARNERS = {
    "float32 with cancellation and a stored argmax": {
        "state": "np.full(rewards.shape, 100, np.float32), np.zeros(1), np.zeros(6, int)",
        "act": "return int(4 * draw) if draw < 0.5 else m[2][s]",
        "observe": "q = m[0]\nm[1][0] = 1 + r + 0.99 * q[s_next].max() - q[s, a]\n"
        "q[s, a] += 0.1 * m[1][0]\nm[2][s] = q[s].argmax()",
    },
    "tie that the order of summation breaks": {
        "state": "np.ones((2, 40))",
        "act": "return int((m[1] / m[1].sum()).sum() > (m[0] / m[0].sum()).sum())",
        "observe": "m[a, t % 40] += 1",
    },
    "overflowing hashes, NaN, np.empty and a generator": {
        "header": "@njit('u8(u8)')\ndef mix(x):\n    return x * 0x9E3779B97F4A7C15",
        "state": "np.ones(1, np.uint64), np.empty(999), random",
        "observe": "m[0][0] = (m[0][0] ^ np.uint64(s)) * np.uint64(2**63 + 11) + mix(t)\n"
        "m[1][t], m[1][0], m[1][-1] = m[2].normal(), np.log(r - 1), 1 / (r - r)",
    },
    "jitclass that grows an uninitialized array": {
        "header": BUFFER_CLASS,
        "state": "Buffer()",
        "observe": "m.append(r)",
    },
    "structured array and overlapping views": {
        "state": "np.zeros(6, [('count', 'i8')]), (q := np.zeros(4)), q[::-2]",
        "observe": "m[0][s].count += 1\nm[1][3] += 1\nm[1][0] = m[2][0]",
    },
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CORRECT_LEARNERS)
def test_correct_learner_is_accepted_without_warning(write_learner, name, caplog):
    assert np.isfinite(run_first_step(write_learner(**CORRECT_LEARNERS[name]))).all()
    assert not caplog.messages


SKIPPED_LEARNERS = {
    "observe (the @overload of add_one has no Python implementation)": {
        "header": "def add_one(x): pass\nextending.overload(add_one)(lambda x: lambda x: x + 1)",
        "observe": "m[0] = add_one(r)",
    },
    "act (the @intrinsic get_one has no Python implementation)": {
        "header": "@extending.intrinsic\ndef get_one(typing_context):\n"
        "    return int64(), lambda context, *_: context.get_constant(int64, 1)",
        "act": "return get_one()",
    },
    # The budget is 250 iterations for each of the 600 calls, and no single call exceeds it.
    "observe (its loops reach the limit of 150,000 iterations)": {
        "observe": "for i in range(1000):\n    m[0] += 1",
    },
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("expected", SKIPPED_LEARNERS, ids=["overload", "intrinsic", "loop"])
def test_skipped_function_is_logged_once_with_reason(write_learner, expected, caplog):
    path = write_learner(**SKIPPED_LEARNERS[expected])
    for rate in (1, 2):
        assert np.isfinite(run_first_step(path, rate=rate)).all()
    [record] = caplog.records
    assert record.levelname == "WARNING"
    assert record.message == f"{path}: the equivalence check skips {expected}"


def test_single_call_over_iteration_limit_is_logged(write_learner, caplog):
    path = write_learner(state="np.zeros(2)", observe="return t == 1", footer=LONG_PLAN)
    run_first_step(path)
    reason = "its loops reach the limit of 150,250 iterations"
    assert caplog.messages == [f"{path}: the equivalence check skips plan ({reason})"]


def test_uncopyable_agent_state_is_logged_for_all_functions(caplog):
    @avgrl.hot
    def get_action():
        return 0

    class ClosureLearner:
        def __init__(self):
            self.select_action = lambda: get_action()

        def act(self, s, draw):
            return self.select_action()

        def observe(self, t, s, a, r, s_next):
            pass

    run_first_step(learners.resolve_learner_name(ClosureLearner))
    assert caplog.messages == [
        "ClosureLearner: the equivalence check skips act and observe "
        "(the agent state cannot be copied: it contains a closure)"
    ]


def test_observe_is_checked_after_plan_exceeds_iteration_limit(write_learner):
    observe = "m[0] += 1 / 2**t\nreturn t == 1"
    path = write_learner(state="np.zeros(2)", observe=observe, footer=LONG_PLAN)
    assert "observe at step 64" in get_error_message(path)
