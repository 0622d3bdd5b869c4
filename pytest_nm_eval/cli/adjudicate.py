"""`nm-eval adjudicate`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.cli import options, output
from pytest_nm_eval.cli.interview import Waiting, interview
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store
from pytest_nm_eval.files import errors_naming, parse_json, read_json, scratch_folder
from pytest_nm_eval.labeling.questions import CodeReader, Question
from pytest_nm_eval.labeling.queue import QuestionQueue
from pytest_nm_eval.labeling.rulings import read_rulings, record
from pytest_nm_eval.labeling.sampling import draw_questions, possible_repeats
from pytest_nm_eval.report import adjudication
from pytest_nm_eval.report.adjudication import QuestionList, SavedAnswers
from pytest_nm_eval.session.results import open_queue
from pytest_nm_eval.text import counted


@click.command("adjudicate")
@click.option("--list", "as_list", is_flag=True, help="Print the questions, and ask nothing.")
@click.option(
    "--apply",
    "answers",
    type=options.FILE_OR_STDIN,
    help="Save the answers in this file (- is standard input), or none if one is wrong.",
)
@options.count(
    "--sample",
    help="Ask about N findings drawn at random, to estimate precision and check the verifier.",
)
@click.option("--matches", is_flag=True, help="Ask about a judge's or grader's matches.")
@click.option("--candidate", "names", metavar="NAME", multiple=True, help="Ask only about it.")
@options.twin("baseline", help="Also ask about this ledger. Default: the last run's baseline.")
@options.twins("grader", "judge", "corpus", "repo", "store")
@options.ledger
@output.formats
def adjudicate_command(
    as_list: bool,
    answers: Path | None,
    sample: int | None,
    matches: bool,
    names: tuple[str, ...],
    **given: Any,
) -> None:
    """Settle the unsettled pairs, and turn proposals and unmatched findings into labels.

    Each question is shown beside its code, the nearest labels and the keys that answer it, but
    without the candidate's name. Each answer is saved at once.
    Controls are left out unless named.

    Without a terminal, save the output of --json, set each "answer" to "real", "minor",
    "false-positive", "same" (with a label's id in "same_as") or "not-same", and give the file to
    --apply.
    """
    if sample and matches:
        raise click.UsageError("give only one of --sample and --matches")
    space = options.open_workspace(cases="all", **given)
    only_lists = as_list or output.form() != "terminal"
    if answers or sample or not only_lists:
        refuse_no_mistakes_store(space.corpus)
    queue, notes = open_queue(space, names, with_baseline=not sample)
    scratch = click.get_current_context().with_resource(scratch_folder())
    code = CodeReader(Path(scratch))
    waiting: Waiting = queue.matches if matches else queue.questions
    if sample and not answers:
        waiting = _drawn(queue, sample)

    def repeats() -> list[Question]:
        drawn = {question.id for question in waiting()} if sample and not answers else ()
        found = possible_repeats(queue) if sample or answers else []
        return [replace(own, is_blind=True) for own in found if own.id not in drawn]

    if answers:
        rulings = read_rulings(_read_answers(answers), answers, queue)
        record(queue, code, rulings)
    elif not only_lists and _has_terminal() and (waiting() or repeats()):
        rulings = interview(queue, code, lambda: repeats() + waiting())
    else:
        listing = _listing(*((waiting(), repeats()) if output.form() == "json" else ([], [])), code)
        output.show(listing.with_notes(*notes), adjudication.list_blocks(repeats() + waiting()))
        return
    left = queue.questions()
    if unsure := len(repeats()):
        notes = [
            *notes,
            f"{counted(unsure, 'finding')} may repeat a real issue of the sample, which would then "
            "count twice; `nm-eval adjudicate --sample N` asks that first",
        ]
    saved = SavedAnswers(saved=len(rulings), pending=sum(not q.is_match for q in left))
    output.show(saved.with_notes(*notes), adjudication.saved_blocks(rulings, left))
    if sample and not answers and (drawn := len(waiting())):
        output.say(
            f"Until they are answered, {counted(drawn, 'drawn finding')} will count as false."
        )
        output.next_steps(space.corpus, f"nm-eval adjudicate --sample {drawn}")
    elif rulings and any(queue.results.values()):
        output.next_steps(space.corpus, "nm-eval report")
    elif any(ruling.answer == "real" for ruling in rulings):
        output.next_steps(space.corpus, f"{output.free_run(space.corpus)} --cases=labeled")


def _has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def _listing(questions: list[Question], repeats: list[Question], code: CodeReader) -> QuestionList:
    # Threads, since each question waits for git.
    with ThreadPoolExecutor(4) as threads:
        rows, repeated = (
            list(threads.map(lambda own: adjudication.question_json(own, code), part))
            for part in (questions, repeats)
        )
    pending = [row for row in rows if row["type"] != "match"]
    matches = [row for row in rows if row["type"] == "match"]
    return QuestionList(pending=pending, matches=matches, repeats=repeated)


def _drawn(queue: QuestionQueue, size: int) -> Waiting:
    ids = draw_questions(queue, size)

    def unanswered() -> list[Question]:
        left = {q.id: q for q in queue.everything() if not q.is_match or q.is_verified}
        return [replace(left[id_], is_blind=True) for id_ in ids if id_ in left]

    return unanswered


def _read_answers(path: Path) -> object:
    if str(path) != "-":
        return read_json(path)
    with errors_naming("standard input"):
        return parse_json(sys.stdin.buffer.read().decode("utf-8-sig"), "standard input")
