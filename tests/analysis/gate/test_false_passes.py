"""A gate passes only on the run that was meant, against a baseline that could have failed it."""

import random
import time
from dataclasses import replace

import pytest
from decided import LEAK, NAME, RACE, TRAP, counts_only, finds, judge, kinds, result, words

from pytest_nm_eval.analysis.gate.baseline import CurrentCase
from pytest_nm_eval.analysis.gate.gate import Gate, PlannedRun, judge_stored
from pytest_nm_eval.analysis.grouping import on_cases
from pytest_nm_eval.grading.versions import V1
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.review import Run
from pytest_nm_eval.report.printers import to_terminal
from pytest_nm_eval.report.verdict import gate_blocks, stored_gate_blocks


def plan(cases, **today):
    return PlannedRun({NAME: {f"case-{n:02}": CurrentCase((LEAK,), **today) for n in range(cases)}})


def edited(own, **fields):
    return replace(own, review=own.review.model_copy(update=fields))


def run_of(run_id, results):
    """The results as one whole run."""
    return [
        edited(own, run_id=run_id, review_id=f"{run_id}-{n}", planned=len(results))
        for n, own in enumerate(results)
    ]


def record(run_id, cases, **fields):
    ids = tuple(f"case-{n:02}" for n in range(cases))
    fields = {"started_at": 0, "planned": {NAME: cases}, "case_ids": ids, **fields}
    return Run(id=run_id, graders=(1,), corpus="", **fields)


def stored(baseline, results, runs=(), run=None, **limits):
    return judge_stored(Gate(baseline=baseline, **limits), results, runs, lambda _: V1, run)


def shown(blocks):
    return to_terminal(blocks, width=80, color=False)


def with_failures(count, cases=12):
    return finds(0, count, status="failed") + finds(cases, cases)[count:]


UNFIT = {
    "failed": (with_failures(11), "fifth of its 12 planned reviews .11 failed"),
    "all failed": (with_failures(12), "12 failed"),
    "just over a fifth": (with_failures(3), "3 failed"),
    "cut short": (finds(9, 9, planned=12), "3 never came in"),
    "cut short, its lines repeated": (finds(6, 6, planned=12) * 2, "6 never came in"),
    "one shard cut short": (
        finds(6, 6, planned=6, cohort="a") + finds(12, 12, planned=6, cohort="b")[9:],
        "3 never came in",
    ),
    "failed where this run looks": (with_failures(3, cases=40), "3 of its 12 reviews"),
    "of a few cases": (finds(5, 5), "only 5 of the run's 12"),
    "of other code": (finds(1, 1) + finds(12, 12, code_fingerprint="old")[1:], "only 1 of"),
    "of other briefs": (finds(1, 1) + finds(12, 12, brief_fingerprint="old")[1:], "only 1 of"),
    "newest in a few cases": (finds(12, 12) + finds(1, 1, prompt_fingerprint="p"), "only 1 of"),
    "counted under other labels": (
        finds(8, 8) + [counts_only(result(n, [LEAK], (LEAK, RACE))) for n in range(8, 12)],
        "4 of its 12 reviews",
    ),
    "half of its cases have another brief": (
        finds(6, 6) + finds(12, 12, brief_fingerprint="old")[6:],
        "6 of its 12 labeled cases cannot be compared .the brief has changed",
    ),
    "just over a fifth have other code": (
        finds(9, 9) + finds(12, 12, code_fingerprint="old")[9:],
        "3 of its 12 labeled cases",
    ),
    "of a larger corpus": (finds(16, 16), "4 of its 16 labeled cases .*not in this run"),
    "of labels that are gone": (
        [result(n, [LEAK, RACE], (LEAK, RACE)) for n in range(4)] + finds(12, 12)[4:],
        "4 of its 16 true issues .*gone: case-00: race, case-01: race, .*case-03: race",
    ),
    "of false-positive labels that are gone": (
        [result(n, [LEAK], (LEAK, TRAP)) for n in range(12)],
        "12 of its 12 false-positive labels",
    ),
    "found too little to test": (finds(3, 12), r"too few to test.*add cases \(.* 4\), or let"),
    "found too seldom to test": (
        finds(12, 12) + finds(0, 12, repeats=9)[1:],
        "too few to test.*add repeats",
    ),
    "blind": (finds(0, 12), "found no true issue"),
    "blind where this run looks": (finds(0, 12) + finds(14, 14)[12:], "found no true issue"),
}


