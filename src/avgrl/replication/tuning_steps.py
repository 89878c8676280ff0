"""The workflow steps of the targets `tune` and `defaults`.

The imports are lazy, so that a job loads only the modules that its step uses.
"""

import csv
import io
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from avgrl import storage
lazy from avgrl import learners
lazy from avgrl.experiments import adversary
lazy from avgrl.experiments.adversary.envelope import fit_envelope
lazy from avgrl.experiments.tuning import tune_constants
lazy from avgrl.instances import files
lazy from avgrl.learners.common.presets import get_tuned_path
lazy from avgrl.studies.adversary_config import AdversaryConfig
lazy from avgrl.studies.config import PRECOMPUTED, DecisionThresholds
lazy from avgrl.studies.tuning_config import EnvelopeTarget, TuningConfig, TuningTarget

_DEFAULTS_TABLES = ("exponents.csv", "envelope.csv")
_WORST_MDPS_FILE = "worst_mdps.json"


def tune_target(spec: dict[str, Any], inputs: list[Path], output: Path) -> None:
    """Tune the single target in `spec`, and write its candidates to `output`, best first."""
    tuning = TuningConfig.model_validate(spec["tuning"])
    [target] = tuning.targets.values()
    rows = tune_constants(target, tuning, spec["first_seed"])
    storage.write_atomically(output, storage.format_csv(rows))


def save_tuned_constants(targets: dict[str, Any], inputs: list[Path], output: Path) -> None:
    """Save the first row of each table in `inputs` as the tuned constants of its target.

    A table is named after its key in `targets`. All rows go to PRECOMPUTED/tuning.csv, and the
    names of the files of constants go to `output`.
    """
    entries_by_path = defaultdict(list)
    for table_path in inputs:
        target = TuningTarget.model_validate(targets[table_path.stem])
        best_row = _read_rows(table_path)[0]
        constants = {key: float(best_row[key]) for key in target.get_search_ranges()}
        tuned_path = get_tuned_path(target.learner, target.preset)
        entries_by_path[tuned_path].append({"set": target.options, "constants": constants})
    _merge_tables({path.stem: path for path in inputs}, PRECOMPUTED / "tuning.csv")
    for tuned_path, entries in entries_by_path.items():
        storage.write_atomically(tuned_path, json.dumps(entries, indent=2) + "\n")
    storage.write_atomically(output, json.dumps([path.name for path in entries_by_path]))


def fit_default_envelope(spec: dict[str, Any], inputs: list[Path], output: Path) -> None:
    """Search for the worst MDPs of the learner in `spec`, and fit the exponent of its regret.

    Writes exponents.csv, envelope.csv and worst_mdps.json to the directory `output`.
    """
    learner_spec = EnvelopeTarget.model_validate(spec["learner"])
    learner_spec = learner_spec.model_copy(update={"custom_label": learner_spec.title})
    adversary_config = AdversaryConfig.model_validate(spec["adversary"] | learner_spec.adversary)
    thresholds = DecisionThresholds.model_validate(spec["thresholds"])
    horizons = adversary.compute_horizons(adversary_config.max_defaults_horizon)
    claimed_exponent = learners.get_metadata(learner_spec.learner).exponent
    selected = adversary.search_worst_case(learner_spec, horizons, adversary_config, seed=0)
    fit, worst_cases = fit_envelope(learner_spec, selected, thresholds, claimed_exponent)
    summary = fit.format_summary() | {"doubts": " ".join(fit.warnings)}
    storage.write_atomically(output / "exponents.csv", storage.format_csv([summary]))
    storage.write_atomically(output / "envelope.csv", storage.format_csv(fit.build_point_rows()))
    mdps = {
        str(case.horizon): str(files.serialize_mdp(case.candidate.analysis.mdp, ".json"))
        for case in worst_cases
    }
    storage.write_atomically(output / _WORST_MDPS_FILE, adversary.format_json_object(mdps))


def save_defaults(spec: None, inputs: list[Path], output: Path) -> None:
    """Merge the `fit_default_envelope` directories `inputs` into PRECOMPUTED/defaults/."""
    destination = PRECOMPUTED / "defaults"
    for file_name in _DEFAULTS_TABLES:
        _merge_tables({path.name: path / file_name for path in inputs}, destination / file_name)
    mdps = {path.name: (path / _WORST_MDPS_FILE).read_text("utf-8") for path in inputs}
    storage.write_atomically(destination / _WORST_MDPS_FILE, adversary.format_json_object(mdps))
    storage.write_atomically(output, json.dumps(list(mdps)))


def _read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def _merge_tables(paths: dict[str, Path], destination: Path) -> None:
    """Concatenate the CSV files `paths` into `destination`, with their keys in a column `variant`.

    Cells are copied verbatim. A column that a file lacks is empty in the rows of that file.
    """
    rows = [{"variant": name} | row for name, path in paths.items() for row in _read_rows(path)]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    storage.write_atomically(destination, buffer.getvalue())
