"""The ledger: one self-contained JSON line for each result, fit to commit."""

import fcntl
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from pytest_nm_eval import limits
from pytest_nm_eval.errors import NewerFormatError, NmEvalError
from pytest_nm_eval.files import errors_naming, numbered_lines, parse_json_line
from pytest_nm_eval.model.gold import Gold, Labels
from pytest_nm_eval.model.record import check_version
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.text import ends_too_soon

_FIRST_VERSION, LEDGER_VERSION = 1, 2


def ledger_line(result: Result) -> dict[str, Any]:
    """A result as plain JSON: its user properties, then all that a later grader needs."""
    # Raw output is for finding a fault, and has no place in a file that is committed.
    review = result.review.model_dump(
        mode="json", exclude_defaults=True, exclude={"usage", "output_tail"}
    )
    score = result.score.model_dump(mode="json", exclude_defaults=True)
    gold = {} if result.gold is None else {"gold": [label.to_json() for label in result.gold]}
    return {
        "schema": LEDGER_VERSION,
        **result.properties(),
        **review,
        **score,
        **gold,
    }


def result_of_line(
    line: Any, where: object, known_gold: dict[str, tuple[Gold, ...]] | None = None
) -> Result:
    """The result in a ledger line. One that names no grader is version 1.

    Lines that are read with one `known_gold` share their labels, which are checked only once.
    """
    if not isinstance(line, dict):
        raise NmEvalError(f"{where}: should be a JSON object")
    line = {key.lower(): value for key, value in line.items() if value is not None}
    try:
        check_version(line.get("schema", _FIRST_VERSION), _FIRST_VERSION, where, "schema")
    except NewerFormatError:
        check_version(line["schema"], LEDGER_VERSION, where, "schema")
    if isinstance(found := line.get("findings"), list) and len(found) > limits.FINDINGS_PER_REVIEW:
        raise NmEvalError(f"{where}: findings: past the limit of {limits.FINDINGS_PER_REVIEW:,}")
    review = Review.read({**line, **_agent_in_lower_case(line), "usage": _usage(line)}, where)
    score = Score.read(line, where)
    known_gold, key = {} if known_gold is None else known_gold, repr(line.get("gold"))
    if "gold" in line and key not in known_gold:
        known_gold[key] = Labels.read({"findings": line["gold"]}, f"{where}: gold").findings
    labels = known_gold.get(key)
    return Result(review, labels, _consistent(score, labels, review))


@dataclass
class Ledger:
    """What ledger files hold, and what the reader should be told about them."""

    results: list[Result] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_ledgers(paths: Iterable[Path]) -> Ledger:
    """The results in the files. A result that is written twice counts once."""
    ledger = Ledger()
    known_gold: dict[str, tuple[Gold, ...]] = {}
    found: dict[object, Result] = {}
    for path in paths:
        damage: NmEvalError | None = None
        for number, text in numbered_lines(path):
            if damage:
                raise damage
            where = f"{path}, line {number}"
            try:
                line = parse_json_line(text, where)
            except NmEvalError as error:
                if not _looks_cut_off(text):
                    raise
                damage = error
                ledger.notes.append(f"{where} was cut off and is left out; the rest is loaded")
                continue
            result = result_of_line(line, where, known_gold)
            review = result.review
            # The id alone would drop a line that someone copied and then edited.
            key = (review.review_id or where, review.case_id, review.candidate, review.repeat)
            found[*key, result.score.grader_version] = result
    replaced = {old for result in found.values() for old in result.review.replaces} - {""}
    ledger.results = [r for r in found.values() if r.review.review_id not in replaced]
    return ledger


def append_to_ledger(path: Path, results: Iterable[Result]) -> None:
    """Add whole lines to a ledger, making it if needed. Several runs may append at once."""
    lines = "".join(json.dumps(ledger_line(result)) + "\n" for result in results)
    with errors_naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            _end_last_line(file)
            file.write(lines.encode())


def _agent_in_lower_case(line: Mapping[str, Any]) -> dict[str, str]:
    """The names as `Candidate.parse` spells them, so that their reviews pool."""
    names = {}
    if isinstance(agent := line.get("agent"), str):
        names["agent"] = agent.lower()
    if isinstance(candidate := line.get("candidate"), str) and "+" in candidate:
        agent, _, rest = candidate.partition("+")
        names["candidate"] = f"{agent.lower()}+{rest}"
    return names


def _usage(line: Mapping[str, Any]) -> dict[str, Any]:
    keys = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cost_usd")
    usage = {key: line.get(key) for key in keys}
    if usage["input_tokens"] is None:
        fresh, cached = line.get("fresh_input_tokens"), usage["cache_read_tokens"]
        is_sum = isinstance(fresh, int) and isinstance(cached, int)
        usage["input_tokens"] = line["fresh_input_tokens"] + cached if is_sum else fresh
    # no-mistakes writes zeros for what was not reported. We leave it out, and keep the rest.
    is_whole = usage["input_tokens"] is not None and usage["output_tokens"] is not None
    if is_whole and str(line.get("tokens_reported")).lower() in ("false", "0"):
        return {"cost_usd": usage["cost_usd"]}
    return usage


def _consistent(score: Score, gold: tuple[Gold, ...] | None, review: Review) -> Score:
    """The score less what cannot be: a failed review's finds, or matches that point at nothing."""
    if review.failed and (score.true_positive or score.false_positive or score.pending):
        kept = score.model_dump(include={"grader_version", "false_positive_gold", "ungraded"})
        return Score(false_negative=score.true_issues, matches=(), **kept)
    labels, findings = range(len(gold or ())), range(len(review.gradable_findings or ()))
    if all(match.gold in labels and match.finding in findings for match in score.matches or ()):
        return score
    return score.model_copy(update={"matches": None})


def _looks_cut_off(line: bytes) -> bool:
    """Whether a line is the start of a whole one. A mistyped line is not, and is never dropped."""
    text = line.decode("utf-8-sig", errors="ignore").strip()
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        return text.startswith("{") and ends_too_soon(error)
    return False


def _end_last_line(file: IO[bytes]) -> None:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - 2))
    if file.read() in (b"", b"}\n"):
        return
    file.seek(max(0, size - limits.LINE_BYTES))
    tail = file.read()
    last = tail[tail.rstrip().rfind(b"\n") + 1 :]
    if _looks_cut_off(last):
        # A crash cut it off. Left in the middle of the file, it would read as damage.
        file.truncate(size - len(last))
    elif not tail.endswith(b"\n"):
        file.write(b"\n")
