import json
import sys

import pytest
from agent_rig import AGENTS, fake_program, write
from install import CLIS
from support import PROJECT, nm_eval


@pytest.fixture(autouse=True)
def _some_agents(programs):
    fake_program(programs, "claude", f"print('{CLIS['claude'].tested_version} (Claude Code)')")
    fake_program(programs, "codex", "print('codex-cli 0.1.0')")
    fake_program(programs, "pi", "sys.exit(1)")


def diagnoses():
    return {row["agent"]: row for row in json.loads(nm_eval("doctor", "--json").stdout)["agents"]}


def test_it_lists_each_agent_within_80_columns():
    result = nm_eval("doctor")

    table = result.stdout.split("\n\n")[1].splitlines()
    status = {line.split()[0]: line.split(maxsplit=3)[3] for line in table}
    assert result.exit_code == 0
    assert status["claude"] == "found, tested"
    assert status["codex"] == "found, this version is untested"
    assert status["pi"] == "found, but it tells no version"
    assert (status["gemini"], status["openai"]) == ("not found", "not set up")
    assert status["recorded"] == status["ruff"] == status["control"] == "ready"
    assert "npm install -g @google/gemini-cli" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_json_gives_the_same_facts(programs):
    rows = diagnoses()

    assert list(rows) == list(AGENTS)
    assert rows["codex"] == {
        "agent": "codex",
        "found": True,
        "path": str(programs / "codex"),
        "version": "0.1.0",
        "tested_version": CLIS["codex"].tested_version,
        "tested": False,
        "problem": None,
    }
    assert (rows["claude"]["tested"], rows["pi"]["tested"]) == (True, None)
    assert (rows["gemini"]["found"], rows["gemini"]["version"]) == (False, None)


def test_it_names_damaged_settings_and_still_tells_the_version(rig):
    write(rig.home / ".codex/config.toml", "[broken")

    row = diagnoses()["codex"]

    assert "config.toml" in row["problem"]
    assert (row["found"], row["version"]) == (True, "0.1.0")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a sandbox")
@pytest.mark.parametrize(
    ("behaviour", "problem"),
    [
        ("sys.exit('bwrap: no namespaces for you')", "bwrap: no namespaces for you"),
        ("i = sys.argv.index('--') + 1; os.execv(sys.argv[i], sys.argv[i:])", "it hid nothing"),
    ],
)
def test_it_tries_each_sandbox_instead_of_trusting_it(programs, behaviour, problem):
    (programs / "bwrap").unlink(missing_ok=True)
    fake_program(programs, "bwrap", behaviour)

    facts = json.loads(nm_eval("doctor", "--json").stdout)

    bubblewrap, landlock = facts["sandboxes"]
    assert (bubblewrap["mechanism"], bubblewrap["works"]) == ("bubblewrap", False)
    assert bubblewrap["problem"].startswith(problem)
    assert facts["sandbox"] == ("landlock" if landlock["works"] else "none")
    assert f"bubblewrap  cannot be used: {problem}" in nm_eval("doctor").stdout


def test_it_asks_no_endpoint(rig, server):
    rig.log_in("openai")

    assert diagnoses()["openai"]["found"]
    assert not server.requests


@pytest.mark.parametrize("agent", CLIS.values(), ids=CLIS)
def test_the_docs_name_the_tested_version(agent):
    page = (PROJECT / "docs/reference/agents.md").read_text()

    assert f"`{agent.package}` | {agent.tested_version} |" in page
