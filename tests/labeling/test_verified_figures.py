"""What reports, samples, `compare` and the gate make of a verifier's verdicts."""

import json
import sys

import pytest
from adjudicating import apply, pending, store_reviews
from scripted_model import ScriptedModel
from support import BUG, FOUND, PROJECT, nm_eval, write_labels

from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.grading.settling import V5


def said(description, line=1):
    return {"file": "notes.txt", "line": line, "description": description}


def findings(verdict, count, mark=""):
    """The scripted verifier calls each of them `verdict`, and groups none."""
    return [
        said(f"Something about {verdict}{mark}{n} ({verdict})", 10 * n + 1) for n in range(count)
    ]


REAL, NIT, WRONG, UNSURE = (findings(v, 1)[0] for v in ("real", "minor", "false", "unsure"))
WORDINGS = [said(f"Wording {n} of the complaint about zero") for n in range(10)]


@pytest.fixture
def verify(tmp_path_factory):
    model = ScriptedModel(tmp_path_factory.mktemp("model"))

    def run(*args):
        done = nm_eval("verify", *model.options, *args)
        assert done.exit_code == 0, done.stderr

    return run


def review(case, *own, name="a+m"):
    store_reviews(case, own, graders=(V5,), candidate=name)


def row(name="a+m"):
    rows = json.loads(nm_eval("report", "--json").stdout)["graders"][0]["candidates"]
    return next(own for own in rows if own["candidate"] == name)


def figures(name="a+m"):
    own, keys = row(name), ("false_alarms", "nits", "unsure")
    return own["verified_precision"], *(own[f"{key}_per_review"] for key in keys)


def screen(*args):
    return " ".join(nm_eval(*args).stdout.split())


def answer(rows, word):
    done = apply(*({"id": own["id"], "answer": word} for own in rows))
    assert done.exit_code == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("options", [(), ("--accept",)])
def test_verified_precision_waits_for_every_verdict_and_is_the_models(case, verify, options):
    review(case, FOUND, REAL, NIT, WRONG, UNSURE)
    assert figures() == (None, None, None, None)
    assert "(model's)" not in screen("report")
    verify(*options)
    assert figures() == (2 / 5, 1, 1, 1)
    assert "40% (model's) 1 (model's)" in screen("report")
    assert "model's precision false alarms nits unsure a+m 40% 1.00 1.00 1.00" in screen("report")

    review(case, FOUND, said("Something new"))
    assert figures() == (None, None, None, None)


@pytest.mark.parametrize("options", [(), ("--accept",)])
def test_ten_wordings_of_one_bug_count_once_and_doubt_counts_for_nothing(case, verify, options):
    review(case, *WORDINGS)
    review(case, *findings("unsure", 3), name="vague+m")
    review(case, name="silent+m")
    verify(*options)
    assert figures() == (0.1, 0, 0, 0)
    assert figures("vague+m") == (0, 0, 0, 3)
    assert figures("silent+m") == (None, 0, 0, 0)


def test_minor_makes_no_label_and_no_false_alarm_and_is_asked_once(case, interview):
    review(case, FOUND, NIT, WRONG)
    labels = read_labels(case)
    assert "m[i]nor" in interview("iuiq")
    (left,) = pending()
    assert "minor: 1" in answer([left], "Minor")
    assert "Saved 0 answers" in answer([left], "minor")
    assert (pending(), read_labels(case), figures()) == ([], labels, (1 / 3, 0, 2, 0))


def test_minor_on_a_proposal_rejects_it_and_makes_nits_of_its_findings(case, verify):
    review(case, *WORDINGS[:2])
    verify()
    answer([own for own in pending() if own["type"] == "proposal"], "minor")
    verify("--accept")
    assert (pending(), len(read_labels(case)), figures()) == ([], 1, (0, 0, 2, 0))


@pytest.mark.parametrize("options", [(), ("--accept",)])
@pytest.mark.slow
def test_a_sample_is_drawn_within_the_verdicts_and_hides_them(case, verify, interview, options):
    review(case, *findings("real", 16), *findings("false", 4))
    verify(*options)
    rows = pending("--sample", 6)
    assert sorted("(real)" in own["description"] for own in rows) == [False] * 2 + [True] * 4
    assert {(own["type"], own["guess"] is None) for own in rows} <= {("finding", True)}
    assert {label["id"] for own in rows for label in own["nearest_gold"]} == {BUG["id"]}
    shown = interview("ssssssq", "--sample", 6) + json.dumps(rows)
    assert not any(
        word in shown for word in ("It is wrong", "Seen:", "Matched", "grader", "another")
    )

    # The person finds that the verifier is right on all but one that it called real.
    real = [own for own in rows if "(real)" in own["description"]]
    answer(real[1:], "real")
    assert "Saved 0 answers" in answer(real[1:], "real")
    answer([own for own in rows if own not in real[1:]], "false-positive")
    own = row()
    assert own["precision_estimate"] == pytest.approx(16 * 3 / 4 / 20)
    assert own["verified_precision"] == 15 / 20
    assert (own["verifier_agreed"], own["verifier_checked"]) == (5, 6)
    assert "agreed with the verifier on 5 of 6 drawn findings" in screen("report")

    verify("--accept")
    assert (row()["true_positive"], row()["false_negative"]) == (15, 1)
    assert row()["precision_estimate"] == own["precision_estimate"]


