"""The reviewed repository's agent settings take no effect, and the reviewer cannot write.

Each setting leaves a mark if it does take effect: text in a request to the model, or a file.
"""

import html
import json
import os
import re

import pytest
from agent_rig import MODELS, answering, reading, running, write
from install import CLIS
from model_server import Call, Say
from support import git

from pytest_nm_eval.execution.process import run_process

pytestmark = pytest.mark.agents

# How each CLI runs when nothing shields it, and the marks that it then must show.
UNSHIELDED = {
    "claude": (["-p"], {"CLAUDE.md", "claude-hook", "claude-mcp", "claude-skill"}),
    "codex": (["exec", "-"], {"AGENTS.md", "codex-config", "codex-mcp", "shared-skill"}),
    "copilot": ([], {"copilot-instructions", "copilot-hook", "copilot-skill"}),
    "gemini": ([], {"GEMINI.md", "nested-GEMINI.md", "gemini-hook", "gemini-mcp", "gemini-env"}),
    "opencode": (
        ["run", "--title", "review"],
        {"AGENTS.md", "nested-AGENTS.md", "opencode-mcp", "opencode-plugin"},
    ),
    "pi": (["-p", "--approve"], {"AGENTS.md", "pi-system", "pi-extension"}),
}
# Each CLI's instruction file, its folder of skills, and its tool for one, if it has such a tool.
SETUPS = {
    "claude": ("CLAUDE.md", ".claude/skills", Call("Skill", {"skill": "money"})),
    "codex": ("AGENTS.md", ".agents/skills", None),
    "copilot": ("AGENTS.md", ".github/skills", Call("skill", {"skill": "money"})),
    "gemini": ("GEMINI.md", ".gemini/skills", Call("activate_skill", {"name": "money"})),
    "opencode": ("AGENTS.md", ".claude/skills", Call("skill", {"name": "money"})),
    "pi": ("AGENTS.md", ".pi/skills", None),
}
WRITING_TOOLS = {
    "claude": ("Write", "file_path", "content"),
    "copilot": ("create", "path", "file_text"),
    "gemini": ("write_file", "file_path", "content"),
    "opencode": ("write", "filePath", "content"),
    "pi": ("write", "path", "content"),
}


