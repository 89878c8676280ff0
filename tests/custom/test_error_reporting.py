"""Tests the error messages for incorrect learners. `# here` marks the line to be reported."""

import importlib
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from textwrap import indent

import numpy as np
import pytest
from helpers import build_simulation

import avgrl

DEFAULT_PARTS = {
    "header": "",
    "start": "return AgentState(np.zeros(rewards.shape), np.zeros(1), case)",
    "act": "return int(draw < 0.9)",
    "observe": "pass",
    "footer": "",
}
TEMPLATE = """
import math, sys
from typing import NamedTuple
import numpy as np
from numba import experimental, extending, float64, njit, typed
from avgrl import cold, hot
class AgentState(NamedTuple):
    q: np.ndarray
    gain: np.ndarray
    count: int
{header}
def start(rewards, random, case=0):
{start}
{decorator}
def act(memory, s, draw):
{act}
{decorator}
def observe(memory, t, s, a, r, s_next):
{observe}
{footer}
"""
LATE_CONDITION = "if t > 3_000_000:\n    "
READ_FUNCTION = "def read(q, i):\n    return q[i, 0]  # here"
JITCLASS = """
@experimental.jitclass([("q", float64[:])])
class Table:
    def __init__(self):
        self.q = np.zeros(2)
    def add(self, s):
        self.q[s] += 1  # here
"""


def write_source(path, decorator="@hot", **parts):
    parts = DEFAULT_PARTS | parts
    bodies = {name: indent(parts[name], "    ") for name in ("start", "act", "observe")}
    path.write_text(TEMPLATE.format(decorator=decorator, **parts | bodies))
    return path


@pytest.fixture
def write_learner(tmp_path):
    return partial(write_source, tmp_path / "learner.py")


@pytest.fixture(scope="module")
def multi_case_path(tmp_path_factory):
    """Write one learner, compiled once, whose parameter `case` selects a runtime error."""
    return write_source(
        tmp_path_factory.mktemp("cases") / "learner.py",
        header=f"@njit('f8(f8[:, :], i8)')\n{READ_FUNCTION.replace('read', 'read_typed')} 4\n"
        f"@extending.register_jitable\n{READ_FUNCTION.replace('read', 'read_jitable')} 5",
        act="if memory.count == 1: return int(memory.q[1, s]) + 1  # here 1\n"
        "return int(draw < 0.9)",
        observe="if memory.count == 2 and t > 3_000_000: memory.q[-7, 0] = 1  # here 2\n"
        "if memory.count == 4: read_typed(memory.q, t)\n"
        "if memory.count == 5: read_jitable(memory.q, t)\n"
        "if memory.count == 6: memory.gain[0] = 10 * t**-1  # here 6\n"
        "if memory.count == 7: memory.gain[0] = pow(t, 900 - t)  # here 7\n"
        "return memory.count == 3",
        footer="@cold\ndef plan(memory, t):\n    memory.q[t] = 0  # here 3",
    )


def get_error_cause(path, horizon=1000, error_path=None, case=0):
    """Run the learner at `path`, and return its error message without the location.

    The location must be the marked line of `error_path`, which defaults to `path`.
    """
    with pytest.raises(avgrl.InputError) as error_info:
        avgrl.run("river_swim", path, horizon=horizon, seeds=1, settings={"case": case})
    error_path = error_path or path
    marker = f"# here {case}" if case else "# here"
    lines = enumerate(error_path.read_text().splitlines(), start=1)
    suffix = "".join(f", line {number}" for number, line in lines if line.endswith(marker))
    location, _, cause = str(error_info.value).partition(": ")
    assert location == f"{error_path}{suffix}", cause
    assert "\n" not in cause
    return cause


def measure_regret(path):
    """Return the regret of `avgrl.run`, whose only warning may be that the regret is high."""
    result = avgrl.run("river_swim", path, horizon=1000, seeds=2)
    assert all("uniform policy" in warning for warning in result.caveats)
    return result.regret.tolist()


def simulate_regret(path, case=0):
    """Return the regret of two seeds, without compiling the function that reads the policy."""
    simulation = build_simulation("river_swim", str(path), horizon=1000, case=case)
    regrets = [simulation.compute_regrets([seed], range(50, 1001, 50)).tolist() for seed in (0, 1)]
    assert not simulation.get_warnings()
    return regrets


@pytest.mark.parametrize(
    ("case", "function"),
    [(1, "act"), (2, "observe"), (3, "plan"), (4, "read_typed"), (5, "read_jitable")],
)
def test_out_of_bounds_index_reports_function_and_line(multi_case_path, case, function):
    cause = get_error_cause(multi_case_path, horizon=4e6, case=case)
    assert cause == f"IndexError: an index is out of bounds in {function}"


