"""CPU limits, file locks, and portability to non-POSIX platforms."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from avgrl import storage
from avgrl.replication import jobs

ROOT = Path(__file__).parents[1]
THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "NUMBA_NUM_THREADS")


@pytest.mark.parametrize(
    ("setup_code", "expected_count"),
    [
        ("pass", 128),
        ("os.sched_getaffinity = lambda pid: {0}", 1),
        ("os.environ['OMP_NUM_THREADS'] = '8'", 8),
        ("os.environ['SLURM_CPUS_PER_TASK'] = '4'", 4),
    ],
)
def test_worker_count_respects_affinity_and_thread_limits(setup_code, expected_count):
    mock_cpus = (
        "import os; os.cpu_count = lambda: 128; os.sched_getaffinity = lambda pid: range(128)"
    )
    code = (
        f"{mock_cpus}; {setup_code}; from avgrl.parallel import WORKER_COUNT; print(WORKER_COUNT)"
    )
    environment = {
        key: value for key, value in os.environ.items() if key not in THREAD_LIMIT_VARIABLES
    }
    assert (
        int(subprocess.check_output([sys.executable, "-c", code], env=environment))
        == expected_count
    )


def test_nonblocking_acquire_raises_timeout_error_when_lock_is_held(tmp_path):
    with storage.acquire_file_lock(tmp_path / "lock"), pytest.raises(TimeoutError):
        storage.acquire_file_lock(tmp_path / "lock", blocking=False)


@pytest.mark.parametrize("error_number", [37, 38, 524])
def test_acquire_file_lock_is_no_op_when_file_system_lacks_locks(
    tmp_path, monkeypatch, error_number
):
    raised_errors = []

    def fail_flock(*arguments):
        raised_errors.append(error_number)
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", fail_flock)
    with (
        storage.acquire_file_lock(tmp_path / "lock"),
        storage.acquire_file_lock(tmp_path / "lock", False),
    ):
        assert raised_errors


def run_without_posix(*arguments):
    """Run Python with `arguments`, cp1252 streams, ASCII files and no POSIX-only modules."""
    environment = os.environ | {
        "PYTHONPATH": str(ROOT / "tests/data/without_posix"),
        "PYTHONIOENCODING": "cp1252",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "LC_ALL": "C",
    }
    return subprocess.check_output([sys.executable, *arguments], env=environment).decode()


def test_command_prints_greek_letters_without_posix():
    code = "from avgrl.cli import main; main()"
    assert "ρ" in run_without_posix("-c", code, "analyze", "jump_river_swim")


def test_workflow_step_runs_without_posix(tmp_path):
    spec, output, log = (tmp_path / name for name in ("spec.json", "output", "log.json"))
    spec.write_text('["river_swim"]')
    run_without_posix("-m", "avgrl.replication.jobs", "generate_instances", spec, output, log)
    assert len(list(output.glob("*.npz"))) == 1
    assert storage.read_json(log)["peak_mib"] is None


@pytest.mark.parametrize(("platform", "maxrss"), [("linux", 3 * 2**10), ("darwin", 3 * 2**20)])
def test_peak_memory_is_in_mib_on_each_platform(monkeypatch, platform, maxrss):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(resource, "getrusage", lambda who: SimpleNamespace(ru_maxrss=maxrss))
    monkeypatch.setattr(jobs, "sys", SimpleNamespace(platform=platform))
    assert jobs.get_peak_mib() == 3


def test_checkout_with_autocrlf_keeps_lf(tmp_path):
    names = ".gitattributes", "with-env", "requirements.lock"
    for name in names:
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    for arguments in (["init"], ["add", *names], ["checkout-index", "--all", "--prefix=copy/"]):
        subprocess.run(["git", "-c", "core.autocrlf=true", *arguments], cwd=tmp_path, check=True)
    assert not any(b"\r" in (tmp_path / "copy" / name).read_bytes() for name in names)
