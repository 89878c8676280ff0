"""The source files, digests and revisions that determine when Snakemake reruns a job."""

import ast
import os
from functools import cache
from os.path import relpath
from pathlib import Path

from avgrl import storage
from avgrl.caching import PACKAGE_DIRECTORY, find_source_files
from avgrl.errors import InputError
from avgrl.instances import registry
from avgrl.instances.files import serialize_mdp
from avgrl.learners.common.presets import TUNED_DIRECTORY
from avgrl.learners.custom import resources
from avgrl.replication.jobs import STEP_MODULES

REVISION_FILE = ".avgrl-revision"


@cache
def list_step_sources(step: str, *dynamic_modules: str) -> list[str]:
    """Return the relative paths of the source, data and template files that `step` depends on.

    `dynamic_modules` are the modules that the step loads by name, without an import statement.
    """
    paths = _find_step_files(step).union(find_source_files(*dynamic_modules))
    for directory in {path.parent for path in paths}:
        paths.update(directory.glob("data/*"), directory.glob("templates/*"))
    return [relpath(path) for path in sorted(paths)]


@cache
def _find_step_files(step: str) -> set[Path]:
    """Return the file that defines `step`, and the files of the imports that `step` references.

    Imports that only other steps of the same file reference are excluded, so that an edit to the
    plotting code, for example, does not rerun `evaluate_claims`.
    """
    step_path = Path(__file__).with_name(f"{STEP_MODULES[step]}.py")
    statements = ast.parse(step_path.read_bytes()).body
    referenced_names = _find_referenced_names(statements, step)
    paths = {step_path}
    for statement in statements:
        if not isinstance(statement, ast.ImportFrom):
            continue
        for alias in statement.names:
            if (alias.asname or alias.name) in referenced_names:
                submodule_files = find_source_files(f"{statement.module}.{alias.name}")
                paths.update(submodule_files or find_source_files(str(statement.module)))
    return paths


def _find_referenced_names(statements: list[ast.stmt], function_name: str) -> set[str]:
    """Return the names that `function_name` references, directly or through other `statements`."""
    definitions: dict[str, ast.stmt] = {}
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            definitions[statement.name] = statement
        elif isinstance(statement, ast.Assign):
            definitions |= dict.fromkeys(map(ast.unparse, statement.targets), statement)
    names, pending_names = set(), [function_name]
    while pending_names:
        name = pending_names.pop()
        if name in definitions and name not in names:
            nodes = ast.walk(definitions[name])
            pending_names += [node.id for node in nodes if isinstance(node, ast.Name)]
        names.add(name)
    return names


def list_package_sources() -> list[str]:
    """Return the relative paths of all modules and tuned constants, for jobs of any learner."""
    paths = [*PACKAGE_DIRECTORY.rglob("*.py"), *TUNED_DIRECTORY.glob("*.json")]
    return [relpath(path) for path in paths]


def compute_custom_digest(*sources: str) -> str:
    """Return a digest of the custom MDPs and learners `sources`, and of the software versions.

    The files are not inputs of the rules, because Snakemake would parse wildcards in their names.
    """
    paths = [path for source in sources for path in registry.get_source_paths(source)]
    file_digests = [(path.resolve(), resources.compute_digest(f"file:{path}")) for path in paths]
    mdp_digests = [_hash_mdp(source) for source in sources if source.startswith("gymnasium:")]
    software = resources.compute_software_digest(), os.environ.get("PYTHONPATH")
    return resources.hash_values(file_digests, mdp_digests, software)


def _hash_mdp(source: str) -> str:
    try:
        return resources.hash_values(serialize_mdp(registry.load_mdp(source), ".json"))
    except InputError:
        return resources.MISSING  # the job reports the error


def compute_revision(output_directory: str) -> str:
    """Return a token that changes only when a file that the last job's learners read has changed.

    Those files are known only after the job, so their digest cannot be a parameter: it would
    differ on the second run. The job saves this token in REVISION_FILE of `output_directory`.
    """
    revision_path = Path(output_directory, REVISION_FILE)
    dependencies_path = Path(output_directory, resources.DEPENDENCIES_FILE)
    revision = revision_path.read_text("ascii").strip() if revision_path.is_file() else "initial"
    if dependencies_path.is_file() and resources.are_current(storage.read_json(dependencies_path)):
        return revision
    return resources.hash_values(revision)