@pytest.mark.parametrize("name", UNFIT)
def test_an_unfit_baseline_is_refused_before_the_run_and_after_it(name):
    baseline, fault = UNFIT[name]
    form = {"code_fingerprint": "new", "brief_fingerprint": "new"}
    with pytest.raises(NmEvalError, match=f"unfit.*{fault}"):
        Gate(baseline=baseline).check_plan(plan(12, **form), V1)
    assert kinds(judge(baseline, finds(12, 12, **form))) == ["unfit_baseline"]
    with pytest.raises(NmEvalError, match=f"unfit.*{fault}"):
        stored(baseline, finds(12, 12, **form))


@pytest.mark.parametrize(
    "baseline",
    [
        with_failures(2),
        finds(10, 10, planned=12),
        finds(6, 6),
        with_failures(8) + finds(8, 8, cohort="retry"),
    ],
    ids=["two failed", "two missing", "the corpus has doubled", "a rerun made it whole"],
)
def test_a_baseline_with_few_gaps_is_fit(baseline):
    assert Gate(baseline=baseline).check_plan(plan(12), V1) == []
    assert judge(baseline, finds(12, 12)).passed


def test_the_check_warns_of_no_case_in_common():
    (warning,) = Gate(baseline=[result(99, [LEAK])]).check_plan(plan(3), V1)
    assert "the gate will fail" in warning


@pytest.mark.parametrize("part", ["code", "brief"])
def test_a_baseline_whose_cases_have_all_changed_is_refused_before_any_review(part):
    gate = Gate(baseline=finds(4, 4, **{f"{part}_fingerprint": "old"}))
    with pytest.raises(NmEvalError, match=f"unfit: only 0 of .* 4 .*the {part} has changed"):
        gate.check_plan(plan(4, **{f"{part}_fingerprint": "new"}), V1)


def test_the_check_pays_no_judge():
    class Judge:
        version, costs_money = "judge:x", True

        def grade(self, gold, findings):
            pytest.fail("it was asked")

    assert Gate(baseline=finds(12, 12)).check_plan(plan(12), Judge()) == []
    with pytest.raises(NmEvalError, match="11 failed"):
        Gate(baseline=with_failures(11)).check_plan(plan(12), Judge())


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, ["unfit_baseline"]),
        ({"max_noise": 5}, ["unfit_baseline"]),
        ({"max_drop": 0}, ["max_drop"]),
        ({"max_drop": 0.2}, []),
        ({"floors": {"recall": 0.8}}, []),
        ({"floors": {"recall": 0.9}}, ["floor"]),
    ],
)
def test_too_few_cases_are_refused_unless_a_hard_limit_decides(limits, expected):
    before = finds(3, 3, repeats=3)
    assert kinds(judge(before, [*before[:8], result(2, repeat=3)], **limits)) == expected
    if expected == ["unfit_baseline"]:
        with pytest.raises(NmEvalError, match=r"too few to test.*let max-drop or a floor decide"):
            Gate(baseline=before, **limits).check_plan(plan(3)._replace(repeats=3), V1)
    else:
        assert Gate(baseline=before, **limits).check_plan(plan(3)._replace(repeats=3), V1) == []


@pytest.mark.parametrize("subset", ["", "-k case", "the set labeled"])
def test_cases_that_lost_their_labels_are_no_pass(subset):
    after = [result(0, [LEAK], subset=subset)]
    if subset != "the set labeled":
        after += [result(n, gold=(), subset=subset) for n in range(1, 12)]
    verdict = judge(finds(12, 12), after, max_drop=0)
    assert kinds(verdict) == ["unfit_baseline"]
    assert "11 of its 12 labeled cases" in words(shown(gate_blocks(verdict)))


