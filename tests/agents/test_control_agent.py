"""`control+echo`, `control+intent` and `control+stock`."""

import pytest
from support import commit, write_case

from pytest_nm_eval import limits
from pytest_nm_eval.agents.no_model import Control
from pytest_nm_eval.corpus.brief import Brief
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case
from pytest_nm_eval.execution.agent import Request
from pytest_nm_eval.execution.prompt import review_prompt
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.parsers.answer import read_answer

INTENT = 'Round "down".\nKeep the café open.'
BEFORE = {"my calc.py": "def share(total):\n    return total / 2\n"}
AFTER = {"my calc.py": "def share(total):\n++ b/count\n}\n    return total // 2\n"}


@pytest.fixture
def review(tmp_path):
    def ask(control, after=AFTER, intent=INTENT):
        repo, corpus = tmp_path / "repo", tmp_path / "corpus"
        base, head = commit(repo, "Before", BEFORE), commit(repo, "After", after)
        brief = Brief(read_case(Corpus(corpus), write_case(corpus, "case", intent=intent)))
        request = Request(
            candidate=Candidate.parse(f"control+{control}"),
            prompt=review_prompt("Review it.", brief, "main", base, head),
            schema={},
            worktree=repo,
            base=base,
            head=head,
            scratch=tmp_path,
            environment={},
            timeout=60,
        )
        reply = Control().ask(request)
        assert reply.usage.cost_usd == 0
        return [(f.file, f.line, f.description) for f in read_answer(reply.answer)]

    return ask


def test_echo_prints_back_each_added_line_that_has_a_word(review):
    assert review("echo") == [
        ("my calc.py", 2, "++ b/count"),
        ("my calc.py", 4, "return total // 2"),
    ]


@pytest.mark.parametrize(("intent", "said"), [(INTENT, [("my calc.py", 2, INTENT)]), (None, [])])
def test_intent_prints_back_the_intent(review, intent, said):
    assert review("intent", intent=intent) == said


def test_stock_complains_of_every_hunk_within_the_limit(review):
    said = review("stock", {f"part{n}.py": f"value{n} = 1\n" for n in range(50)})
    assert len(said) == limits.FINDINGS_PER_REVIEW
    assert len({file for file, _, _ in said}) == 50
    assert said[0][2].startswith("The value0 may be null")


def test_an_unknown_control_is_refused():
    with pytest.raises(NmEvalError, match=r"use one of control\+echo, control\+intent"):
        Control().check(Candidate.parse("control+parrot"))
