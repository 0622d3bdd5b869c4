"""The fixtures of the tests in this folder."""

import time
from types import SimpleNamespace

import pytest
from github_server import GitHub
from github_team import TOKEN, Team, make_history

from pytest_nm_eval.sources.forges import api


@pytest.fixture(scope="session")
def history(tmp_path_factory):
    return make_history(tmp_path_factory.mktemp("clone"))


@pytest.fixture
def team(history, tmp_path, monkeypatch):
    for name in ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    server = GitHub()
    yield Team(server, history, tmp_path)
    server.close()


@pytest.fixture
def waits(monkeypatch):
    """The seconds that an import would have slept."""
    slept = []
    clock = SimpleNamespace(sleep=slept.append, time=time.time)
    monkeypatch.setattr(api, "time", clock)
    return slept
