"""GitHub Copilot CLI."""

from collections.abc import Iterator

from pytest_nm_eval.agents.events import Action, Json, ToolCall, usage_in
from pytest_nm_eval.agents.failures import BROKEN_OFF, AgentFailure
from pytest_nm_eval.agents.headless import CliCall, HeadlessAgent, option, prompt_with_diff
from pytest_nm_eval.execution.agent import Reply, Request
from pytest_nm_eval.execution.sandbox import SandboxNeeds

# Copilot gets no shell tool, since even `git diff --output=FILE` could write a file.
_TOOLS = "--available-tools=view,rg,grep,glob"
_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md")
# Copilot loads these from any checkout that lies under a folder that the user trusts.
_REPOSITORY_SETTINGS = (
    *(".mcp.json", ".claude", ".agents", ".github/mcp.json", ".github/lsp.json"),
    *(".github/copilot", ".github/hooks", ".github/skills", ".github/agents", ".github/extensions"),
)
# The first two would widen Copilot's permissions; the last would replace the candidate's model.
_UNSET = ("COPILOT_ALLOW_ALL", "COPILOT_ASSISTED_APPROVAL", "COPILOT_PROVIDER_WIRE_MODEL")
_USAGE_FILE = "usage.json"
_USAGE_KEYS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")


class Copilot(HeadlessAgent):
    name = "copilot"
    package = "@github/copilot"
    tested_version = "1.0.102"
    sandbox_needs = SandboxNeeds(state=("$HOME/.copilot", "$XDG_CACHE_HOME/copilot"))
    reports_cost = False
    fatal_exit = "COPILOT_PROVIDER_"
    setup_files = (*_INSTRUCTIONS, ".github/instructions/*.md", ".*/skills/*/SKILL.md")
    ignored_lines = ('{"type":"assistant.message_delta"', '{"type":"assistant.reasoning_delta"')

    def prepare(self, request: Request) -> CliCall:
        instructions = (*_INSTRUCTIONS, ".github/instructions")
        prompt = prompt_with_diff(request, _REPOSITORY_SETTINGS, instructions)
        arguments = [
            *("--output-format", "json", "--no-ask-user", "--no-auto-update", "--no-remote-export"),
            *([f"{_TOOLS},skill"] if request.setup else [_TOOLS, "--no-custom-instructions"]),
            *("--disallow-temp-dir", "--disable-builtin-mcps", "--disable-client-telemetry"),
            *("--usage-output-file", str(request.scratch / _USAGE_FILE)),
            *("--model", request.candidate.model),
            *option("--reasoning-effort", request.candidate.effort),
        ]
        return CliCall(arguments, prompt, dict.fromkeys(_UNSET))

    def read(self, events: Json, request: Request) -> Reply:
        path = request.scratch / _USAGE_FILE
        report = Json.parse(path.read_text("utf-8", "replace") if path.is_file() else "")
        usages = (model["usage"] for model in report["modelMetrics"].members.values())
        answer = events.last("assistant.message", "session.error")["data"]["content"].text
        return Reply(answer=answer, usage=usage_in(usages, _USAGE_KEYS))

    def failure(self, events: Json, exit_status: int) -> AgentFailure | None:
        end = events.last("assistant.message", "session.error")
        if end["type"].text != "session.error":
            return None if events.last("result") else BROKEN_OFF
        error = end["data"]
        message, category = error["message"].text or "the session failed", error["errorType"].text
        if category in ("authentication", "quota"):
            return AgentFailure(message, "fatal")
        status = error["statusCode"].count or (429 if category == "rate_limit" else None)
        return AgentFailure.classify(message, status)

    def actions(self, events: Json) -> Iterator[Action]:
        ends = events.of("tool.execution_complete").each("data")
        results = {end["toolCallId"].text: end for end in ends}
        for message in events.of("assistant.message").each("data"):
            yield message["content"].text
            for call in message["toolRequests"]:
                end = results.get(call["toolCallId"].text, Json())
                output = end["result"]["content"].text or end["error"]["message"].text
                yield ToolCall(call["name"].text, call["arguments"], output, not end["success"])
