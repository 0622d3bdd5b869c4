"""The fixtures of the tests in this folder."""

import pytest
from github_server import GitHub
from github_team import TOKEN, Team, make_history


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
    github = GitHub()
    yield Team(github, history, tmp_path)
    github.close()
