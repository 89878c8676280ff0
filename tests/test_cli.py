"""Output, errors, signal handling and start-up of the command line."""

import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import stub_rendering

from avgrl.cli import execute_command
from avgrl.errors import InputError
from avgrl.parallel import map_in_threads

AVGRL = Path(sys.executable).with_name("avgrl")


def test_analyze_prints_constants_as_json_or_table(capsys):
    execute_command(["analyze", "jump_river_swim", "--json"])
    output = json.loads(capsys.readouterr().out)
    assert (output["class"], output["policy"]) == ("ergodic", [0, 0, 1, 1, 1, 1])
    assert output["rho"]["lower"] == pytest.approx(147.381, abs=1e-3)
    execute_command(["analyze", "jump_river_swim"])
    assert "0.2096026667" in capsys.readouterr().out


def test_run_prints_json_to_stdout_and_warnings_to_stderr():
    command = "run river_swim --learner mdp_oomd --set eta=0.02 --horizon 5e3 --seeds 3 --json"
    process = subprocess.run([AVGRL, *command.split()], capture_output=True, text=True, check=True)
    output = json.loads(process.stdout)
    assert (output["parameters"]["eta"], output["steps"][-1]) == (0.02, 5000)
    assert [len(row) for row in output["expected_regret"]] == [len(output["steps"])] * 3
    assert "not ergodic, so the theorem of MDP-OOMD does not cover it" in process.stderr


def test_help_imports_no_numerical_library():
    argv = [sys.executable, "-X", "importtime", AVGRL, "--help"]
    process = subprocess.run(argv, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "avgrl.cli.parser" in modules
    assert not modules & {"numpy", "numba", "pydantic", "matplotlib"}


def test_compare_creates_new_directory_by_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stub_rendering(monkeypatch)
    for _ in range(2):
        execute_command(
            ["compare", "random_mdp", "--only", "--learner=optimistic_q", "--horizon=1e3"]
        )
    assert len(list(tmp_path.glob("*/regret.png"))) == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("analyze river_swam", "unknown MDP 'river_swam'; choose from"),
        ("analyze nowhere.json", "nowhere.json: No such file"),
        ("analyze gap:delta=2", "gap:delta=2: delta: should be less than or equal to 1"),
        ("run gap --learner q", "unknown learner 'q'"),
        ("run gap --learner nowhere.py", "nowhere.py: No such file"),
        ("run gap --learner politex --preset proof", "politex: unknown preset 'proof'"),
        ("run gap --learner optimistic_q --set c=1", "unknown parameter 'c'"),
        ("run gap --learner optimistic_q --set C=-1", "C: should be greater than or equal to 0"),
        ("run gap --learner optimistic_q --set C=nan", "C: should be"),
        (
            "run gap --learner optimistic_q --preset talk --set H=5",
            "apply only with schedule=fixed",
        ),
        ("run gap --learner optimistic_q --set C", "--set: expected KEY=VALUE"),
        ("run gap --learner mdp_oomd --set N=9 --set B=9", "B = 9 must exceed N = 9"),
        ("run gap --learner mdp_oomd --horizon 1.5", "^horizon: should be a valid integer"),
        ("run gap --learner mdp_oomd --seeds 0", "^seeds: should be greater"),
        ("run river_swim:states=5000 --learner tsde", "over the limit"),
        ("run gap", "required: --learner"),
    ],
)
def test_invalid_input_error_names_location_and_cause(command, message):
    with pytest.raises(InputError, match=message) as error_info:
        execute_command(command.split())
    assert "\n" not in str(error_info.value)


def test_invalid_file_exits_with_status_1_and_one_line_error(tmp_path):
    (tmp_path / "bad.json").write_text(
        '{"transitions": [[[0.5, 0.3]], [[1, 0]]], "rewards": [[0], [1]]}'
    )
    process = subprocess.run(
        [AVGRL, "analyze", tmp_path / "bad.json"], capture_output=True, text=True
    )
    [line] = process.stderr.splitlines()
    assert process.returncode == 1
    assert "state 0, action 0: the probabilities sum to 0.8" in line


def test_sigint_terminates_long_run_without_traceback():
    argv = [AVGRL, "run", "river_swim", "--learner", "mdp_oomd", "--horizon", "1e13"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as process:
        process.stderr.readline()  # the warning is logged just before the run
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGINT


def test_progress_log_does_not_extrapolate_from_a_negligible_fraction(monkeypatch, capsys):
    monkeypatch.setattr("avgrl.parallel._SECONDS_TO_FIRST_LINE", 0.01)

    def report_one_step(item, report_progress):
        time.sleep(0.12)  # longer than tqdm's `mininterval`
        report_progress(1)

    map_in_threads(report_one_step, [0], 10**24, "run", print)
    assert re.match(r"run: 0% after [\d:]+, \? left\n", capsys.readouterr().err)


def test_progress_log_prints_remaining_time_in_complete_lines(monkeypatch, capsys):
    monkeypatch.setattr("avgrl.parallel._SECONDS_TO_FIRST_LINE", 0)
    execute_command(["run", "gap", "--learner=uniform:label=coin", "--horizon=10"])
    assert re.match(r"coin: \d+% after [\d:]+, \S+ left\n", capsys.readouterr().err)
