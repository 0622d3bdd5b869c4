"""The value of each option, read as pytest reads it: what was typed wins over the ini file."""

import argparse
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_origin

import pytest
from pydantic import ValidationError

from pytest_nm_eval.corpus.layout import DEFAULT_FOLDER, Corpus, default_corpus
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.session.option_fields import (
    FLAGS,
    STANDALONE,
    Definition,
    OptionFields,
    add_pytest_flags,
    as_list,
    pytest_arguments,
)

_QUIETLY = ("-p", "no:capture", "--assert=plain")
# Turns off the project's test set-up, which may need packages that are not installed here.
_WITHOUT_TEST_SETUP = (
    *("--noconftest", "-o", "required_plugins=", "-o", "minversion=0", "-o", "strict_config=false"),
    *("-o", "filterwarnings=ignore:Unknown config option. (?!nm_eval):pytest.PytestConfigWarning"),
)
# Reading the ini file must run none of the project's code, and is quicker without these plugins.
_UNNEEDED = """python terminal debugging unittest skipping legacypath tmpdir recwarn pastebin
logging junitxml doctest cacheprovider setuponly setupplan warnings reports faulthandler subtests"""
_INI_ALONE = [*_WITHOUT_TEST_SETUP, "-p", "nm_eval", "-o", "pythonpath="]
_INI_ALONE += [arg for name in _UNNEEDED.split() for arg in ("-p", f"no:{name}")]
# What a run takes from `addopts`, besides our options and plugins.
_RUN_OPTIONS = (
    *("--override-ini", "--import-mode", "--numprocesses", "--dist", "--basetemp"),
    *("--junitxml", "--junit-xml", "--json-report-file"),
)


class Options(OptionFields, Record):
    """The value of every option, validated. Each path starts from where it was written."""

    project: Path
    # The options that were given to this command or call, rather than by an ini key.
    typed: frozenset[str]
    # For each option that is set anywhere, the folder that its relative paths start from.
    folders: dict[str, Path]
    # The reports that pytest and other plugins write during a run, which hold scores too.
    reports: tuple[Path, ...] = ()

    def command_inputs(self) -> dict[str, list[Path]]:
        """The files and folders that each command reads, by the command's name."""
        inputs: dict[str, list[Path]] = {defined_name(line): [] for line, _ in self.command}
        for line, folder in self.input:
            name, path = defined_name(line), line.partition("=")[2].strip()
            if name not in inputs or not path:
                raise NmEvalError(
                    f"input {line!r}: write NAME=PATH, where NAME is a command that is defined"
                    + (f" ({', '.join(inputs)})" if inputs else " with --nm-eval-command")
                )
            inputs[name].append(path_from(folder, path))
        return inputs

    def find_corpus(self, *, own: bool = False) -> Corpus:
        """With `own`, the default is never the no-mistakes home, where nothing is written."""
        if own and "corpus" not in self.folders:
            return Corpus(self.project / DEFAULT_FOLDER, self.repo)
        return Corpus(self.corpus, self.repo)

    @property
    def gated(self) -> bool:
        return bool(self.baseline or self.fail_under or self.max_noise is not None)


class Source(NamedTuple):
    """The option values from one place, by field name."""

    # The ini file, pytest's command line with `addopts`, or an `nm-eval` command or Python call.
    origin: Literal["ini", "pytest", "command"]
    folder: Path
    values: Mapping[str, Any]
    file: Path | None = None

    def spelling(self, name: str) -> str:
        if self.origin == "ini":
            return f"{self.file or 'the ini file'}: nm_eval_{name}"
        return f"--{'nm-eval-' if self.origin == 'pytest' else ''}{FLAGS[name].name}"

    def parse(self, name: str, earlier: Sequence[Definition]) -> Any:
        flag, value = FLAGS[name], self.values[name]
        texts = [str(each) for each in (as_list(value) if flag.is_repeatable else [value])]
        # Refuse an empty value, as from an unset CI variable: the gate would check nothing.
        if not all(map(str.strip, texts)):
            raise NmEvalError(f"{self.spelling(name)} is empty; give it a value, or leave it out")
        if flag.type is Path:
            paths = [path_from(self.folder, text) for text in texts]
            return paths if flag.is_repeatable else paths[0]
        if flag.type == Definition:
            # Definitions add up: a later one replaces only those of the same NAME.
            replaced = set(map(defined_name, texts))
            kept = [each for each in earlier if defined_name(each[0]) not in replaced]
            return [*kept, *((text, self.folder) for text in texts)]
        if get_origin(flag.type) is Literal:
            return texts[0].strip().lower()
        return texts if flag.is_repeatable else value


def pytest_sources(config: pytest.Config, flags: argparse.Namespace, here: Path) -> list[Source]:
    """A pytest configuration's ini file, then its parsed command line."""
    root = config.rootpath
    # Without a project file, pytest derives its rootdir from the paths, and it may be anywhere.
    is_marked = config.inipath or config.option.rootdir or (root / "setup.py").is_file()
    values: dict[str, Any] = {}
    ini = Source("ini", root if is_marked else config.invocation_params.dir, values, config.inipath)
    # `-o NAME=` unsets an option. It is handled here, as pytest fails on an empty number.
    unset = config.getoption("override_ini") or ()
    for name in (name for name in FLAGS if f"nm_eval_{name}=" not in unset):
        try:
            if (value := config.getini(f"nm_eval_{name}")) not in (None, "", []):
                values[name] = value
        except (TypeError, ValueError, pytest.UsageError) as error:
            raise NmEvalError(f"{ini.spelling(name)}: {error}") from error
    return [ini, Source("pytest", here, {n: getattr(flags, f"nm_eval_{n}") for n in FLAGS})]


