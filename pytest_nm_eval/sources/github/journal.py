"""How far an import has come, kept in the corpus until it has finished."""

from contextlib import suppress

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import errors_naming, numbered_lines, parse_json_line
from pytest_nm_eval.model.record import Record, fingerprint
from pytest_nm_eval.sources.github.pulls import Pull


class Outcome(Record):
    """What one pull request gave: the ids of cases, and the reasons for what was skipped."""

    number: int
    updated_at: str
    imported: tuple[str, ...] = ()
    unchanged: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    proposals: int = 0
    bots: tuple[str, ...] = ()


class Journal:
    """The outcomes of an import that stopped early. A line that is lost costs only requests."""

    def __init__(self, corpus: Corpus, *source: str) -> None:
        self._corpus = corpus
        self._path = corpus.root / f".import-{fingerprint('1', *source)}.jsonl"
        self._earlier: dict[int, Outcome] = {}
        for _, line in numbered_lines(self._path) if self._path.exists() else ():
            with suppress(NmEvalError):
                outcome = Outcome.read(parse_json_line(line, self._path), self._path)
                self._earlier[outcome.number] = outcome

    def earlier(self, pull: Pull) -> Outcome | None:
        """The outcome, if nothing has happened to the pull request or to its cases since."""
        outcome = self._earlier.get(pull.number)
        if outcome is None or outcome.updated_at != str(pull.updated_at):
            return None
        cases = (*outcome.imported, *outcome.unchanged)
        if not all((self._corpus.cases / case).is_dir() for case in cases):
            return None
        return outcome.model_copy(update={"imported": (), "unchanged": cases, "proposals": 0})

    def add(self, outcome: Outcome) -> None:
        with errors_naming(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(f"\n{outcome.model_dump_json()}")

    def finish(self) -> None:
        with errors_naming(self._path):
            self._path.unlink(missing_ok=True)
        with suppress(OSError):
            self._corpus.root.rmdir()  # an import that brought nothing leaves nothing
