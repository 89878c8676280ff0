"""The results and saved files of `run`, `compare` and `envelope`, and the docs' examples."""

import csv
import re
from itertools import chain, repeat
from pathlib import Path

import pytest

import avgrl
from avgrl.plotting import diagrams

ROOT = Path(__file__).parents[2]


def test_seed_regret_is_independent_of_seed_count():
    two_seeds, five_seeds = (
        avgrl.run("random_mdp", "mdp_oomd", horizon=1e4, seeds=n) for n in (2, 5)
    )
    fifth_seed = avgrl.run("random_mdp", "mdp_oomd", horizon=1e4, seeds=1, first_seed=4)
    assert (five_seeds.regret[:2] == two_seeds.regret).all()
    assert (five_seeds.regret[4] == fifth_seed.regret).all()


@pytest.mark.parametrize("mdp", ["random_mdp", "trap"])
def test_result_round_trips_through_save_and_load(tmp_path, mdp):
    result = avgrl.run(mdp, "optimistic_q", horizon=1234, seeds=2)
    result.save(tmp_path / "saved.json")
    assert avgrl.Result.load(tmp_path / "saved.json").to_dict() == result.to_dict()


def test_load_reads_format_1_file():
    result = avgrl.Result.load(ROOT / "tests/data/result_format_1.json")
    assert (result.learner, result.seeds, result.steps[-1]) == ("optimistic_q", [0, 1], 20)
    assert result.regret.shape == result.expected_regret.shape == (2, len(result.steps))


@pytest.mark.parametrize("text", ['{"format": 2}', '{"format": 1, "reg', "[]"])
def test_load_rejects_other_format_or_malformed_file(tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(avgrl.InputError, match=r"other\.json"):
        avgrl.Result.load(tmp_path / "other.json")


def test_compare_matches_run_and_escapes_labels_in_files(tmp_path, monkeypatch, render_figures):
    monkeypatch.chdir(tmp_path)
    name = r"=$\oops{$.py"
    Path(name).write_text("start = lambda: 0\nact = observe = lambda *arguments: 0\n")
    comparison = avgrl.compare("river_swim", [name, "tsde"], built_in=False, horizon=1e4, seeds=3)
    comparison.save("out")
    best, worst = csv.DictReader(Path("out/regret.csv").read_text().splitlines())
    final_regrets = avgrl.run("river_swim", "tsde", horizon=1e4, seeds=3).expected_regret[:, -1]
    assert (best["learner"], worst["learner"]) == ("tsde", f"'{name}")
    assert float(best["mean"]) == pytest.approx(final_regrets.mean())
    assert Path("out/regret.png").read_bytes().startswith(b"\x89PNG")


def test_compare_omits_learners_over_size_limit(caplog):
    comparison = avgrl.compare("sparse_random:states=2500", horizon=100, seeds=1)
    assert {"optimistic_q", "mdp_oomd"} <= comparison.results.keys()
    assert "ucrl2" not in comparison.results
    for name in "ucrl2", "politex":
        assert f"{name} is omitted, since this MDP exceeds its size limit" in caplog.text
    assert "name it" not in caplog.text


def test_compare_omits_slow_planner_unless_requested(caplog):
    mdp, options = "sparse_random:states=200", {"horizon": 10, "seeds": 1}
    assert {"ucrl2", "tsde"} & avgrl.compare(mdp, **options).results.keys() == {"ucrl2"}
    assert "tsde is omitted, since it plans slowly at this size; add it" in caplog.text
    assert "tsde" in avgrl.compare(mdp, ["tsde"], built_in=False, **options).results


def test_envelope_contradicts_square_root_regret_of_uniform_policy(
    tmp_path, monkeypatch, render_figures
):
    # The horizons' diagrams differ only in their numbers, so only the first is rendered.
    renderers = chain([diagrams.render_mdp_diagram], repeat(lambda diagram: b"image"))
    monkeypatch.setattr(diagrams, "render_mdp_diagram", lambda diagram: next(renderers)(diagram))
    options = {"horizon": 1e5, "rounds": 0, "seeds": 8, "beside": False}
    envelope = avgrl.envelope("uniform:label=a $5 coin", output=tmp_path, **options)
    assert envelope.verdict == "contradicted"
    assert "\na $5 coin," in (tmp_path / "exponents.csv").read_text()


@pytest.mark.parametrize("page", ["python.md", "own-learner.md", "adversary.md"])
def test_python_examples_in_docs_run_without_error(page, tmp_path, monkeypatch):
    (tmp_path / "docs").symlink_to(ROOT / "docs")  # a copy would miss the compile cache
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {"__name__": "example"})
