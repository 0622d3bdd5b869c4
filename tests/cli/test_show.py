"""Transcripts, and why a review missed."""

import json
import shutil
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing

import pytest
from long_runs import stored
from scripted_project import words
from support import BUG, FOUND, PROJECT, nm_eval

from pytest_nm_eval import NmEvalError
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.review import Result, Review, file_marks
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.store.sqlite import Store

TOKEN = "ghp_" + "Zq7" * 12


def shown(*args):
    return json.loads(nm_eval("show", "case-00", *args, "--json").stdout)["reviews"]


def sql(folder, query):
    with closing(sqlite3.connect(folder / "results.sqlite")) as db, db:
        return db.execute(query).fetchall()


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"status": "failed"}, "failed"),
        ({"files_seen": file_marks(["other.py"]), "tells_every_file": True}, "unseen"),
        ({"files_seen": file_marks(["other.py"])}, "unknown"),
        ({"files_seen": file_marks(["calc.py", "other.py"])}, "silent"),
        ({"findings": [Finding(file="calc.py", line=90, description="far away")]}, "silent"),
        ({"findings": [Finding(file="./calc.py", line=4, description="close by")]}, "unmatched"),
    ],
)
def test_a_miss_has_the_reason_that_the_evidence_supports(facts, reason):
    review = Review(**{"case_id": "a", "candidate": "b", "findings": (), **facts})
    result = Result(review, (Gold(**BUG),), Score(false_negative=1, matches=()))
    assert [miss.reason for miss in result.misses()] == [reason]


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "1"])
def test_the_steps_are_masked_and_kept_in_the_store_alone(project, workers):
    project.cases(1)
    project.reviewer(f"""
        print("pondering \\x1b[2J with " + {TOKEN[:9]!r} + {TOKEN[9:]!r}, file=sys.stderr)
        answer({{**FOUND, "description": "the name is too short"}}, status=int(model == "b"))
    """)
    project.run("-n", workers, "--nm-eval-ledger=out.jsonl", "--nm-eval-grader=4", models="ab")
    first, second = shown()
    assert (first["candidate"], first["repeat"]) == ("bot+a", 1)
    assert "the name is too short" in first["answer"]
    assert first["transcript"][0]["text"].startswith("pondering")
    assert [miss["reason"] for miss in first["missed"] + second["missed"]] == [
        "unmatched",
        "failed",
    ]
    assert shown("--candidate", "bot,model=b") == [second]
    text = nm_eval("show", "case-00").stdout
    assert 'said there that did not match: "the name is too short"' in words(text)
    assert ("\x1b" in text, max(map(len, text.splitlines())) <= 80) == (False, True)
    assert "pondering" not in (project.path / "out.jsonl").read_text().splitlines()[0]
    kept = [zlib.decompress(row[1]) for row in sql(project.store, "SELECT * FROM transcripts")]
    kept += [path.read_bytes() for path in project.path.rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in content for content in kept)


def test_transcripts_can_be_left_out(project):
    project.cases(1)
    project.run("--nm-eval-transcripts=off")
    assert [(review["answer"], review["transcript"]) for review in shown()] == [(None, None)]
    assert sql(project.store, "SELECT * FROM transcripts") == []


def test_reports_never_read_a_transcript_and_a_moved_review_keeps_its_own(project):
    project.cases(2)
    project.run("--nm-eval-max-tokens=1")
    project.run("--nm-eval-resume", models="ab")
    assert (len(project.calls()), all(review["answer"] for review in shown())) == (4, True)
    sql(project.store, "UPDATE transcripts SET transcript = x'00'")
    assert nm_eval("report").exit_code == nm_eval("gate", "--fail-under", "recall=1").exit_code == 0
    done = nm_eval("show", "case-00")
    assert (done.exit_code, "is damaged" in done.stderr) == (4, True)


def test_an_unknown_case_or_candidate_is_named(project):
    project.cases(1)
    assert "no review yet" in nm_eval("show", "case-00").stdout
    project.run()
    assert "did you mean case-00?" in nm_eval("show", "case-0").stderr
    assert "results of bot+a" in nm_eval("show", "case-00", "--candidate", "bot+b").stderr


@pytest.mark.parametrize("before_transcripts", [False, True])
def test_resuming_reads_a_stored_answer_again_before_it_pays(
    project, monkeypatch, before_transcripts
):
    def refuse(*_, **__):
        raise NmEvalError("the answer holds no JSON findings")

    project.cases(2)
    project.reviewer('answer(FOUND, status=3 * (number == 1 and first_time("crashed")))')
    with monkeypatch.context() as older:
        older.setattr("pytest_nm_eval.execution.replay.storable_findings", refuse)
        assert project.run().ret == 1
    if before_transcripts:
        sql(project.store, "DELETE FROM transcripts")
        sql(project.store, "UPDATE reviews SET review = json_remove(review, '$.is_unread')")
    assert project.run("--nm-eval-resume").ret == 0
    # The second printed a whole answer too, but then crashed.
    assert [call["number"] for call in project.calls()] == [0, 1, 1]
    first = stored(project)[0]
    assert (first.findings[0].description, first.usage.cost_usd, first.tries) == (
        FOUND["description"],
        0.1,
        1,
    )


KILLED_UPGRADE = """
import os, pathlib, sys
from pytest_nm_eval.store.sqlite import Store
store = Store(pathlib.Path(sys.argv[1]))
store.runs()
store._db.set_trace_callback(lambda query: "user_version =" in query and os._exit(9))
store.add_verdict("key", True)
"""


def test_a_kill_while_an_old_store_is_upgraded_loses_nothing(tmp_path):
    folder = shutil.copytree(PROJECT / "tests/stored/0.1/store", tmp_path / "store")
    with Store(folder) as store:
        before = store.results()
        assert (store.transcript(before[0].review), store.charges()) == (None, [])
    assert subprocess.run([sys.executable, "-c", KILLED_UPGRADE, folder]).returncode == 9
    assert sql(folder, "PRAGMA user_version") == [(1,)]
    with Store(folder) as store:
        store.add_verdict("key", True)
        assert (store.results(), sql(folder, "PRAGMA user_version")) == (before, [(3,)])
