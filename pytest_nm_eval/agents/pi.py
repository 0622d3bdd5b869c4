"""The pi coding agent."""

import os
from collections.abc import Iterator
from pathlib import Path

from pytest_nm_eval.agents import headless
from pytest_nm_eval.agents.events import Events, Json, last, text_of, total, unpriced_as_unknown
from pytest_nm_eval.agents.failures import BROKEN_OFF, OWN_RETRIES, AgentFailure
from pytest_nm_eval.agents.headless import CliCall, HeadlessAgent, home, option, shield
from pytest_nm_eval.agents.transcript import Action, ToolCall
from pytest_nm_eval.execution.agent import Reply, Request
from pytest_nm_eval.execution.sandbox import SandboxNeeds
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.usage import Usage

_HEADLESS = ("-p", "--mode", "json", "--no-session")
# Its shell cannot be limited, so it gets none.
_READ_ONLY = ("--tools", "read,grep,find,ls")
# The user's extensions stay on, since they can be providers. The repository's are in `.pi`.
_SHIELD = ("--no-skills", "--no-prompt-templates")
_INSTRUCTIONS = ("AGENTS.md", "AGENTS.override.md", "CLAUDE.md")
_SKILLS = (".pi/skills", ".agents/skills")
_SETTINGS = {"retry": {"enabled": False, "provider": {"maxRetries": OWN_RETRIES}}}


class Pi(HeadlessAgent):
    name = "pi"
    package = "@earendil-works/pi-coding-agent"
    tested_version = "1.10.0"
    sandbox_needs = SandboxNeeds(state=("$HOME/.pi",))
    efforts = ("minimal", "low", "medium", "high", "xhigh")
    setup_files = (*_INSTRUCTIONS, ".pi/*SYSTEM.md", *(f"{folder}/*.md" for folder in _SKILLS))
    ignored_lines = ('{"type":"message_update"',)

    def check(self, candidate: Candidate) -> str | None:
        version = super().check(candidate)
        # pi silently ignores the effort for a model that cannot think.
        if candidate.effort and not self._thinks(candidate.model):
            headless.check_effort(candidate)
        return version

    def personal_files(self) -> list[Path]:
        folder = home(os.environ, "PI_CODING_AGENT_DIR", ".pi/agent")
        return [folder / "SYSTEM.md", folder / "APPEND_SYSTEM.md"]

    def prepare(self, request: Request) -> CliCall:
        note = shield(request, (".pi", headless.DIFF_FILE), (*_INSTRUCTIONS, ".agents"))
        write_json(request.worktree / ".pi" / "settings.json", _SETTINGS)
        arguments = [
            *_HEADLESS,
            *_READ_ONLY,
            *_SHIELD,
            *(_skills(request) if request.setup else ["--no-context-files"]),
            *self._trust(),
            *("--model", request.candidate.model),
            *option("--thinking", request.candidate.effort),
        ]
        prompt = request.prompt + note + headless.change(request) + headless.answer_form(request)
        return CliCall(arguments, prompt, {"PI_SKIP_VERSION_CHECK": "1"})

    def read(self, events: Events, request: Request) -> Reply:
        replies = _replies(events)
        served = last([reply for reply in replies if reply["stopReason"].text != "error"])
        blocks = last(replies)["content"]
        return Reply(
            answer="\n".join(b["text"].text for b in blocks if b["type"].text == "text"),
            usage=unpriced_as_unknown(sum((_usage(reply["usage"]) for reply in replies), Usage())),
            model=served["responseModel"].text or served["model"].text or None,
        )

    def failure(self, events: Events, exit_status: int) -> AgentFailure | None:
        # pi exits with 0 after an error of the API.
        final = last(_replies(events))
        if (stop := final["stopReason"].text) not in ("error", "aborted", "length"):
            return None if stop == "stop" else BROKEN_OFF
        message = final["errorMessage"].text or f"the model was stopped ({stop})"
        return AgentFailure.classify(message)

    def actions(self, events: Events) -> Iterator[Action]:
        messages = [event["message"] for event in events.of("message_end")]
        results = {message["toolCallId"].text: message for message in messages}
        for block in (block for reply in _replies(events) for block in reply["content"]):
            if block["type"].text == "text":
                yield block["text"].text
            elif block["type"].text == "toolCall":
                result = results.get(block["id"].text, Json())
                output, refused = text_of(result["content"]), not result or bool(result["isError"])
                yield ToolCall(block["name"].text, block["arguments"], output, refused)

    def _trust(self) -> list[str]:
        """The flag without which our `.pi` is ignored. Older releases neither need nor know it."""
        release = tuple(map(int, (self.version() or self.tested_version).split(".")[:2]))
        return ["--approve"] if release >= (0, 79) else []

    def _thinks(self, model: str) -> bool:
        """False only for a model that pi lists as unable to."""
        # The columns are provider, model, context, max-out, thinking and images.
        rows = [line.split() for line in self.query("--list-models").split("\n")]
        listed = [row[4] for row in rows if len(row) > 4 and model in (row[1], "/".join(row[:2]))]
        return set(listed) != {"no"}


def _replies(events: Events) -> list[Json]:
    messages = (event["message"] for event in events.of("message_end"))
    return [message for message in messages if message["role"].text == "assistant"]


def _skills(request: Request) -> list[str]:
    """The flags that name the set-up's skills, so that the user's own stay out."""
    folders = (folder for folder in _SKILLS if (request.worktree / folder).is_dir())
    return [word for folder in folders for word in ("--skill", folder)]


def _usage(counts: Json) -> Usage:
    return Usage(
        input_tokens=total(counts["input"], counts["cacheRead"], counts["cacheWrite"]),
        output_tokens=counts["output"].count,
        cache_read_tokens=counts["cacheRead"].count,
        cache_write_tokens=counts["cacheWrite"].count,
        cost_usd=counts["cost"]["total"].amount,
    )
