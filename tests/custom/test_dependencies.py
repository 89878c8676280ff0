"""Tests that a change to a dependency invalidates a loaded learner and its saved results."""

import importlib
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import avgrl
from avgrl.api.run import SeedRunner
from avgrl.cli import execute_command
from avgrl.learners import custom
from avgrl.learners.custom import auditing, resources

HORIZON = 20
BANDIT = avgrl.MDP([[[1], [1]]], [[1, 0]])
"""Action 0 has regret 0, and action 1 has regret 1 per step."""
LEARNER_TEMPLATE = """
from pathlib import Path
import numpy as np
{header}
def start(): return [int({start})]
def act(memory, s, draw): return {act}
def observe(memory, t, s, a, r, s_next): pass
"""
MODULE_TEMPLATE = "ACTION = {}"


@pytest.fixture(autouse=True)
def isolate_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(custom, "_added_directories", set())
    monkeypatch.setattr("avgrl.plotting.figures.render_figure", lambda *arguments: {})
    yield
    for name in ("helper", "lib", "lib.choice"):
        sys.modules.pop(name, None)


@pytest.fixture
def run_titles(monkeypatch):
    titles, run = [], SeedRunner.run_all_seeds

    def record_run(runner, title, *arguments):
        titles.append(title)
        return run(runner, title, *arguments)

    monkeypatch.setattr(SeedRunner, "run_all_seeds", record_run)
    return titles


def write_file(name, text):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def write_learner(name="code/learner.py", header="", start="0", act="memory[0]"):
    write_file(name, LEARNER_TEMPLATE.format(header=header, start=start, act=act))
    return name


def measure_action(learner="code/learner.py"):
    return avgrl.run(BANDIT, learner, horizon=HORIZON, seeds=1).regret[0, -1] / HORIZON


def compare_actions(*learners, **options):
    defaults = {"horizon": HORIZON, "seeds": 2, "output": "study", "reuse": "study"}
    learners = learners or ["code/learner.py"]
    comparison = avgrl.compare(BANDIT, learners, built_in=False, **defaults | options)
    return [result.regret[0, -1] / HORIZON for result in comparison.results.values()]


def import_helper():
    sys.path.insert(0, str(Path("code").resolve()))
    return importlib.import_module("helper")


READ_TEXT = "Path('action' + SUFFIX).read_text()"
SET_SUFFIX = "SUFFIX = '.txt'\n"
"""With this prefix, no literal in the source names the file."""
CASES = {
    "sibling": (
        "code/helper.py",
        MODULE_TEMPLATE,
        {"header": "import helper", "start": "helper.ACTION"},
    ),
    "subdirectory": (
        "code/lib/choice.py",
        MODULE_TEMPLATE,
        {"header": "from lib import choice", "start": "choice.ACTION"},
    ),
    "other directory": (
        "shared/helper.py",
        MODULE_TEMPLATE,
        {"header": "import sys; sys.path.append('shared'); import helper", "act": "helper.ACTION"},
    ),
    "lazy import": (
        "code/lib/choice.py",
        MODULE_TEMPLATE,
        {"header": "lazy from lib.choice import ACTION", "act": "ACTION"},
    ),
    "import_module": (
        "code/lib/choice.py",
        MODULE_TEMPLATE,
        {"header": "import importlib", "start": "importlib.import_module('.choice', 'lib').ACTION"},
    ),
    "run_path": (
        "settings.py",
        MODULE_TEMPLATE,
        {"header": "import runpy", "start": "runpy.run_path('%s.py' % 'settings')['ACTION']"},
    ),
    "read at import": (
        "action.txt",
        "{}",
        {"header": f"{SET_SUFFIX}A = {READ_TEXT}", "start": "A"},
    ),
    "read in start": ("action.txt", "{}", {"header": SET_SUFFIX, "start": READ_TEXT}),
    "cached read in act": (
        "action.txt",
        "{}",
        {
            "header": f"{SET_SUFFIX}from functools import cache\n"
            f"read = cache(lambda: int({READ_TEXT}))",
            "act": "read()",
        },
    ),
    "loadtxt": (
        "action.txt",
        "{}",
        {"header": f"{SET_SUFFIX}A = np.loadtxt('action' + SUFFIX)", "start": "A"},
    ),
    "pandas": (
        "action.txt",
        "a\n{}",
        {
            "header": f"{SET_SUFFIX}import pandas as pd",
            "start": "pd.read_csv('action' + SUFFIX).a[0]",
        },
    ),
    "thread": (
        "action.txt",
        "{}",
        {
            "header": f"{SET_SUFFIX}from concurrent.futures import ThreadPoolExecutor as Pool",
            "start": "Pool(1).submit(np.loadtxt, 'action' + SUFFIX).result()",
        },
    ),
    "chdir": (
        "data/action.txt",
        "{}",
        {
            "header": f"{SET_SUFFIX}from contextlib import chdir\n"
            f"with chdir('data'): A = {READ_TEXT}",
            "start": "A",
        },
    ),
    "file size": ("action.txt", "{}", {"start": "Path('action.txt').stat().st_size > 1"}),
}


