"""The workflow reruns exactly the affected jobs, and recovers from failures."""

import os
import random
import re
import shutil
import signal
import time
from pathlib import Path

import pytest
from matplotlib.image import imread

from avgrl import storage
from avgrl.digests import compute_digest
from avgrl.experiments.adversary import read_pool
from avgrl.instances.files import serialize_mdp
from avgrl.replication import precomputed_steps, report_steps
from avgrl.replication.dependencies import list_step_sources

ROOT = Path(__file__).parents[2]
BONUS_EDIT = "src/avgrl/learners/optimistic_q.py", "= C * sqrt(H /", "= 1.5 * C * sqrt(H /"
UNIFORM_EDIT = "src/avgrl/learners/uniform.py", "return int(", "return 0 * int("
KILL_COUNT = 5
SHORT_RUN = "run", "random_mdp", "--horizon=1e3", "--seeds=2", "--json"
UNIFORM_RUN = *SHORT_RUN, "--learner=uniform"
POOL_PATH = "workflow/precomputed/pools/q.json"
SIMULATION_CACHE = "src/avgrl/simulation/__pycache__"
SIMULATED_NAMES = {"optimistic_q", "uniform", "q", "control", "q_gap"}


def parse_started_jobs(output):
    return dict(re.findall(r"^Job (\d+): (.*)", output, re.MULTILINE))


def remove_directories(root, *names):
    for name in names:
        shutil.rmtree(root / name)


def test_second_run_executes_no_jobs(checkout):
    assert "Nothing to be done" in checkout.run_snakemake()


def test_fresh_clone_plans_every_simulation(checkout):
    remove_directories(checkout.path, "results", ".snakemake")
    assert checkout.list_planned_jobs()[1] == SIMULATED_NAMES


def test_learner_edit_reruns_only_its_jobs_and_fails_verify(checkout):
    checkout.edit_file(*BONUS_EDIT)
    rules, names = checkout.list_planned_jobs()
    assert names == {"optimistic_q", "q", "control", "q_gap"}
    assert rules.isdisjoint({"generate_instances", "solve_instances", "run_diagnostic"})
    checkout.disable_process_pools()
    output = checkout.run_program("avgrl", "verify", "--claim=learning", should_fail=True)
    assert "the code gives" in output


def test_edit_to_imported_module_changes_learner_results(checkout):
    command = "avgrl", *SHORT_RUN, "--learner=optimistic_q", "--preset=talk"
    original_output = checkout.run_program(*command)
    path = "src/avgrl/learners/common/solvers.py"
    checkout.edit_file(path, "t / cache.unit", "t / cache.unit / 2")
    assert checkout.run_program(*command) != original_output


def test_plotting_edit_reruns_only_rendering(checkout):
    checkout.edit_file("src/avgrl/plotting/artists.py", "#0072B2", "#0072B3")
    assert checkout.list_planned_jobs()[0] == {"render_report", "publish_report", "all"}


@pytest.mark.parametrize(
    ("step", "included", "excluded"),
    [
        ("generate_instances", "registry.py", "task_runner.py"),
        ("simulate_tasks", "task_runner.py", "worst_case.py"),
        ("measure_worst_case", "racing.py", "task_runner.py"),
        ("render_report", "artists.py", "task_runner.py"),  # imported for a helper function
    ],
)
def test_list_step_sources_includes_only_referenced_imports(step, included, excluded):
    file_names = {Path(path).name for path in list_step_sources(step)}
    assert included in file_names
    assert excluded not in file_names


def test_redraw_needs_only_committed_tables(checkout, published_files):
    shutil.rmtree(checkout.path / "results")
    for name in ("paper_claims.md", "figures/rate.pdf"):
        (checkout.path / name).unlink()
    assert "simulate " not in checkout.run_snakemake("redraw")
    assert checkout.read_published_files() == published_files


def test_seed_block_change_reruns_every_simulation(checkout):
    with checkout.edit_config() as content:
        content["seed_blocks"]["measurement"] += 100
    assert checkout.list_planned_jobs()[1] == SIMULATED_NAMES


def test_pool_change_reruns_only_experiments_that_read_it(checkout):
    checkout.edit_file(POOL_PATH, "\n", "\r\n")
    assert checkout.list_planned_jobs()[1] == {"q", "control"}


