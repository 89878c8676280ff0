"""`avgrl verify` accepts the workflow's output, and reports the location of any edit."""

import hashlib
import json
import re
from itertools import combinations
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from avgrl.cli import execute_command
from avgrl.replication.measurement_steps import measure_worst_case
from avgrl.replication.project import CONFIG_PATH
from avgrl.replication.recomputation import RerunSampler, check_worst_case, compute_sample_size
from avgrl.replication.report_steps import rebuild_report
from avgrl.replication.verify import verify_results
from avgrl.studies import config
from avgrl.studies.scaling import scale_config

STUDY_RUNS, WORST_CASE_RUNS = "figures/data/traps/runs.csv", "figures/data/q/runs.csv"
DIGESTS_PATH = Path("figures/data/SHA256SUMS")
LAST_POINT = "stage == 'measurement' and horizon == horizon.max()"

uses_checkout = pytest.mark.usefixtures("in_process_checkout")


def list_mismatches(claim=None):
    return [mismatch.message for mismatch in verify_results(Path(), 0, claim).mismatches]


def write_table_and_digest(name, text):
    """Replace the table `name` by `text`, and update its stored digest."""
    old_digest = hashlib.sha256(Path(name).read_text().encode()).hexdigest()
    new_digest = hashlib.sha256(text.encode()).hexdigest()
    assert old_digest != new_digest
    Path(name).write_text(text)
    DIGESTS_PATH.write_text(DIGESTS_PATH.read_text().replace(old_digest, new_digest))


def replace_first_match(path, pattern, replacement):
    return re.sub(pattern, replacement, Path(path).read_text(), count=1, flags=re.MULTILINE)


def edit_table_and_digest(name, pattern, replacement):
    write_table_and_digest(name, replace_first_match(name, pattern, replacement))


def scale_regrets(select_rows, factor):
    """Multiply the regrets in the rows `select_rows(table)` of WORST_CASE_RUNS by `factor`."""
    table = pd.read_csv(WORST_CASE_RUNS, dtype={"gap": str})
    table.loc[select_rows(table), "expected_regret"] *= factor
    write_table_and_digest(WORST_CASE_RUNS, table.to_csv(index=False, float_format="%.10g"))


def read_first_verdict():
    return json.loads(Path("figures/claims.json").read_text())[0]["verdict"]


def test_verify_passes_with_code_compiled_for_generic_processor(completed_checkout, stable_path):
    checkout = completed_checkout.copy_to(stable_path / "checkout")
    checkout.disable_fork_server()
    checkout.variables = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CACHE_DIR": str(stable_path.with_suffix(".cache")),
        "OPENBLAS_CORETYPE": "Nehalem",
    }
    output = checkout.run_program("avgrl", "verify", "--all")
    assert re.search(r"rate .* agrees", output)
    assert re.search(r"Reran all [\d,]+ runs", output)


@uses_checkout
def test_verify_prints_rerun_count_and_miss_probability(capsys):
    assert execute_command(["verify", "--seed", "3"]) == 0
    output = capsys.readouterr().out
    counts = re.search(r"Reran (.*) of (.*) runs", output).groups()
    rerun_count, run_count = (int(count.replace(",", "")) for count in counts)
    assert run_count == sum(
        len(pd.read_csv(path).filter(regex="arm|point|horizon|family|gap|seed").drop_duplicates())
        for path in Path("figures/data").glob("*/runs.csv")
    )
    assert f"with probability {1 - rerun_count / run_count:.0%}" in output


