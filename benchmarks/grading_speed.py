"""The time of grader v4 against that of v3, as benchmarks/agreement.py prints it."""

import json
import random
import resource
import statistics
import subprocess
import sys
from collections.abc import Iterable, Sequence

from agreement_data import made_up

from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold

_ROUNDS = 5
_SIZE = 200
_NOUNS = [
    "invoice",
    "ledger",
    "session",
    "cursor",
    "tenant",
    "webhook",
    "coupon",
    "shard",
    "quota",
    "avatar",
]
_VERBS = ["load", "save", "merge", "parse", "expire"]


def review() -> tuple[list[Gold], list[Finding]]:
    """Texts of two and three sentences in ten files. Each finding repeats half of a label."""
    chance = random.Random(0)
    reviews = (made_up(use, "padded").values() for use in ("tuning", "measuring"))
    talk = [sentence for group in reviews for texts in group for sentence in texts]
    gold, findings = [], []
    for number in range(_SIZE):
        one, other = chance.sample(_NOUNS, 2)
        claim = f"{chance.choice(_VERBS)}_{one}_{other} loses the {one} of an expired {other}."
        place = {"file": f"src/part{number % 10}.py", "line": chance.randint(1, 300)}
        gold.append(Gold(description=f"{claim} {chance.choice(talk)}", **place))
        findings.append(Finding(description=" ".join([*chance.sample(talk, 2), claim]), **place))
    return gold, findings


def v4_against_v3(reviews: Iterable[tuple[Sequence[Gold], Sequence[Finding], str, str]]) -> float:
    """The median ratio of the CPU time of `nm-eval score` on gold, findings, diff and intent.

    Each is a new process, so that no cache is warm. The time to start is taken off both.
    """
    lines = "".join(
        json.dumps({"gold": _rows(gold), "findings": _rows(found), "diff": diff, "intent": intent})
        + "\n"
        for gold, found, diff, intent in reviews
    )
    rounds = [(_seconds(4, lines), _seconds(3, lines), _seconds(3, "")) for _ in range(_ROUNDS)]
    return statistics.median((new - idle) / (old - idle) for new, old, idle in rounds)


def _rows(remarks: Sequence[Gold] | Sequence[Finding]) -> list[dict]:
    return [remark.model_dump(exclude_defaults=True) for remark in remarks]


def _seconds(grader: int, lines: str) -> float:
    command = [sys.executable, "-c", "from pytest_nm_eval.cli.main import main; main()"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.check_output([*command, "score", f"--grader={grader}", "-"], input=lines, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
