"""`hybrid:<candidate>`: what its judge is asked, and what becomes of the answer."""

import json
from types import SimpleNamespace

import pytest

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.echoes import echo_of
from pytest_nm_eval.grading.grader import Context
from pytest_nm_eval.grading.hybrid import HybridGrader
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold

TOKEN = "ghp_" + "a1B2" * 9
SLICE = Gold(file="a.py", line=30, description="The slice loses the last item of every page.")
LOCK = Gold(file="b.py", line=5, description="The retry loop sleeps while holding the queue lock.")
CLEAR = Finding(file="b.py", line=5, description="The queue lock is held while the retry sleeps.")
NINE = Finding(file="a.py", line=31, description="Asking for ten rows gives nine.")
TYPO = Finding(file="a.py", line=29, description="A typo in the banner.")
ELSEWHERE = Finding(file="c.py", line=1, description="Logs grow without bound.")


class Judge:
    """Says yes to the findings that it is told to, and is its own cache."""

    def __init__(self, *same, answer=None):
        self._same, self._answer = {finding.description for finding in same}, answer
        self.questions, self.cache = [], {}
        self.verdict, self.add_verdict = self.cache.get, self.cache.__setitem__

    def ask(self, prompt, schema):
        (line,) = (line for line in prompt.splitlines() if line.startswith("{"))
        self.questions.append(asked := json.loads(line))
        if isinstance(self._answer, Exception):
            raise self._answer
        said = [finding["description"] for finding in asked["findings"]]
        same = [pair for pair in asked["pairs"] if said[pair[1]] in self._same]
        return self._answer or json.dumps({"same": same})

    def grade(self, gold, findings, context=None, *, may_ask=True):
        grader = HybridGrader(Candidate.parse("j+m"), self.ask if may_ask else None, self)
        return grader.grade(gold, findings, context)

    def asked(self):
        return [sorted(f["description"] for f in each["findings"]) for each in self.questions]


def pairs(score):
    return [(match.gold, match.finding, match.tier) for match in score.matches]


def test_one_call_holds_the_doubtful_pairs_and_no_others():
    judge = Judge(NINE)
    score = judge.grade([SLICE, LOCK], [ELSEWHERE, CLEAR, TYPO, NINE])
    assert pairs(score) == [(0, 3, "judge"), (1, 1, "paraphrase")]
    assert (judge.asked(), score.doubts) == ([[TYPO.description, NINE.description]], ())


@pytest.mark.parametrize("findings", [[], [CLEAR, ELSEWHERE]])
def test_a_clear_review_costs_no_call(findings):
    judge = Judge()
    score = judge.grade([SLICE, LOCK], findings)
    assert (score.true_positive, judge.questions) == (len(findings) // 2, [])
    assert score.grader_version.startswith("hybrid:j+m@")


def test_the_judge_overrules_a_doubtful_match():
    faint = Finding(description="Backoff between retries happens under the mutex, starving others.")
    assert [Judge(*same).grade([LOCK], [faint]).true_positive for same in ([], [faint])] == [0, 1]


def test_quotes_retractions_and_what_a_person_settled_never_reach_the_judge():
    diff = "+rows = items[start : start + size - 1]"
    texts = (diff[1:], "The last item might be lost. No issue here.", NINE.description)
    findings = [NINE.model_copy(update={"description": text}) for text in texts]
    denied = Gold(**dict(SLICE) | {"not_same_as": [{"description": NINE.description}]})
    judge = Judge(*findings)
    score = judge.grade([denied], findings, Context(echo_of(findings, diff, "")))
    assert (score.matches, judge.questions) == ((), [])


def test_verdicts_are_kept_by_pair_and_found_again_without_the_code():
    judge = Judge(NINE)
    case = SimpleNamespace(diff="", file=lambda path: "code\n" * 50)
    first = judge.grade([SLICE], [NINE], Context(case=case))
    assert judge.grade([SLICE], [NINE], may_ask=False) == first
    assert "regrade --grader hybrid:j+m`" in judge.grade([SLICE], [TYPO], may_ask=False).ungraded
    assert pairs(judge.grade([LOCK, SLICE], [TYPO, NINE])) == [(1, 1, "judge")]
    assert judge.asked() == [[NINE.description], [TYPO.description]]


def test_the_judge_sees_the_code_near_the_label_without_secrets_or_kinds():
    text = "".join(f"line{n} = '{TOKEN if n == 30 else ''}'\n" for n in range(1, 99))
    judge = Judge()
    false_alarm = SLICE.model_copy(update={"id": "wrong", "kind": "false-positive"})
    judge.grade([false_alarm], [NINE], Context(case=SimpleNamespace(diff="", file=lambda _: text)))
    (label,) = judge.questions[0]["labels"]
    assert set(label) == {"description", "file", "line", "code"}
    assert [row.split()[0] for row in label["code"].splitlines()] == list(map(str, range(20, 41)))
    assert TOKEN not in label["code"]


def test_matches_stay_one_to_one_and_a_flood_is_not_asked_about_whole():
    flood = [NINE.model_copy(update={"description": f"Rows vanish, {n}."}) for n in range(100)]
    judge = Judge(*flood)
    assert judge.grade([SLICE], flood).true_positive == 1
    assert len(judge.questions[0]["pairs"]) == 8


@pytest.mark.parametrize(
    ("answer", "found"),
    [
        ('Here:\n```json\n{"Same": [ [0, 0] ]}\n```', 1),
        ('{"same": [[0, 0]]}? No.</think>{"same": []}', 0),
        ("No idea.", None),
        ('{"same": true}', None),
        ('{"same": [[0, 1]]}', None),
        ('{"same": [[0, 0]]} or {"same": []}', None),
        (json.dumps({"quoted": '{"same": [[0, 0]]}'}), None),
        (NmEvalError("the budget is spent"), None),
    ],
)
def test_without_a_clear_answer_the_review_is_ungraded_and_nothing_is_kept(answer, found):
    judge = Judge(answer=answer)
    score = judge.grade([SLICE], [NINE])
    assert (None if score.ungraded else score.true_positive) == found
    assert len(judge.cache) == (found is not None)
