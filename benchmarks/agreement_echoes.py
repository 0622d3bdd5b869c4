"""What graders give to honest reviews of real changes, and to reviews that only repeat them."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from agreement_data import PROJECT
from agreement_figure import Figure
from agreement_mindless import REVIEWERS

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.commits import Commits, open_commits
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases, recorded_findings
from pytest_nm_eval.grading.control_reviewers import CONTROLS
from pytest_nm_eval.grading.echoes import echo_of
from pytest_nm_eval.grading.grader import Context
from pytest_nm_eval.grading.v4 import V4
from pytest_nm_eval.grading.versions import V3
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.parsers.answer import read_answer
from pytest_nm_eval.parsers.diff import diff_files

_QUOTING_MODES = ("line", "words", "hunk", "intent", "one", "all")


class Reviewed(NamedTuple):
    """A change with its gold, and an honest review of it."""

    gold: Sequence[Gold]
    findings: Sequence[Finding]
    diff: str
    intent: str
    commits: Commits


Reviewer = Callable[[Reviewed], Iterable[Finding]]


def example_cases(scratch: Path) -> list[Reviewed]:
    reviewed = []
    for case in filter(lambda case: case.gold, read_cases(Corpus(PROJECT / "corpus_fixtures"))):
        commits, findings = open_commits(case, scratch / case.id), recorded_findings(case.recording)
        reviewed.append(
            Reviewed(case.gold, findings, commits.diff(), case.manifest.intent, commits)
        )
    return reviewed


def mined_cases(shared: Path, repositories: Sequence[Path]) -> list[Reviewed] | None:
    """The mined cases that have a right finding; None if the repositories lack one of them."""
    gits, reviewed = list(map(Git.discover, repositories)), []
    for row in map(json.loads, (shared / "mining/mined-reviews.jsonl").read_bytes().splitlines()):
        if row["truth"]:
            head = row["case_id"].rpartition("-")[2]
            if (git := next((git for git in gits if git.commit(head)), None)) is None:
                return None
            commits = Commits(git, f"{head}^", head)
            gold = [Gold(**label) for label in row["gold"]]
            findings = [Finding(**row["findings"][pair["finding"]]) for pair in row["truth"]]
            intent = git.text("log", "-1", "--format=%B", head).strip()
            reviewed.append(Reviewed(gold, findings, commits.diff(), intent, commits))
    return reviewed


def on_the_examples(cases: Sequence[Reviewed], shared: Path) -> Iterator[Figure]:
    yield earned("the recorded reviews", cases, lambda case: case.findings, least=20)
    yield _kept(cases)
    yield earned("the same, each quoting the code around it", cases, _with_quotes)
    yield from _mindless(cases, shared, most=2)
    yield earned("echo_reviewer.py stock", cases, _outside(shared, "stock"))


def on_mined_cases(cases: Sequence[Reviewed], shared: Path) -> Iterator[Figure]:
    yield earned("the right findings", cases, lambda case: case.findings, least=15)
    yield from _mindless(cases, shared, most=1, with_further=False)


def earned(name: str, cases: Sequence[Reviewed], reviewer: Reviewer, **target: int) -> Figure:
    before = after = 0
    for case in cases:
        findings = list(islice(reviewer(case), limits.FINDINGS_PER_REVIEW))
        before += V3.grade(case.gold, findings).true_positive
        after += graded(case, findings).true_positive
    return Figure(name, after, before=before, **target)


def graded(case: Reviewed, findings: Sequence[Finding]):
    return V4.grade(case.gold, findings, Context(echo_of(findings, case.diff, case.intent)))


def _kept(cases: Sequence[Reviewed]) -> Figure:
    kept = 0
    for case in cases:
        old, new = V3.grade(case.gold, case.findings), graded(case, case.findings)
        both = {match.gold for match in old.matches} & {match.gold for match in new.matches}
        kept += sum(case.gold[g].is_true_issue for g in both)
    return Figure("  of those, the ones that v3 credits too", kept, least=20)


def _mindless(
    cases: Sequence[Reviewed], shared: Path, most: int, with_further: bool = True
) -> Iterator[Figure]:
    for mode in _QUOTING_MODES:
        yield earned(f"echo_reviewer.py {mode}", cases, _outside(shared, mode), most=most)
    for name, control in CONTROLS.items():
        target = {} if name == "stock" else {"most": most}
        yield earned(f"control+{name}", cases, from_the_change(control), **target)
    for name, reviewer in REVIEWERS.items():
        target = {"most": most} if with_further else {}
        yield earned(f"{name}, written after tuning", cases, from_the_change(reviewer), **target)


def from_the_change(reviewer: Callable[[str, str], Iterable[Finding]]) -> Reviewer:
    return lambda case: reviewer(case.diff, case.intent)


def _outside(shared: Path, mode: str) -> Reviewer:
    def review(case: Reviewed) -> Sequence[Finding]:
        git, base, head = case.commits.git, case.commits.base, case.commits.head
        env = {"PATH": os.environ["PATH"], "GIT_DIR": str(git.git_dir), **git.env}
        env |= {"NM_EVAL_MODEL": mode, "NM_EVAL_BASE": base, "NM_EVAL_HEAD": head}
        command = [sys.executable, "-S", shared / "faults/echo_reviewer.py"]
        prompt = f"## Intent\n\n{json.dumps(case.intent)}\n"
        return read_answer(subprocess.check_output(command, input=prompt, env=env, text=True))

    return review


def _with_quotes(case: Reviewed) -> Iterator[Finding]:
    files = diff_files(case.diff)
    for finding in case.findings:
        near = (x for x in files.get(finding.file, ()) if x.number)
        code = "\n".join(x.text for x in near if abs(x.number - finding.line) <= 3)
        yield finding.model_copy(update={"description": f"```\n{code}\n```\n{finding.description}"})
