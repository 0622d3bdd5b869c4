"""`nm-eval verify`, through a command that stands for a model."""

import json
import shutil
import subprocess
import sys

import pytest
from adjudicating import apply, pending, store_reviews
from scripted_model import ScriptedModel
from scripted_project import wait_until, words
from support import BUG, FOUND, PROJECT, nm_eval, snapshot, write_case, write_labels

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.verdicts import read_verdicts, write_verdicts
from pytest_nm_eval.grading.settling import V5
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.model.verdicts import FindingText


def said(description, line=2):
    return {"file": "calc.py", "line": line, "description": description}


ZERO = said("No guard about zero people at the table")
ZERO_TOO = said("Crashes, as nothing is done about zero")
TYPES = said("Nothing is checked about types", 1)
NIT = said("Say more about naming (minor)", 1)
WRONG = said("Worried about overflow of the total (false)")


@pytest.fixture
def model(tmp_path_factory):
    return ScriptedModel(tmp_path_factory.mktemp("model"))


def review(case, name, *findings):
    store_reviews(case, findings, graders=(V5,), candidate=name)


def verify(model, *args):
    done = nm_eval("verify", *model.options, "--json", *args)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def verdict(case, finding):
    group = read_verdicts(case).by_model(Finding(**finding))
    return group and group.verdict


def found(name):
    """How many true issues the candidate has found, missed, and left unsettled."""
    rows = json.loads(nm_eval("report", "--json").stdout)["graders"][0]["candidates"]
    (row,) = (row for row in rows if row["candidate"] == name)
    return row["true_positive"], row["false_negative"], row["unsettled"]


def test_one_call_has_the_labels_and_all_pending_findings_and_nobodys_name(case, model):
    review(case, "alice+big", FOUND, {**ZERO, "id": "alice-1", "severity": "error"}, NIT)
    review(case, "bob+small", ZERO_TOO, WRONG, NIT)
    review(case, "control+echo", said("return total // people"))
    verify(model)
    (call,) = model.calls
    assert [label["description"] for label in call["question"]["labels"]] == [BUG["description"]]
    asked = [finding["description"] for finding in call["question"]["findings"]]
    in_turn = [finding["description"] for finding in (ZERO, NIT, ZERO_TOO, WRONG)]
    assert sorted(asked) == sorted(in_turn)
    assert asked not in (in_turn, sorted(in_turn))
    assert not {"alice", "bob", "severity", "kind", BUG["id"]} & {*call["prompt"].split('"')}
    assert "alice" not in call["prompt"]
    assert "+    return total // people" in call["diff"]
    assert call["base"] != call["head"]


def test_a_person_is_not_told_who_raised_a_proposal(case, model):
    review(case, "alice+big", ZERO)
    verify(model)
    asked = nm_eval("adjudicate", "--json").stdout
    assert "It is wrong about zero." in asked
    assert "alice" not in asked


def test_a_real_group_is_one_proposal_in_new_words_and_no_label_yet(case, model):
    review(case, "alice+big", ZERO, NIT)
    review(case, "bob+small", ZERO_TOO, WRONG, said("Unclear about rounding (unsure)"))
    labels = (case / "labels.json").read_text()
    result = verify(model)
    (proposal,) = read_proposals(case)
    assert (proposal.evidence, proposal.place) == ("verified", "calc.py:2")
    assert proposal.description == "It is wrong about zero."
    assert "Seen: zero." in proposal.grounds()
    assert [verdict(case, f) for f in (ZERO, ZERO_TOO, NIT, WRONG)] == [
        *("real", "real", "minor", "false")
    ]
    assert (result["waiting"], result["accepted"], result["unverified"]) == (1, 0, 0)
    assert (case / "labels.json").read_text() == labels


def test_accepting_later_asks_nothing_and_credits_each_member(case, model):
    review(case, "alice+big", FOUND, ZERO, TYPES)
    review(case, "bob+small", ZERO_TOO, WRONG)
    verify(model)
    assert verify(model, "--accept")["accepted"] == 2
    assert len(model.calls) == 1
    (zero,) = (label for label in read_labels(case) if "zero" in label.description)
    assert zero.source == "verified, model-labelled by v1"
    assert zero.raised_by == ("alice+big", "bob+small")
    assert {wording.labelled_by for wording in zero.same_as} == {"v1"}
    assert (found("alice+big"), found("bob+small")) == ((3, 0, 0), (1, 2, 0))
    before = snapshot(case)
    assert verify(model, "--accept")["accepted"] == 0
    assert snapshot(case) == before
    assert nm_eval("check").exit_code == 0


def test_a_person_who_accepts_the_proposal_settles_its_members(case, model):
    review(case, "alice+big", ZERO)
    review(case, "bob+small", ZERO_TOO)
    verify(model)
    apply({"id": read_proposals(case)[0].id, "answer": "real"})
    assert found("alice+big")[0] == found("bob+small")[0] == 1
    assert [wording.labelled_by for wording in read_labels(case)[1].same_as] == ["", ""]


