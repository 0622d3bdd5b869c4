"""`recorded+LOGIN`: one of several recordings of a case."""

import json

from support import FOUND, write_case


def record(case, login, findings):
    (case / "recorded").mkdir(exist_ok=True)
    content = {"version": 1, "answer": json.dumps({"findings": findings})}
    (case / f"recorded/{login}.json").write_text(json.dumps(content))


def test_each_bot_answers_with_its_own_review_and_is_skipped_where_it_has_none(pytester):
    corpus = pytester.path / "corpus_fixtures"
    one, two = write_case(corpus, "one", recorded=[]), write_case(corpus, "two")
    record(one, "finder", [FOUND | {"file": "b/calc.py"}])
    record(one, "quiet", [])
    record(two, "quiet", [])
    bots = [f"--nm-eval-candidate=recorded+{name}" for name in ("finder", "quiet")]
    done = pytester.runpytest("-v", "--nm-eval-repeats=1", *bots)
    done.stdout.re_match_lines_random(
        [r".*one\[recorded\+finder-r1\] PASSED", r".*two.*finder.*SKIP"]
    )
    assert done.parseoutcomes()["skipped"] == done.parseoutcomes()["passed"] == 1

    done = pytester.runpytest("--nm-eval-candidate=recorded+findr")
    assert done.ret == 4
    done.stderr.fnmatch_lines(["*no case has a recording of 'findr'; use recorded+finder, *"])
