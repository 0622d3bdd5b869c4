import json
import random
import subprocess
import sys
from dataclasses import replace

import pytest
from reported import prose, result, rows, screen, write_lines
from support import nm_eval

from pytest_nm_eval.analysis.summary import ReportOptions, summarize
from pytest_nm_eval.grading.versions import V2
from pytest_nm_eval.model.case import Strata
from pytest_nm_eval.model.review import file_marks
from pytest_nm_eval.model.score import Doubt, KeywordFlags, Score


def test_the_figures_are_those_that_no_mistakes_printed(shared, nm_home, tmp_path):
    records = [json.loads(path.read_text()) for path in nm_home.glob("eval/cases/*/evals/*/*/*")]
    ledger = write_lines(tmp_path / "ledger.jsonl", records)
    (section,) = json.loads(nm_eval("report", "--ledger", ledger, "--json").stdout)["graders"]
    expected = json.loads((shared / "no-mistakes/home-expected.json").read_text())["reports"]

    assert len(expected) == 7
    for ours, theirs in zip(section["candidates"], expected, strict=True):
        counts, has_f1 = theirs["summary"], theirs["has_false_positive_gold"]
        same = ("cohort", "recall", "exact_recall", "precision", "precision_lower", "on_frontier")
        wanted = {
            **{name: theirs[name] for name in (*same, "average_tokens")},
            **{name: counts[name] for name in ("candidate", "failures", "pending")},
            **{name: counts[name] for name in counts if name.startswith(("true_", "false_"))},
            "replays": counts["total"],
            "repeats": theirs["repeat_count"],
            "average_duration_ms": theirs["average_wall_ms"],
            "f1": theirs["f1"] if has_f1 else None,
            "f1_lower": theirs["f1_conservative"] if has_f1 else None,
        }
        assert {name: ours[name] for name in wanted} == pytest.approx(wanted)
        # Their interval is around the mean of the cases' recalls, and ours is around recall.
        assert theirs["interval"]["lower"] <= ours["case_recall"] <= theirs["interval"]["upper"]
        assert ours["interval"][0] <= ours["recall"] <= ours["interval"][1]


def test_repeats_do_not_narrow_the_interval():
    once = [result("c1"), result("c2", said="")]
    often = [result(c, said=s, repeat=n) for c, s in (("c1", "x"), ("c2", "")) for n in range(9)]
    assert rows(often)["a+m"]["interval"] == rows(once)["a+m"]["interval"]


def test_unlabeled_cases_give_no_figure_and_say_why():
    results = [result(gold="", said="pq", tokens=None)]
    row = rows(results)["a+m"]

    unknown = ("recall", "precision", "precision_lower", "f1", "interval", "average_tokens")
    assert [row[name] for name in unknown] == [None] * 6
    assert (row["pending"], row["pending_cases"], row["on_frontier"]) == (2, 1, False)
    assert set(unknown) <= set(row["withheld"])
    text = screen(results)
    assert "0%" not in text
    assert f"a+m is left out: {row['withheld']['recall']}." in prose(text)
    assert "1 case (1 unlabeled)" in text
    assert "check the 2 unmatched findings" in text


def test_f1_waits_for_false_positive_gold():
    assert rows([result()])["a+m"]["f1"] is None
    assert "No F1: there is no false-positive" in screen([result()], detailed=True)
    row = rows([result(gold="xyZ", said="xZp")])["a+m"]
    assert (row["precision"], row["precision_lower"]) == (1 / 2, 1 / 3)
    assert (row["f1"], row["f1_lower"]) == (0.5, 0.4)


def test_a_failed_replay_misses_its_issues_and_still_costs():
    results = [result("c1"), result("c2", gold="xy", status="failed", tokens=300)]
    row = rows(results)["a+m"]

    assert (row["failures"], row["false_negative"], row["recall"]) == (1, 2, 1 / 3)
    assert (row["average_tokens"], row["findings_per_review"]) == (200, 1)
    assert not row["on_frontier"]
    assert "1 review failed" in screen(results)


def test_an_ungraded_replay_stays_out_of_the_scores_and_is_said():
    unread = Score(false_negative=5, pending=3, ungraded="the judge's answer is unreadable")
    results = [result("c1"), replace(result("c2"), score=unread)]
    row = rows(results)["a+m"]

    assert (row["recall"], row["pending"], row["pending_cases"], row["ungraded"]) == (1, 0, 0, 1)
    assert not row["on_frontier"]
    assert "left out of the scores (the judge's answer is unreadable)" in prose(screen(results))


def test_one_replay_without_usage_withholds_the_average():
    assert rows([result("c1"), result("c2", tokens=None)])["a+m"]["average_tokens"] is None


