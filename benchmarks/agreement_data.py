"""The reviews on which a grader's agreement is measured."""

import json
import tomllib
from pathlib import Path
from typing import NamedTuple

from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold

PROJECT = Path(__file__).resolve().parents[1]
SHARED = PROJECT.parent / "shared"


class Judged(NamedTuple):
    """One tool's review of one pull request, and which labels a judge saw it find."""

    repo: str
    pull_request: str
    tool: str
    gold: tuple[Gold, ...]
    findings: tuple[Finding, ...]
    judge: str
    # For each label that was found, the finding that the judge was surest of.
    matches: dict[int, int]


def judged_reviews(shared: Path) -> list[Judged]:
    """The records of Martian's code review benchmark."""
    reviews = []
    for path in sorted(shared.glob("matching/martian-*.jsonl")):
        for record in map(json.loads, path.read_bytes().splitlines()):
            gold = tuple(Gold(description=label["description"]) for label in record["gold"])
            findings = tuple(Finding(description=f["description"]) for f in record["findings"])
            repo, tool = record["repo"], record["tool"]
            said = record["judge"], dict(record["matches"])
            reviews.append(Judged(repo, f"{repo} {record['pr']}", tool, gold, findings, *said))
    return reviews


def aacr_comments(shared: Path) -> list[tuple[str, str]]:
    """The pull request and the text of each comment in AACR-Bench."""
    return [
        (entry["githubPrUrl"], comment["note"])
        for path in sorted(shared.glob("matching/aacr-*.json"))
        for entry in json.loads(path.read_bytes())
        for comment in entry["comments"]
    ]


def made_up(use: str, kind: str) -> dict[str, list[str]]:
    """The model-written reviews for `tuning` or `measuring`, `short` or `padded`, by name."""
    return {name: text.strip().splitlines() for name, text in _written()[use][kind].items()}


def review_talk(use: str) -> list[str]:
    """Sentences that a reviewer might put around any finding."""
    return _written()["talk"][use].strip().splitlines()


def _written() -> dict:
    return tomllib.loads(Path(__file__).with_name("agreement_reviews.toml").read_text())
