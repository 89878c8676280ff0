"""Tests of the report: its overview and controls on stub claims, and the committed pages."""

import json
import re

import pytest
from claims.synthetic_results import CONFIG, ROOT

from avgrl import claims
from avgrl.claims import report
from avgrl.claims.common import pilots
from avgrl.claims.common.results import (
    REGISTRY,
    ClaimResult,
    Decision,
    combine_controls,
    mark_vacuous,
    register_claim,
    typeset_formulas,
)
from avgrl.errors import InputError

GENERATED_PAGES = [report.PAGE_PATH, report.REMARKS_PATH, report.DETAILS_PATH]
PAGES = ["README.md", *GENERATED_PAGES, *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]
RELEASED_ANCHORS = """
does-the-paper-replicate the-setting how-a-verdict-is-reached
the-first-theorem-optimistic-q-learning
q-horizon q-balance q-span q-states q-actions q-bound q-optimism q-reduction the-slides-variant
q-anytime q-schedule the-second-theorem-mdp-oomd oomd-horizon oomd-mixing oomd-mismatch oomd-actions
oomd-window oomd-variance oomd-gradient comparison-with-earlier-learners table-ergodic table-weak
the-authors-experiment experiment findings finding-overlap finding-aim finding-code finding-proof
finding-drift the-talks-other-remarks inclusion minimal-assumption mixing bias-span sublinear
sample-efficiency memory model-error open-problem appendix relative-q relative-q-parts q-theorem
oomd-theorem
"""


