import json
import shutil

import pytest
from homes import refs_to_keep
from support import git, snapshot, write_case, write_labels

from pytest_nm_eval.model.score import COUNTS
from pytest_nm_eval.store.sqlite import Store

IMPORT = ("import", "no-mistakes")


def rows(report, version=1):
    (section,) = (s for s in report["graders"] if s["grader_version"] == version)
    return {(row["cohort"], row["candidate"]): row for row in section["candidates"]}


def edit_evaluations(work, pattern, change):
    for path in work.home.glob(f"eval/cases/*/evals/*/{pattern}/*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | change))


@pytest.mark.slow
def test_cases_commits_pins_and_evaluations_arrive(work, reference):
    (work.home / "state.sqlite").unlink()

    outcome = work.json(*IMPORT)

    assert (outcome["cases"], outcome["pins"], outcome["evaluations"]) == (22, 3, 105)
    for case in reference.cases.values():
        assert work.read(case["id"], "manifest.json") == case["manifest"]
        assert work.gold(case["id"]) == case["gold"]
    for pool in work.home.glob("eval/pools/*"):
        assert git(work.corpus / "pools" / pool.name, "for-each-ref") == refs_to_keep(pool)
    shutil.rmtree(work.home)
    work("check")


def test_the_report_gives_the_figures_of_the_reference(imported, reference):
    ours = rows(imported.json("report"))

    assert len(ours) == len(reference.data["reports"])
    for theirs in reference.data["reports"]:
        summary = theirs["summary"]
        row = ours[theirs["cohort"], summary["candidate"]]
        assert [row[name] for name in COUNTS] == [summary[name] for name in COUNTS]
        assert (row["replays"], row["failures"]) == (summary["total"], summary["failures"])
        assert row["on_frontier"] == theirs["on_frontier"]
        assert row["average_duration_ms"] == pytest.approx(theirs["average_wall_ms"])
        for name in ("recall", "exact_recall", "precision_lower", "average_tokens"):
            assert row[name] == pytest.approx(theirs[name])
        # Theirs is around the mean of the cases, and ours around the recall beside it.
        low, high = row["interval"]
        assert low <= row["recall"] <= high
        assert low <= theirs["interval"]["upper"]
        assert high >= theirs["interval"]["lower"]
        assert row["precision"] == pytest.approx(theirs["precision"])
        if theirs["has_false_positive_gold"]:
            assert row["f1"] == pytest.approx(theirs["f1"])
        else:
            assert row["f1"] is None


def test_after_relabel_no_reviewer_is_charged_for_what_a_later_round_fixed(imported, reference):
    imported("relabel")

    ours = rows(imported.json("report")).values()

    theirs = sum(report["summary"]["false_positive"] for report in reference.data["reports"])
    assert sum(row["false_positive"] for row in ours) == theirs - 2


@pytest.mark.slow
def test_evaluations_can_be_regraded_where_they_kept_their_findings(work):
    edit_evaluations(work, "codex_fake-quiet", {"findings_json": None})
    work(*IMPORT)

    then = {candidate: row for (_, candidate), row in rows(work.json("report")).items()}
    report = work.json("report", "--grader", "3")
    now = {candidate: row for (_, candidate), row in rows(report, 3).items()}

    assert then["codex+fake-quiet"]["true_positive"] == 3
    assert "codex+fake-quiet" not in now
    assert any("3 reviews cannot be scored" in note for note in report["notes"])
    positional = "claude+fake-positional"
    assert (then[positional]["true_positive"], now[positional]["true_positive"]) == (3, 0)


@pytest.mark.slow
def test_the_newer_spelling_of_a_candidate_becomes_ours(work):
    edit_evaluations(work, "codex_fake-quiet", {"candidate": "codex,model=m,effort=high"})

    work(*IMPORT)

    with Store(work.store) as store:
        assert len(store.recent_reviews("codex+m+high", 10)) == 3


def test_importing_twice_changes_nothing(imported):
    before = snapshot(imported.corpus), snapshot(imported.store)

    outcome = imported.json(*IMPORT)

    assert (outcome["cases"], outcome["unchanged"], outcome["evaluations"]) == (0, 22, 0)
    assert (snapshot(imported.corpus), snapshot(imported.store)) == before


def test_a_later_import_adds_their_new_labels_and_leaves_ours(imported, reference):
    case = reference.cases["green-miss#1"]
    edited = case["gold"][0] | {"description": "reworded here"}
    write_labels(imported.folder(case["id"]), [edited])
    theirs = {"id": "new", "kind": "false-negative", "description": "ingested there"}
    write_labels(imported.home / "eval/cases" / case["id"], [*case["gold"], theirs])
    imported("sets", "--size", "1", "--refresh")
    pins = (imported.corpus / "pins.json").read_text()

    assert imported.json(*IMPORT)["labels"] == 1

    assert imported.gold(case["id"]) == [edited, theirs]
    assert (imported.corpus / "pins.json").read_text() == pins


@pytest.mark.slow
def test_an_import_after_a_capture_brings_the_misses(work, reference):
    work("capture", reference.run_id("green-miss"))

    work(*IMPORT)

    assert work.gold(reference.case_id("green-miss#1")) == reference.cases["green-miss#1"]["gold"]


@pytest.mark.slow
def test_their_pins_join_those_of_a_corpus_in_use(work, reference):
    write_case(work.corpus, "own")
    write_case(work.corpus, "tuned-on")
    work("sets")

    work(*IMPORT)

    pins = json.loads((work.corpus / "pins.json").read_text())["pins"]
    theirs = {pin["case_id"] for pin in reference.data["sets"]["stored_pins"]}
    assert {pin["case_id"] for pin in pins} == {"own", *theirs}


@pytest.mark.slow
def test_damaged_files_are_named_and_the_rest_arrives(work, reference):
    old = work.home / "eval/cases" / reference.case_id("abort#1") / "manifest.json"
    old.write_text(json.dumps(json.loads(old.read_text()) | {"version": 1}))
    cut = next(work.home.glob("eval/cases/*/evals/*/*/*.json"))
    cut.write_text("{")
    shutil.rmtree(work.home / "eval/sessions")

    result = work(*IMPORT, status=1)

    assert "21 cases, 3 pins and 104 evaluations" in result.stdout
    assert str(old) in result.stderr
    assert str(cut) in result.stderr


def test_a_home_without_an_eval_store_points_to_capture(captured):
    assert "capture --all" in captured(*IMPORT, status=4).stderr


def test_an_unknown_key_of_a_label_costs_only_itself(work, reference):
    case = next(case for case in reference.cases.values() if case["gold"])
    cases = work.home / "eval/cases"
    for folder in set(cases.iterdir()) - {cases / case["id"]}:
        shutil.rmtree(folder)
    write_labels(cases / case["id"], [{**label, "confidence": 1} for label in case["gold"]])

    (warning,) = work.json("import", "no-mistakes")["warnings"]

    assert "unknown key 'confidence'" in warning
    assert work.gold(case["id"]) == case["gold"]


def test_path_leaves_out_the_cases_elsewhere_with_their_evaluations(work):
    outcome = work.json(*IMPORT, "--path", "no/such/folder")

    assert (outcome["cases"], outcome["evaluations"]) == (0, 0)
