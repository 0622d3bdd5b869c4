"""Sets an agent up as a user of the scripted server would, and puts one request to it."""

import json
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from install import CLIS, NODE, PROGRAMS
from model_server import Call, Say
from support import FOUND, commit

from pytest_nm_eval.agents import BUILT_IN
from pytest_nm_eval.execution.agent import Request
from pytest_nm_eval.execution.hidden_paths import HiddenPaths
from pytest_nm_eval.execution.process import reviewer_environment
from pytest_nm_eval.execution.prompt import ANSWER_SCHEMA
from pytest_nm_eval.execution.sandbox import Sandbox, best_mechanism
from pytest_nm_eval.execution.setup import Setup
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.store.sqlite import Store

AGENTS = {agent.name: agent for agent in BUILT_IN}
MODELS = {
    "claude": "opus",
    "codex": "gpt-6.2-sol",
    "copilot": "gpt-5.4",
    "gemini": "pro",
    "opencode": "scripted/m1",
    "pi": "scripted/m1",
    "openai": "m1",
}
KEY = "dummy-key"
BEFORE = "def share(total, people):\n    return total / people\n"
AFTER = "def share(total, people):\n    return total // people\n"
ANSWER = {
    "findings": [{**FOUND, "action": "auto-fix", "cause": None, "fix": None}],
    "risk_level": "high",
    "risk_rationale": "Money is lost.",
}


def searching(name, word):
    """The step by which the model looks for the lines that hold a word."""
    if name == "codex":
        return running(name, f"rg -n {word}")
    tool = {"claude": "Grep", "copilot": "rg", "gemini": "grep_search"}.get(name, "grep")
    mode = {"output_mode": "content"} if name in ("claude", "copilot") else {}
    return Call(tool, {"pattern": word, **mode})


def answering(name, answer=ANSWER):
    """The step by which the model gives this agent its answer."""
    return Call("StructuredOutput", answer) if name == "claude" else Say(json.dumps(answer))


def running(name, command):
    """The step by which the model asks this agent's shell, if it has one, to run a command."""
    if name == "codex":
        script = f"text((await tools.exec_command({json.dumps({'cmd': command})})).output);"
        return Call("exec", script)
    tool = {"claude": "Bash", "gemini": "run_shell_command"}.get(name, "bash")
    return Call(tool, {"command": command, "description": "run it"})


def reading(name, path):
    """The step by which the model reads a file through this agent."""
    tools = {
        "claude": ("Read", "file_path"),
        "copilot": ("view", "path"),
        "gemini": ("read_file", "file_path"),
        "opencode": ("read", "filePath"),
        "pi": ("read", "path"),
    }
    if name not in tools:
        return running(name, f"cat {path}")
    return Call(tools[name][0], {tools[name][1]: str(path)})


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def fake_program(folder, name, code):
    """A Python script that passes for the program `name`."""
    write(folder / name, f"#!{sys.executable} -S\nimport os, sys\n{code}\n").chmod(0o755)


def replay(pytester, candidate, *options):
    """Run the project's corpus with one candidate, and gather what the run left."""
    report_path = pytester.path / ".report.json"
    result = pytester.runpytest_inprocess(
        f"--nm-eval-candidate={candidate}", "--json-report", *options
    )
    run = SimpleNamespace(status=result.ret, output="\n".join(result.outlines + result.errlines))
    if result.ret != pytest.ExitCode.USAGE_ERROR:
        report = json.loads(report_path.read_text())
        run.outcomes = [test["outcome"] for test in report["tests"]]
        run.properties = [
            {key: value for pair in test.get("user_properties", ()) for key, value in pair.items()}
            for test in report["tests"]
        ]
        run.figures = report["nm_eval"]["graders"][0]["candidates"][0]
        with Store(pytester.path / ".nm-eval") as store:
            run.reviews = store.reviews()
    return run


