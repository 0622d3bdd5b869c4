"""The options of a run, read once on the controller and handed to every worker."""

import secrets
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.layout import in_no_mistakes_home
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.record import AnyCase, Record
from pytest_nm_eval.replay.setup import Setup


class Choices(Record):
    """The options that are not paths, under their own names."""

    cases: Annotated[Literal["all", "labeled", "diversified", "tune"], AnyCase] = "all"
    repeats: Annotated[int, Field(ge=1, le=limits.REPEATS)] = 1
    grader: tuple[str, ...] = ()
    strict: bool = False
    timeout: Annotated[float, Field(gt=0)] = 1800
    retries: Annotated[int, Field(ge=0)] = 2
    sandbox: Annotated[Literal["auto", "require", "off"], AnyCase] = "auto"
    transcripts: Annotated[Literal["on", "off"], AnyCase] = "on"
    resume: bool = False
    max_tokens: Annotated[int, Field(ge=0)] | None = None
    max_cost: Annotated[float, Field(ge=0)] | None = None
    max_drop: Annotated[float, Field(ge=0, le=1)] | None = None
    max_noise: Annotated[float, Field(ge=0)] | None = None
    fail_under: tuple[str, ...] = ()
    stop_early: bool = False


class Settings(Choices):
    """Every path is absolute."""

    candidates: tuple[Candidate, ...]
    # By candidate name, so that a worker needs neither the prompt's file nor the set-up's.
    instructions: dict[str, str]
    setups: dict[str, Setup] = Field(default_factory=dict)
    # Each definition with the folder that its relative paths start from.
    commands: tuple[tuple[str, Path], ...] = ()
    inputs: tuple[tuple[str, Path], ...] = ()
    # The case ids and item names that paths select; None for the whole corpus.
    names: tuple[str, ...] | None = None
    # pytest's path arguments that lead to ordinary tests.
    other_args: tuple[str, ...] = ()
    # What item ids start with: the corpus as the controller sees it.
    id_prefix: str = "cases"
    # What the names of this run's worktrees start with, to tell them from another run's.
    worktree_prefix: str = Field(default_factory=lambda: f"review-{secrets.token_hex(3)}")

    project: Path
    corpus: Path
    repos: tuple[Path, ...] = ()
    store: Path
    prices: Path | None = None
    ledger: Path | None = None
    baseline: Path | None = None
    html: Path | None = None
    # The reports that pytest and other plugins write, which hold scores too.
    reports: tuple[Path, ...] = ()

    @property
    def outputs(self) -> list[Path]:
        """The files and folders that the run writes its results to."""
        return list(filter(None, (self.store, self.ledger, self.html, *self.reports)))

    @property
    def gated(self) -> bool:
        return bool(self.baseline or self.fail_under or self.max_noise is not None)


def check_together(settings: Settings) -> None:
    if settings.max_drop is not None and not settings.baseline:
        raise NmEvalError("--nm-eval-max-drop needs --nm-eval-baseline, to measure the drop from")
    if settings.stop_early and not settings.gated:
        raise NmEvalError("--nm-eval-stop-early needs --nm-eval-baseline or --nm-eval-fail-under")
    files: dict[Path, str] = {}
    for name in ("ledger", "baseline", "prices", "html"):
        path = getattr(settings, name)
        if path and (other := files.setdefault(path.resolve(), name)) != name:
            raise NmEvalError(
                f"{path} is both the {other} and the {name} file, so the run would spoil it; "
                "give each a file of its own"
            )
    for name in ("store", "ledger", "html"):
        if (path := getattr(settings, name)) and in_no_mistakes_home(path):
            raise NmEvalError(
                f"{path} is in a no-mistakes home, where nothing is written; "
                f"name another place with --nm-eval-{name}"
            )
