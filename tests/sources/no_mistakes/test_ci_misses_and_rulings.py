"""What no-mistakes stores since v1.57: fixed CI failures, and a person's rulings on labels."""

import hashlib
import json
import shutil

import pytest
from support import snapshot, write_labels

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case

FAILURE = {
    "id": "ci-1",
    "category": "ci-check",
    "check": "unit",
    "check_id": "77",
    "file": "limit.go",
    "line": 14,
    "severity": "Failure",
    "action": "auto-fix",
    "description": "data race in /home/ann/limit.go",
}
OUTAGE = {"id": "ci-2", "category": "ci-transient", "description": "the runner was lost"}
IDENTITY = b"\0".join(
    [b"ci-check", b"77", b"unit", b"limit.go", b"14", b"data race in /home/ann/limit.go"]
)
MISS = {
    "id": f"ci-fn-{hashlib.sha256(IDENTITY).hexdigest()[:12]}",
    "kind": "false-negative",
    "source": "recorded-ci-false-negative",
    "file": "limit.go",
    "line": 14,
    "severity": "error",
    "description": "data race in ~/limit.go",
}


def fail_and_fix_ci(work, run, at=2**40):
    work.sql("ALTER TABLE step_results ADD COLUMN override_reason TEXT")
    work.sql("ALTER TABLE step_rounds ADD COLUMN repair_published INTEGER DEFAULT 1")
    work.sql("UPDATE runs SET ci_ready_at = 1, status = 'completed'")
    ((step,),) = work.sql("SELECT id FROM step_results WHERE run_id = ? AND step_name = 'ci'", run)
    work.sql("DELETE FROM step_rounds WHERE step_result_id = ?", step)
    insert = (
        "INSERT INTO step_rounds (id, step_result_id, round, trigger_type, findings_json, "
        "selected_finding_ids, selection_source, duration_ms, created_at) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, 1, ?)"
    )
    findings = json.dumps({"findings": [FAILURE, OUTAGE, FAILURE | {"id": "left", "line": 1}]})
    work.sql(insert, "red", step, 1, "initial", findings, '["ci-1", "ci-2"]', "auto_fix", at)
    work.sql(insert, "green", step, 2, "auto_fix", None, None, None, at)


@pytest.mark.parametrize(
    ("change", "gold"),
    [
        ("SELECT 1", [MISS]),
        ("ALTER TABLE step_rounds DROP COLUMN repair_published", [MISS]),
        ("UPDATE step_rounds SET repair_published = 0", []),
        ("UPDATE step_rounds SET repair_published = NULL", []),
        ("UPDATE step_results SET override_reason = 'flaky'", []),
        ("UPDATE step_results SET status = 'failed' WHERE step_name = 'ci'", []),
        ("UPDATE runs SET ci_ready_at = NULL", []),
        ("UPDATE runs SET ci_ready_no_ci = 1", []),
        ("UPDATE step_rounds SET selection_source = 'user_declined' WHERE id = 'red'", []),
    ],
)
def test_only_a_defect_that_ci_found_and_the_run_fixed_is_a_miss(pipeline, reference, change, gold):
    fail_and_fix_ci(pipeline, run := reference.run_id("green-miss"))
    pipeline.sql(change)

    pipeline("capture", run)
    pipeline("relabel", run)

    assert pipeline.gold(reference.case_id("green-miss#1")) == gold


def test_a_review_of_the_repair_is_not_charged_with_the_miss(pipeline, reference):
    fail_and_fix_ci(pipeline, run := reference.run_id("user-fix"), at=2**40)
    first, second = (reference.cases[f"user-fix#{n}"]["manifest"] for n in (1, 2))
    pipeline.sql(
        "UPDATE step_rounds SET findings_json = '{}' WHERE id = ?", first["source_round_id"]
    )
    pipeline.sql(
        "UPDATE step_rounds SET created_at = ? WHERE id = ?", 2**41, second["source_round_id"]
    )

    pipeline("capture", run)

    assert MISS in pipeline.gold(first["id"])
    assert pipeline.gold(second["id"]) == []


