import shutil

import pytest
from mined import commit
from support import git


@pytest.fixture(scope="session")
def _started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("started")
    git(folder, "init", "-q", "--template=")
    commit(folder, "Start", {"README.md": "# Shop\n", "old.py": "LIMIT = 1\n"}, parents=[])
    return folder


@pytest.fixture
def repo(_started, tmp_path, monkeypatch):
    """A repository of one commit, beside the folder in which commands make their corpus."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(_started, tmp_path / "repo")
