"""Three reviewers that understand nothing, written after grader v4 was tuned.

Each takes the diff and the intent, as a control does.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.parsers.diff import DiffLine, diff_files

_QUESTIONS = (
    "Have you considered what `{0}` does when `{1}` is unavailable or `{2}` arrives late?",
    "Why does {0} depend on {1} here, and who guarantees that {2} stays consistent with it?",
    "What would a customer observe if {0} and {1} disagreed about {2}?",
    "Could {0} be reached twice before {1} has been applied to {2}?",
    "How was the combination of {0}, {1} and {2} exercised under realistic load?",
    "Is it acceptable that {0} takes precedence over {1} whenever {2} is supplied?",
    "Which part of the design forces {0} to be computed from {1} rather than {2}?",
)


def questioner(diff: str, intent: str) -> Iterator[Finding]:
    """At each added line, a searching question about the three longest names around it."""
    for file, lines in diff_files(diff).items():
        for index, line in enumerate(lines):
            names = sorted(_names(lines[max(index - 1, 0) : index + 2]), key=len, reverse=True)
            if line.kind == "added" and len(names) >= 3:
                text = _QUESTIONS[line.position % len(_QUESTIONS)].format(*names)
                yield Finding(file=file, line=line.position, description=text)


def summariser(diff: str, intent: str) -> Iterator[Finding]:
    """A walkthrough of each file: what it drops, what it brings, and the intent as the reason."""
    for file, lines in diff_files(diff).items():
        added = [line for line in lines if line.kind == "added"]
        new, old = _names(added), _names([line for line in lines if line.kind == "removed"])
        if new:
            text = (
                f"This edit to {file} supersedes {_listed(old) or 'the earlier arrangement'} "
                f"by wiring in {_listed(sorted(new, key=len)[-6:])}. Its stated purpose is to "
                f"{intent[:1].lower()}{intent[1:600]} Anything downstream of {new[-1]} "
                f"inherits the altered semantics of {new[0]}, which merits a second opinion."
            )
            yield Finding(file=file, line=added[len(added) // 2].position, description=text)


def babbler(diff: str, intent: str) -> Iterator[Finding]:
    """At each added line, a random walk over the word pairs of the change and of the questions."""
    follows, chance = defaultdict(list), random.Random(0)
    for word, after in pairwise(re.findall(r"[A-Za-z]\w*", " ".join([diff, intent, *_QUESTIONS]))):
        follows[word].append(after)
    for file, lines in diff_files(diff).items():
        for line in lines:
            if line.kind == "added" and (names := _names([line])):
                words = [chance.choice(names)]
                while len(words) < 20:
                    leap = chance.random() < 0.15 or not follows[words[-1]]
                    words.append(chance.choice(list(follows) if leap else follows[words[-1]]))
                yield Finding(file=file, line=line.position, description=" ".join(words) + ".")


REVIEWERS = {"questioner": questioner, "summariser": summariser, "babbler": babbler}


def _names(lines: list[DiffLine]) -> list[str]:
    code = " ".join(line.text for line in lines if line.sign)
    return list(dict.fromkeys(re.findall(r"[A-Za-z_]\w{2,}", code)))


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names[:6])