def read_options(sources: Sequence[Source]) -> Options:
    """A later source wins, and the last is what was typed. None and () count as not given."""
    # The project is that of the last ini file that sets an option, or else of the last one.
    ini_files = [source for source in reversed(sources) if source.origin == "ini"]
    project = max(ini_files, key=lambda source: bool(source.values)).folder
    store, corpus = project / OptionFields.store, default_corpus(project).root
    values: dict[str, Any] = {"project": project, "store": store, "corpus": corpus}
    used: dict[str, Source] = {}
    for source in sources:
        for name, value in source.values.items():
            if value not in (None, ()):
                values[name], used[name] = source.parse(name, values.get(name, ())), source
    values["typed"] = {name for name, source in used.items() if source is sources[-1]}
    values["folders"] = {name: source.folder for name, source in used.items()}
    try:
        return Options.model_validate(values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name, problem = str(error["loc"][0]), error["msg"].removeprefix("Input ")
        where = used[name].spelling(name)
        raise NmEvalError(f"{where}: {problem} (got {error['input']!r})") from invalid


class ProjectConfig:
    """The ini file and the hooks that `pytest` would find in a folder, for use outside pytest."""

    def __init__(self, folder: Path = Path(), overrides: Sequence[str] = (), ini: str = "") -> None:
        """`overrides` and `ini` are the values of pytest's `-o` and `-c`."""
        self._folder, named = folder, [f"--config-file={ini}"] if ini else []
        self._ini = config = _parsed(folder, [*named, *_INI_ALONE], autoload=False)
        self._added = _added_options(config, os.environ.get("PYTEST_ADDOPTS", ""))
        if args := [f"--override-ini={text}" for text in (*self._added.override_ini, *overrides)]:
            config = _parsed(folder, [*named, *args, *_INI_ALONE], autoload=False)
        # The folder stays relative, so that messages show a path as it was typed.
        self.sources = pytest_sources(config, self._added, folder)

    def options(self, **given: Any) -> Options:
        """`given` are a command's own options, by field name."""
        return read_options([*self.sources, Source("command", self._folder, given)])

    def hooks(self) -> Any:
        """The hooks, with the installed plugins and the project's root conftest loaded."""
        args = [*_WITHOUT_TEST_SETUP, *_run_arguments(self._added), STANDALONE]
        # From the root, since a conftest further down may be code under review.
        return _parsed(self.sources[0].folder, args, autoload=True).hook

    def run_command(self, given: Mapping[str, Any], pytest_args: Sequence[str]) -> list[str]:
        """The command line of a run with these options, which needs no package of the project."""
        addopts = shlex.join(_run_arguments(_added_options(self._ini, "")))
        start = [sys.executable, "-P", "-m", "pytest", *_WITHOUT_TEST_SETUP]
        own = [*pytest_arguments(given), *pytest_args]
        return [*start, f"--override-ini=addopts={addopts}", STANDALONE, *own]


def _parsed(folder: Path, args: Sequence[str], *, autoload: bool) -> pytest.Config:
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        if not autoload:
            patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
            patch.delenv("PYTEST_PLUGINS", raising=False)
        try:
            return pytest.Config.fromdictargs({}, [*_QUIETLY, *args])
        except Exception as error:  # a conftest may raise anything
            raise NmEvalError(f"pytest cannot load the project in {Path.cwd()}: {error}") from error


def _added_options(config: pytest.Config, variable: str) -> argparse.Namespace:
    """A run's part of `addopts` and PYTEST_ADDOPTS. The rest, such as `--cov`, is for tests."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    add_pytest_flags(parser.add_argument)
    parser.add_argument("-p", dest="plugins", action="append", default=[])
    parser.add_argument("-o", dest="override_ini", action="append", default=[])
    parser.add_argument("-n", dest="numprocesses", action="append", default=[])
    parser.add_argument("--json-report", action="store_true")
    for flag in _RUN_OPTIONS:
        parser.add_argument(flag, action="append", default=[])
    try:
        return parser.parse_known_args([*config.getini("addopts"), *shlex.split(variable)])[0]
    except (argparse.ArgumentError, TypeError, ValueError) as error:
        raise NmEvalError(f"{config.inipath or 'PYTEST_ADDOPTS'}: addopts: {error}") from error


def _run_arguments(added: argparse.Namespace) -> Iterator[str]:
    """What `_added_options` has read, as arguments again."""
    yield from pytest_arguments({name: getattr(added, f"nm_eval_{name}") for name in FLAGS})
    for name in added.plugins:
        yield f"-p{name}" if name.startswith("no:") else f"--optional-plugin={name}"
    for flag in _RUN_OPTIONS:
        yield from (f"{flag}={value}" for value in getattr(added, flag[2:].replace("-", "_")))
    if added.json_report:
        yield "--json-report"


def defined_name(definition: str) -> str:
    return definition.partition("=")[0].strip().lower()


def path_from(folder: Path, text: object) -> Path:
    return folder / os.path.expanduser(str(text))  # noqa: PTH111 (Path's raises on an unknown user)
