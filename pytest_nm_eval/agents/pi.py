"""The pi coding agent."""

from collections.abc import Iterator, Sequence

from pytest_nm_eval.agents.events import Action, Json, ToolCall, text_of, usage_in, with_cost
from pytest_nm_eval.agents.failures import BROKEN_OFF, OWN_RETRIES, AgentFailure
from pytest_nm_eval.agents.headless import CliCall, HeadlessAgent, option, prompt_with_diff
from pytest_nm_eval.execution.agent import Reply, Request
from pytest_nm_eval.execution.sandbox import SandboxNeeds
from pytest_nm_eval.files import write_json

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

    def efforts_of(self, model: str) -> Sequence[str]:
        # The columns of pi's list are provider, model, context, max-out, thinking and images.
        rows = [line.split() for line in self.query("--list-models").split("\n")]
        thinks = {r[4] for r in rows if len(r) > 4 and model in (r[1], f"{r[0]}/{r[1]}")}
        return () if thinks == {"no"} else self.efforts

    def prepare(self, request: Request) -> CliCall:
        prompt = prompt_with_diff(request, [".pi"], (*_INSTRUCTIONS, ".agents"))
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
        return CliCall(arguments, prompt, {"PI_SKIP_VERSION_CHECK": "1"})

    def read(self, events: Json, request: Request) -> Reply:
        replies = _replies(events)
        served = Json([r.value for r in replies if r["stopReason"].text != "error"]).last()
        counts, blocks = replies.each("usage"), replies.last()["content"]
        usage = usage_in(counts, _USAGE_KEYS, adds_cache=True)
        return Reply(
            answer="\n".join(block["text"].text for block in blocks.of("text")),
            usage=with_cost(usage, counts.each("cost").each("total")),
            model=served["responseModel"].text or served["model"].text or None,
        )

    def failure(self, events: Json, exit_status: int) -> AgentFailure | None:
        # pi exits with 0 even after an API error, so the last stop reason decides.
        final = _replies(events).last()
        if (stop := final["stopReason"].text) not in ("error", "aborted", "length"):
            return None if stop == "stop" else BROKEN_OFF
        message = final["errorMessage"].text or f"the model was stopped ({stop})"
        return AgentFailure.classify(message)

    def actions(self, events: Json) -> Iterator[Action]:
        results = {m["toolCallId"].text: m for m in events.of("message_end").each("message")}
        for block in (block for reply in _replies(events) for block in reply["content"]):
            if block["type"].text == "text":
                yield block["text"].text
            elif block["type"].text == "toolCall":
                result = results.get(block["id"].text, Json())
                output, refused = text_of(result["content"]), not result or bool(result["isError"])
                yield ToolCall(block["name"].text, block["arguments"], output, refused)


def _replies(events: Json) -> Json:
    return events.of("message_end").each("message").of("assistant", key="role")
