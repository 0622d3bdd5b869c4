"""Seeded random samples of fixes, and the prompts by which models measure `mine --with`."""

import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from mining_truth import Truth

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.sources.mining.history import History, scratch_repository
from pytest_nm_eval.sources.mining.messages import read_commits
from pytest_nm_eval.sources.mining.miner import Miner, Scope
from pytest_nm_eval.sources.mining.verifier import FixQuestion, excerpt, question_about

_PLAIN_SEED, _BLIND_SEED = 1, 2
COUNTS = ("is_bug", "brought_it", "is_visible", "place_is_right", "can_serve_as_gold")
_ROWS = 150

_QUOTING = """\
Lines that start with "|" are quoted data. In a diff, the number is the line's after that change,
"+" marks a line that the change wrote, and "-" one that it removed.
"""
_READING = """\
A tool proposes that a change brought a bug which a later commit fixed. The proposal is to become
gold: code reviewers will be shown that change and scored on whether they report this bug. The tool
is often wrong, so check each count yourself, strictly. {quoting}
{history}
# The proposal

It blames the change {commit}, at {file}:{line}, and says:

| {description}

More of that change:

{change}
# Your answer

Answer with one JSON object and nothing else. Its key "note" has your reasons, and these are
booleans:

"is_bug": The code behaved wrongly. Not so for a missing feature, a change of mind or a lint fix.
"brought_it": The blamed change brought the bug. Not so if the code that it replaced or moved had
  the same bug, or if only a later change made it one.
"is_visible": A careful reviewer of that change could have seen it.
"place_is_right": The line is where the bug is, or within a few lines of it.
"can_serve_as_gold": The description is true of that change, and says what goes wrong in words that
  a reviewer's finding can be compared with. Not so for quoted code or a remedy alone.
"""
_FINDING = """\
The first change below brought a bug, and the second one repaired it later. Work out the bug from
the code. Then write the finding that a good reviewer of the FIRST change would have written at the
time, in your own words, without mentioning the repair. {quoting}
# The change under review

{change}
# The later repair

{repair}
# Your answer

Answer with one JSON object and nothing else, with the keys "file" and "line" (in the change under
review), "severity" ("error" or "warning"), "description" (what is wrong), "cause" and "fix".
"""


@dataclass(frozen=True)
class Drawn:
    git: Git
    question: FixQuestion

    @property
    def name(self) -> str:
        return self.question.fix.id[:10]


def blind_pairs(truths: Sequence[Truth], count: int) -> list[Drawn]:
    """Fixes with a known culprit, drawn until `count` of them give a question."""
    fixes = [(truth.git, fix) for truth in truths for fix in sorted(truth.culprits)]
    random.Random(_BLIND_SEED).shuffle(fixes)
    return _first_questions(fixes, count)


def plain_fixes(git: Git, count: int, seen: Collection[str]) -> list[Drawn]:
    """Commits whose hash is not in `seen`, drawn until `count` of them give a question."""
    fixes = sorted(c.id for c in read_commits(git, "HEAD", "--") if c.id not in seen)
    random.Random(_PLAIN_SEED).shuffle(fixes)
    return _first_questions([(git, fix) for fix in fixes], count)


def reading_prompt(history: History, drawn: Drawn, row: Mapping[str, Any]) -> str:
    """For a model that judges a proposal. It sees the other suspects too."""
    prompt = drawn.question.prompt
    shown = prompt[prompt.index("# The fix") : prompt.rindex("# Your answer")]
    fields = {**row, "commit": row["commit"][:10], "change": _blamed_change(history, row)}
    return _READING.format(quoting=_QUOTING, history=shown, **fields)


def finding_prompt(history: History, drawn: Drawn, row: Mapping[str, Any]) -> str:
    """For a model that writes a right finding. It sees no message, and not the gold's words."""
    fix = drawn.question.fix
    files = [f for f in history.diff_of(fix).product_files if f.new_path]
    repair = "\n".join(
        excerpt(history, fix, f.new_path, [h.new.start for h in f.hunks], _ROWS // len(files))
        for f in files
    )
    return _FINDING.format(quoting=_QUOTING, change=_blamed_change(history, row), repair=repair)


def _blamed_change(history: History, row: Mapping[str, Any]) -> str:
    return excerpt(history, history.commit(row["commit"]), row["file"], [row["line"]], _ROWS)


def _first_questions(fixes: Sequence[tuple[Git, str]], count: int) -> list[Drawn]:
    with closing(_questions(fixes)) as questions:
        return [drawn for _, drawn in zip(range(count), questions, strict=False)]


def _questions(fixes: Sequence[tuple[Git, str]]) -> Iterator[Drawn]:
    with ExitStack() as stack:
        miners = {}
        for git, fix in fixes:
            if git.git_dir not in miners:
                scope = Scope(git)
                fast = stack.enter_context(scratch_repository(git, scope.tip, len(fixes)))
                miners[git.git_dir] = Miner(fast, scope)
            miner = miners[git.git_dir]
            if (commit := miner.history.commit(fix)).parents and commit.is_fix:
                question = question_about(miner, commit)
                if isinstance(question, FixQuestion):
                    yield Drawn(git, question)