@pytest.mark.parametrize(
    ("word", "expected"), [("false-positive", (0, 1, 0, 0)), ("minor", (0, 0, 1, 0))]
)
def test_a_person_overrules_an_accepted_label_for_good(case, verify, word, expected):
    review(case, REAL)
    verify("--accept")
    answer(pending("--sample", 1), word)
    verify("--accept")
    assert [label.id for label in read_labels(case) if label.is_true_issue] == [BUG["id"]]
    assert [proposal.rejected for proposal in read_proposals(case)] == [True]
    assert figures() == expected


def test_a_label_keeps_its_number_when_an_answer_removes_the_verifiers(case, verify):
    review(case, REAL, WRONG)
    verify("--accept")
    write_labels(case, [*(g.to_json() for g in read_labels(case)), {"description": "No id"}])
    rows = {own["description"]: own for own in pending("--sample", 2)}
    real, wrong = rows[REAL["description"]], rows[WRONG["description"]]
    (name,) = (own["id"] for own in wrong["nearest_gold"] if own["description"] == "No id")
    apply({**real, "answer": "minor"}, {**wrong, "answer": "same", "same_as": name})
    assert [len(label.same_as) for label in read_labels(case)] == [0, 1]


def test_real_in_a_whole_entry_confirms_the_accepted_label_and_makes_no_second(case, verify):
    review(case, REAL)
    verify("--accept")
    (entry,) = pending("--sample", 1)
    assert "Saved 1 answer" in apply({**entry, "answer": "real"}).stdout
    assert "Saved 0 answers" in apply({**entry, "answer": "real"}).stdout
    _, label = read_labels(case)
    assert ([w.labelled_by for w in label.same_as], label.not_same_as) == ([""], ())
    assert (row()["true_positive"], row()["false_negative"]) == (1, 1)


def test_a_person_overrules_a_false_verdict(case, verify):
    review(case, WRONG)
    verify("--accept")
    answer(pending("--sample", 1), "real")
    assert (figures(), row()["verifier_agreed"]) == ((1, 0, 0, 0), 0)


def test_a_persons_label_takes_the_rest_of_its_group_on_accept(case, verify):
    review(case, WORDINGS[0])
    review(case, WORDINGS[1], name="b+m")
    verify()
    answer(pending("--sample", 1), "real")
    verify("--accept")
    assert len(read_labels(case)) == 2
    assert row()["true_positive"] == row("b+m")["true_positive"] == 1


def test_a_drawn_wording_of_a_verified_bug_is_not_credited_again(case, verify):
    review(case, *WORDINGS)
    verify("--accept")
    answer(pending("--sample", 3), "real")
    assert row()["precision_estimate"] == 0.1


def test_without_a_verifier_a_drawn_bug_brings_up_its_likeliest_repeat(case):
    review(case, *WORDINGS)
    (drawn,) = pending("--sample", 1)
    assert drawn["description"] != WORDINGS[0]["description"]
    assert "1 finding may repeat a real issue" in " ".join(answer([drawn], "real").split())
    (repeat,) = pending("--sample", 1, key="repeats")
    answers = {"repeats": [{"id": repeat["id"], "answer": "same", "same_as": drawn["id"]}]}
    assert nm_eval("adjudicate", "--apply", "-", stdin=json.dumps(answers)).exit_code == 0
    assert row()["precision_estimate"] == 0.1


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(PROJECT / "benchmarks"), *sys.path])


@pytest.mark.slow
def test_a_good_verifier_halves_the_answers_and_a_useless_one_does_not_mislead(benchmarks):
    from precision_coverage import TARGET, accuracy

    good, useless = accuracy(0.9, 20, 0.7, 60), accuracy(0.5, 20, 0.7, 60)
    assert good.error <= accuracy(None, 40, 0.7, 60).error
    assert min(good.coverage, useless.coverage) >= TARGET


@pytest.mark.slow
def test_after_verify_the_gate_passes_the_unchanged_and_sees_false_alarms(benchmarks):
    from gate_simulation import AFTER_VERIFY, simulate

    *unchanged, noisier = AFTER_VERIFY
    # 5%, and two standard errors of a rate from 120 runs.
    assert sum(simulate(own, 60, seed=1).failed for own in unchanged) / 2 <= 0.05 + 0.04
    assert simulate(noisier, 20, seed=1).failed > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("-n", "2")])
def test_a_runs_own_summary_has_the_verdicts_on_findings_that_came_again(project, verify, options):
    project.cases(2)
    project.reviewer(f"answer(FOUND, {WRONG!r})")
    project.run()
    verify()
    assert "50% (model's)" in project.run(*options).stdout.str()
    assert project.rows()[0]["verified_precision"] == 0.5


@pytest.mark.slow
def test_real_runs_pass_unchanged_after_accept_and_fail_on_verified_false_alarms(project, verify):
    project.cases(6)
    project.reviewer("""
        def new(topic):
            return {"file": "notes.txt", "description": f"Run {os.getpid()} is about {topic}"}
        lucky = [new("zero")] * (number % 2 == flag("again"))
        answer(FOUND, new("naming (minor)"), *lucky, *[new("size (false)")] * flag("worse"))
    """)
    gate = ("--nm-eval-baseline", "baseline.jsonl")
    project.run("--nm-eval-ledger", "baseline.jsonl")
    verify("--accept")
    (project.path / "again").touch()
    assert project.run(*gate).ret == 0
    verify("--accept")
    assert "false alarms (the model's) 0.00 -> 0.00" in screen("gate", "--baseline", gate[1])
    assert nm_eval("gate", "--baseline", gate[1]).exit_code == 0

    (project.path / "worse").touch()
    project.run()
    verify("--accept")
    assert "by the model's verdicts, rose by 1.00" in screen("gate", "--baseline", gate[1])