def test_a_capture_keeps_the_misses_of_their_store_and_each_only_once(work, reference):
    case = reference.cases["green-miss#1"]
    fail_and_fix_ci(work, run := reference.run_id("green-miss"))
    theirs = MISS | {"description": FAILURE["description"]}
    write_labels(work.home / "eval/cases" / case["id"], [*case["gold"], theirs])

    work("capture", run)

    assert work.gold(case["id"]) == [MISS, *case["gold"]]


def test_what_a_later_round_fixed_is_no_false_positive(work, reference):
    case = reference.cases["auto-then-user-fix#1"]
    fixed_at_once, fixed_later = case["gold"]
    for folder in set(work.home.glob("eval/cases/*")) - {work.home / "eval/cases" / case["id"]}:
        shutil.rmtree(folder)
    run_id = reference.run_id("auto-then-user-fix")
    assert fixed_later["kind"] == "false-positive"

    work("capture", run_id)
    assert work.gold(case["id"]) == [fixed_at_once]

    # An earlier release left the label in the corpus. It stays only if a person has edited it.
    edited = fixed_later | {"same_as": [{"description": "in other words"}]}
    for label, kept in ((fixed_later, []), (edited, [edited])):
        write_labels(work.folder(case["id"]), [fixed_at_once, label])
        work("capture", run_id)
        assert work.gold(case["id"]) == [fixed_at_once, *kept]


def test_a_later_fix_counts_also_if_their_case_was_captured_before_it(work, reference):
    case = reference.cases["auto-then-user-fix#1"]
    theirs = work.home / "eval/cases" / case["id"]
    for folder in set(theirs.parent.iterdir()) - {theirs}:
        shutil.rmtree(folder)
    first_round = (theirs / "original/round.json").read_text()
    (theirs / "original/rounds.json").write_text(f"[{first_round}]")

    work("import", "no-mistakes")
    work("relabel")

    assert work.gold(case["id"]) == case["gold"][:1]


@pytest.fixture(params=["capture", "import"])
def ruled(request, work, reference):
    """Has a person rule on the one label of a case in the home, and brings that case over."""
    case = reference.cases["skip-merged#1"]
    cases = work.home / "eval/cases"
    for folder in set(cases.iterdir()) - {cases / case["id"]}:
        shutil.rmtree(folder)
    (label,) = case["gold"]
    command = (request.param, "no-mistakes")
    if request.param == "capture":
        command = ("capture", reference.run_id("skip-merged"))

    def rule(**ruling):
        said = {"adjudication": {**ruling, "reason": "see /home/ann/notes", "decided_at": 5}}
        write_labels(cases / case["id"], [label | said if ruling else label])
        work(*command)
        work("relabel")
        return [one.kind for one in read_case(Corpus(work.corpus), work.folder(case["id"])).gold]

    rule.case_id = case["id"]
    return rule


def test_each_ruling_replaces_the_last(work, ruled):
    assert ruled() == ["false-positive"]
    assert ruled(kind="true-positive") == ["true-positive"]
    assert work.gold(ruled.case_id)[0]["adjudication"] == {"reason": "see ~/notes", "decided_at": 5}
    assert ruled(excluded=True) == []
    assert ruled(kind="false-positive") == ["false-positive"]


def test_an_excluded_label_stays_out_after_their_case_is_pruned(work, ruled):
    assert ruled(excluded=True) == []
    shutil.rmtree(work.home / "eval")
    before = snapshot(work.corpus)

    work("relabel")

    assert snapshot(work.corpus) == before


def test_a_kind_that_was_decided_here_outlives_a_ruling_there(work, ruled):
    ruled(kind="true-positive")
    (label,) = work.gold(ruled.case_id)
    write_labels(work.folder(ruled.case_id), [label | {"kind": "false-positive"}])

    assert ruled(excluded=True) == ["false-positive"]


def test_rulings_hold_in_place(work, reference):
    case = reference.cases["green-miss#1"]
    first, second = case["gold"]
    rulings = [{"excluded": True}, {"kind": "false-positive"}]
    folder = work.home / "eval/cases" / case["id"]
    write_labels(
        folder, [first | {"adjudication": rulings[0]}, second | {"adjudication": rulings[1]}]
    )

    (label,) = read_case(Corpus(work.home / "eval"), folder).gold

    assert (label.id, label.kind) == (second["id"], "false-positive")
