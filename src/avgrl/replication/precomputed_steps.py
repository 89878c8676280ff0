"""The workflow steps of the targets `pools`, `precompute` and `pilots`.

The imports are lazy, so that a job loads only the modules that its step uses.
"""

import json
from pathlib import Path
from typing import Any

from avgrl import storage
lazy from avgrl.claims.common.pilots import save_pilot_decisions
lazy from avgrl.claims.common.results import ClaimReport
lazy from avgrl.experiments import adversary
lazy from avgrl.studies import plan
lazy from avgrl.studies.adversary_config import AdversaryConfig, WorstCaseExperiment
lazy from avgrl.studies.config import PRECOMPUTED

_PILOTS_LOCK_PATH = Path("results/.pilots.lock")


def evolve_pool(spec: dict[str, Any], inputs: list[Path], output: Path) -> None:
    """Run the `search_count` searches of the experiment in `spec`; write the pool to `output`."""
    experiment = WorstCaseExperiment.model_validate(spec["experiment"])
    config = experiment.resolve_adversary(AdversaryConfig.model_validate(spec["adversary"]))
    seed_block = experiment.seed_block or spec["seed_block"]
    first_seed = plan.compute_first_worst_case_seed(seed_block, f"search {experiment.pool}")
    adversary.write_pool(adversary.evolve_pool(experiment, config, first_seed), output)


def copy_results(subdirectory: str, inputs: list[Path], output: Path) -> None:
    """Copy the files or directories `inputs` into `subdirectory` of PRECOMPUTED."""
    for input_path in inputs:
        for path in input_path.glob("[!.]*") if input_path.is_dir() else [input_path]:
            destination = PRECOMPUTED / subdirectory / path.relative_to(input_path.parent)
            storage.write_atomically(destination, path.read_bytes())
    storage.write_atomically(output, json.dumps([path.name for path in inputs]))


def save_pilot(spec: dict[str, Any], inputs: list[Path], output: Path) -> None:
    """Save the decisions of the ClaimReport in `inputs` as those of the pilot `spec["block"]`.

    Prints each control that failed, and writes those to `output`.
    """
    [report_path] = inputs
    claim_report = ClaimReport.model_validate(storage.read_json(report_path))
    with storage.acquire_file_lock(_PILOTS_LOCK_PATH):  # the jobs of all blocks update one table
        save_pilot_decisions(claim_report, spec["block"], spec["blocks"])
    for control_id, message in claim_report.control_failures.items():
        print(f"pilot block {spec['block']}: {control_id}: {message}")
    storage.write_atomically(output, json.dumps(claim_report.control_failures))
