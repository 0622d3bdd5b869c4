"""What the CLI adapters do around a run, shown with stand-ins for the CLIs."""

import json
import subprocess
import sys
import tomllib

import pytest
from agent_rig import AGENTS, fake_program, replay, write
from install import CLIS
from support import git, write_case

from pytest_nm_eval import limits
from pytest_nm_eval.agents import headless
from pytest_nm_eval.agents.events import Json
from pytest_nm_eval.agents.headless import shield
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.candidate import Candidate


def check(spelling):
    candidate = Candidate.parse(spelling)
    return AGENTS[candidate.agent].check(candidate)


def test_importing_the_agents_stays_light():
    code = "import sys, pytest_nm_eval.agents; print('requests' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_missing_cli_is_a_usage_error_with_the_way_out(pytester):
    write_case(pytester.path / "corpus_fixtures", "split")

    run = replay(pytester, "claude+opus")

    assert run.status == 4
    assert "npm install -g @anthropic-ai/claude-code" in run.output


@pytest.mark.parametrize(
    ("code", "version"),
    [
        ("print('2.1.358 (Claude Code)')", "2.1.358"),
        ("print('codex-cli 0.178.0-alpha.2')", "0.178.0-alpha.2"),
        ("print('GitHub Copilot CLI 1.0.102.')", "1.0.102"),
        ("""print('{"version": "1.2.3"}')""", None),
        ("print('1.2.3'); sys.exit(2)", None),
        ("sys.stdin.read()", None),
    ],
)
def test_the_version_is_read_if_it_is_told(programs, code, version):
    fake_program(programs, "claude", code)

    assert check("claude+opus") == version


@pytest.mark.parametrize("spelling", ["claude+opus+minimal", "pi+m+max", "gemini+pro+high"])
def test_an_effort_that_would_be_ignored_is_refused(spelling):
    with pytest.raises(NmEvalError, match="cannot take the effort"):
        check(spelling)


@pytest.mark.parametrize(
    ("name", "file", "text"),
    [
        ("claude", ".claude/settings.json", "{broken"),
        ("codex", ".codex/config.toml", "[broken"),
        ("codex", ".codex/config.toml", "model_providers = 3"),
    ],
)
def test_damaged_user_settings_are_named_before_any_review(programs, rig, name, file, text):
    fake_program(programs, name, "")
    write(rig.home / file, text)

    with pytest.raises(NmEvalError, match=file):
        check(f"{name}+model")


def test_claude_gets_the_users_login_and_no_other_setting(rig):
    settings = {
        "apiKeyHelper": "echo key",
        "env": {"ANTHROPIC_BASE_URL": "gateway", "CLAUDE_CODE_EFFORT_LEVEL": "low"},
        "permissions": {"allow": ["Bash"]},
    }
    write(rig.folder / "elsewhere/settings.json", "\ufeff" + json.dumps(settings))
    rig.setenv(CLAUDE_CONFIG_DIR=str(rig.folder / "elsewhere"))
    request = rig.request("claude", effort="high")

    call = CLIS["claude"].prepare(request)

    assert json.loads((request.scratch / "settings.json").read_text()) == {
        "apiKeyHelper": "echo key"
    }
    assert call.env["ANTHROPIC_BASE_URL"] == "gateway"
    assert call.env["CLAUDE_CODE_EFFORT_LEVEL"] is None


def test_codex_gets_the_users_provider_with_no_secret_on_the_command_line(rig):
    config = """
        profile = "work"
        notify = ["say"]
        profiles.work.model_provider = "our.gateway"
        [model_providers."our.gateway"]
        base_url = "gateway"
        stream_max_retries = 7
        experimental_bearer_token = "hush-1"
        http_headers = { api-key = "hush-2" }
    """
    write(rig.home / ".codex/config.toml", config)

    call = CLIS["codex"].prepare(rig.request("codex"))

    words = call.arguments
    passed = tomllib.loads("\n".join(words[i + 1] for i, w in enumerate(words) if w == "-c"))
    provider = passed["model_providers"][passed["model_provider"]]
    assert (provider["base_url"], provider["stream_max_retries"]) == ("gateway", 7)
    assert call.env[provider["env_key"]] == "hush-1"
    assert call.env[provider["env_http_headers"]["api-key"]] == "hush-2"
    assert "hush" not in " ".join(words)
    assert "notify" not in passed


