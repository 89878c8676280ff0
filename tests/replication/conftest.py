"""Checkouts with the tiny experiments and claims of project/, in which the workflow completed."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
lazy import resource

import pytest
import yaml

from avgrl import claims, diagnostics, storage
from avgrl.claims.common.results import REGISTRY
from avgrl.plotting.diagrams import render_schematics
from avgrl.plotting.figures import render_figure
from avgrl.replication import precomputed_steps, report_steps
from avgrl.replication.project import CONFIG_PATH
from avgrl.replication.workflow_plan import WorkflowPlan
from avgrl.studies.config import POOLS
from avgrl.studies.config_files import read_content

ROOT, PROJECT = Path(__file__).parents[2], Path(__file__).with_name("project")
DIRECTORY_NAME = "été d'essai"  # non-ASCII, a space and a quote, to test shell quoting
EXPERIMENTS_PATH = "workflow/experiments/tiny.yaml"


class Checkout:
    """A project directory `path`, in which the programs of `command_directory` run.

    The directories under src/ are symbolic links to the repository's, so that all tests share its
    compile cache. `unshare_directory` makes one writable; `edit_file` and `write_module` call it.
    """

    def __init__(self, path, command_directory):
        self.path, self.command_directory = path, command_directory
        self.max_file_size, self.variables = None, {}

    def copy_to(self, path):
        return Checkout(shutil.copytree(self.path, path, symlinks=True), self.command_directory)

    def disable_fork_server(self):
        """Start new interpreters, which read the variables and limits that apply at start-up."""
        self.command_directory = Path(sys.executable).parent

    def disable_process_pools(self):
        """Use one thread instead, since a spawned worker repeats all imports."""
        self.variables["OMP_NUM_THREADS"] = "1"

    def stub_rendering(self):
        """Make `render_figure` and `render_schematics` return constants."""
        for module, function in [("figures", "render_figure"), ("diagrams", "render_schematics")]:
            source = (self.path / f"src/avgrl/plotting/{module}.py").read_text()
            assert f"def {function}(" in source
            stub = f"{function} = lambda *arguments: dict.fromkeys(['png', 'pdf'], b'image')"
            self.write_module(f"plotting/{module}.py", f"{source}\n{stub}\n")

    def unshare_directory(self, name):
        """Replace each link on the path `name` by a copy without machine code; return the path."""
        directory = self.path
        for part in Path(name).parts:
            if (directory := directory / part).is_symlink():
                source = directory.resolve()
                directory.unlink()
                copy_shallowly(source, directory)
        return directory

    def start_process(self, program, *arguments):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        if self.max_file_size:
            limits = self.max_file_size, resource.RLIM_INFINITY
            options["preexec_fn"] = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        environment = os.environ | {"PYTHONPATH": str(self.path / "src")} | self.variables
        command = [self.command_directory / program, *arguments]
        return subprocess.Popen(command, cwd=self.path, env=environment, process_group=0, **options)

    def run_program(self, program, *arguments, should_fail=False):
        process = self.start_process(program, *arguments)
        output = process.communicate()[0]
        assert bool(process.returncode) == should_fail, output
        return output

    def run_snakemake(self, *arguments, should_fail=False):
        return self.run_program("snakemake", "--cores=1", *arguments, should_fail=should_fail)

    def list_planned_jobs(self, *targets):
        """Return the rules of a dry run, and its learners and worst-case experiments."""
        output = self.run_snakemake("--dry-run", *targets)
        rules = set(re.findall(r"^([\w-]+) +\d+$", output, re.MULTILINE)) - {"total"}
        return rules, set(re.findall(r"Job \d+: (?:simulate|measure) (\w+)", output))

    @contextmanager
    def edit_config(self, name=CONFIG_PATH):
        """Yield the parsed YAML file `name`, and write it back on exit."""
        content = yaml.safe_load((self.path / name).read_bytes())
        yield content
        (self.path / name).write_text(yaml.safe_dump(content, sort_keys=False))

    def edit_experiments(self):
        return self.edit_config(EXPERIMENTS_PATH)

    def edit_file(self, name, old, new):
        path = self.unshare_directory(Path(name).parent) / Path(name).name
        text = path.read_text()
        assert old in text
        path.write_text(text.replace(old, new, 1))

    def write_module(self, name, text):
        (self.unshare_directory(Path("src/avgrl", name).parent) / Path(name).name).write_text(text)

    def create_plan(self):
        return WorkflowPlan(read_content(self.path / CONFIG_PATH))

    def read_published_files(self):
        paths = [*self.path.glob("*.md"), *(self.path / "figures").rglob("*.*")]
        return {path.relative_to(self.path): path.read_bytes() for path in paths}


def copy_shallowly(source, destination):
    """Copy the files and bytecode of the directory `source`, and link to its subdirectories."""
    destination.mkdir()
    for path in source.iterdir():
        if path.name == "__pycache__":
            (destination / path.name).mkdir()
            for bytecode_path in path.glob("*.pyc"):
                shutil.copy2(bytecode_path, destination / path.name)
        elif path.is_dir():
            try:
                (destination / path.name).symlink_to(path, target_is_directory=True)
            except OSError:  # on Windows, symbolic links need a privilege
                shutil.copytree(path, destination / path.name)
        else:
            shutil.copy2(path, destination)


def memoize_renderer(render):
    """Return a version of `render` that renders each distinct figure once."""
    files_by_arguments = {}

    def render_once(*arguments):
        if (key := repr(arguments)) not in files_by_arguments:
            files_by_arguments[key] = render(*arguments)
        return files_by_arguments[key]

    return render_once


MEMOIZED_RENDERERS = {
    render.__name__: memoize_renderer(render) for render in (render_figure, render_schematics)
}


@contextmanager
def import_tiny_modules():
    """Make this process use the claims and the diagnostic of a checkout."""
    original_claims = claims._load_registry().copy()
    REGISTRY.clear()
    REGISTRY["replicability"] = original_claims["replicability"]
    diagnostics.__path__.append(str(PROJECT))
    try:
        runpy.run_path(PROJECT / "tiny_claims.py")
        yield
    finally:
        diagnostics.__path__.remove(str(PROJECT))
        REGISTRY.clear()
        REGISTRY.update(original_claims)


def create_checkout(path, command_directory):
    checkout = Checkout(path, command_directory)
    ignored = shutil.ignore_patterns("precomputed", "experiments")
    for name in ("workflow", "profiles"):
        shutil.copytree(ROOT / name, path / name, ignore=ignored)
    (path / EXPERIMENTS_PATH).parent.mkdir()
    shutil.copy(ROOT / "workflow/experiments/tuning.yaml", path / "workflow/experiments")
    shutil.copy(PROJECT / "experiments.yaml", path / EXPERIMENTS_PATH)
    shutil.copy(ROOT / "Snakefile", path)
    (path / "README.md").write_text("# A copy\n")
    with checkout.edit_config() as content:
        content["seed_blocks"] = {"measurement": 1, "tuning": 3, "pilots": [6, 7]}
        content["sizes"]["full"]["max_search_horizon"] = 100
        content["thresholds"]["resample_count"] = 200

    copy_shallowly(ROOT / "src", path / "src")
    for module_path in checkout.unshare_directory("src/avgrl/claims").glob("[!_]*.py"):
        if module_path.stem != "replicability":
            module_path.unlink()
    for package in ("claims", "diagnostics"):
        name = f"tiny_{package}.py"
        checkout.write_module(f"{package}/{name}", (PROJECT / name).read_text())
    precomputed_steps.evolve_pool(
        checkout.create_plan().build_pool_spec("q"), [], path / POOLS / "q.json"
    )
    return checkout


@pytest.fixture(scope="session")
def command_directory():
    """The directory of `python`, `snakemake` and `avgrl`: on Linux, clients of fork_server.py."""
    if sys.platform != "linux":
        yield Path(sys.executable).parent
        return
    with tempfile.TemporaryDirectory() as directory:  # short enough for a socket's address
        command = [sys.executable, "-u", Path(__file__).with_name("fork_server.py"), directory]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, env=environment, **pipes) as server:
            assert b"ready\n" in server.stdout  # reads up to that line
            yield Path(directory)


@pytest.fixture(scope="session")
def completed_checkout(tmp_path_factory, command_directory):
    """A read-only checkout in which the workflow ran on one core, shared by all xdist workers."""
    directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        directory = directory.parent
    path, marker = directory / DIRECTORY_NAME, directory / "workflow.completed"
    with storage.acquire_file_lock(directory / "workflow.lock"):
        if not marker.exists():
            shutil.rmtree(path, ignore_errors=True)
            create_checkout(path, command_directory).run_snakemake()
            marker.touch()
    return Checkout(path, command_directory)


@pytest.fixture
def checkout(completed_checkout, tmp_path):
    """A copy of `completed_checkout` that the test may modify."""
    return completed_checkout.copy_to(tmp_path / DIRECTORY_NAME)


@pytest.fixture
def published_files(completed_checkout):
    """The content of the pages, figures and tables of `completed_checkout`, by relative path."""
    return completed_checkout.read_published_files()


@pytest.fixture
def in_process_checkout(checkout, monkeypatch):
    """`checkout` as this process's working directory, without process pools."""
    monkeypatch.chdir(checkout.path)
    monkeypatch.setattr("avgrl.parallel.WORKER_COUNT", 1)
    for name, render in MEMOIZED_RENDERERS.items():
        monkeypatch.setitem(vars(report_steps), name, render)
    with import_tiny_modules():
        yield checkout
