"""Checking a judge on pairs whose answers are known, for `nm-eval doctor --judge`."""

import tomllib
from importlib.resources import files

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.grader import Context
from pytest_nm_eval.grading.judge import judge_question
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.session.workspace import Workspace


class KnownPair(Record):
    # What makes the pair hard, such as "terse" or "praise".
    style: str
    label: str
    finding: str
    same: bool


class JudgeCheck(CommandResult):
    judge: str
    pairs: int
    right: int
    wrong: tuple[KnownPair, ...]


def check_judge(space: Workspace) -> JudgeCheck:
    """Put all the pairs to the project's judge in one call. Raises if it gives no answer."""
    if not (judges := space.grader_choice.judges):
        raise NmEvalError("there is no judge to check; name one with --judge CANDIDATE")
    gold, findings, known = _known_pairs()
    asker = space.asker(judges[0])
    # A cached answer would not show whether the judge works now.
    asker.cache = None
    try:
        same = asker.ask(judge_question(list(known), gold, findings, Context())).value
    except NmEvalError as error:
        raise NmEvalError(f"the judge {judges[0].name} failed: {error}") from error
    wrong = tuple(each for pair, each in known.items() if each.same != (pair in same))
    return JudgeCheck(
        judge=judges[0].name,
        pairs=len(known),
        right=len(known) - len(wrong),
        wrong=wrong,
        notes=(*space.grader_choice.notes, *space.registry.warnings),
    )


def _known_pairs() -> tuple[list[Gold], list[Finding], dict[tuple[int, int], KnownPair]]:
    text = files("pytest_nm_eval.session").joinpath("judge_check.toml").read_text("utf-8")
    gold, findings, known = list[Gold](), list[Finding](), {}
    for row in tomllib.loads(text)["labels"]:
        about_it = row.pop("findings")
        for each in about_it:
            pair = KnownPair(label=row["description"], finding=each["description"], **each)
            known[len(gold), len(findings)] = pair
            findings.append(Finding.model_validate(row | each))
        gold.append(Gold.model_validate(row))
    return gold, findings, known