def test_settings_are_set_aside_at_any_depth_and_git_shows_the_same(rig):
    kept = ["AGENTS.md.inert", "MY-AGENTS.md", "hooks/a", ".github/workflows/ci.yml"]
    moved = ["AGENTS.md", "café x/agents.MD", ".pi/AGENTS.md", ".github/hooks/a"]
    rig.change({name: name for name in kept + moved})
    diff = git(rig.repo, "diff", rig.base)

    note = shield(rig.request("pi"), ["AGENTS.md", ".pi", ".github/hooks"])

    assert ".inert" in note
    assert [(rig.repo / name).read_text() for name in kept] == kept
    assert not any((rig.repo / name).exists() for name in moved)
    assert (rig.repo / ".pi.inert/AGENTS.md.inert").read_text() == ".pi/AGENTS.md"
    assert git(rig.repo, "diff", rig.base) == diff
    assert git(rig.repo, "show", "HEAD:AGENTS.md") == "AGENTS.md"


def test_a_repository_without_settings_is_left_alone(rig):
    assert shield(rig.request("pi"), [".pi"]) == ""
    assert git(rig.repo, "status", "--porcelain") == ""


@pytest.mark.parametrize("name", ["pi", "gemini", "copilot"])
def test_nothing_is_read_or_written_through_the_repositorys_links(rig, programs, name):
    fake_program(programs, name, "")
    outside = write(rig.folder / "outside/hooks/settings.json", "theirs")
    rig.change()
    link = {"pi": ".pi", "gemini": ".gemini", "copilot": ".github"}[name]
    rig.link(link, outside.parents[name == "copilot"])
    rig.link(headless.DIFF_FILE, outside)

    CLIS[name].prepare(rig.request(name))

    assert outside.read_text() == "theirs"
    assert not (rig.repo / link).is_symlink()


def test_a_long_diff_goes_into_a_file(rig, programs):
    fake_program(programs, "pi", "")
    rig.change({"long.txt": "x" * limits.PROMPT_DIFF_CHARACTERS + "\n"})

    call = CLIS["pi"].prepare(rig.request("pi"))

    assert headless.DIFF_FILE in call.stdin
    assert "total // people" not in call.stdin
    assert "+    return total // people" in (rig.repo / headless.DIFF_FILE).read_text()


@pytest.mark.parametrize(("version", "is_asked"), [("0.73.1", False), ("1.10.0", True)])
def test_only_a_pi_that_knows_the_flag_is_asked_to_trust_our_settings(
    rig, programs, version, is_asked
):
    fake_program(programs, "pi", f"print({version!r})")

    assert ("--approve" in CLIS["pi"].prepare(rig.request("pi")).arguments) == is_asked


def test_a_setups_hooks_and_servers_are_not_laid_over(rig):
    wanted = ["CLAUDE.md", "docs/a.json", ".claude/rules/a.md", ".claude/skills/a/data.json"]
    unwanted = [".mcp.json", ".claude/settings.json", "lib/.Claude/settings.local.json"]

    CLIS["claude"].prepare(
        rig.request("claude", setup=rig.setup(dict.fromkeys(wanted + unwanted, "a")))
    )

    assert [name for name in wanted + unwanted if (rig.repo / name).exists()] == wanted


def test_chatter_counts_toward_no_limit(rig, monkeypatch):
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 200_000)
    code = "for n in range(50): print('tick', 'x' * 9999); print(n, 'tick')"

    done = rig.request("pi").run([sys.executable, "-c", code], ignored_lines=["tick"])

    assert (done.stopped, done.stdout) == (None, "".join(f"{n} tick\n" for n in range(50)))


def test_events_are_split_at_line_ends_only():
    output = 'a notice\r\n{"type": "text", "text": "a\u2028b"}\r\n{"type": "text", "cut'

    assert [event["text"].text for event in Json.parse_lines(output).of("text")] == ["a\u2028b"]
