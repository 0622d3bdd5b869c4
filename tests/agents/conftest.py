import os
import shutil

import pytest
from agent_rig import Rig
from model_server import ModelServer
from scripted_project import import_all

_KEPT = ("PYTEST_", "COV_CORE_", "COVERAGE_", "NM_HOME", "COLUMNS", "LD_LIBRARY_PATH")


@pytest.fixture(scope="session", autouse=True)
def _imported_before_any_pytester():
    import_all()


@pytest.fixture
def server():
    server = ModelServer()
    yield server
    server.close()


@pytest.fixture(autouse=True)
def programs(monkeypatch, tmp_path_factory):
    """The only folder on PATH. No test meets the developer's own agents, keys or settings."""
    folder = tmp_path_factory.mktemp("programs")
    for name in ("git", "node", "sh", "bash", "bwrap"):
        if found := shutil.which(name):
            (folder / name).symlink_to(found)
    for name in list(os.environ):
        if not name.startswith(_KEPT):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(folder))
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))
    yield folder
    # A CLI may unpack all of itself there.
    shutil.rmtree(home, ignore_errors=True)


@pytest.fixture
def rig(tmp_path, server, monkeypatch):
    return Rig(tmp_path, server, monkeypatch)