def test_pools_target_writes_pool_that_experiments_read(in_process_checkout):
    checkout = in_process_checkout
    remove_directories(checkout.path, "workflow/precomputed/pools", "results/full/data/q")
    assert POOL_PATH in checkout.run_snakemake("results/full/data/q", should_fail=True)
    checkout.run_snakemake("pools")
    checkout.run_snakemake("results/full/data/q")
    assert "search-1-mdp-1" in Path("results/full/data/q/runs.csv").read_text()

    first_search = read_pool(Path(POOL_PATH))
    with checkout.edit_experiments() as content:
        content["worst_cases"]["q"]["search_count"] = 2
    precomputed_steps.evolve_pool(checkout.create_plan().build_pool_spec("q"), [], Path(POOL_PATH))
    both_searches = read_pool(Path(POOL_PATH))
    first_mdps, all_mdps = (
        [(base.label, serialize_mdp(base.mdp, ".json")) for base in pool]
        for pool in (first_search, both_searches)
    )
    assert all_mdps[: len(first_mdps)] == first_mdps
    assert {text for _, text in all_mdps} > {text for _, text in first_mdps}


def test_redraw_with_style_leaves_committed_figures_unchanged(in_process_checkout, published_files):
    checkout = in_process_checkout
    with checkout.edit_config() as content:
        content.update(style="ggplot", width=5)
    spec = checkout.create_plan().build_evaluation_spec("full", "all")
    report_steps.rebuild_report(spec, [], Path())
    _, width, _ = imread("results/restyled/rate.png").shape
    assert (width, checkout.read_published_files()) == (5 * 170, published_files)
    output = checkout.run_snakemake("redraw", "--config", "style=gplot", should_fail=True)
    assert "avgrl: style: 'gplot' is neither a file nor one of" in output


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("config", "mdps: []", "mdps: [a", "workflow/config.yaml: while parsing a flow sequence"),
        ("experiments/tiny", "uniform: {learner: u", "uniform: {learner: ", "learner 'niform'"),
        ("experiments/tiny", "H: 3", "H: 0.5", "worst_cases.q_gap: optimistic_q: H: should be"),
    ],
    ids=["read_content", "WorkflowPlan", "start_run"],
)
def test_snakemake_reports_invalid_config_without_traceback(checkout, name, old, new, message):
    checkout.edit_file(f"workflow/{name}.yaml", old, new)
    output = checkout.run_snakemake(should_fail=True)
    assert message in output
    assert "Traceback" not in output


@pytest.mark.parametrize(
    "command",
    ["snakemake --cores 8", "snakemake --cores 8 redraw", "avgrl verify --claim counting"],
)
def test_uncontradicted_negative_control_fails_command(checkout, published_files, command):
    checkout.edit_file("workflow/experiments/tiny.yaml", "max_slope: 0.95", "max_slope: 2")
    checkout.disable_process_pools()
    output = checkout.run_program(*command.split(), should_fail=True)
    assert "control-rate: negative control is " in output
    assert checkout.read_published_files() == published_files


def test_job_commands_fit_cmd_exe_and_have_no_metacharacters(checkout):
    output = checkout.run_snakemake("--dry-run", "--forceall", "--printshellcmds")
    commands = re.findall(r"python -m avgrl.replication.jobs .*", output)
    assert len(commands) > 10
    assert all(re.fullmatch(r"[\w./ -]{1,8191}", command) for command in commands)


def test_directory_without_config_error_suggests_avgrl_replicate(checkout, tmp_path):
    output = checkout.run_snakemake("--directory", tmp_path, should_fail=True)
    assert "use `avgrl replicate DIR`" in output


def test_pending_rate_limit_timer_does_not_delay_exit(checkout):
    (checkout.path / "results/full/published").unlink()
    checkout.disable_fork_server()  # a fork exits without joining its threads
    process = checkout.start_process("snakemake", "--cores=1", "--max-jobs-per-timespan=100/1h")
    try:
        assert "Finished jobid" in process.communicate(timeout=300)[0]
    finally:
        process.kill()


def test_max_jobs_per_timespan_limits_job_rate(checkout):
    (checkout.path / "results/full/published").unlink()
    assert "Job rate limit reached" in checkout.run_snakemake("--max-jobs-per-timespan=1/2s")


