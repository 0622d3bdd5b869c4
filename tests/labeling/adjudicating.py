"""What the tests of `nm-eval adjudicate` share."""

import json

from support import nm_eval

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case
from pytest_nm_eval.grading.grader import grade_review
from pytest_nm_eval.grading.versions import V3
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.store.sqlite import Store

ZERO = {
    "id": "review-1",
    "file": "calc.py",
    "line": 2,
    "description": "Nobody at the table: `people` is 0.",
}
NAME = {"id": "review-2", "file": "calc.py", "line": 1, "description": "Call it split instead."}
CENTS = {"file": "calc.py", "line": 2, "description": "Leftover cents vanish."}


def store_reviews(case, *reviews, graders=(V3,), candidate=None):
    gold = read_case(Corpus(case.parents[1]), case).gold
    with Store(case.parents[2] / ".nm-eval") as store:
        for number, findings in enumerate(reviews, len(store.reviews())):
            review = Review(
                review_id=f"r{number}",
                case_id=case.name,
                candidate=candidate or f"hidden+model{number}",
                agent=(candidate or "hidden").partition("+")[0],
                repeat=number + 1,
                findings=tuple(Finding(**finding) for finding in findings),
            )
            store.add_reviews([review])
            store.add_scores(grade_review(review, gold, grader) for grader in graders)


def pending(*args, key="pending"):
    done = nm_eval("adjudicate", "--json", *args)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)[key]


def apply(*rows):
    return nm_eval("adjudicate", "--apply", "-", stdin=json.dumps(rows))