@pytest.mark.parametrize(("path", "template", "parts"), CASES.values(), ids=CASES)
def test_edit_invalidates_loaded_learner_and_saved_result(path, template, parts, run_titles):
    write_file(path, template.format(0))
    write_learner(**parts)
    assert compare_actions() == compare_actions() == [0]
    assert len(run_titles) == 1
    write_file(path, template.format("1 " if "st_size" in str(parts) else 1))
    assert compare_actions() == compare_actions() == [1]
    assert len(run_titles) == 2


@pytest.mark.parametrize("name", auditing._ENTRY_POINT_NAMES)
def test_module_of_each_entry_point_ends_stack_search(name):
    assert auditing._is_entry_module(vars(sys.modules[getattr(avgrl, name).__module__]))


@pytest.mark.parametrize("prefix", auditing._INFRASTRUCTURE_MODULES)
def test_infrastructure_module_is_importable(prefix):
    importlib.import_module(prefix.removesuffix("."))


def test_edit_that_preserves_size_and_modification_time_is_detected(monkeypatch):
    monkeypatch.setattr(resources, "_TIMESTAMP_RESOLUTION_SECONDS", 0)
    np.save("action.npy", 0)
    write_learner(header="A = np.load('action.npy')", start="A")
    assert measure_action() == 0
    status = Path("action.npy").stat()
    np.save("action.npy", 1)
    os.utime("action.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert measure_action() == 1


@pytest.mark.parametrize(
    "parts",
    [
        {"header": "import os", "start": "os.access(path='flags/on.txt', mode=os.F_OK)"},
        {"header": SET_SUFFIX, "start": "Path('flags', 'on' + SUFFIX).exists()"},
        {"header": "A = len(list(Path('flags').glob('o*')))", "start": "A"},
    ],
    ids=["literal path", "computed path", "glob"],
)
def test_created_or_deleted_file_invalidates_result(parts):
    Path("flags").mkdir()
    write_learner(**parts)
    assert compare_actions() == [0]
    write_file("flags/on.txt", "")
    assert compare_actions() == [1]
    Path("flags/on.txt").unlink()
    assert compare_actions() == [0]


@pytest.mark.parametrize("is_preimported", [False, True])
def test_deleted_module_raises_input_error(is_preimported):
    write_file("code/helper.py", MODULE_TEMPLATE.format(0))
    if is_preimported:
        import_helper()
    write_learner(header="import helper", start="helper.ACTION")
    assert compare_actions() == [0]
    Path("code/helper.py").unlink()
    with pytest.raises(avgrl.InputError, match="No module named 'helper'"):
        compare_actions()


def test_environment_variable_invalidates_result(monkeypatch):
    write_learner(header="import os", start="os.environ.get('LEARNER_ACTION', 0)")
    assert compare_actions() == [0]
    monkeypatch.setenv("LEARNER_ACTION", "1")
    assert compare_actions() == [1]


@pytest.mark.parametrize(
    ("helper_text", "path", "template"),
    [
        ("from lib.choice import ACTION", "code/lib/choice.py", MODULE_TEMPLATE),
        (
            f"from pathlib import Path\n{SET_SUFFIX}ACTION = int({READ_TEXT})",
            "action.txt",
            "{}",
        ),
    ],
    ids=["imports", "reads"],
)
def test_preimported_module_follows_edits_before_and_after_first_load(helper_text, path, template):
    write_file("code/helper.py", helper_text)
    write_file(path, template.format(0))
    helper = import_helper()
    write_learner(header="import helper", start="helper.ACTION")
    for action in (1, 0, 1):
        write_file(path, template.format(action))
        assert compare_actions() == [action]
    assert importlib.reload(helper) is helper


def test_assignment_to_unedited_preimported_module_persists_and_invalidates_result():
    write_file("code/helper.py", MODULE_TEMPLATE.format(0))
    os.utime("code/helper.py", (0, 0))
    helper = import_helper()
    write_learner(header="import helper", start="helper.ACTION")
    for action in (1, 0):
        helper.ACTION = action
        assert compare_actions() == [action]


def test_learners_that_share_a_module_depend_on_it_but_not_on_each_other(run_titles):
    write_file("action.txt", "0")
    write_file("code/helper.py", f"from pathlib import Path\n{SET_SUFFIX}ACTION = {READ_TEXT}")
    parts = {"header": "import helper", "start": "helper.ACTION"}
    learners = [write_learner(f"code/{name}.py", **parts) for name in ("first", "second")]
    assert compare_actions(*learners) == [0, 0]
    write_file("action.txt", "1")
    assert compare_actions(*learners) == [1, 1]
    run_titles.clear()
    write_learner(learners[0])
    assert compare_actions(*learners) == [0, 1]
    assert run_titles == ["[1/1] code/first.py"]


@pytest.mark.parametrize("keyword", ["", "lazy "])
def test_learners_import_their_own_packages_of_the_same_name(keyword):
    learners = []
    for action in (0, 1):
        write_file(f"{action}/lib/choice.py", MODULE_TEMPLATE.format(action))
        header = f"{keyword}from lib.choice import ACTION"
        learners.append(write_learner(f"{action}/learner.py", header=header, act="ACTION"))
    assert compare_actions(*learners) == [0, 1]


def test_copied_project_depends_on_its_own_files(monkeypatch):
    write_file("original/code/helper.py", MODULE_TEMPLATE.format(0))
    write_learner("original/code/learner.py", header="import helper", start="helper.ACTION")
    monkeypatch.chdir("original")
    assert compare_actions() == [0]
    monkeypatch.chdir(shutil.copytree(".", "../copy"))
    write_file("code/helper.py", MODULE_TEMPLATE.format(1))
    assert compare_actions() == [1]


def test_files_that_the_learner_writes_do_not_invalidate_result(run_titles):
    header = """
import tempfile
def write_files():
    with open('log.txt', 'a') as log, tempfile.TemporaryDirectory() as directory:
        log.write('started')
        Path('snapshots', Path(directory).name).mkdir(parents=True)
        np.save(path := Path(directory, 'scratch.npy'), 1)
        return np.load(path)
"""
    write_learner(header=header, start="write_files()")
    assert compare_actions() == compare_actions() == [1]
    assert len(run_titles) == 1


def test_result_is_not_reused_if_a_file_was_edited_during_its_run(monkeypatch):
    write_file("code/helper.py", MODULE_TEMPLATE.format(0))
    write_learner(header="import helper\nget_action = lambda: helper.ACTION", act="get_action()")
    run = SeedRunner.run_all_seeds

    def edit_and_run(runner, *arguments):
        write_file("code/helper.py", MODULE_TEMPLATE.format(1))
        return run(runner, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(SeedRunner, "run_all_seeds", edit_and_run)
        assert compare_actions() == [0]
    index = json.loads(Path("study/.avgrl-reuse.json").read_bytes())
    assert not any(resources.are_current(group["dependencies"]) for group in index)
    assert compare_actions() == [1]


def test_tuning_is_repeated_after_a_data_file_is_edited():
    text = LEARNER_TEMPLATE.format(header="RANGES = {'x': (0.0, 1.0)}", start="0", act="memory[0]")
    start = "def start(x=0.5): return [int(abs(x - np.loadtxt('best.txt')) > 0.2)]"
    write_file("code/learner.py", text + start)
    for best in (0.1, 0.9):
        write_file("best.txt", str(best))
        assert compare_actions(tune=True, candidates=8, tuning_seeds=1) == [0]
        tuning = json.loads(Path("study/tuning.json").read_bytes())["code/learner.py"]
        assert tuning["values"]["x"] == pytest.approx(best, abs=0.2)


def test_edit_to_second_file_of_mdp_invalidates_result():
    write_file("transitions.csv", "state,action,next_state,probability\n0,0,0,1\n0,1,0,1\n")
    learner, options = write_learner(start="1"), {"output": "study", "reuse": "study"}
    for gap in (1, 3):
        write_file("rewards.csv", f"state,action,reward\n0,0,{gap}\n0,1,0\n")
        mdp = "transitions.csv:rewards=rewards.csv"
        comparison = avgrl.compare(mdp, learner, built_in=False, horizon=HORIZON, **options)
        assert comparison.results[learner].regret[0, -1] == gap * HORIZON


@pytest.mark.parametrize("distribution_name", ["numba", "python-dateutil", "optional_library"])
def test_library_upgrade_invalidates_result(distribution_name, run_titles, monkeypatch, request):
    """The learner imports pandas, which requires python-dateutil."""

    def clear_version_caches():
        resources.compute_software_digest.cache_clear()
        resources._hash_library.cache_clear()
        if distribution_name == "optional_library":  # only a new distribution adds a package name
            resources._get_distribution_names.cache_clear()

    write_learner(header="import pandas\ntry: import optional_library\nexcept ImportError: pass")
    compare_actions()
    directory_name = f"site/{distribution_name.replace('-', '_')}-99.dist-info"
    write_file(f"{directory_name}/METADATA", f"Name: {distribution_name}\nVersion: 99\n")
    write_file(f"{directory_name}/top_level.txt", distribution_name)
    monkeypatch.syspath_prepend("site")
    clear_version_caches()
    request.addfinalizer(clear_version_caches)
    compare_actions()
    assert len(run_titles) == 2


@pytest.mark.parametrize(
    ("directory", "cause"),
    [("stduy", "does not exist"), ("comparison-1", "does not exist"), (".", "holds no comparison")],
)
def test_reuse_rejects_directory_without_comparison(directory, cause):
    with pytest.raises(avgrl.InputError, match=f"^reuse: {directory} {cause}"):
        execute_command(["compare", "gap", "--horizon=1e15", f"--reuse={directory}"])
    with pytest.raises(avgrl.InputError, match=f"^reuse: {directory} {cause}"):
        avgrl.compare("gap", horizon=1e15, output="study", reuse=directory)
    assert not list(Path().iterdir())
