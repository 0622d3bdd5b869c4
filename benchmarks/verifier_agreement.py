"""How often the model of `nm-eval verify` agrees with AACR-Bench's experts on a review comment.

    python benchmarks/verifier_agreement.py FOLDER --positive P.json --negative N.json \
        --repo gofr-dev/gofr=../gofr --repo wavetermdev/waveterm=../waveterm

Each pull request's comments, accepted and rejected alike, become the findings of one real prompt.
It saves FOLDER/NAME/prompt.txt beside a checkout, and stops. Have a model that sees only that
folder write answer.json there, and run it again. The experts accept true nits too, so `real` and
`minor` count as accepted, and `false` and `unsure` as rejected.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import get_args

from replay_agent import save

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.execution.asking import find_answer_object
from pytest_nm_eval.execution.worktree import Worktrees
from pytest_nm_eval.labeling.verifying import verifier_question
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.verdicts import Verdict
from pytest_nm_eval.sources.aacr import import_aacr

_VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


def verdicts(case: Case, folder: Path, scratch: Path) -> Iterator[tuple[bool, Verdict]]:
    """For each comment, whether the experts accepted it, and the verdict. None until answered."""
    gold = sorted(case.gold, key=lambda label: fingerprint(label.place, label.description))
    findings = [Finding(file=g.file, line=g.line, description=g.description) for g in gold]
    question = verifier_question(case, [], findings)
    if not (answer := folder / "answer.json").exists():
        with closing(Worktrees(scratch / "worktree")) as trees, trees.checkout(case) as worktree:
            save(folder, question.prompt, worktree.path)
        print(f"{folder} waits for an answer")
        return
    if (folder / "prompt.txt").read_text() != question.prompt:
        sys.exit(f"{answer} answers an earlier prompt")
    groups = question.read(find_answer_object(answer.read_text(), question))
    for index, label in enumerate(gold):
        own = [group.verdict for group in groups if index in group.findings]
        yield label.is_true_issue, min(own, key=_VERDICTS.index, default="unsure")


def say_agreement(counts: Counter[tuple[bool, Verdict]]) -> None:
    rates = []
    for accepted, agreeing in ((True, ("real", "minor")), (False, ("false", "unsure"))):
        row = {verdict: counts[accepted, verdict] for verdict in _VERDICTS}
        agreed, total = sum(n for v, n in row.items() if v in agreeing), sum(row.values())
        rates.append(agreed / total)
        print(f"{total} {'accepted' if accepted else 'rejected'}: agrees on {agreed}; {row}")
    print(f"balanced accuracy {sum(rates) / 2:.2f} (target 0.75)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="for prompts and answers, outside the project")
    parser.add_argument("--positive", type=Path, required=True)
    parser.add_argument("--negative", type=Path, required=True)
    parser.add_argument("--repo", action="append", required=True, metavar="OWNER/NAME=PATH")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        clones = (Git.discover(Path(repo.partition("=")[2])).git_dir for repo in given.repo)
        corpus = Corpus(Path(name, "corpus"), tuple(clones))
        with writing(corpus) as writer:
            writer.set_kind(linked=True)
        import_aacr(corpus, given.positive, given.negative, given.repo)
        cases = read_cases(corpus)
        rows = [
            row
            for case in cases
            # The name must not lead whoever answers to the pull request.
            for row in verdicts(case, given.folder / fingerprint(case.id)[:8], Path(name))
        ]
    if not rows or len(rows) < sum(len(case.gold) for case in cases):
        sys.exit(f"{len(cases)} pull requests, and not all are answered")
    say_agreement(Counter(rows))


if __name__ == "__main__":
    main()
