"""Google's Gemini CLI."""

from collections.abc import Iterator
from itertools import groupby

from pytest_nm_eval.agents import headless
from pytest_nm_eval.agents.events import Action, Json, ToolCall, with_thinking
from pytest_nm_eval.agents.failures import BROKEN_OFF, OWN_RETRIES, AgentFailure
from pytest_nm_eval.agents.headless import CliCall, HeadlessAgent, shield
from pytest_nm_eval.execution.agent import Reply, Request
from pytest_nm_eval.execution.sandbox import SandboxNeeds
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.usage import Usage

_HEADLESS = ("-o", "stream-json", "--approval-mode", "default")
_SHIELD = ("--extensions", "none", "--allowed-mcp-server-names", "none")
_REPOSITORY_SETTINGS = (".gemini", ".agents", ".env", ".geminiignore", "GEMINI.md", "AGENTS.md")
_TOOLS = ("read_file", "list_directory", "glob", "grep_search")
_SETTINGS = {
    "tools": {"core": _TOOLS},
    "hooksConfig": {"enabled": False},
    "skills": {"enabled": False},
    "experimental": {"enableAgents": False},
    # Fix the context file's name, or Gemini would load the user's custom names from the checkout.
    # Disregard .gitignore, which could hide the diff file.
    "context": {"fileName": "GEMINI.md", "fileFiltering": {"respectGitIgnore": False}},
    "general": {"maxAttempts": 1 + OWN_RETRIES},
}
_FOR_SETUP = {"tools": {"core": (*_TOOLS, "activate_skill")}, "skills": {"enabled": True}}
# Gemini attaches only this many lines of a file.
_LINES_ATTACHED = 2_000
_NO_LOGIN_EXIT = 41
_STATUS_OF_EXIT = {status % 256: status for status in (401, 402, 403, 404, 429, 500, 502, 503, 504)}


class Gemini(HeadlessAgent):
    name = "gemini"
    package = "@google/gemini-cli"
    tested_version = "0.72.0"
    sandbox_needs = SandboxNeeds(state=("$HOME/.gemini",))
    efforts = ()
    reports_cost = False
    fatal_exit = rf"^exited with status {_NO_LOGIN_EXIT}\b"
    setup_files = ("GEMINI.md", ".gemini/skills/*/SKILL.md", ".agents/skills/*/SKILL.md")
    user_folder = ("GEMINI_CLI_HOME", "")
    user_instructions = (".gemini/GEMINI.md",)

    def prepare(self, request: Request) -> CliCall:
        note = shield(request, (*_REPOSITORY_SETTINGS, headless.DIFF_FILE))
        settings = {**_SETTINGS, **(_FOR_SETUP if request.setup else {})}
        write_json(request.worktree / ".gemini" / "settings.json", settings)
        # gemini rewrites whatever follows an `@`, so the diff must be attached to arrive whole.
        prompt = (request.prompt + note + headless.answer_form(request)).replace("@", "\\@")
        return CliCall(
            [*_HEADLESS, *_SHIELD, "-m", request.candidate.model],
            prompt + headless.change(request, attach=True),
            # Trust is safe: `shield` has disabled the repository's settings, so only ours load.
            {"GEMINI_CLI_TRUST_WORKSPACE": "true"},
            attached="\n".join(headless.diff_of(request).split("\n")[:_LINES_ATTACHED]),
        )

    def read(self, events: Json, request: Request) -> Reply:
        actions, stats = list(self.actions(events)), events.last("result")["stats"]
        read, models = stats["input_tokens"], stats["models"].members
        tokens = {name: n for name, model in models.items() if (n := model["total_tokens"].count)}
        return Reply(
            answer=actions[-1] if actions and isinstance(actions[-1], str) else "",
            usage=Usage(
                input_tokens=read.count,
                output_tokens=with_thinking(stats["output_tokens"], read, stats["total_tokens"]),
                cache_read_tokens=stats["cached"].count,
            ),
            # The model that did most of the work. Smaller ones are used for routing.
            model=max(tokens, key=tokens.__getitem__, default=None),
        )

    def failure(self, events: Json, exit_status: int) -> AgentFailure | None:
        if not (result := events.last("result")):
            return BROKEN_OFF
        if result["status"].text == "success":
            return None
        message = result["error"]["message"].text or "the run failed"
        if exit_status == _NO_LOGIN_EXIT:
            return AgentFailure(message, "fatal")
        return AgentFailure.classify(message, _STATUS_OF_EXIT.get(exit_status))

    def actions(self, events: Json) -> Iterator[Action]:
        results = {event["tool_id"].text: event for event in events.of("tool_result")}
        own = (event for event in events.of("message", "tool_use") if event["role"].text != "user")
        for kind, run in groupby(own, lambda event: event["type"].text):
            if kind == "message":
                yield "".join(piece["content"].text for piece in run)
                continue
            for call in run:
                # No output is recorded: Gemini reports a display summary, not what the model got.
                refused = results.get(call["tool_id"].text, Json())["status"].text != "success"
                yield ToolCall(call["tool_name"].text, call["parameters"], None, refused)
