"""The processor time of each command through each interface, on a small and a large input.

python benchmarks/interfaces.py [TITLE ...]
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tabulate import tabulate

import avgrl
from avgrl import defaults

ROOT, AVGRL = Path(__file__).parents[1], Path(sys.executable).with_name("avgrl")
SMALL = "dense_random:states=8,actions=3,seed=41"
MEDIUM = "sparse_random:states=150,actions=3,seed=41"
LARGE = "sparse_random:states=30000,actions=5,seed=41"
# A process inherits its parent's peak memory, so a small process starts the command.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
units_per_mib = 2**20 if sys.platform == "darwin" else 2**10
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / units_per_mib)
"""


class Case(NamedTuple):
    """A command on `mdp`. `options` has the names of the command line, with _ for -."""

    title: str
    command: str
    mdp: str | None = None
    options: frozendict[str, Any] = frozendict()


def create_cases() -> list[Case]:
    """Return the cases in the order of the table."""
    q = frozendict(learner="optimistic_q", horizon=10**6, seeds=4)
    aggregated = q | {"learner": "mdp_oomd", "method": "aggregated", "horizon": 10**24}
    sweep = q | {"only": True, "sweep": "C=0.1,0.3,1,3"}
    envelope = frozendict(learner="optimistic_q", only=True)
    return [
        Case("--help", "--help"),
        Case("list", "list"),
        *(
            Case(title, title.split()[0], mdp, options)
            for title, large_mdp, options in [
                ("analyze", LARGE, frozendict()),
                ("run", LARGE, q),
                ("run --trace", MEDIUM, q | {"trace": True}),
                ("run --method aggregated", "dense_random:states=30,actions=3,seed=41", aggregated),
                ("tune", LARGE, q),
                ("compare", MEDIUM, frozendict(horizon=10**6, seeds=4)),
                ("compare --sweep", LARGE, sweep),
            ]
            for mdp in (SMALL, large_mdp)
        ),
        *(Case("envelope", "envelope", None, envelope | {"horizon": T}) for T in (10**5, 10**7)),
    ]


def get_processor_time() -> float:
    """Return the processor-seconds of this process and its terminated children."""
    return sum(os.times()[:4])


def time_process(argv: list[Any], directory: Path) -> tuple[float, float]:
    """Return the processor-seconds and the peak MiB of the command `argv` in `directory`."""
    argv = [sys.executable, "-c", _MEASURE, *argv]
    process = subprocess.run(argv, cwd=directory, capture_output=True, text=True, check=False)
    if process.returncode:
        raise RuntimeError(process.stderr)
    seconds, peak_mib = map(float, process.stdout.split())
    return seconds, peak_mib


def time_python(case: Case, directory: Path) -> float | None:
    """Time `case` in this process, with the output that the command line would produce."""
    if case.command == "--help":
        return None
    options, arguments = dict(case.options), [case.mdp] if case.mdp else []
    if options.pop("only", False):
        options["built_in" if case.command == "compare" else "beside"] = False
    if learner := options.pop("learner", None):
        arguments.append([learner] if case.command == "compare" else learner)
    if case.command in ("compare", "envelope"):
        options["output"] = directory / "python"
    function = getattr(avgrl, "list_builtins" if case.command == "list" else case.command)
    start_time = get_processor_time()
    result = function(*arguments, **options)
    str(result)
    if "trace" in options:
        result.save_traces(directory / "python")
    return get_processor_time() - start_time


def time_command_line(case: Case, directory: Path) -> tuple[float, float]:
    """Return the processor-seconds and the peak MiB of `case` as a command."""
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in case.options.items()
    ]
    return time_process([AVGRL, case.command, *filter(None, [case.mdp]), *flags], directory)


def time_workflow(case: Case, directory: Path) -> float | None:
    """Time `case` through the target `own`, or return None if that has no equivalent."""
    options = dict(case.options)
    config: dict[str, Any] = {"learners": [options.pop("learner")] if "learner" in options else []}
    argv = [sys.executable, "-m", "snakemake", "own", "--cores=all", "--configfile=own.yaml"]
    if case.command == "compare":
        options["horizons"] = [options.pop("horizon")]
        config |= {"mdps": [case.mdp], "own": options}
        argv.append("--omit-from=fit_custom_envelope")
    elif case.command != "envelope" or options["horizon"] != defaults.ENVELOPE_HORIZON:
        return None
    for part in ("workflow", "profiles"):
        shutil.copytree(ROOT / part, directory / part)
    shutil.copy(ROOT / "Snakefile", directory)
    (directory / "own.yaml").write_text(json.dumps(config))
    return time_process(argv, directory)[0]


def measure_row(case: Case) -> list[object]:
    """Return the row of `case`. An untimed first call from Python imports and compiles."""
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        short_case = case._replace(options=case.options | {"horizon": 10**5})
        time_python(short_case if case.command == "envelope" else case, Path(first))
        python_seconds = time_python(case, Path(second))
        command_seconds, peak_mib = time_command_line(case, Path(second))
        workflow_seconds = time_workflow(case, Path(first))
    if case.mdp:
        mdp = avgrl.analyze(case.mdp).mdp
        size = f"{mdp.states:,} × {mdp.actions}"
    else:
        size = f"T = {case.options['horizon']:,}" if case.options else ""
    row = [f"`{case.title}`", size, python_seconds, command_seconds, workflow_seconds, peak_mib]
    print(*row, file=sys.stderr, flush=True)
    return row


def format_table(*titles: str) -> str:
    """Tabulate the cases with one of `titles`, or all cases if there is none."""
    rows = [measure_row(case) for case in create_cases() if not titles or case.title in titles]
    headers = ["processor-seconds", "input", "Python", "command line", "workflow", "peak MiB"]
    floatfmt = [*[".2f"] * 5, ".0f"]
    return tabulate(rows, headers, "github", floatfmt, missingval="–")


if __name__ == "__main__":
    print(format_table(*sys.argv[1:]))
