"""A brief's fingerprint follows all that the reviewer is told."""

import json

import pytest
from support import nm_eval, write_case

from pytest_nm_eval.corpus.brief import Brief
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.model.case import same_brief
from pytest_nm_eval.model.record import fingerprint

FIRST = {"step_name": "review", "round": 1, "findings_json": {"findings": [{"id": "a"}]}}


def fingerprint_of(root, manifest=(), first=(), second=()):
    folder = write_case(root, "it", recorded=[])
    manifest = {"version": 2, "id": "it", "starting_head_sha": "a" * 40, **dict(manifest)}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "original/rounds.json").write_text(json.dumps([FIRST | dict(first)]))
    this = {"round": 2, "trigger": "auto_fix", **dict(second)}
    (folder / "original/round.json").write_text(json.dumps(this))
    return Brief(read_cases(Corpus(root))[0]).fingerprint


@pytest.mark.parametrize(
    "change",
    [
        {"manifest": {"branch": "fix/rounding"}},
        {"manifest": {"default_branch": "trunk"}},
        {"manifest": {"starting_head_sha": "b" * 40}},
        {"first": {"selected_finding_ids": ["a"]}},
        {"first": {"selection_source": "user"}},
        {"first": {"trigger": "user_fix"}},
        {"first": {"user_findings_json": {"findings": [{"id": "b"}]}}},
        {"second": {"trigger": "initial"}},
    ],
)
def test_whatever_the_reviewer_sees_gives_another_fingerprint(tmp_path, change):
    plain = fingerprint_of(tmp_path / "plain")
    assert plain == fingerprint_of(tmp_path / "again")
    assert not same_brief(plain, fingerprint_of(tmp_path / "changed", **change))


def test_reviews_with_the_older_fingerprint_are_reused_and_count_beside_new_ones(
    project, monkeypatch
):
    project.cases(1)
    with monkeypatch.context() as older:
        short = property(lambda brief: fingerprint(brief.intent, ""))
        older.setattr("pytest_nm_eval.corpus.brief.Brief.fingerprint", short)
        project.run("--nm-eval-ledger=old.jsonl")
    assert "-" not in json.loads((project.path / "old.jsonl").read_text())["brief_fingerprint"]
    project.run("--nm-eval-resume")
    assert len(project.calls()) == 1
    project.run()
    (row,) = json.loads(nm_eval("report", "--json").stdout)["graders"][0]["candidates"]
    assert row["replays"] == 2