@pytest.mark.skipif(os.name != "posix", reason="needs os.killpg")
def test_killed_parallel_run_resumes_to_same_bytes_as_serial_run(checkout, published_files):
    remove_directories(checkout.path, "results", ".snakemake", "figures")
    rng, finished_jobs = random.Random(0), set()
    for _ in range(KILL_COUNT):
        with checkout.start_process("snakemake", "--cores", "3") as process:
            # The delay starts when a job finishes, so that a slow machine also makes progress.
            output = ""
            while "Finished jobid" not in output and (line := process.stdout.readline()):
                output += line
            time.sleep(rng.uniform(0, 0.5))
            os.killpg(process.pid, signal.SIGKILL)
            output += process.stdout.read()
        started_jobs = parse_started_jobs(output)
        assert finished_jobs.isdisjoint(started_jobs.values())
        finished_jobs |= {
            name for job_id, name in started_jobs.items() if f"Finished jobid: {job_id} " in output
        }
    assert finished_jobs
    assert finished_jobs.isdisjoint(parse_started_jobs(checkout.run_snakemake()).values())
    assert checkout.read_published_files() == published_files


def test_truncated_result_is_reported_and_deleted_result_is_rebuilt(checkout, published_files):
    [result_path] = checkout.path.glob("results/full/runs/uniform-*.json")
    result_path.write_bytes(result_path.read_bytes()[:500])
    output = checkout.run_snakemake(should_fail=True)
    assert f"{result_path.name}: unreadable or invalid JSON" in output
    assert checkout.read_published_files() == published_files
    result_path.unlink()
    checkout.run_snakemake()
    assert checkout.read_published_files() == published_files


def test_custom_mdp_runs_only_comparison_and_is_not_published(checkout, published_files):
    mdp_path = checkout.path / "my $x{a}<b>.csv"
    mdp_path.write_text("state,action,next_state,probability,reward\n0,0,0,1,3")
    with checkout.edit_config() as content:
        content["own"].update(horizons=[100], seeds=2)
    mdps_entry = f"mdps: ['{mdp_path.name}:start=0',names=exact]"
    checkout.edit_file("workflow/config.yaml", "mdps: []", mdps_entry)
    assert checkout.list_planned_jobs()[0] == {"compare_learners", "all"}
    checkout.run_snakemake()
    assert len(list(checkout.path.glob("results/own/compare/*/regret.png"))) == 1
    assert checkout.read_published_files() == published_files
    mdp_path.write_text(mdp_path.read_text() + "1")
    assert checkout.list_planned_jobs()[0] == {"compare_learners", "all"}


def test_cluster_executor_writes_same_bytes_as_local_run(checkout, published_files):
    # Each job starts another Snakemake process, so only one job of each rule is left to run.
    results = checkout.path / "results/full"
    shutil.rmtree(checkout.path / "figures")
    remove_directories(results, "data/q_gap", "data/traps", "verdicts", "site", "../instances")
    for pattern in ("published", "data/*.csv", "../constants/*", "runs/optimistic_q-*"):
        for path in results.glob(pattern):
            path.unlink()
    path = checkout.path.rename(checkout.path.with_name("plain"))  # the plugin does not quote paths
    checkout.path = path
    submit_command = """sh -c 'sh "$0" >>cluster.log 2>&1 &'"""  # asynchronous, like sbatch
    output = checkout.run_snakemake(
        "--executor=cluster-generic",
        f"--cluster-generic-submit-cmd={submit_command}",
        "--jobs=8",
        "--seconds-between-status-checks=1",
    )
    assert "Provided remote nodes" in output
    assert set(re.findall(r"\(Rule: (\w+)\)", (path / "cluster.log").read_text())) == {
        *("generate_instances", "solve_instances", "tabulate_constants", "measure_worst_case"),
        *("simulate_tasks", "summarize_study", "run_diagnostic"),
        *("evaluate_claims", "render_report", "publish_report"),
    }
    assert checkout.read_published_files() == published_files


def test_truncated_compile_cache_is_reported_in_one_line(checkout):
    checkout.run_program("avgrl", *UNIFORM_RUN)
    shared_cache = (checkout.path / SIMULATION_CACHE).resolve()
    cache_directory = checkout.unshare_directory(SIMULATION_CACHE)
    for path in shared_cache.glob("*.nb[ic]"):
        length = 100 if path.suffix == ".nbc" else None
        (cache_directory / path.name).write_bytes(path.read_bytes()[:length])
    [line] = checkout.run_program("avgrl", *UNIFORM_RUN, should_fail=True).splitlines()
    assert "the compile cache cannot be used" in line