@pytest.mark.parametrize("outlier_count", [0, 2])
@pytest.mark.parametrize("run_count", range(2, 13))
def test_compute_sample_size_is_minimal_for_any_majority_edit(run_count, outlier_count):
    other_runs = range(run_count - outlier_count)

    def compute_max_miss_probability(size):
        samples = list(map(set, combinations(other_runs, size)))
        edits = map(set, combinations(other_runs, run_count // 2 + 1))
        miss_counts = (sum(sample.isdisjoint(edit) for sample in samples) for edit in edits)
        return max(miss_counts, default=0) / len(samples)

    size = compute_sample_size(run_count, outlier_count)
    assert compute_max_miss_probability(size) <= 0.04
    assert size == 0 or compute_max_miss_probability(size - 1) > 0.04


@pytest.mark.parametrize(("regret", "expected"), [(101, [{0}, {1}]), (103, [{0, 1}])])
def test_select_runs_reruns_both_of_two_runs_only_if_their_regrets_differ(regret, expected):
    costs, points = {0: 10**8, 1: 10**8}, [{0: 100, 1: regret}]
    samples = {
        frozenset(RerunSampler(seed, False).select_runs("table", costs, points))
        for seed in range(20)
    }
    assert samples == set(map(frozenset, expected))


@pytest.mark.parametrize("run_count", [4, 9, 32, 128])
def test_select_runs_includes_extremes_and_detects_modified_majority_with_95_percent_probability(
    run_count,
):
    regrets, edited_runs = dict(enumerate(range(run_count))), set(range(1, run_count // 2 + 2))
    horizons = dict.fromkeys(regrets, 10**8)
    samples = [
        set(RerunSampler(seed, False).select_runs("table", horizons, [regrets]))
        for seed in range(2000)
    ]
    assert sum(bool(sample & edited_runs) for sample in samples) >= 1900
    assert all({0, run_count - 1} <= sample for sample in samples)
    assert max(map(len, samples)) <= 7


@uses_checkout
@pytest.mark.parametrize(
    ("select_rows", "factor"),
    [
        (lambda table: table.query(LAST_POINT).index[1:], 30),
        (lambda table: table.query(LAST_POINT).index[1], 1000),
    ],
    ids=["majority of a fitted point", "outlier"],
)
def test_verify_detects_verdict_changing_edit_after_report_is_rebuilt(select_rows, factor):
    original_verdict = read_first_verdict()
    scale_regrets(select_rows, factor)
    workflow_config = scale_config(config.read_config(CONFIG_PATH), "full")
    rebuild_report({"config": workflow_config.model_dump()}, [], Path())
    assert read_first_verdict() != original_verdict
    messages = list_mismatches()
    assert messages
    pattern = rf"{WORST_CASE_RUNS}, line \d+: expected_regret is"
    assert all(re.match(pattern, message) for message in messages)


@uses_checkout
def test_verify_detects_selection_inconsistent_with_stored_runs():
    """The edit promotes an eliminated candidate, whose subsequent runs are not in the table."""
    scale_regrets(
        lambda table: table.query("stage == 'selection' and horizon == horizon.max()").index[:2],
        1000,
    )
    expected = "lacks a run that successive halving requires"
    assert any(expected in message for message in list_mismatches())


@uses_checkout
@pytest.mark.parametrize(
    ("query", "edit", "expected"),
    [
        ("stage == 'selection'", "scale", "bound_factor is"),  # the ranking is unchanged
        ("stage == 'measurement'", "scale", "bound_factor is"),
        ("stage == 'selection' and gap == gap.min()", "delete", "lacks a run"),
    ],
)
def test_check_worst_case_detects_edited_factors_and_deleted_candidates(query, edit, expected):
    table = pd.read_csv(WORST_CASE_RUNS)
    rows = table.query(query).index
    table.loc[rows, "bound_factor"] *= 2
    table.drop(rows if edit == "delete" else []).to_csv(WORST_CASE_RUNS, index=False)
    workflow_config = scale_config(config.read_config(CONFIG_PATH), "full")
    sampler = RerunSampler(0, selects_all=False, is_stratified=False)
    mismatches, _ = check_worst_case(workflow_config, config.DATA, "q", sampler)
    assert mismatches
    assert all(expected in mismatch.message for mismatch in mismatches)


@uses_checkout
def test_verify_detects_edited_bound_factor_constant_and_diagnostic():
    cells = pd.read_csv("figures/data/q/cells.csv", dtype=str)
    cells.loc[0, "bound_factor"] = "0.01"
    write_table_and_digest("figures/data/q/cells.csv", cells.to_csv(index=False))
    edit_table_and_digest("figures/data/instances.csv", "^gap,2,2,", "gap,2,4,")
    edit_table_and_digest("figures/data/counts.csv", r"^4,16,81", "4,16,82")
    messages = "\n".join(list_mismatches())
    assert re.search(r"cells.csv, line \d+: bound_factor is 0.01", messages)
    assert re.search(r"instances.csv, line \d+: actions is 4, the code gives 2", messages)
    assert "counts.csv, line 3: triples is 82, the code gives 81" in messages


def test_verify_detects_missing_and_mismatched_digests(in_process_checkout):
    in_process_checkout.edit_file(STUDY_RUNS, "\nq,0,", "\n\nq,0,")
    DIGESTS_PATH.write_text(replace_first_match(DIGESTS_PATH, r"^.*counts.csv\n", ""))
    missing, mismatched, *_ = list_mismatches(claim="counting")
    assert missing.startswith("figures/data/counts.csv: has no digest")
    assert mismatched.startswith(f"{STUDY_RUNS}: does not match its digest")


@uses_checkout
def test_verify_with_claim_detects_single_edited_regret():
    edit_table_and_digest(STUDY_RUNS, r"^(q,0,\d+,\d+),[^,]+", r"\1,123")
    messages = list_mismatches(claim="learning")
    assert re.match(rf"{STUDY_RUNS}, line 2: regret is 123, the code gives", messages[0])


@uses_checkout
def test_verify_detects_deleted_run():
    edit_table_and_digest(STUDY_RUNS, r"^q,1,.*\n", "")
    assert "lacks the run arm q, point 1" in list_mismatches()[0]


def test_verify_detects_edited_verdicts_and_missing_or_replaced_figures(in_process_checkout):
    names = "paper_claims.md", "figures/details.md", "figures/claims.json", "README.md"
    for name in names:
        in_process_checkout.edit_file(name, "verified", "supported")
    Path("figures/rate.png").write_bytes(Path("figures/families.png").read_bytes())
    Path("figures/families.pdf").unlink()
    *page_messages, missing, replaced = list_mismatches()
    for name, message in zip(names, page_messages, strict=True):
        pattern = rf"{name}, line \d+: has .*supported.* where the tables give .*verif"
        assert re.match(pattern, message)
    assert missing == "figures/families.pdf: does not match the tables: it is missing"
    assert replaced.startswith("figures/rate.png: does not match the tables: its size is")


@uses_checkout
def test_verify_accepts_crlf_line_endings_and_recompressed_figures():
    for path in [*Path().glob("*.md"), *Path("figures").rglob("*"), *Path("workflow").rglob("*")]:
        if path.suffix == ".png":
            Image.open(path).save(path, compress_level=1)
        elif path.suffix != ".pdf" and path.is_file():
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert list_mismatches() == []


def test_verify_reports_digest_mismatch_when_claim_evaluation_raises(in_process_checkout):
    in_process_checkout.edit_file("figures/data/counts.csv", "subsets", "nonsense")
    assert list_mismatches()[0].startswith("figures/data/counts.csv: does not match its digest")


def test_check_worst_case_reruns_aggregated_runs_and_detects_their_edit(in_process_checkout):
    with in_process_checkout.edit_experiments() as content:
        experiment = content["worst_cases"]["q_gap"]
        experiment.update(learner="mdp_oomd", preset="proof", method="aggregated", set={})
        experiment.update(horizons=["1e20", "1e22", "1e24"], adversary={"grid_size": 4})
    spec = in_process_checkout.create_plan().build_worst_case_spec("full", "q_gap")
    measure_worst_case(spec, [], config.DATA / "q_gap")
    workflow_config = scale_config(config.read_config(CONFIG_PATH), "full")
    arguments = workflow_config, config.DATA, "q_gap", RerunSampler(0, selects_all=False)
    mismatches, coverage = check_worst_case(*arguments)
    assert mismatches == []
    assert coverage.rerun_count > 10  # counted as 1e20 steps, no run would fit the uniform sample

    table = pd.read_csv(runs_path := config.DATA / "q_gap/runs.csv", dtype=str)
    index = table.index[table.stage == "measurement"][-1]
    table.loc[index, "expected_regret"] = str(2 * float(table.expected_regret[index]))
    table.to_csv(runs_path, index=False)
    expected = f"runs.csv, line {index + 2}: expected_regret is"
    assert any(expected in mismatch.message for mismatch in check_worst_case(*arguments)[0])


def test_check_worst_case_replays_precomputed_experiment_at_quick_size(in_process_checkout):
    with in_process_checkout.edit_config() as content:
        content["sizes"]["full"]["max_search_horizon"] = 10**4
    with in_process_checkout.edit_experiments() as content:
        content["worst_cases"]["q"]["seed_block"] = 12
    spec = in_process_checkout.create_plan().build_worst_case_spec("precomputed", "q")
    measure_worst_case(spec, [config.POOLS / "q.json"], config.PRECOMPUTED / "q")
    quick_config = scale_config(config.read_config(CONFIG_PATH), "quick")
    sampler = RerunSampler(0, selects_all=False, is_stratified=False)
    mismatches, coverage = check_worst_case(quick_config, config.DATA, "q", sampler)
    assert mismatches == []
    assert coverage.rerun_count > 0
