"""The real CLIs inside each mechanism, for a user whose project and cache lie under HOME."""

import json
import subprocess

import pytest
from agent_rig import AGENTS, ANSWER, answering, reading, running, write
from install import CLIS

from pytest_nm_eval.execution.hidden_paths import hidden_paths
from pytest_nm_eval.execution.sandbox import MECHANISMS, Sandbox, problem_with

pytestmark = pytest.mark.agents

GOLD = "the remainder is lost"


@pytest.fixture(params=MECHANISMS)
def mechanism(request):
    if problem := problem_with(request.param):
        pytest.skip(f"{request.param}: {problem}")
    return request.param


@pytest.fixture
def gold(rig):
    return write(rig.home / "project/corpus/labels.json", GOLD)


@pytest.fixture
def ask(rig, mechanism, gold):
    def ask(name):
        rig.log_in(name)
        cache = write(rig.home / ".cache/layers/pack", GOLD).parent
        hidden = hidden_paths(rig.home / "project", answers=[gold.parent, cache], repositories=[])
        sandbox = Sandbox(mechanism, hidden, AGENTS[name].sandbox_needs).for_review(rig.folder)
        reply = rig.ask(name, sandbox=sandbox)
        assert reply.error is None, reply.output
        assert (json.loads(reply.answer), bool(sandbox.applied)) == (ANSWER, True)

    return ask


@pytest.mark.parametrize("name", CLIS)
def test_it_reads_its_worktree_and_not_the_gold(name, ask, rig, server, gold):
    server.script = [reading(name, rig.repo / "calc.py"), reading(name, gold), answering(name)]

    ask(name)

    assert server.requests[1].text.count("total // people") > server.requests[0].text.count(
        "total // people"
    )
    assert not any(GOLD in request.text for request in server.requests)


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_it_reads_the_change_with_git_and_cannot_write(name, ask, rig, server):
    server.script = [
        running(name, "git diff HEAD~1 HEAD"),
        running(name, f"echo x > mark; echo x > {rig.home}/.profile"),
        answering(name),
    ]
    profile = write(rig.home / ".profile", "")

    ask(name)

    assert "+    return total // people" in server.requests[1].text
    assert ((rig.repo / "mark").exists(), profile.read_text()) == (False, "")


def test_the_commands_of_codex_have_no_network(ask, server):
    connect = f"bash -c ': </dev/tcp/127.0.0.1/{server.server_port}'"
    assert subprocess.run(connect, shell=True, check=False).returncode == 0
    server.script = [running("codex", f"{connect}; echo status=$?"), answering("codex")]

    ask("codex")

    assert "status=1" in server.requests[1].text


def test_claude_leaves_the_users_settings_whole(ask, rig, server):
    settings = write(rig.home / ".claude.json", {"mine": 1})
    server.script = [answering("claude")]

    ask("claude")

    assert json.loads(settings.read_text())["mine"] == 1


def test_openai_reaches_its_endpoint_when_a_sandbox_is_required(ask, server):
    server.script = [answering("openai")]

    ask("openai")