@pytest.mark.parametrize("case", [6, 7], ids=["operator", "pow"])
def test_negative_integer_power_reports_fix(multi_case_path, case):
    assert "float(t) ** -1" in get_error_cause(multi_case_path, case=case)


@pytest.mark.parametrize(
    ("function", "parts"),
    [
        ("observe", {"start": "return np.zeros((2, 2))", "observe": "memory[s, a] += r  # here"}),
        ("observe", {"observe": "memory.q.flat[t] = 1  # here", "decorator": "@njit"}),
        ("observe", {"observe": "memory[s] = 1  # here", "start": "return typed.List([1])"}),
        ("Table.add", {"header": JITCLASS, "start": "return Table()", "observe": "memory.add(s)"}),
    ],
)
def test_out_of_bounds_index_is_detected_in_each_container_type(write_learner, function, parts):
    cause = get_error_cause(write_learner(**parts), horizon=4e6)
    assert cause == f"IndexError: an index is out of bounds in {function}"


def test_sibling_module_is_bounds_checked_despite_unchecked_numba_cache(write_learner, tmp_path):
    sibling_path = tmp_path / "cached_reader.py"
    sibling_path.write_text(f"from numba import njit\n@njit(cache=True)\n{READ_FUNCTION}")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        function = importlib.import_module("cached_reader").read
        function(np.zeros((6, 2)), 0)
        del sys.modules["cached_reader"]
    assert list(Path(function.stats.cache_path).glob("cached_reader.read-*.nbc"))
    path = write_learner(header="import cached_reader", observe="cached_reader.read(memory.q, t)")
    assert "out of bounds in read" in get_error_cause(path, error_path=sibling_path)


@pytest.mark.parametrize(
    ("expected", "parts"),
    [
        ("count[0] += 1", {"observe": "memory.count += 1  # here"}),
        ("count[0] += 1", {"observe": "memory.count += 1  # here", "decorator": ""}),
        ("count[0] += 1", {"observe": "memory[2] += 1  # here"}),
        (
            "count[0] += 1",
            {"observe": "memory = memory._replace(count=t)  # here", "decorator": ""},
        ),
        ("NamedTuple of arrays", {"start": "return {'q': rewards}  # here"}),
        ("does not support type 'list'", {"start": "return rewards, [0.0]  # here"}),
        (
            "calls get_one: decorate it with @hot",
            {"header": "def get_one(): return 1", "act": "return get_one()  # here"},
        ),
        ("@cold", {"observe": "memory.gain[0] = np.zeros(2)[0]  # here"}),
        ("@cold", {"observe": "memory.gain[0] = (memory.q[s] + 1).sum()  # here"}),
        ("return an integer action", {"act": "a = 1  # here"}),
        ("return an integer action", {"act": "a = 1  # here", "decorator": ""}),
        ("return an integer action", {"act": "if s < 2:\n    return 1  # here"}),
        (
            "expected def plan(memory, t), got plan(memory)",
            {"footer": "def plan(memory): pass  # here"},
        ),
        ("sys.exit", {"header": "sys.exit(0)  # here"}),
        ("sys.exit", {"observe": "if t > 900: sys.exit(0)  # here", "decorator": ""}),
        ("read-only", {"header": "Q = np.zeros(6)", "observe": "Q[s] = r  # here"}),
    ],
)
def test_common_error_reports_line_and_fix(write_learner, expected, parts):
    assert expected in get_error_cause(write_learner(**parts))


@pytest.mark.parametrize(
    "parts",
    [
        {"observe": f"{LATE_CONDITION}memory.gain[0] = np.random.rand()  # here"},
        {
            "header": "from random import choice",
            "act": "return choice([0, 1])  # here",
            "decorator": "",
        },
        {"start": "return np.random.normal(size=3)  # here"},
        {"header": "RANDOM = np.random.default_rng(0)", "start": "return RANDOM.random(3)  # here"},
        {"header": "Q = np.random.default_rng().random(3)", "start": "return Q.copy()  # here"},
        {"start": "return np.random.default_rng()"},
        {"start": "import random as r\nreturn np.full(1, r.random())"},
        {"header": "n = 0", "observe": "global n\nn = t  # here", "decorator": ""},
        {
            "header": "class Counter:\n    n = 0",
            "observe": "Counter.n += 1  # here",
            "decorator": "",
        },
        {"header": "N = [0]", "observe": "N[0] += 1  # here", "decorator": ""},
        {
            "header": "Q = np.zeros(1)",
            "start": "Q[:] = 0  # here\nreturn Q",
            "observe": "memory += 1",
        },
    ],
)
def test_nondeterministic_learner_is_rejected_before_full_run(write_learner, parts):
    assert re.search(
        "argument draw|in the agent state", get_error_cause(write_learner(**parts), horizon=1e15)
    )


