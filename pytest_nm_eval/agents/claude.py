"""Claude Code."""

import json
import os
from collections.abc import Mapping

from pytest_nm_eval.agents.events import Events, Json, last, total
from pytest_nm_eval.agents.failures import OWN_RETRIES, classify
from pytest_nm_eval.agents.headless import CliOutput, HeadlessAgent, Invocation, home, option
from pytest_nm_eval.files import parse_json, read_text, write_json
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.replay.process import Finished
from pytest_nm_eval.replay.reviewer import Request

_HEADLESS = ("-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence")
_READ_ONLY = ("--permission-mode", "dontAsk", "--tools", "Read,Grep,Glob,Bash")
_SHIELD = ("--safe-mode", "--setting-sources", "", "--strict-mcp-config")
# The shield drops the user's settings too, so those that make the login work are handed back.
_LOGIN_SETTINGS = (
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "forceLoginMethod",
    "forceLoginOrgUUID",
    "modelOverrides",
)
_MESSAGE_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_MODEL_COUNTS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


class Claude(HeadlessAgent):
    name = "claude"
    package = "@anthropic-ai/claude-code"
    tested_version = "2.1.358"
    efforts = ("low", "medium", "high", "xhigh", "max")
    chatter = ('{"type":"stream_event","event":{"type":"content_block_',)

    def check(self, candidate: Candidate) -> str | None:
        version = super().check(candidate)
        _user_settings(os.environ)
        return version

    def prepare(self, request: Request) -> Invocation:
        settings = _user_settings(request.environment)
        login = request.scratch / "settings.json"
        write_json(login, {key: settings[key].value for key in _LOGIN_SETTINGS if settings[key]})
        arguments = [
            *_HEADLESS,
            *_READ_ONLY,
            *_SHIELD,
            # Only these tell the output of a run that is stopped before its totals.
            "--include-partial-messages",
            *("--settings", str(login)),
            *("--model", request.candidate.model),
            *option("--effort", request.candidate.effort),
            *("--json-schema", json.dumps(request.schema)),
        ]
        env = {
            "CLAUDE_CODE_MAX_RETRIES": request.environment.get(
                "CLAUDE_CODE_MAX_RETRIES", str(OWN_RETRIES)
            ),
            **{name: str(value.value) for name, value in settings["env"].members.items()},
            # An `@path` in the prompt would otherwise be read, even outside the worktree.
            "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
            # It would beat the flag.
            "CLAUDE_CODE_EFFORT_LEVEL": None,
        }
        return Invocation(arguments, request.prompt, env)

    def read(self, events: Events, done: Finished, request: Request) -> CliOutput:
        result = events.last("result")
        messages = [event["message"] for event in events.of("assistant")]
        served = [message for message in messages if message["model"].text != "<synthetic>"]
        structured = result["structured_output"].value
        error = None
        if result["is_error"]:
            errors = "; ".join(error.text for error in result["errors"])
            error = result["result"].text or errors or result["subtype"].text or "the run failed"
        return CliOutput(
            complete=bool(result),
            answer=result["result"].text if structured is None else json.dumps(structured),
            usage=_run_usage(result) if result else _usage_so_far(served, events),
            model=last(served)["model"].text or None,
            error=error,
            kind=classify(error, result["api_error_status"].count) if error else None,
        )


def _user_settings(environment: Mapping[str, str]) -> Json:
    path = home(environment, "CLAUDE_CONFIG_DIR", ".claude") / "settings.json"
    text = read_text(path).strip() if path.is_file() else ""
    return Json(parse_json(text or "{}", path))


def _run_usage(result: Json) -> Usage:
    # `usage` misses the last request of a run that failed; the figures by model do not.
    models = result["modelUsage"].members.values()
    usage = sum((_usage(m, _MODEL_COUNTS, m["outputTokens"]) for m in models), Usage())
    if usage.tokens is None:
        usage = _usage(result["usage"], _MESSAGE_COUNTS, result["usage"]["output_tokens"])
    return usage + Usage(cost_usd=result["total_cost_usd"].amount)


def _usage_so_far(messages: list[Json], events: Events) -> Usage:
    """What a run that was stopped had used."""
    streamed = (event["event"]["usage"] for event in events.of("stream_event"))
    output = sum((Usage(output_tokens=end["output_tokens"].count) for end in streamed), Usage())
    # A message is printed once for each of its blocks.
    counts = {message["id"].text: message["usage"] for message in messages}
    return sum((_usage(count, _MESSAGE_COUNTS, Json()) for count in counts.values()), output)


def _usage(counts: Json, input_keys: tuple[str, str, str], output: Json) -> Usage:
    fresh, read, written = (counts[key] for key in input_keys)
    return Usage(
        input_tokens=total(fresh, read, written),
        output_tokens=output.count,
        cache_read_tokens=read.count,
        cache_write_tokens=written.count,
    )
