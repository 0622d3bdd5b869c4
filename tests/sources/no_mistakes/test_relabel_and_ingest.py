import json

import pytest
from support import snapshot, write_labels

from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.sources.no_mistakes.gold import parse_miss

MISS = json.dumps({"id": "unused", "description": "a new miss"})
WORDING = {"description": "the same in other words"}


def set_pr_state(work, run_id, state):
    work.sql("UPDATE runs SET pr_state = ? WHERE id = ?", state, run_id)


@pytest.mark.parametrize("name", ["relabel_after_merge", "relabel_after_unmerge"])
def test_relabeling_agrees_with_the_reference(imported, reference, name):
    for scenario in reference.scenarios[name]:
        set_pr_state(imported, scenario["run_id"], scenario["set_pr_state"])

        imported("relabel", scenario["run_id"])

        assert {case: imported.gold(case) for case in scenario["gold"]} == scenario["gold"]


def test_without_a_run_every_case_is_relabeled_and_only_labels_change(captured, reference):
    before = snapshot(captured.corpus)
    captured.sql("UPDATE runs SET pr_state = 'merged'")

    outcome = captured.json("relabel")

    changed = {path for path, data in snapshot(captured.corpus).items() if data != before[path]}
    assert reference.case_id("user-fix#1") in outcome["relabeled"]
    assert changed == {captured.folder(case) / "labels.json" for case in outcome["relabeled"]}
    assert len(outcome["relabeled"]) + len(outcome["unchanged"]) == 22


def test_an_unknown_run_or_a_lost_round_changes_nothing(captured):
    before = snapshot(captured.corpus)
    captured.sql("DELETE FROM step_rounds")

    assert "unknown" in captured("relabel", "nonsense").stderr
    captured("relabel")

    assert snapshot(captured.corpus) == before


@pytest.mark.parametrize("command", ["relabel", "capture"])
@pytest.mark.parametrize(
    "edit",
    [
        {"same_as": [WORDING]},
        {"description": "reworded"},
        {"cause_words": ["nil"]},
        {"kind": "false-positive"},
        {"source": "adjudicated"},
    ],
    ids=lambda edit: next(iter(edit)),
)
def test_a_person_s_labels_and_edits_outlive_the_merge(pipeline, reference, command, edit):
    run, case = reference.run_id("auto-fix-merged"), reference.case_id("auto-fix-merged#1")
    pipeline("capture", run)
    first, untouched = pipeline.gold(case)
    typed = [{"id": "mine", "kind": "true-positive", "description": text} for text in "ab"]
    write_labels(pipeline.folder(case), [first | edit, untouched, *typed])
    before = snapshot(pipeline.corpus)

    pipeline(command, run)
    assert snapshot(pipeline.corpus) == before

    set_pr_state(pipeline, run, "closed")
    pipeline(command, run)
    assert pipeline.gold(case) == [first | edit, *typed]


def test_a_merge_does_not_contradict_a_person_s_verdict(pipeline, reference):
    run, case = reference.run_id("approve-not-merged"), reference.case_id("approve-not-merged#1")
    pipeline("capture", run)
    verdict = {
        "id": "real",
        "kind": "true-positive",
        "source": "adjudicated",
        "file": "ledger/export.py",
        "description": "to_csv does not quote fields that contain a comma",
    }
    write_labels(pipeline.folder(case), [verdict])
    set_pr_state(pipeline, run, "merged")

    pipeline("relabel")

    assert pipeline.gold(case) == [verdict]


def test_damaged_labels_are_named_and_left_while_the_others_go_on(captured, reference):
    damaged = captured.folder(reference.case_id("user-fix#1")) / "labels.json"
    damaged.write_text("{ my notes")
    captured.sql("UPDATE runs SET pr_state = 'merged'")

    assert str(damaged) in captured("relabel", status=1).stderr

    assert damaged.read_text() == "{ my notes"
    assert captured.gold(reference.case_id("approve-not-merged#1"))


@pytest.mark.slow
def test_ingesting_a_miss_agrees_with_the_reference_for_every_run(imported, reference):
    said = {
        "no-capturable-review": "no capturable review",
        "review-did-not-pass-green": "did not pass green",
    }
    for run in reference.runs.values():
        command = ("miss", "ingest", run["run_id"], "--finding", MISS)
        expected = run["ingest_one_new_miss"]
        if "refusal" in expected:
            assert said[expected["refusal"]["class"]] in imported(*command, status=4).stderr
        else:
            assert imported.json(*command) == expected


def test_ingesting_captures_first_and_ignores_known_ids(pipeline, reference):
    ingested = reference.data["ingested_misses"]
    options = [part for miss in ingested["findings"] for part in ("--finding", json.dumps(miss))]
    command = ("miss", "ingest", ingested["run_id"], *options)

    assert pipeline.json(*command) == ingested["result"]
    assert pipeline.json(*command) == reference.scenarios["ingest_same_misses_again"]
    assert pipeline.gold(ingested["result"]["case_id"]) == reference.cases["green-miss#1"]["gold"]


def test_misses_are_read_as_the_reference_reads_them(reference):
    for vector in reference.data["small_vectors"]["miss_finding"]:
        if expected := vector["v1.57.1"] or vector["v1.55.0"]:
            assert parse_miss(vector["json"], "miss").to_json() == expected
        else:
            with pytest.raises(NmEvalError):
                parse_miss(vector["json"], "miss")


def test_a_miss_may_be_typed_loosely_but_not_misspelt(pipeline, reference):
    assert parse_miss('{"ID": 7, "Description": "d", "line": "3"}', "miss").line == 3

    misspelt = '{"id": "m", "description": "d", "lien": 3}'
    command = ("miss", "ingest", reference.run_id("green-miss"), "--finding", MISS)
    assert "did you mean 'line'" in pipeline(*command, "--finding", misspelt, status=4).stderr
    assert not pipeline.corpus.exists()
