"""The Python API."""

import os
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pytest_nm_eval.files import read_json, scratch_folder
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.issue import Gold
from pytest_nm_eval.session import estimate, results
from pytest_nm_eval.session.corpus import cases_of_set
from pytest_nm_eval.session.option_fields import FLAGS, GATE_OPTIONS, SOURCE, as_list
from pytest_nm_eval.session.options import ProjectConfig, path_from
from pytest_nm_eval.session.workspace import Workspace
from pytest_nm_eval.store.ledger import ledger_line

_SOURCE = (*SOURCE, "ledger", "cases")
_USAGE_ERROR = 4


@dataclass(frozen=True)
class ReviewCase:
    id: str
    intent: str
    gold: tuple[Gold, ...]


class Project:
    """The pytest project around a folder, with its ini values and its conftest.

    A keyword is an option's ini name less `nm_eval_`. A repeatable one takes a value or a list.
    Relative paths start from the folder. Bad input raises `NmEvalError`.
    """

    def __init__(self, path: str | os.PathLike[str] = ".") -> None:
        self.path = path_from(Path.cwd(), os.fspath(path)).resolve()
        if not self.path.is_dir():
            raise NmEvalError(f"{self.path} is not a folder; name your project's")

    def cases(self, **options: Any) -> list[ReviewCase]:
        """The corpus's cases, or those of the set that `cases` names."""
        with self._opened(options, "corpus", "repo", "cases") as space:
            chosen = cases_of_set(space.corpus, space.options.cases)
            return [ReviewCase(case.id, case.manifest.intent, case.gold) for case in chosen]

    def run(self, *pytest_args: str, **options: Any) -> dict[str, Any]:
        """Have pytest make the reviews; further arguments, such as `-n 4`, go to it as they are.

        It returns the run's report with `exit_status`, and with pytest's text as `output`.
        """
        given, project = _known(options, FLAGS), ProjectConfig(self.path)
        if not (given.get("candidate") or project.options().candidate):
            raise NmEvalError("name a candidate, as in run(candidates=['claude+opus'])")
        with scratch_folder() as scratch:
            file = Path(scratch) / "report.json"
            command = project.run_command(given, pytest_args)
            command += ["--json-report", f"--json-report-file={file}", "--json-report-summary"]
            status, output = _finished(command, self.path)
            report = read_json(file).get("nm_eval") if file.exists() else None
        if status == _USAGE_ERROR or report is None:
            raise NmEvalError(output.rpartition("ERROR: ")[2].strip())
        return {**report, "exit_status": status, "output": output}

    def plan(self, *, drop: float = 10, pilot: bool = False, **options: Any) -> dict[str, Any]:
        """What `nm-eval plan --json` prints. `drop` is in points."""
        run = partial(self.run, **options) if pilot else None
        with self._opened(options, *estimate.OPTIONS) as space:
            return estimate.estimate_run(space, drop, run).result.to_json()

    def results(self, **options: Any) -> list[dict[str, Any]]:
        """A ledger line for each stored review and grader, under today's labels."""
        with self._opened(options, *_SOURCE) as space:
            return list(map(ledger_line, results.load(space, may_be_empty=True).results))

    def report(self, **options: Any) -> dict[str, Any]:
        """What `nm-eval report --json` prints."""
        names = as_list(options.pop("candidate", None) or options.pop("candidates", None) or ())
        with self._opened(options, *_SOURCE, "html", "prices") as space:
            return results.report(space, names).result.to_json()

    def missed(self, *, candidate: str | None = None, **options: Any) -> dict[str, Any]:
        """What `nm-eval show --missed --json` prints."""
        with self._opened(options, *_SOURCE) as space:
            return results.missed(space, "", candidate, full=True).result.to_json()

    def compare(self, a: str, b: str, **options: Any) -> dict[str, Any]:
        """What `nm-eval compare A B --json` prints."""
        with self._opened(options, *_SOURCE, "html", "prices", "max_noise") as space:
            return results.compare(space, a, b).result.to_json()

    def gate(self, *, run: str | None = None, **options: Any) -> dict[str, Any]:
        """What `nm-eval gate --json` prints. A gate that fails raises nothing: see `passed`."""
        with self._opened(options, *_SOURCE, *GATE_OPTIONS) as space:
            return results.gate(space, run).result.to_json()

    def _opened(self, options: dict[str, Any], *names: str) -> closing[Workspace]:
        given = _known(options, names)
        ledgers = [path_from(self.path, text) for text in as_list(given.pop("ledger", []))]
        given["html"] = path_from(self.path, given["html"]) if given.get("html") else None
        return closing(Workspace(ProjectConfig(self.path), ledgers, **given))


def _known(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The options that are given. Raises NmEvalError for one that is not among `names`."""
    spellings = {name: name for name in names}
    if "candidate" in spellings:
        spellings["candidates"] = "candidate"
    for key in options.keys() - spellings.keys():
        raise NmEvalError(f"unknown option {key!r}; use {', '.join(names)}")
    return {spellings[key]: value for key, value in options.items() if value is not None}


def _finished(command: Sequence[str], folder: Path) -> tuple[int, str]:
    pipe, same = subprocess.PIPE, subprocess.STDOUT
    with subprocess.Popen(command, cwd=folder, stdout=pipe, stderr=same, errors="replace") as run:
        try:
            output = run.communicate()[0]
        except KeyboardInterrupt:
            # A notebook interrupts only this process, so stop pytest and let it store its reviews.
            run.terminate()
            run.communicate()
            raise
    return run.returncode, output
