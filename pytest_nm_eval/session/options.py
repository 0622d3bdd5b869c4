"""The value of each option, read as pytest reads it: what was typed wins over the ini file."""

import argparse
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_origin

import pytest
from pydantic import ValidationError

from pytest_nm_eval.corpus.layout import DEFAULT_FOLDER, Corpus, default_corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.session.option_fields import (
    FLAGS,
    Definition,
    OptionFields,
    add_pytest_flags,
    as_list,
)

_QUIETLY = ("-p", "no:capture", "--assert=plain")
# Reading the ini file must run none of the project's code.
_INI_ALONE = (
    *("--noconftest", "-p", "nm_eval", "-p", "no:warnings"),
    *("-o", "required_plugins=", "-o", "pythonpath="),
)

# The ini file, pytest's command line with `addopts`, or an `nm-eval` command or Python call.
Origin = Literal["ini", "pytest", "command"]


class Options(OptionFields, Record):
    """Every option, validated. Each path already starts from the folder where it was written."""

    project: Path
    # The folder that typed paths start from.
    here: Path
    # Where each option that has a value was given.
    origins: dict[str, Origin]

    def is_typed(self, name: str) -> bool:
        return self.origins.get(name, "ini") != "ini"

    def path_in(self, name: str, text: object) -> Path:
        """The path that `text`, a part of the option `name`, stands for."""
        return path_from(self.here if self.is_typed(name) else self.project, text)

    def find_corpus(self, *, own: bool = False) -> Corpus:
        """With `own`, the default is never the no-mistakes home, where nothing is written."""
        if own and "corpus" not in self.origins:
            return Corpus(self.project / DEFAULT_FOLDER, self.repo)
        return Corpus(self.corpus, self.repo)

    @property
    def gated(self) -> bool:
        return bool(self.baseline or self.fail_under or self.max_noise is not None)


class OptionReader:
    """Reads `Options` from a pytest configuration and its parsed command line."""

    def __init__(self, config: pytest.Config, flags: argparse.Namespace, here: Path) -> None:
        self._config, self._flags, self._here = config, vars(flags), here
        root = config.rootpath
        # Without a project file, pytest derives its rootdir from the paths, and it may be anywhere.
        is_marked = config.inipath or config.option.rootdir or (root / "setup.py").is_file()
        self.project = root if is_marked else config.invocation_params.dir

    def read(self, **given: Any) -> Options:
        """`given` are a command's own options, by field name. None and () count as not given."""
        values: dict[str, Any] = {
            "store": self.project / OptionFields.store,
            "corpus": default_corpus(self.project).root,
        }
        origins: dict[str, Origin] = {}
        for name in FLAGS:
            layers: dict[Origin, Any] = {
                "ini": self._from_ini(name),
                "pytest": self._flags.get(f"nm_eval_{name}"),
                "command": given.get(name),
            }
            for origin, value in layers.items():
                if value not in (None, ()):
                    values[name] = self._parse(name, origin, value, values.get(name, ()))
                    origins[name] = origin
        places = {"project": self.project, "here": self._here, "origins": origins}
        try:
            return Options.model_validate(values | places)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            name, problem = str(error["loc"][0]), error["msg"].removeprefix("Input ")
            where = self._spelling(name, origins[name])
            raise NmEvalError(f"{where}: {problem} (got {error['input']!r})") from invalid

    def _parse(self, name: str, origin: Origin, value: Any, earlier: Sequence[Definition]) -> Any:
        flag, folder = FLAGS[name], self.project if origin == "ini" else self._here
        texts = [str(each) for each in (as_list(value) if flag.is_repeatable else [value])]
        # An unset variable in a CI job gives an empty value, and its gate would pass on nothing.
        if not all(map(str.strip, texts)):
            where = self._spelling(name, origin)
            raise NmEvalError(f"{where} is empty; give it a value, or leave it out")
        if flag.type is Path:
            paths = [path_from(folder, text) for text in texts]
            return paths if flag.is_repeatable else paths[0]
        if flag.type == Definition:
            # Definitions add up: a later one replaces only those of the same NAME.
            replaced = set(map(defined_name, texts))
            kept = [each for each in earlier if defined_name(each[0]) not in replaced]
            return [*kept, *((text, folder) for text in texts)]
        if get_origin(flag.type) is Literal:
            return texts[0].strip().lower()
        return texts if flag.is_repeatable else value

    def _from_ini(self, name: str) -> Any:
        try:
            value = self._config.getini(f"nm_eval_{name}")
        except (TypeError, ValueError, pytest.UsageError) as error:
            raise NmEvalError(f"{self._spelling(name, 'ini')}: {error}") from error
        return None if value in ("", []) else value

    def _spelling(self, name: str, origin: Origin) -> str:
        if origin == "ini":
            return f"{self._config.inipath or 'the ini file'}: nm_eval_{name}"
        return f"--{'nm-eval-' if origin == 'pytest' else ''}{FLAGS[name].name}"


class Configuration:
    """What plain `pytest` would find in a folder, for the commands and for Python."""

    def __init__(self, folder: Path) -> None:
        config = _parsed(folder, _INI_ALONE, autoload=False)
        self._added = _added_options(config)
        if overrides := [f"--override-ini={text}" for text in self._added.overrides]:
            config = _parsed(folder, [*overrides, *_INI_ALONE], autoload=False)
        # The folder stays relative, so that messages show a path as it was typed.
        self._reader = OptionReader(config, self._added, folder)

    def options(self, **given: Any) -> Options:
        return self._reader.read(**given)

    def hooks(self) -> Any:
        """The hooks, with the installed plugins and the project's conftests loaded."""
        args = [f"--import-mode={self._added.import_mode}"]
        args += [part for name in self._added.plugins for part in ("-p", name)]
        # From the root, since a conftest further down may be code under review.
        return _parsed(self._reader.project, args, autoload=True).hook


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


def _added_options(config: pytest.Config) -> argparse.Namespace:
    """Our part of `addopts`. The rest stays unread, or `--cov` would start to measure."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    add_pytest_flags(parser.add_argument)
    parser.add_argument("-p", dest="plugins", action="append", default=[])
    parser.add_argument("-o", "--override-ini", dest="overrides", action="append", default=[])
    parser.add_argument("--import-mode", default="prepend")
    try:
        words = [*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))]
        return parser.parse_known_args(words)[0]
    except (argparse.ArgumentError, TypeError, ValueError) as error:
        raise NmEvalError(f"{config.inipath or 'PYTEST_ADDOPTS'}: addopts: {error}") from error


def defined_name(definition: str) -> str:
    return definition.partition("=")[0].strip().lower()


def path_from(folder: Path, text: object) -> Path:
    return folder / os.path.expanduser(str(text))  # noqa: PTH111 (Path's raises on an unknown user)
