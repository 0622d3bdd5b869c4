"""opencode."""

import json
import re
from collections.abc import Iterator, Mapping

from pytest_nm_eval.agents import headless
from pytest_nm_eval.agents.events import Events, Json, total, unpriced_as_unknown
from pytest_nm_eval.agents.failures import BROKEN_OFF, AgentFailure, retry_after
from pytest_nm_eval.agents.headless import CliCall, HeadlessAgent, option, shield
from pytest_nm_eval.agents.transcript import Action, ToolCall
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.agent import Reply, Request
from pytest_nm_eval.execution.sandbox import SandboxNeeds
from pytest_nm_eval.files import parse_json
from pytest_nm_eval.model.candidate import Candidate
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

    def check(self, candidate: Candidate) -> str | None:
        version = super().check(candidate)
        if candidate.effort:  # opencode silently ignores a variant that the model lacks
            listing = self.query("models", candidate.model.partition("/")[0], "--verbose")
            found = re.search(rf"(?ms)^{re.escape(candidate.model)}\n(\{{.*?^\}})", listing)
            if found and (model := Json.parse(found[1])):
                headless.check_effort(candidate, list(model["variants"].members))
        return version

    def prepare(self, request: Request) -> CliCall:
        note = shield(request, (*_REPOSITORY_SETTINGS, headless.DIFF_FILE))
        arguments = [
            # Without a title, opencode would spend a model request on writing one.
            *("run", "--format", "json", "--title", "review", "--agent", _AGENT),
            *("-m", request.candidate.model),
            *option("--variant", request.candidate.effort),
        ]
        prompt = request.prompt + note + headless.change(request) + headless.answer_form(request)
        permissions = _PERMISSIONS | ({"skill": "allow"} if request.setup else {})
        ours = {**_SETTINGS, "agent": {_AGENT: {"mode": "primary", "permission": permissions}}}
        env = {
            **dict.fromkeys(_SHIELD, None if request.setup else "1"),
            "OPENCODE_DB": ":memory:",
            _CONFIG: json.dumps(self.user_settings(request.environment) | ours),
        }
        return CliCall(arguments, prompt, env)

    def read(self, events: Events, request: Request) -> Reply:
        last_message = events.last(*_STEP_EVENTS)["part"]["messageID"]
        texts = (event["part"] for event in events.of("text"))
        answer = "\n".join(part["text"].text for part in texts if part["messageID"] == last_message)
        usage = sum((_usage(event["part"]) for event in events.of("step_finish")), Usage())
        return Reply(answer=answer, usage=unpriced_as_unknown(usage))

    def failure(self, events: Events, exit_status: int) -> AgentFailure | None:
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

    def actions(self, events: Events) -> Iterator[Action]:
        for part in (event["part"] for event in events.of("text", "tool_use")):
            if state := part["state"]:
                output = state["output"].text or state["error"].text
                refused = state["status"].text != "completed" or part["tool"].text == "invalid"
                yield ToolCall(part["tool"].text, state["input"], output, refused)
            else:
                yield part["text"].text


def _usage(step: Json) -> Usage:
    tokens, cache = step["tokens"], step["tokens"]["cache"]
    return Usage(
        input_tokens=total(tokens["input"], cache["read"], cache["write"]),
        output_tokens=total(tokens["output"], tokens["reasoning"]),
        cache_read_tokens=cache["read"].count,
        cache_write_tokens=cache["write"].count,
        cost_usd=step["cost"].amount,
    )
