"""opencode."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from pytest_nm_eval.agents.events import Action, Json, ToolCall, total, with_cost
from pytest_nm_eval.agents.failures import BROKEN_OFF, AgentFailure, retry_after
from pytest_nm_eval.agents.headless import CliCall, HeadlessAgent, option, prompt_with_diff
from pytest_nm_eval.execution.agent import Reply, Request
from pytest_nm_eval.execution.sandbox import SandboxNeeds
from pytest_nm_eval.files import parse_json
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.usage import Usage

_CONFIG = "OPENCODE_CONFIG_CONTENT"
# An unusual name, since a user's agent of the same name would be merged with ours.
_AGENT = "read-only-change-reviewer"
_REPOSITORY_SETTINGS = (
    *(".opencode", "opencode.json", "opencode.jsonc", ".claude", ".agents"),
    *("AGENTS.md", "CLAUDE.md", "CONTEXT.md"),
)
# An agent's permissions come after the user's, and the last rule that matches wins. There is no
# shell, since no pattern keeps `git diff` from writing with `--output`.
_PERMISSIONS = {"*": "deny", "read": "allow", "grep": "allow", "glob": "allow"}
# Language servers and formatters would run the reviewed project's own tools.
_SETTINGS = {
    "lsp": False,
    "formatter": False,
    "snapshot": False,
    "share": "disabled",
    "autoupdate": False,
}
_SHIELD = (
    "OPENCODE_DISABLE_PROJECT_CONFIG",
    "OPENCODE_DISABLE_CLAUDE_CODE",
    "OPENCODE_DISABLE_EXTERNAL_SKILLS",
)
_STEP_EVENTS = ("step_start", "step_finish", "error")


class OpenCode(HeadlessAgent):
    name = "opencode"
    package = "opencode-ai"
    tested_version = "1.19.5"
    setup_files = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md", ".*/skills/*/SKILL.md")
    sandbox_needs = SandboxNeeds(
        state=[f"$XDG_{kind}_HOME/opencode" for kind in ("CACHE", "CONFIG", "DATA", "STATE")]
    )
    user_folder = ("XDG_CONFIG_HOME", ".config")
    user_instructions = ("opencode/AGENTS.md",)

    def user_settings(self, environment: Mapping[str, str]) -> dict[str, object]:
        if not isinstance(theirs := parse_json(environment.get(_CONFIG) or "{}", _CONFIG), dict):
            raise NmEvalError(f"{_CONFIG}: should be a JSON object")
        return theirs

    def efforts_of(self, model: str) -> Sequence[str]:
        listing = self.query("models", model.partition("/")[0], "--verbose")
        found = re.search(rf"(?ms)^{re.escape(model)}\n(\{{.*?^\}})", listing)
        described = Json.parse(found[1] if found else "")
        return list(described["variants"].members) if described else self.efforts

    def prepare(self, request: Request) -> CliCall:
        arguments = [
            # Without a title, opencode would spend a model request on writing one.
            *("run", "--format", "json", "--title", "review", "--agent", _AGENT),
            *("-m", request.candidate.model),
            *option("--variant", request.candidate.effort),
        ]
        permissions = _PERMISSIONS | ({"skill": "allow"} if request.setup else {})
        ours = {**_SETTINGS, "agent": {_AGENT: {"mode": "primary", "permission": permissions}}}
        env = {
            **dict.fromkeys(_SHIELD, None if request.setup else "1"),
            "OPENCODE_DB": ":memory:",
            _CONFIG: json.dumps(self.user_settings(request.environment) | ours),
        }
        return CliCall(arguments, prompt_with_diff(request, _REPOSITORY_SETTINGS), env)

    def read(self, events: Json, request: Request) -> Reply:
        last_message = events.last(*_STEP_EVENTS)["part"]["messageID"]
        texts = events.of("text").each("part")
        answer = "\n".join(part["text"].text for part in texts if part["messageID"] == last_message)
        steps = events.of("step_finish").each("part")
        usage = sum(map(_usage, steps.each("tokens")), Usage())
        return Reply(answer=answer, usage=with_cost(usage, steps.each("cost")))

    def failure(self, events: Json, exit_status: int) -> AgentFailure | None:
        end = events.last(*_STEP_EVENTS)
        if not end["error"]:
            if (reason := end["part"]["reason"].text) in ("length", "content-filter"):
                return AgentFailure(f"the model was stopped ({reason})")
            has_ended = end["type"].text == "step_finish" and reason != "tool-calls"
            return None if has_ended else BROKEN_OFF
        name, data = end["error"]["name"].text, end["error"]["data"]
        message = data["message"].text or name or "the run failed"
        is_unexpected = name == "UnknownError" and message.startswith("Unexpected server")
        if is_unexpected and not events.of("step_finish"):
            hint = "as it does for an unknown model (`opencode models` lists the known ones)"
            return AgentFailure(f"it failed before the first request, {hint}: {message}", "fatal")
        if name in ("ProviderAuthError", "ContextOverflowError", "MessageOutputLengthError"):
            return AgentFailure(message, "fatal" if name == "ProviderAuthError" else "error")
        status, wait = data["statusCode"].count, retry_after(data["responseHeaders"])
        return AgentFailure.classify(message, status, body=data["responseBody"].text, wait=wait)

    def actions(self, events: Json) -> Iterator[Action]:
        for part in events.of("text", "tool_use").each("part"):
            if state := part["state"]:
                output = state["output"].text or state["error"].text
                refused = state["status"].text != "completed" or part["tool"].text == "invalid"
                yield ToolCall(part["tool"].text, state["input"], output, refused)
            else:
                yield part["text"].text


def _usage(tokens: Json) -> Usage:
    return Usage(
        input_tokens=total(tokens["input"], tokens["cache"]["read"], tokens["cache"]["write"]),
        output_tokens=total(tokens["output"], tokens["reasoning"]),
        cache_read_tokens=tokens["cache"]["read"].count,
        cache_write_tokens=tokens["cache"]["write"].count,
    )