def test_the_frontier_keeps_the_unbeaten_and_their_equals():
    field = {"best": ("xy", 900), "cheap": ("x", 100), "twin": ("x", 100), "dear": ("x", 101)}
    results = [result("c1", n, gold="xy", said=s, tokens=t) for n, (s, t) in field.items()]
    on_it = {name for name, row in rows(results).items() if row["on_frontier"]}
    assert on_it == {"best", "cheap", "twin"}


def test_a_run_cut_short_is_said_and_beats_nobody():
    whole = [result(repeat=n, said="", planned=2, run_id="r") for n in (1, 2)]
    results = [*whole, result(candidate="lucky", tokens=1, planned=2, run_id="r")]
    found = rows(results)

    assert (found["a+m"]["on_frontier"], found["lucky"]["on_frontier"]) == (True, False)
    assert found["lucky"]["missing_replays"] == 1
    assert "Run cut short for lucky: the figures lack 1 planned review" in screen(results)


def test_a_count_that_candidates_share_is_not_given_as_their_total():
    results = [result(candidate=name, planned=2, run_id="r") for name in "ab"]
    assert "Run cut short for each of a and b: the figures lack 1 planned" in screen(results)


def test_a_candidate_that_left_out_a_case_has_no_rank():
    results = [result("c1"), result("c2", said=""), result("c1", "picky", tokens=1)]
    assert [row["on_frontier"] for row in rows(results).values()] == [True, False]
    assert "picky is left out: it ran 1 of the 2 cases" in screen(results)


@pytest.mark.parametrize("cohorts", [("one", "two"), ("legacy-unmatched", "legacy-unmatched")])
def test_candidates_on_different_cases_are_ranked_apart(cohorts):
    results = [
        result("c1", "weak", said="", tokens=900, cohort=cohorts[0]),
        result("c2", "strong", cohort=cohorts[1]),
    ]
    assert all(row["on_frontier"] for row in rows(results).values())
    assert screen(results).count("Selection ") == 2


@pytest.mark.parametrize("field", ["prompt_fingerprint", "command_fingerprint"])
def test_variants_of_one_name_never_pool(field):
    results = [result(**{field: "old"}), result(said="", **{field: "new"})]
    found = rows(results)

    assert sorted(row["recall"] for row in found.values()) == [0, 1]
    assert {row["candidate"] for row in found.values()} == {"a+m"}
    assert all(label in screen(results) for label in found)


def test_each_grader_has_its_section():
    results = [result(grader=V2, said=""), result()]
    graders = summarize(results, ReportOptions(), ()).to_json()["graders"]

    assert [(g["grader_version"], g["candidates"][0]["recall"]) for g in graders] == [
        (1, 1),
        (2, 0),
    ]
    assert screen(results).index("grader v1") < screen(results).index("grader v2")


def test_keyword_rates_appear_only_with_keyword_gold():
    plain = result(gold="xyZ")
    flags = [KeywordFlags(gold=n, on_topic=n < 2, cause_right=n == 0) for n in range(3)]
    flagged = replace(plain, score=plain.score.model_copy(update={"keyword_flags": tuple(flags)}))

    row = rows([flagged])["a+m"]
    assert (row["on_topic_rate"], row["cause_right_rate"]) == (1, 0.5)
    assert "names the cause" in screen([flagged], detailed=True)
    assert rows([plain])["a+m"]["on_topic_rate"] is None
    assert "names the cause" not in screen([plain], detailed=True)


def test_breakdowns_and_steadiness():
    def strata(lang):
        return Strata(repo="r", lang=lang, size="tiny", severity="none", type="error/")

    results = [
        result("c1", gold="xy", said="xy", strata=strata("go")),
        result("c1", gold="xy", said="x", strata=strata("go"), repeat=2),
        *(result("c2", said="", strata=strata("rust"), repeat=n) for n in (1, 2)),
    ]
    row = rows(results)["a+m"]

    recalls = {d: {v: s["recall"] for v, s in own.items()} for d, own in row["breakdowns"].items()}
    assert recalls["lang"] == {"go": 0.75, "rust": 0}
    assert recalls["gold_severity"] == {"error": 0.5, "warning": 0.5}
    assert row["steadiness"] == {
        "always_found": 1,
        "sometimes_found": 1,
        "never_found": 1,
        "unsettled": 0,
        "agreement": 2 / 3,
        "recall_by_repeat": {"1": 2 / 3, "2": 1 / 3},
    }
    assert "lang[go] 75% of 4" in prose(screen(results, detailed=True))
    assert rows([result()])["a+m"]["steadiness"] is None


