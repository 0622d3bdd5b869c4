"""Loading results and graders for the commands that score and decide."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.analysis.prices import PriceTable
from pytest_nm_eval.cli.options import FILE, FOLDER, configured_corpus, store_option
from pytest_nm_eval.cli.project import find_project
from pytest_nm_eval.corpus.layout import Corpus, default_corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_json
from pytest_nm_eval.grading.protocol import FindGrader, Grader
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.run import Run
from pytest_nm_eval.model.score import parse_grader_version
from pytest_nm_eval.project.registry import Registry
from pytest_nm_eval.results.current import (
    CaseFinder,
    FindCase,
    under_current_labels,
    under_grader,
)
from pytest_nm_eval.results.ledger import read_ledgers
from pytest_nm_eval.results.store import Store

_JUDGE_SECONDS = 600


def _prices(_: click.Context, __: click.Parameter, path: Path | None) -> PriceTable | None:
    root, ini = find_project()
    if path is None and ini.get("nm_eval_prices"):
        path = root / ini["nm_eval_prices"]
    return PriceTable.read(read_json(path), path) if path else None


prices_option = click.option(
    "--prices",
    type=FILE,
    callback=_prices,
    help="Dollars per million tokens, for reviews that report no cost: a JSON file such as "
    '{"opus": {"input": 5, "output": 25}}.',
)


class _StoredVerdicts:
    """A judge's cache. The store is made only if there is a verdict to keep."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder = folder
        self._open = functools.cache(lambda: stack.enter_context(Store(folder)))

    def verdict(self, key: str) -> bool | None:
        return self._open().verdict(key) if Store.exists(self._folder) else None

    def add_verdict(self, key: str, same: bool) -> None:
        self._open().add_verdict(key, same)


@contextmanager
def open_grader(name: str | None, store: Path, commands: Sequence[str] = ()) -> Iterator[Grader]:
    """The grader that the user names, or the newest. A judge keeps its verdicts in the store."""
    with ExitStack() as stack:
        registry = Registry.outside_pytest(find_project()[0], commands)
        yield registry.grader(name, _StoredVerdicts(store, stack), _JUDGE_SECONDS)


@dataclass(frozen=True)
class Loaded:
    """Results under today's labels, oldest first, with notes for their reader."""

    results: list[Result]
    notes: list[str]
    # Empty when the results come from ledgers.
    runs: list[Run]
    find_case: FindCase
    # Graders that cost nothing to ask; None for one that is not installed.
    find_grader: FindGrader


@dataclass(frozen=True)
class ResultSource:
    """Where a command's results come from: ledgers if any are named, else the store."""

    store: Path
    corpus: Path | None = None
    ledgers: tuple[Path, ...] = ()
    graders: tuple[str, ...] = ()

    def load(self, *, may_be_empty: bool = False) -> Loaded:
        """The results; having none is an error by default. Call it inside a running command."""
        project = find_project()[0]
        stack = click.get_current_context().with_resource(ExitStack())
        registry = Registry.outside_pytest(project)
        verdicts = _StoredVerdicts(self.store, stack)
        find_grader = functools.cache(lambda version: registry.free_grader(version, verdicts))
        corpus = configured_corpus(self.corpus) or default_corpus(project)
        if self.corpus is not None:
            corpus.case_folders()
        stored, notes, runs, corpora = self._read()
        if not stored and not may_be_empty:
            where = ", ".join(map(str, self.ledgers or [self.store]))
            raise NmEvalError(
                "; ".join(
                    [f"no results in {where}", *notes, "run `pytest --nm-eval-candidate=...`"]
                )
            )
        find_case = CaseFinder(lambda review: corpora.get(review.run_id, corpus))
        current = under_current_labels(stored, find_case, find_grader)
        results, notes = current.results, notes + current.notes
        if self.graders:
            results = []
            for name in dict.fromkeys(map(parse_grader_version, self.graders)):
                grader = find_grader(name) or registry.grader(name, verdicts, _JUDGE_SECONDS)
                graded = under_grader(current.results, grader)
                results += graded.results
                notes += graded.notes
        return Loaded(results, notes, runs, find_case, find_grader)

    def _read(self) -> tuple[list[Result], list[str], list[Run], dict[str, Corpus]]:
        if self.ledgers:
            ledger = read_ledgers(self.ledgers)
            return ledger.results, ledger.notes, [], {}
        if not Store.exists(self.store):
            return [], [], [], {}
        with Store(self.store) as store:
            runs = store.runs()
            used = {} if self.corpus else {run.id: store.corpus_of(run) for run in runs}
            corpora = {run: corpus for run, corpus in used.items() if corpus.cases.is_dir()}
            return store.results(), [], runs, corpora


def result_source(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command --store, --corpus, --ledger and --grader as one argument, `source`."""

    @store_option
    @click.option(
        "--corpus", type=FOLDER, help="Take today's labels from here. Default: each run's corpus."
    )
    @click.option(
        "--ledger", "ledgers", type=FILE, multiple=True, help="Read this ledger, not the store."
    )
    @click.option(
        "--grader",
        "graders",
        multiple=True,
        metavar="N",
        help="Score with this grader. Default: each one that the results were scored by.",
    )
    @functools.wraps(command)
    def with_source(**options: Any) -> Any:
        fields = {name: options.pop(name) for name in ("store", "corpus", "ledgers", "graders")}
        return command(source=ResultSource(**fields), **options)

    return with_source
