"""`nm-eval adjudicate`."""

import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from pytest_nm_eval.cli.interview import Waiting, interview
from pytest_nm_eval.cli.options import (
    corpus_option,
    ledger_option,
    open_workspace,
    repos_option,
    store_option,
)
from pytest_nm_eval.cli.output import say, say_json, say_next, warn
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store
from pytest_nm_eval.files import errors_naming, parse_json, read_json
from pytest_nm_eval.labeling.questions import Evidence, Question
from pytest_nm_eval.labeling.queue import Queue
from pytest_nm_eval.labeling.rulings import Ruling, read_rulings, record
from pytest_nm_eval.labeling.sampling import draw_questions
from pytest_nm_eval.report.adjudication import outcome_of, question_json
from pytest_nm_eval.session.results import load
from pytest_nm_eval.text import counted, one_line


@click.command("adjudicate")
@click.option("--list", "as_list", is_flag=True, help="Print what is pending, and ask nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and ask nothing.")
@click.option(
    "--apply",
    "answers",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Save the answers in this file (- is standard input), or none if one is wrong.",
)
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    metavar="N",
    help="Ask about N pending findings drawn at random, from which reports estimate precision.",
)
@click.option("--matches", is_flag=True, help="Ask about the grader's matches, to overrule it.")
@click.option(
    "--grader",
    metavar="N",
    help="Ask about what this grader leaves pending. Default: the newest that scored each review.",
)
@ledger_option
@corpus_option
@repos_option
@store_option
def adjudicate_command(
    as_list: bool,
    as_json: bool,
    answers: Path | None,
    sample: int | None,
    matches: bool,
    grader: str | None,
    ledgers: tuple[Path, ...],
    corpus: Corpus,
    store: Path,
) -> None:
    """Turn pending findings and proposals into gold, and settle the grader's doubts.

    Each is shown beside its code and the nearest gold, without the candidate's name. One key
    answers: r (real issue), f (false positive), 1-3 (same as that label), n (not the same as the
    grader's guess), e (real, in your own words), s (skip), u (undo), q (quit). Each answer is
    saved at once.

    Without a terminal, save the output of --json, set each "answer" to "real", "false-positive",
    "same" or "not-same" (with a label's id in "same_as" or "not_same_as"), and give the file to
    --apply.
    """
    if sample and matches:
        raise click.UsageError("give only one of --sample and --matches")
    asking = not (as_list or as_json or answers) and _has_terminal()
    if answers or sample or not (as_list or as_json):
        refuse_no_mistakes_store(corpus)
    space = open_workspace(
        store=store, corpus=corpus.root, repo=corpus.repos, grader=grader, cases="all"
    )
    loaded = load(space, ledgers, may_be_empty=True)
    scratch = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
    queue, evidence = Queue(corpus, loaded.results, loaded.find_grader), Evidence(Path(scratch))
    for note in loaded.notes:
        warn(note)
    waiting: Waiting = queue.matches if matches else queue.questions
    if sample and not answers:
        waiting = _drawn(queue, sample)
    if answers:
        rulings = read_rulings(_read_answers(answers), answers, queue)
        record(queue, evidence, rulings)
    elif as_json:
        lists = zip(("pending", "matches"), _apart(waiting()), strict=True)
        say_json({"schema": 1} | {k: [question_json(q, evidence) for q in own] for k, own in lists})
        return
    elif asking and waiting():
        rulings = interview(queue, evidence, waiting)
    else:
        _say_pending(waiting(), "match" if matches else "finding" if sample else None)
        return
    if as_json:
        say_json({"schema": 1, "saved": len(rulings), "pending": len(_apart(queue.questions())[0])})
        return
    _say_saved(rulings, queue.questions())
    if sample and not answers and (left := len(waiting())):
        say(f"Until they are answered, {counted(left, 'drawn finding')} will count as false.")
        say_next(corpus, f"nm-eval adjudicate --sample {left}")
    elif rulings and loaded.results:
        say_next(corpus, "nm-eval report")
    elif any(ruling.answer == "real" for ruling in rulings):
        say_next(corpus, "pytest --nm-eval-candidate=ruff+default --nm-eval-cases=labeled")


def _has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def _drawn(queue: Queue, size: int) -> Waiting:
    ids = draw_questions(queue, size)

    def still_open() -> list[Question]:
        pending = {q.id: q for q in queue.unsettled() if not q.is_match}
        return [pending[id_] for id_ in ids if id_ in pending]

    return still_open


def _read_answers(path: Path) -> object:
    if str(path) != "-":
        return read_json(path)
    with errors_naming("standard input"):
        return parse_json(sys.stdin.buffer.read().decode("utf-8-sig"), "standard input")


def _say_saved(rulings: Sequence[Ruling], left: Sequence[Question]) -> None:
    kinds = ", ".join(f"{outcome}: {n}" for outcome, n in Counter(map(outcome_of, rulings)).items())
    say(f"Saved {counted(len(rulings), 'answer')}{f' ({kinds})' if kinds else ''}.")
    say(_counts(left, "still pending"))


def _apart(questions: Sequence[Question]) -> tuple[list[Question], list[Question]]:
    """What is pending, and the matches."""
    return [q for q in questions if not q.is_match], [q for q in questions if q.is_match]


def _counts(questions: Sequence[Question], state: str) -> str:
    pending, matches = _apart(questions)
    words = [f"{len(pending):,} {state}"] if pending else []
    words += [f"{counted(len(matches), 'match', 'matches')} to check"] if matches else []
    return f"{', and '.join(words) or 'Nothing is pending'}."


def _say_pending(questions: Sequence[Question], only: str | None) -> None:
    if not questions and only:
        say(f"No {only} is left to judge.")
        return
    if not questions:
        say("Nothing is pending. Reviewing cases, or `nm-eval mine`, brings more to judge.")
        return
    for question in questions:
        matched = " (matched)" if question.is_match else ""
        say(one_line(f"{question.id} {question.case.id} {question.remark.place}{matched}"))
        say(f"    {one_line(question.remark.description, 75)}")
    say(f"\n{_counts(questions, 'drawn' if only == 'finding' else 'pending')}")
    say("Answer in a terminal, or use --json and then --apply FILE.")