@pytest.mark.parametrize(
    ("kind", "expected"), [("true-positive", "real"), ("false-positive", "false")]
)
def test_a_group_that_repeats_a_label_makes_none_and_takes_its_kind(case, model, kind, expected):
    write_labels(case, [{**BUG, "kind": kind, "description": "It forgets about zero"}])
    review(case, "alice+big", ZERO)
    verify(model, "--accept")
    (label,) = read_labels(case)
    assert [wording.description for wording in label.same_as] == [ZERO["description"]]
    assert (verdict(case, ZERO), read_proposals(case)) == (expected, ())


def test_a_judges_no_stands_so_that_verifying_one_side_gives_it_no_second_chance(case, model):
    write_labels(case, [{**BUG, "description": "No guard about zero people, so share crashes"}])
    review(case, "alice+big", ZERO)
    judge = ("--judge", "judge+v1", "--command", """judge=echo '{"same": []}'""")
    assert nm_eval("regrade", *judge).exit_code == 0
    verify(model, "--accept")
    assert (verdict(case, ZERO), found("alice+big")) == ("real", (0, 1, 0))


def test_a_finding_of_two_defects_gets_both(case, model):
    review(case, "alice+big", said("It is careless about zero, and about types"))
    review(case, "bob+small", ZERO, TYPES)
    assert "Verified 3 findings: 3 real" in nm_eval("verify", *model.options, "--accept").stdout
    assert found("alice+big")[0] == found("bob+small")[0] == 2


def test_a_second_run_asks_only_what_is_new_and_joins_a_waiting_proposal(case, model):
    review(case, "alice+big", ZERO, NIT)
    verify(model)
    review(case, "bob+small", ZERO_TOO, NIT)
    verify(model, "--accept")
    assert [f["description"] for f in model.calls[1]["question"]["findings"]] == [
        ZERO_TOO["description"]
    ]
    assert len(read_labels(case)) == 2
    assert found("alice+big")[0] == found("bob+small")[0] == 1


def test_a_long_list_is_split_and_one_defect_stays_one_label(case, model, monkeypatch):
    monkeypatch.setattr(limits, "VERIFIED_FINDINGS", 3)
    review(case, "alice+big", *(said(f"Point {n} is about zero") for n in range(7)))
    verify(model, "--accept", "--jobs", 4)
    assert [len(call["question"]["findings"]) for call in model.calls] == [3, 3, 1]
    assert [len(label.same_as) for label in read_labels(case)] == [0, 7]


def test_an_unlabeled_case_gets_gold_at_a_place_that_exists(case, model):
    write_labels(case, [])
    review(case, "alice+big", said("Careless about zero", 999))
    verify(model, "--accept")
    assert [label.place for label in read_labels(case)] == ["calc.py"]
    assert found("alice+big") == (1, 0, 0)


@pytest.mark.parametrize("answer", ["false-positive", "real"])
def test_a_persons_answer_to_a_member_keeps_its_group_from_becoming_gold(case, model, answer):
    review(case, "alice+big", ZERO)
    review(case, "bob+small", ZERO_TOO)
    verify(model)
    (row,) = (row for row in pending() if row["description"] == ZERO["description"])
    apply({"id": row["id"], "answer": answer})
    result = verify(model, "--accept")
    assert (result["accepted"], result["waiting"]) == (0, 0)
    assert [label.source for label in read_labels(case)] == ["", "adjudicated"]


def test_a_rejected_proposal_stays_rejected_also_in_other_words(case, model):
    review(case, "alice+big", ZERO)
    verify(model)
    apply({"id": read_proposals(case)[0].id, "answer": "reject"})
    review(case, "bob+small", ZERO_TOO)
    verify(model, "--accept")
    assert len(read_labels(case)) == len(read_proposals(case)) == 1
    assert {read_verdicts(case).by_person(Finding(**f)) for f in (ZERO, ZERO_TOO)} == {"false"}


def test_a_label_that_a_person_deleted_does_not_come_back(case, model):
    review(case, "alice+big", ZERO)
    verify(model, "--accept")
    write_labels(case, [BUG])
    verify(model, "--accept")
    assert len(read_labels(case)) == 1


def test_a_persons_not_same_and_minor_stand(case, model):
    denied = {"not_same_as": [{"file": "calc.py", "description": ZERO["description"]}]}
    write_labels(case, [{**BUG, "description": "It forgets about zero", **denied}])
    write_verdicts(case, read_verdicts(case).changed(minor=(FindingText(**TYPES),)))
    review(case, "alice+big", ZERO, TYPES)
    verify(model, "--accept")
    assert len(model.calls[0]["question"]["findings"]) == 1
    assert found("alice+big")[0] == 0
    assert [label.same_as for label in read_labels(case)] == [()]