@pytest.mark.parametrize("seed", range(10))
def test_any_results_add_up_whatever_their_order_and_fit_the_screen(seed):
    chance = random.Random(seed)
    names = ["a+m", "codex+gpt-5.1-codex-max+xhigh+a-much-stricter-review-prompt", "b+n+low"]
    results = [
        result(
            f"c{case}",
            name,
            gold=["", "x", "xyZ", "Z"][case % 4],
            said=chance.sample("xyZpq", chance.randrange(4)),
            tokens=chance.choice([None, *range(0, 10**7, 10**5)]),
            status=chance.choice(["failed", *["completed"] * 20]),
            repeat=repeat,
        )
        for name in names
        for case in range(chance.randrange(1, 9))
        for repeat in (1, 2)
    ]
    shuffled = chance.sample(results, len(results))

    assert (
        summarize(shuffled, ReportOptions(), ()).to_json()
        == summarize(results, ReportOptions(), ()).to_json()
    )
    text = screen(results, detailed=True)
    assert screen(shuffled, detailed=True) == text
    assert max(map(len, text.splitlines())) <= 80
    assert all(name in text.split() for name in names)
    for row in rows(results).values():
        slices = row["breakdowns"]["gold_severity"].values()
        assert sum(own["true_positive"] for own in slices) == row["true_positive"]
        assert sum(own["false_negative"] for own in slices) == row["false_negative"]


def test_the_summary_needs_no_heavy_library():
    modules = "analysis.summary", "report.summary", "report.printers", "cli.output"
    imports = "; ".join(f"import pytest_nm_eval.{module}" for module in modules)
    code = f"import sys; {imports}; print({{'scipy', 'numpy', 'jinja2'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def scored(own, **fields):
    return replace(own, score=own.score.model_copy(update=fields))


def test_misses_are_counted_by_reason():
    results = [
        result("c0", gold="xy", said="", files_seen=file_marks(["calc.py", "b.py"])),
        result("c1", gold="xy", said="", status="failed"),
        result("c2", said="", tells_every_file=True),
        result("c3", said="", files_seen=file_marks(["calc.py"])),
        result("c4", said="z"),
        result("c5", said=""),
        scored(result("c6", said="z"), matches=None),
        scored(result("c7", said=""), ungraded="the judge is down"),
    ]
    row = rows(results)["a+m"]
    assert row["misses"] == {"failed": 2, "unseen": 1, "silent": 3, "unmatched": 1, "unknown": 2}
    assert sum(row["misses"].values()) == row["false_negative"]
    text = prose(screen(results, detailed=True))
    assert "failed unseen silent unmatched unknown a+m 2 1 3 1 2" in text
    assert "unseen: the file was never opened or shown" in text


def test_the_summary_says_what_the_grader_is_unsure_of():
    own = result(gold="xyzT", said="xyab")
    pairs = [(0, 0), (1, 2), (2, 2), (2, 3), (3, 3)]
    doubts = tuple(Doubt(gold=gold, finding=finding, probability=0.5) for gold, finding in pairs)
    text = prose(screen([scored(own, doubts=doubts, unreadable=2)]))
    assert "Doubtful: 1 of 2 matches and 1 of 1 miss" in text
    assert "cannot read 2 findings; name a judge" in text
    assert not {"Doubtful:", "understated:"} & set(screen([own]).split())


def test_a_flood_is_named_and_beats_no_one_on_the_frontier():
    loud = result(candidate="loud", said="x" + "z" * 11, tokens=1)
    both = rows([loud, result(said="")])
    assert (both["loud"]["unranked"], both["a+m"]["on_frontier"]) == ("it is too noisy", True)
    assert rows([loud, result(said="")], max_noise=11)["loud"]["on_frontier"]
    assert "Too noisy for loud: 11.0 findings a review" in prose(screen([loud, result()]))
    assert "Too noisy" not in screen([loud, result(said="z" * 6)])


def test_comments_are_one_source_whoever_wrote_them():
    sources = ("comment by ann, https://example.invalid/1", "comment by bo", "mined, by a model")
    own = result(gold="xyz")
    gold = tuple(g.model_copy(update={"source": s}) for g, s in zip(own.gold, sources, strict=True))
    slices = rows([replace(own, gold=gold)])["a+m"]["breakdowns"]["gold_source"]
    assert {name: own["recall"] for name, own in slices.items()} == {"comment": 0.5, "mined": 0}


def test_the_interval_is_around_the_recall_beside_it():
    small = [result(f"small{number}") for number in range(25)]
    large = [result(f"large{number}", gold="abcdefghij", said="") for number in range(5)]
    row = rows(small + large)["a+m"]
    assert row["interval"][0] < row["recall"] == 1 / 3 < row["interval"][1]
