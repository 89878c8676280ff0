"""`avgrl run` with its start-up: a long job against the C baseline, and a custom learner.

python benchmarks/commands.py
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from c_baseline import run_c_baseline
from interfaces import AVGRL, time_process
from steps import get_mdp_source
from tabulate import tabulate

import avgrl
from avgrl.learners import relative_q

MDP, SEED_COUNT, STEP_COUNT, REPEAT_COUNT = get_mdp_source(6, 2), 8, 2 * 10**9, 2
LEARNER = """
from copied import Parameters, act, observe, create_agent

def start(rewards, random):
    return create_agent(Parameters(**{parameters}), rewards, random).agent_state
"""


def time_run(learner: object, *options: str) -> float:
    """Return the processor-seconds of one `avgrl run`."""
    argv = [AVGRL, "run", MDP, f"--learner={learner}", f"--seeds={SEED_COUNT}", *options]
    return time_process(argv, Path())[0]


def time_long_run() -> str:
    """Tabulate minimum times. The C baseline's time is that of its loop alone, on one core."""
    horizon = STEP_COUNT // SEED_COUNT
    cases = {"start-up: T = 1": ("--preset=authors", "--horizon=1")} | {
        f"`{preset}`": (f"--preset={preset}", f"--horizon={horizon}")
        for preset in ("scaled", "authors", "proof", "talk")
    }
    mdp, samples = avgrl.analyze(MDP).mdp, []
    for _ in range(REPEAT_COUNT):  # the first may compile
        baseline = run_c_baseline(mdp, horizon)[0] * STEP_COUNT / 1e9
        samples.append([baseline, *(time_run("optimistic_q", *case) for case in cases.values())])
    baseline, start_up, *_ = seconds = np.min(samples, axis=0)
    rows = [
        [title, total, total / baseline, (total - start_up) / baseline if index > 1 else None]
        for index, (title, total) in enumerate(zip(["C baseline", *cases], seconds, strict=True))
    ]
    headers = [f"{STEP_COUNT:.0e} steps", "processor-seconds", "÷ the baseline", "without start-up"]
    return tabulate(rows, headers, tablefmt="github", floatfmt=".2f")


def time_custom_learner() -> str:
    """Time a copy of relative_q's source as a custom learner, against the built-in one."""

    def time_short_run(learner: object) -> float:
        return time_run(learner, "--horizon=1e4")

    parameters = avgrl.run(MDP, "relative_q", horizon=1e4, seeds=1).parameters
    with TemporaryDirectory() as directory:
        copied = Path(shutil.copy(relative_q.__file__, Path(directory, "copied.py")))
        (custom := Path(directory, "large.py")).write_text(LEARNER.format(parameters=parameters))
        rows = {
            "the first time": time_short_run(custom),
            "again": min(time_short_run(custom), time_short_run(custom)),
        }
        copied.write_text(
            copied.read_text().replace("PENALTY_TOLERANCE = ", "PENALTY_TOLERANCE = 1 + ")
        )
        rows["after an edit to a constant in a file that it imports"] = time_short_run(custom)
    rows["the built-in learner, once compiled"] = min(
        time_short_run("relative_q"), time_short_run("relative_q")
    )
    headers = ["a large custom learner, in a new process", "processor-seconds"]
    return tabulate(rows.items(), headers, tablefmt="github", floatfmt=".1f")


if __name__ == "__main__":
    print(time_long_run(), time_custom_learner(), sep="\n\n")