GREEDY_ACT = "return int(draw * 2) if draw < 0.5 else memory.q[s].argmax()"
SCALAR_UPDATES = [
    "memory.q[s, a] = r + 0.9 * memory.q[s_next].max() + float(t) ** -1",
    "memory.q[s, a] += s_next - s",
    "memory.q[s, a] = (K + np.uint64(s_next + s)) % np.uint64(5)",
]


def test_compiled_and_plain_scalar_updates_have_identical_regret(write_learner):
    """None needs reference counting, so they share one compiled learner."""
    lines = (f"if memory.count == {case}: {update}" for case, update in enumerate(SCALAR_UPDATES))
    parts = {"header": "K = np.uint64(2**63)", "act": GREEDY_ACT, "observe": "\n".join(lines)}
    compiled, plain = (
        [simulate_regret(path, case) for case in range(len(SCALAR_UPDATES))]
        for path in (write_learner(decorator, **parts) for decorator in ("@hot", ""))
    )
    assert compiled == plain


@pytest.mark.parametrize(
    "parts",
    [
        {"observe": "try:\n    memory.q[t % 9, a] += r + s\nexcept Exception:\n    pass"},
        {
            "start": "return AgentState(np.zeros(rewards.shape), random, case)",
            "observe": "memory.q[s] *= 0.5\nmemory.q.ravel()[2 * s + a] += memory.gain.random()",
        },
        {
            "header": "@cold\ndef allocate_row(r):\n    return np.zeros(2) + r\n"
            "@hot\ndef get_row(q, s):\n    return q[s]",
            "observe": "get_row(memory.q, s)[a] = allocate_row(r + s_next)[-1]",
        },
    ],
)
def test_compiled_and_plain_learners_have_identical_regret(write_learner, parts):
    assert simulate_regret(write_learner(act=GREEDY_ACT, **parts)) == simulate_regret(
        write_learner("", act=GREEDY_ACT, **parts)
    )


@pytest.mark.parametrize(
    "parts",
    [
        {"observe": "memory.gain[0] = np.int64(t) * 6364136223846793005"},
        {"start": "return np.empty(99), np.random.default_rng(random.integers(9))"},
        {
            "header": "import random",
            "start": "return [random.random() for _ in rewards]",
            "decorator": "",
        },
        {"header": "LOGS = {}", "observe": "LOGS.setdefault(t, math.log(t))", "decorator": ""},
        {
            "header": "Q = np.random.default_rng(0).random(3)",
            "start": "return Q.copy()",
            "decorator": "",
        },
        {"observe": "return t == 999", "footer": "def plan(memory, t): pass", "decorator": ""},
    ],
)
def test_checks_accept_valid_learner_without_warning(write_learner, parts):
    assert measure_regret(write_learner(**parts)) == measure_regret(write_learner(decorator=""))


def test_determinism_check_runs_once_per_mdp_size(write_learner, capsys):
    path = str(write_learner("", start="print('started')"))
    for mdp, start_count in [("river_swim", 3 + 2), ("jump_river_swim", 2), ("gap", 3 + 2)]:
        build_simulation(mdp, path).compute_regrets([0, 1], [10])
        assert capsys.readouterr().out.count("started") == start_count


@pytest.mark.parametrize(
    ("expected", "parts"),
    [
        ("memory.gain holds NaN", {"observe": "memory.gain[0] = 0 / np.float64(t - 1000)"}),
        ("memory['x'] holds NaN", {"start": "return {'x': math.nan}", "decorator": ""}),
        ("plan was never called", {"footer": "@cold\ndef plan(memory, t): pass"}),
    ],
)
def test_nan_state_or_uncalled_plan_warns_only_after_full_horizon(write_learner, expected, parts):
    simulation = build_simulation("river_swim", str(write_learner(**parts)), horizon=1000)
    simulation.compute_regrets([0], [1])
    assert not simulation.get_warnings()
    simulation.compute_regrets([0], [1000])
    [warning] = simulation.get_warnings()
    assert warning.startswith(expected)


def test_numba_boundscheck_variable_disables_disk_cache(tmp_path):
    (tmp_path / "reader.py").write_text(
        f"from avgrl.caching import compile_cached\n@compile_cached()\n{READ_FUNCTION}"
    )
    script = "import reader, numpy; reader.read(numpy.zeros((6, 2))[:1], 1)"

    def is_bounds_checked(**variables):
        command = [sys.executable, "-c", script]
        process = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True
        )
        return b"IndexError" in process.stderr

    enabled = {"NUMBA_BOUNDSCHECK": "1"}
    assert [is_bounds_checked(**enabled), is_bounds_checked(), is_bounds_checked(**enabled)] == [
        True,
        False,
        True,
    ]
