"""How time and memory grow with ten times the cases, or ten times the results."""

import argparse
import json
import shutil
import sys
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from timing import NM_EVAL, PYTEST, Row, in_turns, run

from pytest_nm_eval import grading
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.grading.grader import Grader, grade_review
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.model.review import Review, Run, Step, Transcript, file_marks
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.store.ledger import append_to_ledger
from pytest_nm_eval.store.sqlite import Store

_REPEATS = 10
_WITH_TRANSCRIPTS = "with-transcripts"
_PATCH = "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-share = total / people\n+share = total // people\n"


def rows(folder: Path) -> Iterator[Row]:
    """The smaller project has 1,000 cases and 10,000 reviews; the larger has ten times both."""
    projects = [folder / "1000", folder / "10000"]
    for project in projects:
        # In a process of its own, or each child would start with this one's peak memory.
        run([sys.executable, __file__, project, "--transcripts"], folder)
    collect = [*PYTEST, "--collect-only", "--nm-eval-candidate=ruff+default"]
    yield from _growth("Collecting 10,000 cases, against 1,000", collect, projects)
    yield from _growth("report on 100,000 reviews, against 10,000", [NM_EVAL, "report"], projects)
    yield from _with_transcripts(projects[1])
    gate = [NM_EVAL, "gate", "--baseline", "baseline.jsonl"]
    yield from _growth("gate on 100,000 reviews, against 10,000", gate, projects)


def _growth(what: str, command: Sequence[object], projects: Sequence[Path]) -> Iterator[Row]:
    runs = in_turns(3, *(partial(run, command, project) for project in projects))
    small, large = ([median(figures) for figures in zip(*own, strict=True)] for own in runs)
    yield Row(what, large[0], small[0], "s", 12)
    yield Row("  its peak memory", large[1], small[1], "MB", 12)


def _with_transcripts(project: Path) -> Iterator[Row]:
    commands = [[NM_EVAL, "report", "--store", store] for store in (_WITH_TRANSCRIPTS, ".nm-eval")]
    runs = in_turns(3, *(partial(run, command, project) for command in commands))
    told, plain = ([median(figures) for figures in zip(*own, strict=True)] for own in runs)
    yield Row("report on 100,000, with transcripts and without", told[0], plain[0], "s", 1.1)
    yield Row("  its peak memory", told[1], plain[1], "MB", 1.1)


def _make_project(folder: Path, grader: Grader) -> None:
    corpus = Corpus(folder / "corpus_fixtures")
    for number in range(int(folder.name)):
        _write_case(corpus.cases / f"case-{number}")
    cases = read_cases(corpus)
    # All cases make the same change, and git takes far longer to show it than the rest takes.
    view = GitCaseView(cases[0])
    results = []
    for number, case in enumerate(cases):
        (gold,) = case.gold
        found = Finding(file=gold.file, line=gold.line, description=gold.description)
        noise = Finding(file="b.py", line=3, description=f"The name in {case.id} could be clearer.")
        review = Review(
            run_id="run",
            case_id=case.id,
            candidate="bench+x",
            cohort="all",
            planned=len(cases) * _REPEATS,
            strata=case.strata,
            code_fingerprint=case.code_fingerprint,
            usage=Usage(input_tokens=9000, output_tokens=700, cost_usd=0.05),
            duration_ms=40_000,
            files_seen=file_marks(["a.py", "b.py", "c.py"]),
        )
        miss, hit = (
            grade_review(review.model_copy(update={"findings": said}), case.gold, grader, view)
            for said in ((noise,), (found, noise))
        )
        for repeat in range(1, _REPEATS + 1):
            result = hit if repeat <= number % _REPEATS else miss
            own = {"review_id": f"{number}-{repeat}", "repeat": repeat}
            results.append(replace(result, review=result.review.model_copy(update=own)))
    # A run is never its own baseline, so the same reviews go there as those of an earlier one.
    earlier = (
        replace(r, review=r.review.model_copy(update={"run_id": "old", "review_id": f"old-{n}"}))
        for n, r in enumerate(results)
    )
    append_to_ledger(folder / "baseline.jsonl", earlier)
    with Store(folder / ".nm-eval") as store:
        planned = {"bench+x": len(results)}
        ids = tuple(case.id for case in cases)
        graders = (grader.version,)
        where = store.relative(corpus)
        record = Run(
            id="run", started_at=0, graders=graders, planned=planned, case_ids=ids, corpus=where
        )
        store.add_run(record, finished=True)
        store.add_reviews(result.review for result in results)
        store.add_scores(results)


def _add_transcripts(project: Path) -> None:
    shutil.copytree(project / ".nm-eval", project / _WITH_TRANSCRIPTS)
    steps = [Step(kind="tool", tool="Read", output=uuid.uuid4().hex * 30) for _ in range(20)]
    with Store(project / _WITH_TRANSCRIPTS) as store:
        for review in store.reviews():
            store.add_transcript(review, Transcript(answer="[]", steps=tuple(steps)))


def _write_case(folder: Path) -> None:
    (folder / "base").mkdir(parents=True)
    (folder / "base/a.py").write_text("share = total / people\n")
    (folder / "change.patch").write_text(_PATCH)
    (folder / "manifest.json").write_text(json.dumps({"version": 2, "id": folder.name}))
    gold = {"id": "cents", "file": "a.py", "line": 1, "description": f"{folder.name} loses cents."}
    (folder / "labels.json").write_text(json.dumps({"version": 2, "findings": [gold]}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Make a project to measure.")
    parser.add_argument("folder", type=Path, help="its name is the number of cases")
    parser.add_argument("--transcripts", action="store_true", help="add a store that has them")
    args = parser.parse_args()
    _make_project(args.folder, grading.BUILT_IN[-1])
    if args.transcripts:
        _add_transcripts(args.folder)
