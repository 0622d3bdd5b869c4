"""GitHub Copilot CLI."""

from pytest_nm_eval.agents import briefing
from pytest_nm_eval.agents.events import Events, Json
from pytest_nm_eval.agents.failures import classify
from pytest_nm_eval.agents.headless import CliOutput, HeadlessAgent, Invocation, option
from pytest_nm_eval.agents.shield import set_aside
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.replay.process import Finished
from pytest_nm_eval.replay.reviewer import Request

_HEADLESS = ("--output-format", "json", "--no-ask-user", "--no-auto-update", "--no-remote-export")
# Its shell lets `git diff --output=FILE` write, so it gets none.
_READ_ONLY = ("--available-tools=view,rg,grep,glob", "--disallow-temp-dir")
_SHIELD = ("--no-custom-instructions", "--disable-builtin-mcps")
# These take effect in any folder under one that the user trusts.
_REPOSITORY_SETTINGS = (
    *(".mcp.json", ".claude", ".agents", ".github/mcp.json", ".github/lsp.json"),
    *(".github/copilot", ".github/hooks", ".github/skills", ".github/agents", ".github/extensions"),
)
# The last would send another model's name than the candidate's.
_UNSET = ("COPILOT_ALLOW_ALL", "COPILOT_ASSISTED_APPROVAL", "COPILOT_PROVIDER_WIRE_MODEL")
_USAGE_FILE = "usage.json"


class Copilot(HeadlessAgent):
    name = "copilot"
    package = "@github/copilot"
    tested_version = "1.0.102"
    reports_cost = False
    chatter = ('{"type":"assistant.message_delta"', '{"type":"assistant.reasoning_delta"')

    def prepare(self, request: Request) -> Invocation:
        note = set_aside(request, (*_REPOSITORY_SETTINGS, briefing.DIFF_FILE))
        arguments = [
            *_HEADLESS,
            *_READ_ONLY,
            *_SHIELD,
            "--disable-client-telemetry",
            *("--usage-output-file", str(request.scratch / _USAGE_FILE)),
            *("--model", request.candidate.model),
            *option("--reasoning-effort", request.candidate.effort),
        ]
        prompt = request.prompt + note + briefing.change(request) + briefing.answer_form(request)
        return Invocation(arguments, prompt, dict.fromkeys(_UNSET))

    def read(self, events: Events, done: Finished, request: Request) -> CliOutput:
        end = events.last("assistant.message", "session.error")
        data = end["data"]
        error = None
        if end["type"].text == "session.error":
            error = data["message"].text or "the session failed"
        kind = classify(error, data["statusCode"].count) if error else None
        return CliOutput(
            complete=bool(events.last("result")),
            answer=data["content"].text,
            usage=_usage(request),
            error=error,
            kind="fatal" if data["errorType"].text in ("authentication", "quota") else kind,
        )


def _usage(request: Request) -> Usage:
    path = request.scratch / _USAGE_FILE
    report = Json.parse(path.read_text("utf-8", "replace") if path.is_file() else "")
    usage = Usage()
    for metrics in report["modelMetrics"].members.values():
        counts = metrics["usage"]
        usage += Usage(
            input_tokens=counts["inputTokens"].count,
            output_tokens=counts["outputTokens"].count,
            cache_read_tokens=counts["cacheReadTokens"].count,
            cache_write_tokens=counts["cacheWriteTokens"].count,
        )
    return usage