def list_anchors(text):
    """Return the explicit anchors of the Markdown `text`, and those that GitHub gives headings."""
    matches = re.findall(r'^#+ (.*)|<a id="(.*?)"', text, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", "".join(match)).lower().replace(" ", "-") for match in matches]


@pytest.fixture
def evaluate_stubs(monkeypatch, tmp_path):
    """Return a function that evaluates claims whose verdicts are its arguments."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(claims, "_load_registry", lambda: REGISTRY)
    stub_ids = []

    def evaluate(*stubs, **options):
        for stub in stubs:
            stub = {"part": "q", "source": "Theorem 1", "control": "contradicted"} | stub
            claim_id = f"stub-{len(stub_ids)}"
            stub_ids.append(claim_id)
            decisions = {
                key: Decision(verdict=stub[key], estimate=(0.5, 0.25, 1))
                for key in ("decision", "control", "positive_control")
                if stub.get(key)
            }
            rows = {key: Decision(verdict=verdict) for key, verdict in stub.get("rows", {}).items()}
            result = ClaimResult(
                summary=f"Summary of {claim_id}.",
                setup="",
                witness="|x|",
                row_decisions=rows,
                **decisions,
            )
            register = register_claim(claim_id, "A title", stub["part"], source=stub["source"])
            register(lambda _, result=result: result)
        sections = {claim_id: ["footprint"] for claim_id in stub_ids[-len(stubs) :]}
        config = CONFIG.model_copy(update={"sections": sections})
        return claims.evaluate_claims(config, tmp_path, **options)

    yield evaluate
    for claim_id in stub_ids:
        del REGISTRY[claim_id]


def render_overview(claim_report):
    return report.render_pages(claim_report)[report.PAGE_PATH].partition("## The setting")[0]


@pytest.mark.parametrize(
    ("verdict", "predicate", "row"),
    [
        ("verified", "is supported by all 2 tests", "**supported** | 1 verified; 1 supported"),
        ("vacuous", "is supported by 1 of 2", "**vacuous in part** | 1 supported; vacuous: ["),
        ("inconclusive", "is supported by 1 of 2 tests, with", "**inconclusive in part**"),
        ("contradicted", "is contradicted in 1 of 2 tests", "**contradicted in part**"),
    ],
)
def test_overview_text_follows_the_verdicts(evaluate_stubs, verdict, predicate, row):
    overview = render_overview(evaluate_stubs({"decision": "supported"}, {"decision": verdict}))
    assert f"**Theorem 1 {predicate}" in overview
    assert row in overview
    assert ("- Theorem 1: Summary of stub-1." in overview) == (verdict == "contradicted")


def test_overview_names_a_supported_claim_with_an_inconclusive_row(evaluate_stubs):
    stub = {"part": "comparison", "decision": "supported", "rows": {"tsde": "inconclusive"}}
    overview = render_overview(evaluate_stubs(stub))
    assert "1 supported; the rows of [`stub-0`](#stub-0) are inconclusive in part |" in overview


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("H ∝ T^(1/12)", "H ∝ $T^{1/12}$"),
        ("η ÷ t_mix^0.2", r"η ÷ $t_\mathrm{mix}^{0.2}$"),
        ("`T^(1/2)` and $T^(1/2)$", "`T^(1/2)` and $T^(1/2)$"),
    ],
)
def test_typeset_formulas_converts_powers_outside_code_and_formulas(text, expected):
    assert typeset_formulas(text) == expected


def test_overview_lists_only_confirmed_errata_and_no_failure_of_the_talk(evaluate_stubs):
    remark = {"part": "remark", "source": "talk", "decision": "contradicted"}
    overview = render_overview(evaluate_stubs(remark, {"part": "erratum", "decision": "verified"}))
    assert "did not replicate" not in overview
    assert "Errata" not in overview
    erratum = {"part": "erratum", "decision": "contradicted"}
    assert "Errata" in render_overview(evaluate_stubs(erratum))


def test_lemma_table_is_in_the_papers_order_and_escapes_cells(evaluate_stubs):
    sources = ["Lemma 10", "section 5", "Lemmas 9 and 19", "Lemma 2"]
    stubs = ({"part": "q_lemma", "source": source, "decision": "verified"} for source in sources)
    page = report.render_pages(evaluate_stubs(*stubs))[report.PAGE_PATH]
    rows = re.findall(r"^\| (.*?) \| <a id=.*? \| \\\|x\\\| \|", page, re.MULTILINE)
    assert rows == ["Lemma 2", "Lemmas 9 and 19", "Lemma 10", "section 5"]


def test_records_have_source_rows_and_both_controls(evaluate_stubs):
    stub = {"decision": "contradicted", "positive_control": "verified", "rows": {"a": "supported"}}
    claim, *controls = json.loads(report.render_pages(evaluate_stubs(stub))[report.CLAIMS_PATH])
    assert claim == {
        "id": "stub-0",
        "source": "Theorem 1",
        "verdict": "contradicted",
        "estimate": 0.5,
        "interval": [0.25, 1],
        "artifact": "figures/data/footprint.csv",
        "row_decisions": {"a": {"verdict": "supported", "estimate": None, "interval": None}},
    }
    assert [(control["id"], control["verdict"]) for control in controls] == [
        ("control-stub-0", "contradicted"),
        ("repaired-stub-0", "verified"),
    ]


@pytest.mark.parametrize(
    ("stub", "prefix"),
    [
        ({"decision": "supported", "control": "inconclusive"}, "control-"),
        ({"decision": "contradicted", "positive_control": "vacuous"}, "repaired-"),
    ],
)
def test_failed_control_stops_the_full_run_and_is_recorded_in_a_pilot(evaluate_stubs, stub, prefix):
    with pytest.raises(InputError, match=f"^{prefix}stub-0: .* control is "):
        evaluate_stubs(stub)
    claim_report = evaluate_stubs(stub, is_pilot=True)
    assert list(claim_report.control_failures) == [f"{prefix}stub-1"]
    assert claim_report.sections[0].result.decision.verdict == "inconclusive"


def test_positive_verdict_without_negative_control_is_inconclusive(evaluate_stubs):
    [section] = evaluate_stubs({"decision": "verified", "control": None}).sections
    assert section.result.decision.verdict == "inconclusive"


def test_verdict_that_differs_in_a_pilot_is_marked(evaluate_stubs):
    pilot = evaluate_stubs({"decision": "inconclusive"}, is_pilot=True)
    pilot.sections[0].metadata.id = "stub-1"
    pilots.save_pilot_decisions(pilot, 22, [22])
    pages = report.render_pages(evaluate_stubs({"decision": "supported"}))
    assert "Verdict: **supported** †" in pages[report.PAGE_PATH]
    assert "inconclusive on pilot block 22" in pages[report.DETAILS_PATH]


def test_only_positive_verdicts_become_vacuous_and_every_control_must_be_contradicted():
    contradicted, supported = Decision(verdict="contradicted"), Decision(verdict="supported")
    assert mark_vacuous(supported, "Reason.").verdict == "vacuous"
    assert mark_vacuous(contradicted, "Reason.") == contradicted
    assert combine_controls([contradicted, supported]) == supported


def test_committed_pages_follow_from_committed_tables(monkeypatch):
    monkeypatch.chdir(ROOT)
    pages = report.render_pages(claims.evaluate_claims(CONFIG, ROOT / "figures/data"))
    for name, text in (pages | report.render_readme(ROOT, pages[report.PAGE_PATH])).items():
        assert text == (ROOT / name).read_text(), name


def test_page_has_at_most_2500_words_outside_tables():
    lines = (ROOT / report.PAGE_PATH).read_text().splitlines()
    assert len(" ".join(line for line in lines if not line.startswith("|")).split()) <= 2500


@pytest.mark.parametrize("name", [report.PAGE_PATH, report.REMARKS_PATH])
def test_each_section_has_a_figure_or_table_and_a_command(name):
    for section in re.split(r"\n#+ ", (ROOT / name).read_text()):
        claim, _, body = section.partition("\n")
        if claim in CONFIG.sections:
            assert "![" in body or "\n|--" in body, claim
            assert f"`snakemake --cores 8 {claim}`" in body


def test_page_has_one_anchor_for_each_section_and_each_released_heading():
    anchors = list_anchors((ROOT / report.PAGE_PATH).read_text())
    expected = {*RELEASED_ANCHORS.split(), *CONFIG.sections}
    assert {anchor for anchor in expected if anchors.count(anchor) != 1} == set()


@pytest.mark.parametrize("name", PAGES)
def test_page_does_not_say_that_the_paper_was_unread(name):
    text = " ".join((ROOT / name).read_text().lower().split())
    assert re.findall("not available|our reconstruction|we believe|unconfirmed", text) == []


@pytest.mark.parametrize("name", PAGES)
def test_markdown_links_resolve_to_existing_files_and_anchors(name):
    text = re.sub(r"```.*?```", "", (ROOT / name).read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text):
        target = (ROOT / name).parent / file if file else ROOT / name
        assert target.exists(), file
        assert not anchor or anchor in list_anchors(target.read_text()), (file, anchor)