def test_concurrently_filled_or_unwritable_compile_cache_gives_same_output(checkout):
    expected = checkout.run_program("avgrl", *UNIFORM_RUN)
    cache_directory = checkout.unshare_directory(SIMULATION_CACHE)
    processes = [checkout.start_process("avgrl", *UNIFORM_RUN) for _ in range(4)]
    assert {process.communicate()[0] for process in processes} == {expected}
    assert checkout.run_program("avgrl", *UNIFORM_RUN) == expected

    shutil.rmtree(cache_directory)
    cache_directory.touch()  # unlike a permission, a regular file also blocks the superuser
    checkout.variables["XDG_CACHE_HOME"] = str(checkout.path / "user_cache")
    assert checkout.run_program("avgrl", *UNIFORM_RUN) == expected


@pytest.mark.skipif(os.name != "posix", reason="needs resource.RLIMIT_FSIZE")
def test_write_error_in_publish_report_leaves_committed_files_unchanged(checkout):
    (checkout.path / "figures/rate.png").write_text("an earlier figure")
    (checkout.path / "spec.json").write_text("null")
    expected = checkout.read_published_files()
    checkout.disable_fork_server()
    checkout.max_file_size = 20_000
    checkout.variables["PYTHONDONTWRITEBYTECODE"] = "1"  # the limit would truncate shared files
    job = "publish_report", "spec.json", "done", "log", "results/full/site/all"
    output = checkout.run_program("python", "-m", "avgrl.replication.jobs", *job, should_fail=True)
    assert "cannot be written: File too large" in output
    assert checkout.read_published_files() == expected


def add_earlier_figure(name):
    """Embed the figure `name` in the published page, as an earlier report did."""
    for suffix in ("png", "pdf"):
        Path(f"figures/{name}.{suffix}").write_text("an earlier figure")
    page_path = Path("paper_claims.md")
    page_path.write_text(f"{page_path.read_text()}![{name}](figures/{name}.png)\n")


def test_publish_report_deletes_only_unmodified_files_of_earlier_report(
    in_process_checkout, published_files
):
    add_earlier_figure("removed-claim")
    digests_path = Path("figures/data/SHA256SUMS")
    recorded_names = ["figures/data/removed/runs.csv", "figures/data/edited.csv", "workflow/a.csv"]
    for name in recorded_names:
        storage.write_atomically(Path(name), "a table")
        digests_path.write_text(f"{digests_path.read_text()}{compute_digest('a table')}  {name}\n")
    foreign_files = dict.fromkeys(["figures/data/edited.csv", "figures/data/own.csv"], b"own")
    foreign_files["figures/own.png"] = b"own"
    for name, content in foreign_files.items():
        Path(name).write_bytes(content)

    report_steps.publish_report(None, [Path("results/full/site/all")], Path("published"))
    expected = published_files | {Path(name): content for name, content in foreign_files.items()}
    assert in_process_checkout.read_published_files() == expected
    assert not Path("figures/data/removed").exists()
    assert Path("workflow/a.csv").exists()


def test_rebuild_report_deletes_figure_of_removed_claim(in_process_checkout, published_files):
    add_earlier_figure("removed-claim")
    spec = in_process_checkout.create_plan().build_evaluation_spec("full", "all")
    report_steps.rebuild_report(spec, [], Path())
    assert in_process_checkout.read_published_files() == published_files


def test_dry_run_of_large_target_succeeds_with_slurm_profile(checkout):
    """It plans the repository's own experiments."""
    for name in ("workflow", "src"):
        shutil.rmtree(checkout.path / name)
        shutil.copytree(ROOT / name, checkout.path / name, ignore=shutil.ignore_patterns("*.nb?"))
    arguments = "--dry-run", "--profile=profiles/slurm", "--quiet=rules", "--", "large"
    output = checkout.run_program("snakemake", *arguments)
    assert int(re.search(r"^simulate_tasks +(\d+)", output, re.MULTILINE)[1]) > 10


def test_edit_after_import_does_not_cache_stale_compiled_loop(checkout):
    original_output = checkout.run_program("avgrl", *UNIFORM_RUN)
    checkout.unshare_directory(SIMULATION_CACHE)
    checkout.unshare_directory("src/avgrl/learners")
    name, old, new = UNIFORM_EDIT
    script = (
        "import avgrl, pathlib, avgrl.learners.uniform\n"
        f"path = pathlib.Path({name!r})\n"
        f"path.write_text(path.read_text().replace({old!r}, {new!r}))\n"
        "avgrl.run('random_mdp', 'uniform', horizon=10)"
    )
    checkout.run_program("python", "-c", script)
    assert checkout.run_program("avgrl", *UNIFORM_RUN) != original_output
