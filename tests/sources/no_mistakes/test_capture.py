import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import yaml
from homes import refs_to_keep, right_gold
from support import git, nm_eval, snapshot, write_labels

from pytest_nm_eval.corpus.brief import parse_findings
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case, read_cases
from pytest_nm_eval.sources.no_mistakes.gold import doubtful_gold


@pytest.mark.slow
def test_capturing_all_gives_the_cases_and_skips_of_the_reference(work, reference):
    theirs = shutil.move(work.home / "eval", work.home.parent / "theirs")

    outcome = work.json("capture", "--all")

    assert outcome["captured"] == work.case_ids() == reference.data["sets"]["all"]
    assert {run["run_id"]: run["reason"] for run in outcome["skipped"]} == {
        run["run_id"]: run["refusal"]["reason"] for run in reference.runs.values() if run["refusal"]
    }
    for case in reference.cases.values():
        manifest = work.read(case["id"], "manifest.json")
        assert {**manifest, "captured_at": 0} == {**case["manifest"], "captured_at": 0}
        assert work.gold(case["id"]) == right_gold(case, "gold_at_capture")
        for path in (theirs / "cases" / case["id"]).glob("original/*"):
            assert work.read(case["id"], f"original/{path.name}") == json.loads(path.read_text())
        for path in (theirs / "cases" / case["id"]).glob("config/*"):
            ours = work.folder(case["id"]) / "config" / path.name
            assert yaml.safe_load(ours.read_text()) == yaml.safe_load(path.read_text())
    pools = [pool.name for pool in theirs.glob("pools/*")]
    assert len(pools) == len(list(work.corpus.glob("pools/*"))) == 2
    for name in pools:
        ours = work.corpus / "pools" / name
        assert git(ours, "for-each-ref") == refs_to_keep(theirs / "pools" / name)
        git(ours, "fsck", "--full")


def test_capturing_again_changes_nothing(captured):
    before = snapshot(captured.corpus)

    assert "Captured 0 cases; 22 unchanged; 4 runs skipped." in captured("capture", "--all").stdout
    assert snapshot(captured.corpus) == before


def test_one_run_with_nothing_to_capture_is_refused(pipeline, reference):
    for run in reference.runs.values():
        if run["refusal"]:
            assert "no capturable review" in pipeline("capture", run["run_id"], status=4).stderr
    assert "no such run" in pipeline("capture", "nonsense", status=4).stderr
    assert pipeline.case_ids() == []


def test_a_declined_selection_is_a_recorded_decision(pipeline, reference):
    scenario = reference.scenarios["capture_with_user_declined"]
    pipeline.sql(
        "UPDATE step_rounds SET selected_finding_ids = '[]', selection_source = 'user_declined' "
        "WHERE id = ?",
        scenario["round_id"],
    )

    pipeline("capture", scenario["run_id"])

    assert {
        case: {
            "decision": pipeline.read(case, "original/decision.json"),
            "gold": pipeline.gold(case),
        }
        for case in pipeline.case_ids()
    } == scenario["cases"]


def test_a_case_made_before_a_refusal_stays(pipeline, reference):
    scenario = reference.scenarios["capture_parked_at_second_round"]
    pipeline.sql("UPDATE step_results SET status = 'fix_review' WHERE step_name = 'review'")

    said = pipeline("capture", scenario["run_id"], status=4).stderr

    assert "parked" in said
    assert pipeline.case_ids() == scenario["cases_left_in_store"]


@pytest.mark.slow
def test_a_fault_is_reported_and_the_other_runs_go_on(pipeline, reference):
    shutil.rmtree(pipeline.home / "repos" / f"{reference.data['repos']['gateway']['id']}.git")
    broken = {"user-fix": "repo_config_yaml = 'a: ['", "abort": f"reviewed_head_sha = '{'1' * 40}'"}
    for name, change in broken.items():
        round_id = reference.cases[f"{name}#1"]["manifest"]["source_round_id"]
        pipeline.sql(f"UPDATE step_rounds SET {change} WHERE id = ?", round_id)

    outcome = pipeline.json("capture", "--all", status=1)

    faults = {fault["run_id"]: fault["error"] for fault in outcome["faults"]}
    assert "not valid YAML" in faults[reference.run_id("user-fix")]
    assert "lacks reviewed_head_sha" in faults[reference.run_id("abort")]
    assert "is missing" in faults[reference.run_id("green-miss")]
    assert pipeline.case_ids() == [
        case["id"]
        for run in reference.runs.values()
        if run["repo"] == "ledger" and run["name"] not in broken
        for case in run["cases"]
    ]


