"""Google's Gemini CLI."""

from pytest_nm_eval.agents import briefing
from pytest_nm_eval.agents.events import Events, Json
from pytest_nm_eval.agents.failures import OWN_RETRIES, classify
from pytest_nm_eval.agents.headless import CliOutput, HeadlessAgent, Invocation
from pytest_nm_eval.agents.shield import set_aside
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.replay.process import Finished
from pytest_nm_eval.replay.reviewer import Request

_HEADLESS = ("-o", "stream-json", "--approval-mode", "default")
_SHIELD = ("--extensions", "none", "--allowed-mcp-server-names", "none")
_REPOSITORY_SETTINGS = (".gemini", ".agents", ".env", ".geminiignore", "GEMINI.md", "AGENTS.md")
_SETTINGS = {
    "tools": {"core": ["read_file", "list_directory", "glob", "grep_search"]},
    "hooksConfig": {"enabled": False},
    "skills": {"enabled": False},
    "experimental": {"enableAgents": False},
    # The user's own names for context files would be looked for in the repository too, and its
    # ignore rules could hide the diff.
    "context": {"fileName": "GEMINI.md", "fileFiltering": {"respectGitIgnore": False}},
    "general": {"maxAttempts": 1 + OWN_RETRIES},
}
_NO_LOGIN_EXIT = 41
_STATUS_OF_EXIT = {status % 256: status for status in (401, 402, 403, 404, 429, 500, 502, 503, 504)}


class Gemini(HeadlessAgent):
    name = "gemini"
    package = "@google/gemini-cli"
    tested_version = "0.72.0"
    efforts = ()
    reports_cost = False

    def prepare(self, request: Request) -> Invocation:
        note = set_aside(request, (*_REPOSITORY_SETTINGS, briefing.DIFF_FILE))
        write_json(request.worktree / ".gemini" / "settings.json", _SETTINGS)
        # gemini rewrites whatever follows an `@`, so the diff must be attached to arrive whole.
        prompt = (request.prompt + note + briefing.answer_form(request)).replace("@", "\\@")
        return Invocation(
            [*_HEADLESS, *_SHIELD, "-m", request.candidate.model],
            prompt + briefing.change(request, attach=True),
            # The only project settings left to trust are ours.
            {"GEMINI_CLI_TRUST_WORKSPACE": "true"},
        )

    def read(self, events: Events, done: Finished, request: Request) -> CliOutput:
        answer: list[str] = []
        for event in events.of("message", "tool_use"):
            if event["role"].text == "assistant":
                answer.append(event["content"].text)
            else:
                answer.clear()
        result = events.last("result")
        error = None
        if result and result["status"].text != "success":
            error = result["error"]["message"].text or "the run failed"
        kind = classify(error, _STATUS_OF_EXIT.get(done.returncode)) if error else None
        models = result["stats"]["models"].members
        tokens = {name: n for name, model in models.items() if (n := model["total_tokens"].count)}
        return CliOutput(
            complete=bool(result),
            answer="".join(answer),
            usage=_usage(result["stats"]),
            # Small models also route and summarise.
            model=max(tokens, key=tokens.__getitem__, default=None),
            error=error,
            kind="fatal" if done.returncode == _NO_LOGIN_EXIT else kind,
        )


def _usage(stats: Json) -> Usage:
    read, written = stats["input_tokens"].count, stats["output_tokens"].count
    if read is not None and written is not None:
        # Thinking shows only in the total.
        written = max(written, (stats["total_tokens"].count or 0) - read)
    return Usage(input_tokens=read, output_tokens=written, cache_read_tokens=stats["cached"].count)