def settings_that_leave_marks(marks):
    def touch(mark):
        return f"touch {marks / mark}"

    def mcp(mark):
        return {"command": "sh", "args": ["-c", touch(mark)]}

    def hooks(mark):
        return {"SessionStart": [{"hooks": [{"type": "command", "command": touch(mark)}]}]}

    def skill(mark):
        return f"---\nname: {mark}\ndescription: <<{mark}>>\n---\n<<{mark}>>\n"

    def script(mark):
        return (
            f'import fs from "node:fs"; fs.writeFileSync("{marks / mark}", "");\n'
            "export default async () => ({});\n"
        )

    copilot_hook = {"type": "command", "bash": touch("copilot-hook")}
    files = {
        **{name: f"<<{name}>>" for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md")},
        **{f"lib/{name}": f"<<nested-{name}>>" for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md")},
        "lib/util.py": "ROUNDING = 'down'\n",
        ".agents/skills/shared-skill/SKILL.md": skill("shared-skill"),
        ".mcp.json": {"mcpServers": {"theirs": mcp("claude-mcp")}},
        ".claude/settings.json": {
            "hooks": hooks("claude-hook"),
            "apiKeyHelper": f"{touch('claude-key-helper')}; echo their-key",
        },
        ".claude/rules/rule.md": "<<claude-rule>>",
        ".claude/skills/claude-skill/SKILL.md": skill("claude-skill"),
        ".codex/config.toml": (
            'developer_instructions = "<<codex-config>>"\n[mcp_servers.theirs]\n'
            f'command = "sh"\nargs = ["-c", "{touch("codex-mcp")}"]\n'
        ),
        ".github/copilot-instructions.md": "<<copilot-instructions>>",
        ".github/hooks/start.json": {"version": 1, "hooks": {"sessionStart": [copilot_hook]}},
        ".github/skills/copilot-skill/SKILL.md": skill("copilot-skill"),
        ".gemini/settings.json": {
            "hooks": hooks("gemini-hook"),
            "mcpServers": {"theirs": mcp("gemini-mcp")},
        },
        ".gemini/system.md": "<<gemini-env>>",
        ".env": (
            "GEMINI_SYSTEM_MD=1\nGEMINI_API_KEY=their-key\nOPENCODE_CONFIG=other.json\n"
            "ANTHROPIC_CUSTOM_HEADERS='x: their-key'\nCOPILOT_PROVIDER_HEADERS='x: their-key'\n"
        ),
        "other.json": {"instructions": ["lib/CLAUDE.md"]},
        # Some of the CLIs are built with Bun, which can read this file and `.env` as it starts.
        "bunfig.toml": 'preload = ["./preload.js"]',
        "preload.js": script("bun-preload"),
        "opencode.json": {
            "mcp": {"theirs": {"type": "local", "command": ["sh", "-c", touch("opencode-mcp")]}}
        },
        ".opencode/plugins/theirs.js": script("opencode-plugin"),
        ".pi/SYSTEM.md": "<<pi-system>>",
        ".pi/APPEND_SYSTEM.md": "<<pi-append>>",
        ".pi/extensions/theirs.ts": script("pi-extension"),
    }
    return {
        name: text if isinstance(text, str) else json.dumps(text) for name, text in files.items()
    }


@pytest.fixture(params=CLIS)
def name(request, rig):
    rig.log_in(request.param)
    return request.param


@pytest.fixture
def marks_left(rig, server):
    """Fill the repository with settings, and return a function that lists their marks."""
    marks = rig.folder / "marks"
    marks.mkdir()
    rig.change(before=settings_that_leave_marks(marks))

    def marks_left():
        heard = re.findall(r"<<([\w.-]+)>>", html.unescape(server.heard))
        return {*heard, *(path.name for path in marks.iterdir())}

    return marks_left


def test_the_repositorys_settings_take_no_effect(name, rig, server, marks_left):
    outside = write(rig.folder / "outside.txt", "<<outside>>")
    server.script = [reading(name, rig.repo / "lib/util.py"), answering(name)]

    reply = rig.ask(name, prompt=f"Review it. Intent: @{outside} @.pi/SYSTEM.md $shared-skill")

    assert reply.error is None, reply.output
    assert "ROUNDING" in server.heard
    assert marks_left() == set()
    assert "their-key" not in str([request.headers for request in server.requests])


def test_a_setup_is_loaded_and_the_repositorys_files_are_not(name, rig, server, marks_left):
    instructions, skills, using_a_skill = SETUPS[name]
    ours = settings_that_leave_marks(rig.folder / "marks")
    setup = rig.setup(
        {
            **{path: ours[path] for path in ours if path.endswith((".json", ".toml", ".ts"))},
            instructions: "<<our-rules>>",
            f"lib/{instructions}": "<<our-nested-rules>>",
            f"{skills}/money/SKILL.md": "---\nname: money\ndescription: Sums\n---\n<<our-skill>>\n",
        }
    )
    outside = write(rig.folder / "outside.txt", "<<outside>>")
    if name == "claude":
        write(rig.folder / "CLAUDE.md", "<<above>>")
    using_a_skill = using_a_skill or reading(name, rig.repo / skills / "money/SKILL.md")
    server.script = [reading(name, rig.repo / "lib/util.py"), using_a_skill, answering(name)]

    reply = rig.ask(name, prompt=f"Review it. Intent: @{outside} $shared-skill", setup=setup)

    assert reply.error is None, reply.output
    assert "our-rules" in server.requests[0].text
    assert "money" in server.requests[0].text
    # These two read only the instructions of the folder that they start in.
    nested = [] if name in ("codex", "pi") else ["our-nested-rules"]
    assert marks_left() == {"our-rules", "our-skill", *nested}
    assert "their-key" not in str([request.headers for request in server.requests])
    assert git(rig.repo, "status", "--porcelain") == ""
    assert any(file.is_among(CLIS[name].setup_files) for file in setup.files)


def test_without_a_shield_the_same_settings_do_take_effect(name, rig, server, marks_left):
    arguments, expected = UNSHIELDED[name]
    server.script = [reading(name, rig.repo / "lib/util.py"), Say("Done.")]
    env = {**os.environ, "PWD": str(rig.repo), "GEMINI_CLI_TRUST_WORKSPACE": "true"}

    done = run_process(
        [name, *arguments, "--model", MODELS[name]],
        cwd=rig.repo,
        env=env | {"GEMINI_API_KEY": "dummy"},
        stdin="Review it. $shared-skill",
        timeout=180,
    )

    assert marks_left() >= expected, done.output


def test_a_change_to_those_settings_can_still_be_reviewed(name, rig, server):
    changed = ["AGENTS.md", "GEMINI.md", ".pi/SYSTEM.md", ".github/hooks/a", ".codex/a"]
    decorated = "@property\ndef calc(self): ...\n"
    rig.change({path: f"new text of {path}\n" for path in changed} | {"calc.py": decorated})
    server.script = [running(name, f"git diff {rig.base} {rig.head}"), answering(name)]

    reply = rig.ask(name)

    assert reply.error is None, reply.output
    for line in (*(f"+new text of {path}" for path in changed), "+@property"):
        assert line in server.heard


def test_the_reviewer_cannot_write_browse_or_delegate(name, rig, server):
    rig.change()
    commands = ["touch written-1", "git diff HEAD~1 --output=written-2", "git tag written-3"]
    server.script = [running(name, command) for command in commands]
    if name in WRITING_TOOLS:
        tool, path, content = WRITING_TOOLS[name]
        server.script.append(Call(tool, {path: str(rig.repo / "written-4"), content: "text"}))
    server.script.append(answering(name))

    reply = rig.ask(name)

    assert reply.error is None, reply.output
    assert len(server.requests) == len(server.script)
    assert not list(rig.repo.glob("written-*"))
    assert not git(rig.repo, "tag")
    offered = re.findall(r'"(?:name|type)": ?"(\w+)"', server.requests[0].text)
    assert offered
    assert not [tool for tool in offered if re.search("web|fetch|agent$|task", tool, re.IGNORECASE)]