def test_one_sides_labels_count_once_the_other_is_verified(case, model):
    cases = [case, write_case(case.parents[1], "bare", None)]
    for own in cases:
        review(own, "bob+small", WRONG)
    review(case, "alice+big", ZERO)
    review(cases[1], "alice+big", NIT)
    verify(model, "--accept", "--candidate", "alice+big")
    assert WRONG["description"] not in str(model.calls)
    compared = words(nm_eval("compare", "bob+small", "alice+big").stdout)
    assert "1 label made from one side's own findings left out" in compared
    assert "bob+small are judged too (`nm-eval verify" in compared
    verify(model, "--accept")
    assert "left out" not in words(nm_eval("compare", "bob+small", "alice+big").stdout)


@pytest.mark.parametrize(
    "change",
    [
        'answer["groups"] = []',
        'answer["groups"][0]["findings"] = [1]',
        'answer["groups"][0]["findings"] = [-1]',
        'answer["groups"][0]["label"] = 1',
        'answer["groups"][0]["verdict"] = "fine"',
    ],
)
def test_a_wrong_answer_changes_nothing_and_is_not_kept(case, model, change):
    review(case, "alice+big", ZERO)
    model.also(change)
    before = snapshot(case)
    for _ in range(2):
        done = nm_eval("verify", *model.options, "--accept")
        assert (done.exit_code, "not the JSON object asked for" in done.stderr) == (4, True)
    assert (snapshot(case), len(model.calls)) == (before, 2)


def test_a_finding_that_the_answer_leaves_out_is_asked_about_again(case, model):
    review(case, "alice+big", ZERO, TYPES)
    model.also('del answer["groups"][1:]')
    assert [verify(model)["unverified"] for _ in range(2)] == [1, 0]


def test_it_stops_at_the_budget_and_goes_on_from_there(case, model):
    for own in (case, *(write_case(case.parents[1], name, intent=name) for name in "bc")):
        review(own, "alice+big", ZERO)
    done = nm_eval("verify", *model.options, "--max-cost", 0.6, "--accept")
    assert "stopped early" in done.stderr
    assert "No verdict yet for 1 finding" in done.stdout
    assert verify(model)["answers"]["asked"] == 1


def test_verdicts_on_code_that_has_changed_do_not_count(case, model):
    review(case, "alice+big", WRONG)
    verify(model)
    (case / "base/notes.txt").write_text("new\n")
    review(case, "alice+big", WRONG)
    verify(model)
    assert len(model.calls) == 2


def test_each_step_names_the_next(case, model):
    done = nm_eval("verify", *model.options)
    assert (done.exit_code, "nm-eval run --candidate" in done.stderr) == (4, True)
    review(case, "alice+big", ZERO)
    review(case, "bob+small", WRONG)
    step = nm_eval("verify", *model.options).stdout.partition("Next:\n")[2].split("\n")[0]
    assert step.startswith("  nm-eval verify --with model+v1 --command 'model=")
    assert step.endswith("--accept")
    done = nm_eval("verify", *model.options, "--accept")
    assert "Next:\n  nm-eval compare alice+big bob+small\n" in done.stdout


def test_a_damaged_or_newer_file_of_verdicts_is_named(case, model):
    review(case, "alice+big", ZERO)
    for content, message in (({"version": 2}, "newer"), ({"answers": [{}]}, "groups: is required")):
        (case / "verdicts.json").write_text(json.dumps(content))
        done = nm_eval("verify", *model.options)
        assert (done.exit_code, "verdicts.json" in done.stderr) == (4, True)
        assert message in done.stderr
        assert nm_eval("check").exit_code == 1


@pytest.mark.slow
def test_after_a_kill_nothing_is_asked_twice(case, model):
    for own in (case, write_case(case.parents[1], "later", intent="slow")):
        review(own, "alice+big", ZERO)
    model.also("import time\nif open(sys.argv[2]).read().count('\\n') == 2: time.sleep(60)")
    program = shutil.which("nm-eval", path=sys.prefix + "/bin")
    with subprocess.Popen([program, "verify", *model.options, "--jobs=1"]) as process:
        wait_until(lambda: len(model.calls) == 2)
        process.kill()
    assert verify(model, "--accept")["accepted"] == 2
    assert [call["question"]["intent"] for call in model.calls] == ["", "slow", "slow"]


def test_stored_verdicts_open_and_are_written_back_whole(tmp_path):
    stored = PROJECT / "tests/stored/verdicts-1"
    write_verdicts(tmp_path, read_verdicts(stored))
    assert (tmp_path / "verdicts.json").read_text() == (stored / "verdicts.json").read_text()
    assert verdict(stored, said("The total may overflow")) == "false"
