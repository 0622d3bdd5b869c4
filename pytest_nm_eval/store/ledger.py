"""The ledger: one self-contained JSON line for each result, safe to commit."""

import fcntl
import json
import os
import sys
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from pytest_nm_eval import limits
from pytest_nm_eval.files import errors_naming, numbered_lines, parse_json_line
from pytest_nm_eval.messages import NmEvalError, ends_too_soon
from pytest_nm_eval.model.issue import Gold, Labels
from pytest_nm_eval.model.record import check_version, shared
from pytest_nm_eval.model.review import NotedResults, Result, Review
from pytest_nm_eval.model.score import IndexedPair, Score
from pytest_nm_eval.model.usage import Usage

LEDGER_VERSION = 3

# A run ends each line with this key. Its value is the CRC-32 of all that comes before it.
_CHECKSUM = b', "checksum": "'
_LINE_START = b'{"schema": %d, "case_id"' % LEDGER_VERSION
_USAGE_KEYS = tuple(Usage.model_fields)
_SCORE_KEYS = tuple(Score.model_fields)
# Labels by their text, so that the lines of one case share them.
_KnownGold = dict[str, tuple[Gold, ...]]


def ledger_line(result: Result) -> dict[str, Any]:
    """A result as plain JSON: its user properties, then all that a later grader needs."""
    # Raw output is only for debugging, and does not belong in a file that is committed.
    left_out = {"usage", "output_tail"}
    review = result.review.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
    score = result.score.model_dump(mode="json", exclude_defaults=True)
    gold = {} if result.gold is None else {"gold": [label.to_json() for label in result.gold]}
    return {"schema": LEDGER_VERSION, **result.properties(), **review, **score, **gold}


def read_ledgers(paths: Iterable[Path]) -> NotedResults:
    """The results in the files. A result that is written twice counts once."""
    notes, known_gold, found = [], _KnownGold(), dict[object, Result]()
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
                notes.append(f"{where} was cut off and is left out; the rest is loaded")
                continue
            result = _result_of(line, text, where, known_gold)
            review = result.review
            # The key is more than the id, so that a copied and edited line counts separately.
            key = (review.review_id or where, review.case_id, review.candidate, review.repeat)
            found[*key, result.score.grader_version] = result
    replaced = {old for result in found.values() for old in result.review.replaces} - {""}
    return NotedResults([r for r in found.values() if r.review.review_id not in replaced], notes)


def append_to_ledger(path: Path, results: Iterable[Result]) -> None:
    """Add whole lines to a ledger, making it if needed. Several runs may append at once."""
    starts = (json.dumps(ledger_line(result)).encode().removesuffix(b"}") for result in results)
    lines = b"".join(start + _checksum_of(start) + b"\n" for start in starts)
    with errors_naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            _end_last_line(file)
            file.write(lines)


def is_ledger(path: Path) -> bool:
    """Whether a file is blank, or its first line is a result or the cut-off start of one."""
    try:
        _, text = next(numbered_lines(path), (0, _LINE_START))
        if text.startswith(_LINE_START[: max(2, len(text.rstrip()))]):
            return True
        line = parse_json_line(text, path)
    except NmEvalError:
        return False
    return isinstance(line, dict) and {"case_id", "candidate"} <= {key.lower() for key in line}


def _checksum_of(start: bytes) -> bytes:
    return b'%b%08x"}' % (_CHECKSUM, zlib.crc32(start))


def _result_of(line: Any, text: bytes, where: str, known_gold: _KnownGold) -> Result:
    """The result in a ledger line, which is the JSON value of `text`."""
    if not isinstance(line, dict):
        raise NmEvalError(f"{where}: should be a JSON object")
    line = {key.lower(): value for key, value in line.items() if value is not None}
    check_version(line.get("schema", 1), LEDGER_VERSION, where, "schema", oldest=1)
    if isinstance(found := line.get("findings"), list) and len(found) > limits.FINDINGS_PER_REVIEW:
        raise NmEvalError(f"{where}: findings: past the limit of {limits.FINDINGS_PER_REVIEW:,}")
    # An agent's name is in lower case, as `Candidate.parse` spells it, so that its reviews pool.
    if isinstance(agent := line.get("agent"), str):
        line["agent"] = sys.intern(agent.lower())
    if isinstance(candidate := line.get("candidate"), str) and "+" in candidate:
        agent, _, rest = candidate.partition("+")
        line["candidate"] = sys.intern(f"{agent.lower()}+{rest}")
    review = Review.read(line | {"usage": _usage(line)}, where)
    scored = {key: line[key] for key in _SCORE_KEYS if key in line}
    score = shared(Score, scored, lambda data: Score.read(data, where))
    key = repr(line.get("gold"))
    if "gold" in line and key not in known_gold:
        known_gold[key] = Labels.read({"findings": line["gold"]}, f"{where}: gold").findings
    labels = known_gold.get(key)
    start = text.rpartition(_CHECKSUM)[0]
    is_unedited = text[len(start) :].rstrip() == _checksum_of(start)
    score = score if is_unedited else _consistent(score, labels, review)
    return Result(review, labels, score, is_unedited=is_unedited)


def _usage(line: Mapping[str, Any]) -> dict[str, Any]:
    usage = {key: line.get(key) for key in _USAGE_KEYS}
    if usage["input_tokens"] is None:
        fresh, cached = line.get("fresh_input_tokens"), usage["cache_read_tokens"]
        is_sum = isinstance(fresh, int) and isinstance(cached, int)
        usage["input_tokens"] = line["fresh_input_tokens"] + cached if is_sum else fresh
    # With `tokens_reported` false, no-mistakes writes zeros that stand for unknown counts.
    is_whole = usage["input_tokens"] is not None and usage["output_tokens"] is not None
    if is_whole and str(line.get("tokens_reported")).lower() in ("false", "0"):
        return {"cost_usd": usage["cost_usd"]}
    return usage


def _consistent(score: Score, gold: tuple[Gold, ...] | None, review: Review) -> Score:
    """The score without the impossible: finds of a failed review, and pairs that do not exist."""
    has_finds = score.true_positive or score.false_positive or score.pending or score.open_pairs
    if review.failed and (has_finds or score.unsettled):
        kept = score.model_dump(include={"grader_version", "false_positive_gold", "ungraded"})
        return Score(false_negative=score.true_issues, matches=(), **kept)
    labels, findings = range(len(gold or ())), range(len(review.gradable_findings or ()))

    def exist(pairs: Iterable[IndexedPair]) -> bool:
        return all(pair.gold in labels and pair.finding in findings for pair in pairs)

    if not (exist(score.open_pairs) and exist(score.verdicts)):
        reason = "its line names a label or a finding that it lacks"
        return Score(grader_version=score.grader_version, ungraded=reason)
    return score if exist(score.matches or ()) else score.model_copy(update={"matches": None})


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
        # Drop a line that a crash cut off: once others follow it, the ledger cannot be read.
        file.truncate(size - len(last))
    elif not tail.endswith(b"\n"):
        file.write(b"\n")
