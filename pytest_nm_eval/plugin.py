"""The pytest entry point. It declares the options, and imports more once a candidate is named."""

from pathlib import Path
from typing import Any

import pytest

from pytest_nm_eval import hookspecs

# Name, kind, placeholder and help. Each is an option and, with underscores, an ini value.
OPTIONS = (
    ("candidate", list, "AGENT+MODEL", "Review the corpus with this candidate. Repeatable."),
    ("command", list, "NAME=COMMAND", "Define the agent NAME as a command line. Repeatable."),
    ("corpus", str, "DIR", "The corpus. Default: corpus_fixtures/, else that of no-mistakes."),
    ("store", str, "DIR", "Where results are kept. Default: .nm-eval/."),
    ("cases", str, "SET", "all, labeled, diversified or tune. Default: all."),
    ("repeats", int, "N", "Reviews of each case by each candidate. Default: 1."),
    ("grader", list, "N", "Repeatable; the first decides outcomes. Default: the newest."),
    ("strict", bool, "", "Let missed items fail the run."),
    ("timeout", float, "SECONDS", "The time limit of one review. Default: 1800."),
    ("retries", int, "N", "Further tries after a transient error. Default: 2."),
    ("resume", bool, "", "Finish the last run of this plan."),
    ("max-tokens", int, "N", "Start no review once the run has used this many tokens."),
    ("max-cost", float, "DOLLARS", "Start no review once the run has cost this much."),
    ("prices", str, "FILE", "A price table, for agents that report no dollars."),
    ("ledger", str, "FILE", "Append each result to this JSON Lines file."),
    ("baseline", str, "FILE", "Fail if a candidate is worse than in this ledger."),
    ("max-drop", float, "SHARE", "Fail on any drop in recall above this (0 to 1)."),
    ("fail-under", list, "FIGURE=FLOOR", "Fail under a floor, such as recall=0.6. Repeatable."),
    ("stop-early", bool, "", "End the run once the gate has surely failed."),
    ("html", str, "FILE", "Write the HTML report."),
)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("nm_eval", "measuring code reviewers")
    for name, kind, placeholder, text in OPTIONS:
        flag, ini = f"--nm-eval-{name}", f"nm_eval_{name.replace('-', '_')}"
        if kind is bool:
            group.addoption(flag, action="store_true", default=None, help=text)
            parser.addini(ini, text, "bool")
        elif kind is list:
            group.addoption(flag, action="append", metavar=placeholder, help=text)
            parser.addini(ini, text, "linelist")
        else:
            group.addoption(flag, metavar=placeholder, help=text)
            # From pytest 9, a number in TOML is refused unless it is declared as one.
            if kind is str or pytest.version_tuple < (9,):
                parser.addini(ini, text, default=None)
            else:
                number: Any = kind.__name__
                parser.addini(ini, text, number, default=None)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    options = early_config.known_args_namespace
    if options.nm_eval_candidate or _ini_candidates(early_config):
        from pytest_nm_eval.run.targets import outside_cases

        here = early_config.invocation_params.dir
        options.file_or_dir = [outside_cases(arg, here) for arg in options.file_or_dir]


# By now xdist has decided whether this process leads workers, but has not yet started them.
@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if hasattr(config, "workerinput"):
        if "nm_eval" in config.workerinput:
            from pytest_nm_eval.runner.worker import start_worker

            start_worker(config, config.workerinput["nm_eval"])
    elif config.option.nm_eval_candidate or _ini_candidates(config):
        from pytest_nm_eval.runner.start import start_run

        start_run(config)


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Keep pytest out of cases, whose tests and conftests are code under review."""
    return True if collection_path.parent.name == "cases" and _is_case(collection_path) else None


def _ini_candidates(config: pytest.Config) -> object:
    try:
        return config.getini("nm_eval_candidate")
    except TypeError as error:
        raise pytest.UsageError(str(error)) from error


def _is_case(folder: Path) -> bool:
    return (folder / "manifest.json").is_file() and any(
        (folder / name).exists() for name in ("change.patch", "base", "labels.json", "original")
    )
