"""Reading a model's answer about a fix, and holding it against git."""

import json
import re
from contextlib import suppress

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.git import GitError
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.answer_thinking import without_thinking
from pytest_nm_eval.model.finding import Line, plain_path
from pytest_nm_eval.model.record import TypedRecord
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.sources.mining.account import is_mostly_words
from pytest_nm_eval.sources.mining.blame import changed_near
from pytest_nm_eval.sources.mining.fixes import Commit
from pytest_nm_eval.sources.mining.history import History
from pytest_nm_eval.sources.mining.miner import Miner
from pytest_nm_eval.sources.mining.outcome import Bug, Outcome, PassedOver
from pytest_nm_eval.sources.mining.question import Question
from pytest_nm_eval.text import one_line

_OBJECT_START = re.compile(r'\{\s*"')
_SHORTEST_HASH = 7
_LONGEST_DESCRIPTION = 1000
# Models miscount lines, so the code that they quote may stand this far from the number.
_SLACK = 10
_STRENGTH, _STRENGTH_IF_NAMED, _STRENGTH_IF_DISPUTED = 0.92, 0.97, 0.5


class Opinion(TypedRecord):
    """What a model holds of one fix."""

    is_defect: bool
    commit: str = ""
    is_visible: bool = False
    file: str = ""
    line: Line = None
    code: str = ""
    description: str = ""


def read_opinion(answer: str) -> Opinion:
    """The last JSON object in the answer that is one. Raises NmEvalError if there is none."""
    text = without_thinking(answer[-limits.MIB :])
    decoder, position, found = json.JSONDecoder(strict=False), 0, None
    for _ in range(limits.ANSWER_JSON_FRAGMENTS):
        if (start := _OBJECT_START.search(text, position)) is None:
            break
        position = start.end()
        with suppress(ValueError, RecursionError, NmEvalError):
            value, position = decoder.raw_decode(text, start.start())
            found = Opinion.read(value, "the answer")
    if found is None:
        start_of_it = one_line(scrub(answer[:1000]), 60)
        raise NmEvalError(f"the answer is not the JSON object asked for: {start_of_it!r}")
    return found.model_copy(update={"description": scrub(found.description)})


def borne_out(miner: Miner, question: Question, opinion: Opinion, model: str) -> Outcome:
    """The model's proposal, if it blames a commit that it was shown, at code which that changed."""
    if not opinion.is_defect:
        return PassedOver.NO_DEFECT
    if not (name := opinion.commit.strip().lower()):
        return PassedOver.NO_CULPRIT
    if not opinion.is_visible:
        return PassedOver.NOT_VISIBLE
    culprit = next((commit for commit in question.suspects if commit.id.startswith(name)), None)
    if culprit is None or len(name) < _SHORTEST_HASH or not opinion.description.strip():
        return PassedOver.NOT_BORNE_OUT
    try:
        if unfit := miner.unfit(question.fix, culprit):
            return unfit
        if (place := _place(miner.history, culprit, opinion)) is None:
            return PassedOver.NOT_BORNE_OUT
        path, line = place
        strength, notes = _standing(miner, question, culprit)
        return miner.propose(
            question.fix,
            culprit,
            path,
            range(line, line + 1),
            description=one_line(opinion.description, _LONGEST_DESCRIPTION),
            needs_words=not is_mostly_words(opinion.description),
            evidence="named" if question.is_named else "traced",
            strength=strength,
            notes=notes,
            labelled_by=model,
            fix_diff=question.fix_diff,
        )
    except GitError:
        return PassedOver.UNREADABLE


def _standing(miner: Miner, question: Question, culprit: Commit) -> tuple[float, tuple[str, ...]]:
    """The proposal's strength, and what speaks against it."""
    if question.is_named:
        return _STRENGTH_IF_NAMED, ()
    by_rules = miner.bug_fixed_by(question.fix.id)
    if isinstance(by_rules, Bug) and by_rules.commit != miner.change_of(culprit.id):
        return _STRENGTH_IF_DISPUTED, (f"Without the model, {by_rules.commit[:10]} is blamed.",)
    return _STRENGTH, ()


def _place(history: History, culprit: Commit, opinion: Opinion) -> tuple[str, int] | None:
    # A name that is not UTF-8 was shown with a question mark.
    changed = (file.new_path for file in history.diff(culprit.parents[0], culprit.id).files)
    path = {p.encode(errors="replace").decode(): p for p in changed}.get(plain_path(opinion.file))
    if not (path and opinion.line):
        return None
    text = history.code(culprit.id, path).text
    quote = "".join(opinion.code.strip().partition("\n")[0].split())
    near = range(max(opinion.line - _SLACK, 1), min(opinion.line + _SLACK, len(text)) + 1)
    lines = [
        line
        for line in near
        if (quote in "".join(text[line - 1].split()) if quote else line == opinion.line)
    ]
    said = opinion.line
    line = min(lines, key=lambda line: abs(line - said), default=0)
    return (path, line) if line and changed_near(history, culprit, path, line) else None