def test_a_label_that_is_gone_is_named_and_a_reworded_one_is_not():
    reworded = LEAK.model_copy(update={"description": "the socket leaks"})
    before = [result(0, [LEAK], (LEAK, RACE)), *finds(12, 12)[1:]]
    verdict = judge(before, [result(0, [LEAK], (reworded,)), *finds(12, 12)[1:]])
    assert (verdict.passed, verdict.candidates[0].baseline.labels_gone) == (True, ["case-00: race"])
    assert "gone since the baseline: - case-00: race" in words(shown(gate_blocks(verdict)))


@pytest.mark.parametrize(
    "edit",
    [{"description": "a timeout is ignored"}, {"line": 400}, {"file": "other.py"}],
    ids=str,
)
def test_another_issue_under_an_old_id_is_a_label_that_is_gone(edit):
    other = LEAK.model_copy(update=edit)
    results = [result(n, [], (other,)) for n in range(3)] + finds(6, 6)[3:]
    (failure,) = judge(finds(6, 6), results, max_drop=0).candidates[0].failures
    assert failure.kind == "unfit_baseline"
    assert "gone: case-00: leak, case-01: leak, case-02: leak" in failure.message


def test_a_run_cut_short_is_not_told_to_add_cases():
    verdict = judge(finds(12, 12), finds(0, 2), planned={NAME: 12})
    assert kinds(verdict) == ["cut_short"]
    assert "too few" not in shown(gate_blocks(verdict))


BAD = run_of("bad", finds(0, 8, prompt_fingerprint="new"))


@pytest.mark.parametrize(
    "judged",
    [
        BAD,
        [edited(own, review_id="again") for own in BAD],
        [replace(own, review=own.review.moved().model_copy(update={"run_id": "r"})) for own in BAD],
        [edited(own, review_id="", run_id="r", finishes_run="bad") for own in BAD],
    ],
    ids=["as it is", "resumed", "moved", "taken over"],
)
def test_a_run_is_never_its_own_baseline(judged):
    verdict = judge(run_of("good", finds(8, 8)) + BAD, judged)
    assert kinds(verdict) == ["recall_drop"]
    text = words(shown(gate_blocks(verdict)))
    assert "100.0% -> 0.0%" in text
    assert "8 lines of the baseline left out: this run's own" in text
    with pytest.raises(NmEvalError, match="only the judged run's own"):
        Gate(baseline=BAD).check_plan(plan(8)._replace(reused=[own.review for own in judged]), V1)


def test_a_run_that_was_taken_over_with_another_prompt_is_still_a_baseline():
    judged = finds(8, 8, prompt_fingerprint="new", run_id="r", finishes_run="good")
    assert judge(run_of("good", finds(8, 8)), judged).passed


def test_good_old_runs_in_a_ledger_do_not_hide_the_last():
    old = [own for n in range(9) for own in run_of(f"old{n}", finds(8, 8, started_at=n + 1))]
    last = run_of("last", finds(0, 8, started_at=50))
    for ledger in (old + last, last + old):
        verdict = stored(finds(8, 8), ledger)
        assert (verdict.passed, [run.run_id for run in verdict.runs]) == (False, ["last"])
        assert "judged by their last run" in verdict.notes[0]
    assert len(stored(finds(8, 8), old + last, run="all").runs) == 10


def test_shards_are_judged_together():
    whole = finds(8, 8)
    verdict = stored(whole, run_of("a", whole[:4]) + run_of("b", whole[4:]))
    assert (verdict.passed, verdict.notes) == (True, ())
    assert verdict.graders[0].candidates[0].baseline.cases == 8


def test_a_retry_in_a_ledger_is_judged_on_the_whole_plan():
    ledger = run_of("first", finds(1, 6)) + run_of("retry", finds(1, 1))
    assert kinds(stored(None, ledger, floors={"recall": 0.9}).graders[0]) == ["floor"]


@pytest.mark.parametrize("from_store", [True, False])
def test_it_names_the_subset_first_and_then_the_run_and_its_age(from_store):
    when = {"started_at": time.time() - 3.5 * 86_400, "subset": "-k 'lang[go]'"}
    runs = [record("r1", 4, **when)] * from_store
    verdict = stored(finds(8, 8), run_of("r1", finds(4, 4, **({} if from_store else when))), runs)
    lines = shown(stored_gate_blocks(verdict)).splitlines()
    assert lines[0] == "gate passed, grader v1, only on -k 'lang[go]'"
    assert lines[2] == "This judges run r1, started 3 days ago."
    assert verdict.to_json()["graders"][0]["subset"] == "-k 'lang[go]'"


