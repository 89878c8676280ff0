"""Runs one workflow job: python -m avgrl.replication.jobs STEP SPEC_FILE OUTPUT LOG [INPUT ...].

A step is a function `step(spec, inputs, output)` of one of the `*_steps` modules. `spec` is the
parsed JSON of SPEC_FILE, `inputs` is a list of paths, and `output` is the path to write.
"""

import gc
import json
import os
import sys
from importlib import import_module
from pathlib import Path

from avgrl import storage
from avgrl.digests import compute_digest
from avgrl.errors import exit_on_user_error

_STEPS_BY_MODULE = {
    "measurement_steps": (
        "generate_instances",
        "solve_instances",
        "tabulate_constants",
        "simulate_tasks",
        "summarize_study",
        "measure_worst_case",
        "run_diagnostic",
    ),
    "report_steps": ("evaluate_claims", "render_report", "publish_report", "rebuild_report"),
    "precomputed_steps": ("save_pilot", "evolve_pool", "copy_results"),
    "tuning_steps": (
        "tune_target",
        "save_tuned_constants",
        "fit_default_envelope",
        "save_defaults",
    ),
}
STEP_MODULES = {step: module for module, steps in _STEPS_BY_MODULE.items() for step in steps}
"""The module of this package that defines each step."""

_SPEC_DIGEST_LENGTH = 16


def store_spec(spec: object) -> str:
    """Write `spec` as JSON to a file named after its digest, and return the path.

    As an argument, it would exceed the 8,191 characters of a Windows command line. The digest
    makes Snakemake rerun the job when the spec changes.
    """
    text = json.dumps(spec)
    path = Path("results/specs", f"{compute_digest(text)[:_SPEC_DIGEST_LENGTH]}.json")
    if not path.exists():
        storage.write_atomically(path, text)
    return path.as_posix()


def get_cpu_seconds() -> float:
    """Return the user plus system time of this process and of its terminated child processes.

    Windows reports none for child processes.
    """
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def get_peak_mib() -> float | None:
    """Return the largest resident set size of this process or of a terminated child process.

    Returns None on Windows, which has no module `resource`.
    """
    try:
        import resource
    except ImportError:
        return None
    processes = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return max(resource.getrusage(who).ru_maxrss for who in processes) * bytes_per_unit / 2**20


def run_job(step: str, spec_file: str, output: str, log: str, *inputs: str) -> None:
    """Call `step` with the spec in `spec_file`, and write its resource usage to `log` as JSON."""
    run_step = getattr(import_module(f"{__package__}.{STEP_MODULES[step]}"), step)
    run_step(storage.read_json(Path(spec_file)), [Path(name) for name in inputs], Path(output))
    record = {
        "step": step,
        "seconds": get_cpu_seconds(),
        "peak_mib": get_peak_mib(),
        "inputs": inputs,
        "output": output,
    }
    storage.write_atomically(Path(log), json.dumps(record))


if __name__ == "__main__":
    gc.set_threshold(200_000)  # collecting during the imports takes a third of a short job
    with exit_on_user_error():
        run_job(*sys.argv[1:])
    gc.freeze()  # skips the final collection of Numba's objects, which takes 0.2 s