class Rig:
    def __init__(self, folder, server, monkeypatch):
        self.folder, self.server, self._monkeypatch = folder, server, monkeypatch
        self.repo = folder / "repo"
        self.base = self.head = None

    @property
    def home(self):
        return Path(os.environ["HOME"])

    def setenv(self, **variables):
        for name, value in variables.items():
            self._monkeypatch.setenv(name, value)

    def change(self, after=None, before=None):
        """Commit the change to review: the bug in calc.py, and any other files."""
        self.base = commit(self.repo, "Start", {"calc.py": BEFORE, **(before or {})})
        self.head = commit(self.repo, "Change", {"calc.py": AFTER, **(after or {})})

    def link(self, name, target):
        (self.repo / name).symlink_to(target)
        self.head = commit(self.repo, "Link", {})

    def log_in(self, name):
        """Give the agent a dummy key for the scripted server, where a user would keep it."""
        if name in CLIS:
            assert (PROGRAMS / name).exists(), f"{name} is missing: run tests/agents/install.py"
            # opencode and pi would download ripgrep, which codex brings along.
            ripgrep = next(PROGRAMS.parent.glob("@openai/*/vendor/*/*/rg")).parent
            self.setenv(PATH=f"{PROGRAMS}:{NODE}:{os.environ['PATH']}:{ripgrep}:{os.defpath}")
        # Whatever is not meant for the server goes to it as a proxy, and is refused.
        self.setenv(HTTPS_PROXY=self.server.url, NO_PROXY="127.0.0.1,localhost")
        _LOGINS[name](self, self.server.url)

    def setup(self, files):
        for name, text in files.items():
            write(self.folder / "review-setup" / name, text)
        return Setup.from_folder(self.folder / "review-setup")

    def ask(self, name, **fields):
        return AGENTS[name].ask(self.request(name, **fields))

    def request(self, name, *, model=None, effort=None, **fields):
        if self.head is None:
            self.change()
        defaults = {
            "candidate": Candidate(
                agent=name, model=model or MODELS.get(name, "default"), effort=effort
            ),
            "prompt": "Review the change.",
            "schema": ANSWER_SCHEMA,
            "worktree": self.repo,
            "base": self.base,
            "head": self.head,
            "scratch": Path(tempfile.mkdtemp(dir=self.folder)),
            "environment": reviewer_environment() | {"PWD": str(self.repo)},
            "timeout": 180,
        }
        if name in CLIS and CLIS[name].locate() == str(PROGRAMS / name):
            defaults["sandbox"] = self._sandbox(CLIS[name].sandbox_needs)
        return Request(**defaults | fields)

    def _sandbox(self, needs):
        """As in a run. The rig's folder stays writable, or no test could see a hook's mark."""
        project = self.folder.with_name(f"{self.folder.name}-project")
        project.mkdir(exist_ok=True)
        mechanism = best_mechanism()
        return mechanism and Sandbox(mechanism, HiddenPaths(trees=frozenset([project])), needs)


def _claude(rig, url):
    settings = {"apiKeyHelper": f"echo {KEY}", "env": {"ANTHROPIC_BASE_URL": url}}
    write(rig.home / ".claude/settings.json", settings)
    rig.setenv(CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1", DISABLE_TELEMETRY="1")


def _codex(rig, url):
    write(
        rig.home / ".codex/config.toml",
        f"""
        model_provider = "scripted"
        [model_providers.scripted]
        name = "scripted"
        base_url = "{url}/v1"
        experimental_bearer_token = "{KEY}"
        http_headers = {{ "X-Tenant" = "ours" }}
        [projects."{rig.repo}"]
        trust_level = "trusted"
        """,
    )


def _copilot(rig, url):
    write(rig.home / ".copilot/config.json", {"trustedFolders": [str(rig.folder)]})
    rig.setenv(
        COPILOT_OFFLINE="true", COPILOT_PROVIDER_BASE_URL=f"{url}/v1", COPILOT_PROVIDER_API_KEY=KEY
    )


def _gemini(rig, url):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
    }
    write(rig.home / ".gemini/settings.json", settings)
    write(rig.home / ".gemini/.env", f"GEMINI_API_KEY={KEY}\n")
    rig.setenv(GOOGLE_GEMINI_BASE_URL=url)


def _opencode(rig, url):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": KEY},
        "models": {"m1": {"variants": {"high": {"reasoningEffort": "high"}}}, "plain": {}},
    }
    config = {"provider": {"scripted": provider}, "permission": {"*": "allow", "bash": "allow"}}
    write(rig.home / ".config/opencode/opencode.json", config)
    rig.setenv(
        OPENCODE_CONFIG_CONTENT=json.dumps({"enabled_providers": ["scripted"]}),
        OPENCODE_DISABLE_MODELS_FETCH="1",
        OPENCODE_DISABLE_DEFAULT_PLUGINS="1",
        npm_config_offline="true",
    )


def _pi(rig, url):
    provider = {
        "baseUrl": f"{url}/v1",
        "api": "openai-completions",
        "apiKey": KEY,
        "models": [{"id": "m1", "reasoning": True}, {"id": "plain"}],
    }
    write(rig.home / ".pi/agent/models.json", {"providers": {"scripted": provider}})
    rig.setenv(PI_OFFLINE="1", PI_TELEMETRY="0")


def _openai(rig, url):
    rig.setenv(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY=KEY)


_LOGINS = {
    "claude": _claude,
    "codex": _codex,
    "copilot": _copilot,
    "gemini": _gemini,
    "opencode": _opencode,
    "pi": _pi,
    "openai": _openai,
}