def test_a_gate_that_is_gone_is_no_fault_once_its_runs_are_captured(captured):
    shutil.rmtree(captured.home / "repos")

    assert captured.json("capture", "--all")["faults"] == []


def test_a_database_from_before_provenance_is_skipped(pipeline):
    for column in ("starting_head_sha", "trusted_config_sha", "global_config_yaml"):
        pipeline.sql(f"ALTER TABLE step_rounds DROP COLUMN {column}")
    pipeline.sql("DROP TABLE agent_invocations")

    outcome = pipeline.json("capture", "--all")

    assert (len(outcome["skipped"]), outcome["captured"], outcome["faults"]) == (17, [], [])


def test_what_a_running_daemon_has_only_logged_is_seen(pipeline, reference):
    with closing(sqlite3.connect(pipeline.home / "state.sqlite")) as daemon:
        daemon.execute("UPDATE runs SET pr_state = ' MERGED '")
        daemon.commit()
        assert (pipeline.home / "state.sqlite-wal").stat().st_size

        pipeline("capture", reference.run_id("approve-not-merged"))

    assert len(pipeline.gold(reference.case_id("approve-not-merged#1"))) == 1


def test_a_damaged_or_absent_database_is_named(pipeline):
    (pipeline.home / "state.sqlite").write_bytes(b"not a database" * 100)
    assert "state.sqlite: cannot be read" in pipeline("capture", "--all", status=4).stderr

    (pipeline.home / "state.sqlite").unlink()
    assert "not a no-mistakes home" in pipeline("capture", "--all", status=4).stderr


@pytest.mark.parametrize("folder", ["eval", "mine"])
@pytest.mark.parametrize(
    "command",
    [
        ("capture", "--all"),
        ("relabel",),
        ("miss", "ingest", "RUN", "--finding", '{"id": "m", "description": "d"}'),
        ("prune", "--max-cases", "1"),
        ("import", "no-mistakes"),
    ],
)
def test_no_command_writes_under_a_home(pipeline, command, folder):
    pipeline.corpus = pipeline.home / folder

    assert "import no-mistakes" in pipeline(*command, status=4).stderr


@pytest.mark.parametrize("args", [(), ("RUN", "--all"), ("RUN", "--max-cases", "3")])
def test_capture_needs_a_run_or_all(args):
    result = nm_eval("capture", *args)

    assert result.exit_code == 4
    assert "--all" in result.stderr


def test_doubtful_gold_is_where_the_reference_is_known_to_err(work, reference):
    doubts = {case.id: list(doubtful_gold(case)) for case in read_cases(Corpus(work.home / "eval"))}

    (fixed_later,) = doubts.pop(reference.case_id("auto-then-user-fix#1"))
    (unnoticed,) = doubts.pop(reference.case_id("user-fix-merged#2"))
    assert "a later round fixed the same issue" in fixed_later
    assert "no decision was recorded" in unnoticed
    assert not any(doubts.values())


def test_a_label_that_a_person_made_true_is_not_called_a_false_positive(work, reference):
    case = reference.cases["auto-then-user-fix#1"]
    folder = work.home / "eval/cases" / case["id"]
    write_labels(folder, [label | {"kind": "true-positive"} for label in case["gold"]])

    assert list(doubtful_gold(read_case(Corpus(work.home / "eval"), folder))) == []


@pytest.mark.parametrize(
    ("text", "actions"),
    [
        ('{"FINDINGS": [{"Action": "no-op", "other": 1}, null]}', ["no-op", ""]),
        ('{"findings": [], "items": [{"requires_human_review": false}]}', ["auto-fix"]),
        ('{"findings": null}', []),
        ('{"findings": [{"line": "3"}]}', None),
        ('{"findings": [{"line": 10.0}]}', None),
        ('{"findings": [], "tested": [1]}', None),
        ("[" * 100_000, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_findings_are_read_as_the_reference_reads_them(text, actions):
    findings = parse_findings(text)

    assert actions == (None if findings is None else [finding.action for finding in findings])
