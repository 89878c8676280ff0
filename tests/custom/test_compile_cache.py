"""Tests the disk cache of a custom learner's machine code, and its invalidation."""

import os
import subprocess
import sys
from enum import Enum
from typing import NamedTuple

import numpy as np
import pytest
from helpers import build_simulation
from numba import njit, vectorize
from numba.core import event
from numba.experimental import jitclass

import avgrl
from avgrl.learners import custom
from avgrl.learners.custom import compile_cache
from avgrl.learners.custom.fingerprint import Fingerprint

LEARNER_SOURCE = """
import os
from typing import NamedTuple
import numpy as np
import sibling
from avgrl import cold, hot
FLIP = int(os.environ.get("FLIP", 0))
class AgentState(NamedTuple):
    choice: np.ndarray
@cold
def create_state():
    return AgentState(np.zeros(1, np.int64))
def start(rewards):
    return create_state()
@hot
def act(memory, s, draw):
    return memory.choice[0]
@hot
def observe(memory, t, s, a, r, s_next):
    return t == 1
@cold
def plan(memory, t):
    memory.choice[0] = sibling.get_choice() ^ FLIP
"""
SIBLING_SOURCE = """
from avgrl import cold
CHOICE = 0
@cold
def get_choice():
    return CHOICE
"""


@pytest.fixture
def learner_path(tmp_path, monkeypatch):
    (cache := tmp_path / "cache").mkdir()
    monkeypatch.setattr(compile_cache, "_get_cache_directory", lambda: cache)
    (tmp_path / "sibling.py").write_text(SIBLING_SOURCE)
    (tmp_path / "learner.py").write_text(LEARNER_SOURCE)
    return tmp_path / "learner.py"


def reload_and_run(learner_path):
    """Reload the learner; return its most frequent action, and whether its loop was compiled."""
    custom._load_module.cache_clear()
    with event.install_recorder("numba:compile") as recorder:
        run = build_simulation("river_swim", str(learner_path)).create_trajectory(0)
        run.advance_to(10)
    names = [entry.data["dispatcher"].py_func.__name__ for _, entry in recorder.buffer]
    return run.visits.sum(axis=0).argmax(), "advance_runs" in names


def test_cache_is_invalidated_only_by_import_environment_or_version_change(
    learner_path, monkeypatch
):
    assert [reload_and_run(learner_path), reload_and_run(learner_path)] == [(0, True), (0, False)]
    learner_path.with_name("sibling.py").write_text(SIBLING_SOURCE.replace("= 0", "= 1"))
    assert reload_and_run(learner_path) == (1, True)
    monkeypatch.setenv("FLIP", "1")
    assert [reload_and_run(learner_path), reload_and_run(learner_path)] == [(0, True), (0, False)]
    monkeypatch.setattr(compile_cache, "_get_version_key", lambda: "another version")
    assert reload_and_run(learner_path) == (0, True)


def test_corrupt_entries_are_recompiled_and_evicted_above_size_limit(learner_path, monkeypatch):
    reload_and_run(learner_path)
    paths = list(compile_cache._get_cache_directory().glob("*.nbc"))
    for path in paths:
        path.write_bytes(path.read_bytes()[:100])
    monkeypatch.setattr(compile_cache, "MAX_CACHE_BYTES", 10_000)
    assert reload_and_run(learner_path) == (0, True)
    assert sum(path.stat().st_size for path in paths if path.exists()) <= 10_000


def test_cached_code_retains_bounds_checks(learner_path):
    learner_path.write_text(
        LEARNER_SOURCE.replace("return memory.choice[0]", "return memory.choice[1]")
    )
    for _ in range(2):
        custom._load_module.cache_clear()
        with pytest.raises(avgrl.InputError, match=r"learner.py, line 17: .* out of bounds in act"):
            build_simulation("river_swim", str(learner_path)).compute_regrets([0], [10])


def test_symbols_cached_by_different_processes_do_not_collide(tmp_path):
    """Both helpers have the same name, and each is the first function its process compiles."""
    script = """if True:
        import sys
        from avgrl import learners
        for path in sys.argv[1:]:
            learner = learners.load_learner(path)
            plan, memory = learner.functions[3], learner.definition.create_state()
            plan(memory, 1)
            print(memory.choice[0], len(plan.stats.cache_hits), end=" ")
    """
    # LLVM cannot inline a recursive function, so the caller refers to its symbol.
    recursion = "(n):\n    return CHOICE if n < 2 else get_choice(n - 1) | get_choice(n - 2)"
    recursive_source = SIBLING_SOURCE.replace("():\n    return CHOICE", recursion)
    for choice in "01":
        (directory := tmp_path / choice).mkdir()
        (directory / "learner.py").write_text(LEARNER_SOURCE.replace("choice()", "choice(9 * t)"))
        (directory / "sibling.py").write_text(recursive_source.replace("= 0", f"= {choice}"))

    def run_script(*paths):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-c", script, *paths]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert [run_script("0/learner.py"), run_script("1/learner.py")] == ["0 0 ", "1 0 "]
    assert run_script("0/learner.py", "1/learner.py") == "0 1 1 1 "
    assert {path.name for path in (tmp_path / "0").iterdir()} == {"sibling.py", "learner.py"}


def fingerprint_closure(value):
    return Fingerprint(njit(lambda: value))


def create_jitclass(constructor):
    class Box:  # Numba requires __firstlineno__, which only a class statement sets
        __init__ = constructor

    return jitclass(Box)


def test_fingerprint_is_deterministic_and_distinguishes_values_that_compile_differently():
    def create_values():
        table = np.arange(4.0).reshape(2, 2)
        tables = table, table + 1, table.ravel(), table.view(np.int64), np.asfortranarray(table)
        pairs = [NamedTuple("Pair", [(a, int), (b, int)])(1, 2) for a, b in ("xy", "yx")]
        members = [Enum("Kind", {"first": n}).first for n in (1, 2)]
        helpers = njit(lambda x=1: x), njit(lambda x=2: x), njit(fastmath=True)(lambda x=1: x)
        classes = [create_jitclass(helper.py_func) for helper in helpers[:2]]
        numbers = 1, 1.0, True, np.float32(1), 0.0, -0.0, "1", None, (1, 2), ((1,), 2), ((1, 2),)
        library = np.exp, np.log, np.sum, np.zeros, np.int32, np.dtype(int), min, max, np
        return [*tables, *pairs, *members, *helpers, (helpers[0],), *classes, *numbers, *library]

    first, second = ([fingerprint_closure(value) for value in create_values()] for _ in range(2))
    assert all(fingerprint.is_complete for fingerprint in first)
    digests = [fingerprint.digest for fingerprint in first]
    assert len(set(digests)) == len(digests)
    assert digests == [fingerprint.digest for fingerprint in second]


@pytest.mark.parametrize("value", [object(), pytest, vectorize(lambda x: x)])
def test_fingerprint_of_opaque_value_is_incomplete(value):
    assert not fingerprint_closure(value).is_complete