def test_a_run_of_few_of_the_baselines_cases_passes_only_if_the_user_chose_them():
    assert kinds(judge(finds(12, 12), finds(5, 5))) == ["unfit_baseline"]
    assert judge(finds(12, 12), finds(5, 5, subset="-k some")).passed
    assert judge(finds(12, 12), finds(10, 10)).passed


@pytest.mark.parametrize(
    ("made", "from_store", "expected"),
    [
        (12, True, []),
        (12, False, []),
        (6, True, []),
        (6, False, ["cut_short"]),
        (5, True, ["cut_short"]),
    ],
)
def test_a_set_is_cut_short_only_by_what_it_may_lack(made, from_store, expected):
    results, runs = run_of("r", finds(6, 12))[:made], [record("r", 12)] * from_store
    limited = on_cases(results, runs, "diversified", [f"case-{n:02}" for n in range(6)])
    verdict = stored(finds(12, 12), *limited, max_drop=0)
    assert kinds(verdict.graders[0]) == expected
    assert "only on the set diversified" in shown(stored_gate_blocks(verdict)).splitlines()[0]


def test_a_set_lacks_the_repeats_that_never_began():
    runs = [record("r", 4, planned={NAME: 8})]
    limited = on_cases(finds(4, 4, run_id="r"), runs, "tune", ["case-00"])
    assert "1 of 2 planned" in shown(stored_gate_blocks(stored(finds(4, 4), *limited)))


def spoiled(rng, run):
    """The lines of a run, after any of the things that happen to runs."""
    for step in range(rng.randrange(4)):
        share = rng.choice([0.1, 0.5, 0.95])
        some = [own for own in run if rng.random() < share]
        rest = [own for own in run if all(own is not other for other in some)]
        failed = [edited(own, status="failed", findings=None) for own in some]
        retried = [
            edited(own, review_id=f"{own.review.review_id}+", replaces=(own.review.review_id,))
            for own in some
        ]
        run = rng.choice(
            [
                rest + failed,
                run[: int(share * len(run))],
                rest + retried,
                run + run_of(f"retry{step}{rng.random()}", some),
                [edited(own, planned=len(some), subset="-k some") for own in some],
                run + some,
                rest + [counts_only(own) for own in some],
                rest + [edited(own, code_fingerprint="other") for own in some],
                [edited(own, planned=None) for own in some],
            ]
        )
    return run


@pytest.mark.slow
def test_a_reviewer_that_lost_every_issue_never_passes():
    judged_fairly = unchanged_passed = 0
    for seed in range(300):
        rng = random.Random(seed)
        golds = [(LEAK, RACE, TRAP), (LEAK,), (LEAK, TRAP), (TRAP,), ()]
        corpus = [rng.choice(golds) for _ in range(rng.choice([1, 3, 12, 16, 20]))]
        if not any(LEAK in gold for gold in corpus):
            continue

        def reviews(run_id, chance, rng=rng, corpus=corpus):
            return run_of(
                run_id,
                [
                    result(
                        n,
                        [g for g in gold if g.is_true_issue and rng.random() < chance],
                        gold,
                        repeat=repeat,
                        code_fingerprint="code",
                    )
                    for repeat in range(1, rng.randint(2, 4))
                    for n, gold in enumerate(corpus)
                ],
            )

        good, blind = reviews("good", rng.choice([0.1, 0.6, 1, 1])), spoiled(rng, reviews("bad", 0))
        baseline = spoiled(rng, good) + blind * (rng.random() < 0.3)
        lost_an_issue = any(own.score.true_issues for own in blind)
        try:
            verdict = stored(baseline, blind)
        except NmEvalError:
            continue
        assert not (verdict.passed and lost_an_issue), seed
        judged_fairly += "recall_drop" in kinds(verdict.graders[0])
        again = [edited(own, run_id="again", review_id="") for own in good]
        unchanged_passed += judge(good, again).passed
    # Neither a gate that refuses all, nor one that fails all, would do.
    assert min(judged_fairly, unchanged_passed) > 40
