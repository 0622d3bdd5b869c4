"""Claude Code."""

import json
import re
from collections.abc import Iterator, Mapping

from pytest_nm_eval.agents.events import Action, Json, ToolCall, text_of, usage_in
from pytest_nm_eval.agents.failures import BROKEN_OFF, OWN_RETRIES, AgentFailure
from pytest_nm_eval.agents.headless import CliCall, HeadlessAgent, option, shield
from pytest_nm_eval.execution.agent import Reply, Request
from pytest_nm_eval.execution.sandbox import SandboxNeeds
from pytest_nm_eval.files import parse_json, read_text, write_json
from pytest_nm_eval.model.usage import Usage

_TOOLS = "Read,Grep,Glob,Bash"
_SHIELD = ("--safe-mode", "--setting-sources", "", "--tools", _TOOLS)
# A set-up is loaded as project settings, so the repository's own files must be set aside.
_FOR_SETUP = ("--setting-sources", "project", "--tools", f"{_TOOLS},Skill")
_REPOSITORY_FILES = (".claude", ".mcp.json", "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")
_LOADED_FROM_ABOVE = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/**")
# Our flags disable the user's settings file, so these login settings are copied from it.
_LOGIN_SETTINGS = (
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "forceLoginMethod",
    "forceLoginOrgUUID",
    "modelOverrides",
)
_RETRIES = "CLAUDE_CODE_MAX_RETRIES"
_KEYS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_MODEL_KEYS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_FATAL_CODES = ("usage_limit_reached", "authentication_failed", "billing_error", "model_not_found")
# Older releases give no error code for a spent subscription, only this wording.
_SPENT = re.compile(r"You.(ve (hit|reached)|re out of) |[\w -]{0,40} limit reached")


class Claude(HeadlessAgent):
    name = "claude"
    package = "@anthropic-ai/claude-code"
    tested_version = "2.1.358"
    sandbox_needs = SandboxNeeds(state=("$HOME/.claude",))
    efforts = ("low", "medium", "high", "xhigh", "max")
    setup_files = (
        *("CLAUDE.md", "AGENTS.md"),
        *(".claude/rules/*.md", ".claude/skills/*/SKILL.md", ".claude/commands/*.md"),
    )
    ignored_lines = ('{"type":"stream_event","event":{"type":"content_block_',)
    user_folder = ("CLAUDE_CONFIG_DIR", ".claude")

    def user_settings(self, environment: Mapping[str, str]) -> Json:
        path = self.user_file("settings.json", environment)
        text = read_text(path).strip() if path.is_file() else ""
        return Json(parse_json(text or "{}", path))

    def prepare(self, request: Request) -> CliCall:
        settings = self.user_settings(request.environment)
        ours = {key: settings[key].value for key in _LOGIN_SETTINGS if settings[key]}
        prompt = request.prompt
        if request.setup:
            # No hook may run, and no instructions may come from above the worktree.
            above = dict.fromkeys((*request.worktree.parents, *request.worktree.resolve().parents))
            excluded = [str(folder / name) for folder in above for name in _LOADED_FROM_ABOVE]
            ours |= {"disableAllHooks": True, "autoMemoryEnabled": False}
            ours |= {"claudeMdExcludes": excluded, "permissions": {"allow": ["Skill"]}}
            # Attachments must stay on for skills and nested instructions, so `@path` is escaped.
            prompt = re.sub(r"(?<![A-Za-z0-9])@", r"\\@", prompt)
            prompt += shield(request, _REPOSITORY_FILES)
        write_json(request.scratch / "settings.json", ours)
        arguments = [
            *("-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence"),
            *("--permission-mode", "dontAsk", "--strict-mcp-config"),
            *(_FOR_SETUP if request.setup else _SHIELD),
            # Without partial messages, a run that is stopped early reports no output tokens.
            "--include-partial-messages",
            *("--settings", str(request.scratch / "settings.json")),
            *("--model", request.candidate.model),
            *option("--effort", request.candidate.effort),
            *("--json-schema", json.dumps(request.schema)),
        ]
        env = {
            _RETRIES: request.environment.get(_RETRIES, str(OWN_RETRIES)),
            **{name: str(value.value) for name, value in settings["env"].members.items()},
            # An `@path` in the prompt would otherwise be read, even outside the worktree.
            "CLAUDE_CODE_DISABLE_ATTACHMENTS": None if request.setup else "1",
            # Unset, since this variable would override --effort.
            "CLAUDE_CODE_EFFORT_LEVEL": None,
        }
        return CliCall(arguments, prompt, env)

    def read(self, events: Json, request: Request) -> Reply:
        result = events.last("result")
        structured = result["structured_output"].value
        return Reply(
            answer=result["result"].text if structured is None else json.dumps(structured),
            usage=_usage(events),
            model=_served(events).last()["model"].text or None,
        )

    def failure(self, events: Json, exit_status: int) -> AgentFailure | None:
        result, last_message = events.last("result"), events.last("assistant")
        if not result["is_error"]:
            return None if result else BROKEN_OFF
        subtype, text = result["subtype"].text, result["result"].text
        reason = text or "; ".join(error.text for error in result["errors"]) or subtype
        if {result["api_error"].text, last_message["error"].text}.intersection(_FATAL_CODES):
            return AgentFailure(reason, "fatal")
        status, message = result["api_error_status"].count, last_message["message"]
        is_the_models = message in _served(events) and text == text_of(message["content"])
        if subtype.startswith("error_max") or (text and is_the_models and status is None):
            return AgentFailure(reason)
        if _SPENT.match(reason) and "rate limit" not in reason.lower():
            return AgentFailure(reason, "fatal")
        # Claude Code's retry delays follow the server's `Retry-After`, so the last is our wait.
        pauses = [ms for event in events.of("system") if (ms := event["retry_delay_ms"].amount)]
        wait = pauses[-1] / 1000 if pauses and status == 429 else None
        return AgentFailure.classify(reason or "the run failed", status, wait=wait)

    def actions(self, events: Json) -> Iterator[Action]:
        returned = (block for event in events.of("user") for block in event["message"]["content"])
        results = {block["tool_use_id"].text: block for block in returned}
        denied = {d["tool_use_id"].text for d in events.last("result")["permission_denials"]}
        for message in _served(events):
            for block in message["content"]:
                tool, result = block["name"].text, results.get(block["id"].text, Json())
                if block["type"].text == "text":
                    yield block["text"].text
                elif tool and (tool != "StructuredOutput" or result["is_error"]):
                    erred = bool(result["is_error"]) and tool != "Bash"
                    refused = erred or block["id"].text in denied
                    yield ToolCall(tool, block["input"], text_of(result["content"]), refused)


def _served(events: Json) -> Json:
    """The model's messages, without those that Claude Code makes up to report an error."""
    messages = events.of("assistant").each("message")
    return Json([message.value for message in messages if message["model"].text != "<synthetic>"])


def _usage(events: Json) -> Usage:
    if result := events.last("result"):
        # `usage` misses the last request of a run that failed; the figures by model do not.
        usage = usage_in(result["modelUsage"].members.values(), _MODEL_KEYS, adds_cache=True)
        if usage.tokens is None:
            usage = usage_in([result["usage"]], _KEYS, adds_cache=True)
        return usage + Usage(cost_usd=result["total_cost_usd"].amount)
    # A stopped run has no totals. Messages repeat per block, and only stream events count output.
    counts = {message["id"].text: message["usage"] for message in _served(events)}
    streamed = usage_in(events.of("stream_event").each("event").each("usage"), _KEYS)
    usage = usage_in(counts.values(), _KEYS, adds_cache=True)
    return usage.model_copy(update={"output_tokens": streamed.output_tokens})
