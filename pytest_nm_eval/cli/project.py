"""The pytest project around the working directory, so that both tools use the same folders."""

import configparser
import tomllib
from pathlib import Path
from typing import Any

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_text

# pytest's own order, with the sections that it reads in each file.
_CONFIG_FILES = {
    "pytest.toml": ["pytest"],
    ".pytest.toml": ["pytest"],
    "pytest.ini": ["pytest"],
    ".pytest.ini": ["pytest"],
    "pyproject.toml": ["tool.pytest.ini_options", "tool.pytest"],
    "tox.ini": ["pytest"],
    "setup.cfg": ["tool:pytest"],
}


def find_project() -> tuple[Path, dict[str, Any]]:
    """The rootdir that plain `pytest` would choose here, and its ini values."""
    here = Path.cwd()
    folders = (here, *here.parents)
    for folder in folders:
        for name, sections in _CONFIG_FILES.items():
            if (folder / name).is_file():
                values = _section(folder / name, sections)
                if values is not None or "pytest" in name:
                    return folder, values or {}
    for marker in ("pyproject.toml", "setup.py"):
        for folder in folders:
            if (folder / marker).is_file():
                return folder, {}
    return here, {}


def _section(path: Path, sections: list[str]) -> dict[str, Any] | None:
    try:
        if path.suffix != ".toml":
            ini = configparser.ConfigParser(interpolation=None, strict=False)
            ini.read_string(read_text(path))
            return dict(ini[sections[0]]) if sections[0] in ini else None
        document = tomllib.loads(read_text(path))
    except (configparser.Error, tomllib.TOMLDecodeError) as error:
        raise NmEvalError(f"{path}: {error}") from error
    for section in sections:
        table = document
        for key in section.split("."):
            table = table.get(key, {})
        if table:
            return table
    return None
