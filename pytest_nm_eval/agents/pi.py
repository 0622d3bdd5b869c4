"""The pi coding agent."""

from collections.abc import Iterator

from pytest_nm_eval.agents import headless
from pytest_nm_eval.agents.events import Events, Json, last, text_of, unpriced_as_unknown, usage_in
from pytest_nm_eval.agents.failures import BROKEN_OFF, OWN_RETRIES, AgentFailure
from pytest_nm_eval.agents.headless import CliCall, HeadlessAgent, option, shield
from pytest_nm_eval.agents.transcript import Action, ToolCall
from pytest_nm_eval.execution.agent import Reply, Request
from pytest_nm_eval.execution.sandbox import SandboxNeeds
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.usage import Usage

_INSTRUCTIONS = ("AGENTS.md", "AGENTS.override.md", "CLAUDE.md")
_SKILLS = (".pi/skills", ".agents/skills")
_USAGE_KEYS = ("input", "output", "cacheRead", "cacheWrite")
_SETTINGS = {"retry": {"enabled": False, "provider": {"maxRetries": OWN_RETRIES}}}


class Pi(HeadlessAgent):
    name = "pi"
    package = "@earendil-works/pi-coding-agent"
    tested_version = "1.10.0"
    sandbox_needs = SandboxNeeds(state=("$HOME/.pi",))
    efforts = ("minimal", "low", "medium", "high", "xhigh")
    setup_files = (*_INSTRUCTIONS, ".pi/*SYSTEM.md", *(f"{folder}/*.md" for folder in _SKILLS))
    ignored_lines = ('{"type":"message_update"',)
    user_folder = ("PI_CODING_AGENT_DIR", ".pi/agent")
    user_instructions = ("SYSTEM.md", "APPEND_SYSTEM.md")

    def check(self, candidate: Candidate) -> str | None:
        version = super().check(candidate)
        if candidate.effort:
            # pi silently ignores the effort for a model that cannot think. The columns of its list
            # are provider, model, context, max-out, thinking and images.
            rows = [line.split() for line in self.query("--list-models").split("\n")]
            own = [r for r in rows if len(r) > 4 and candidate.model in (r[1], f"{r[0]}/{r[1]}")]
            if {row[4] for row in own} == {"no"}:
                headless.check_effort(candidate)
        return version

    def prepare(self, request: Request) -> CliCall:
        note = shield(request, (".pi", headless.DIFF_FILE), (*_INSTRUCTIONS, ".agents"))
        write_json(request.worktree / ".pi" / "settings.json", _SETTINGS)
        release = tuple(map(int, (self.version() or self.tested_version).split(".")[:2]))
        # The set-up's skills are named one by one, so that the user's own stay out.
        skills = [folder for folder in _SKILLS if (request.worktree / folder).is_dir()]
        for_setup = [word for folder in skills for word in ("--skill", folder)]
        arguments = [
            *("-p", "--mode", "json", "--no-session"),
            # pi's shell tool cannot be made read-only, so it is left out.
            *("--tools", "read,grep,find,ls"),
            # The user's extensions stay on, since they may define the model's provider.
            *("--no-skills", "--no-prompt-templates"),
            *(for_setup if request.setup else ["--no-context-files"]),
            # --approve makes pi load .pi/settings.json. Releases before 0.79 lack the flag.
            *(["--approve"] if release >= (0, 79) else []),
            *("--model", request.candidate.model),
            *option("--thinking", request.candidate.effort),
        ]
        prompt = request.prompt + note + headless.change(request) + headless.answer_form(request)
        return CliCall(arguments, prompt, {"PI_SKIP_VERSION_CHECK": "1"})

    def read(self, events: Events, request: Request) -> Reply:
        replies = _replies(events)
        served = last([reply for reply in replies if reply["stopReason"].text != "error"])
        blocks, usage = last(replies)["content"], Usage()
        for counts in (reply["usage"] for reply in replies):
            cost = Usage(cost_usd=counts["cost"]["total"].amount)
            usage += usage_in(counts, _USAGE_KEYS, adds_cache=True) + cost
        return Reply(
            answer="\n".join(b["text"].text for b in blocks if b["type"].text == "text"),
            usage=unpriced_as_unknown(usage),
            model=served["responseModel"].text or served["model"].text or None,
        )

    def failure(self, events: Events, exit_status: int) -> AgentFailure | None:
        # pi exits with 0 even after an API error, so the last stop reason decides.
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


def _replies(events: Events) -> list[Json]:
    messages = (event["message"] for event in events.of("message_end"))
    return [message for message in messages if message["role"].text == "assistant"]
