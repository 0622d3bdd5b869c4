"""Any OpenAI-compatible endpoint, given the diff and the changed files in one request."""

import json
import os
import re
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_nm_eval import limits
from pytest_nm_eval.agents import headless
from pytest_nm_eval.agents.events import Json, text_of, with_thinking
from pytest_nm_eval.agents.failures import AgentFailure, retry_after
from pytest_nm_eval.agents.transcript import transcript_of
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.execution.agent import Agent, Reply, Request
from pytest_nm_eval.execution.process import Finished
from pytest_nm_eval.execution.sandbox import SandboxNeeds
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.usage import Usage

_OPENAI = "https://api.openai.com/v1"
# In tokens. No context window is smaller, so a lower input count is no sign of truncation.
_SMALLEST_CONTEXT = 2_000
_SCHEMA_REFUSED = re.compile(r"response_format|json_schema|structured.output", re.IGNORECASE)


class OpenAI(Agent):
    """Asks `OPENAI_BASE_URL`, with `OPENAI_API_KEY` if there is one. The model gets no tools."""

    name = "openai"
    sandbox_needs = SandboxNeeds(only_if_required=True)
    reports_cost = False

    def check(self, candidate: Candidate) -> None:
        endpoint(os.environ)

    def ask(self, request: Request) -> Reply:
        deadline = time.monotonic() + request.timeout
        diff = headless.diff_of(request)
        if len(diff) > limits.PROMPT_CODE_CHARACTERS:
            return Reply(
                error=f"openai: the diff has {len(diff):,} characters, and one request holds "
                f"{limits.PROMPT_CODE_CHARACTERS:,}; review this case with an agent that has tools"
            )
        prompt = request.prompt + _code(request, diff) + headless.answer_form(request)
        body = {"model": request.candidate.model, "messages": [{"role": "user", "content": prompt}]}
        if request.candidate.effort:
            body["reasoning_effort"] = request.candidate.effort
        schema = {"name": "answer", "strict": True, "schema": request.schema}
        form = {"response_format": {"type": "json_schema", "json_schema": schema}}
        done, response = _post(request, {**body, **form}, deadline)
        refusal = response["text"].text if response["status"].count in (400, 422) else ""
        if _SCHEMA_REFUSED.search(refusal.partition("failed_generation")[0]):
            done, response = _post(request, body, deadline)
        if done.returncode or done.stopped:
            return AgentFailure.of_exit(done).applied_to(Reply(output=done.output), self.name)
        text = response["text"].text
        completion = Json.parse(text)
        choice = next(iter(completion["choices"]), Json())
        reply = Reply(
            answer=text_of(choice["message"]["content"]),
            output=text,
            usage=_usage(completion["usage"]),
            model=completion["model"].text or None,
            transcript=transcript_of([], diff, request.worktree),
        )
        failure = _failed_request(response, completion, choice) or _failed_choice(choice)
        # Each word is at least one token, so a lower count shows that the server cut the prompt.
        read, words = reply.usage.input_tokens or 0, len(re.findall(r"[^\W_]+", prompt))
        if not failure and _SMALLEST_CONTEXT <= read < words:
            problem = f"the server read only {read:,} tokens of a prompt of {words:,} words"
            failure = AgentFailure(f"{problem}; give the model a larger context")
        return failure.applied_to(reply, "openai:") if failure else reply


def endpoint(environment: Mapping[str, str]) -> tuple[str, str | None]:
    """The URL to ask, and the key for it."""
    base = environment.get("OPENAI_BASE_URL", "").strip()
    key = environment.get("OPENAI_API_KEY", "").strip() or None
    if not base and not key:
        raise NmEvalError(
            "openai needs OPENAI_BASE_URL, such as http://localhost:11434/v1, or OPENAI_API_KEY"
        )
    if base and not re.match(r"https?://[^/\s]", base, re.IGNORECASE):
        raise NmEvalError("OPENAI_BASE_URL should start with http:// or https:// and a host")
    if key and not (key.isascii() and key.isprintable()):
        raise NmEvalError("OPENAI_API_KEY holds a character that no key has; copy it again")
    path, mark, query = (base or _OPENAI).partition("?")
    path = path.rstrip("/").removesuffix("/chat/completions")
    return f"{path}/chat/completions{mark}{query}", key


def _code(request: Request, diff: str) -> str:
    """The diff, and as many of the changed files as fit beside it."""
    if not diff:
        return ""
    parts = [
        "\n\nYou have no tools. Here is the diff to review, and then each changed file as it is "
        f"after the change, with line numbers.\n\n<diff>\n{diff}\n</diff>"
    ]
    room = limits.PROMPT_CODE_CHARACTERS - len(diff)
    for name in Git(request.worktree / ".git").changes(request.base, request.head):
        path = request.worktree.resolve() / name
        # A link, or a deleted file behind one, may lead out of the worktree.
        if os.path.realpath(path) != str(path) or not path.is_file():
            continue
        text = _numbered(path) if path.stat().st_size <= room else None
        if text is None or len(text) > room or "\0" in text:
            text = "(left out: too large, or binary)"
        room -= len(text)
        parts.append(f"<file path={json.dumps(name, ensure_ascii=False)}>\n{text}\n</file>")
    return "\n\n".join(parts)


def _numbered(path: Path) -> str:
    lines = path.read_bytes().decode(errors="replace").removesuffix("\n").split("\n")
    return "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, 1))


def _post(request: Request, body: Mapping[str, Any], deadline: float) -> tuple[Finished, Json]:
    url, key = endpoint(request.environment)
    job = {"url": url, "key": key, "body": body, "limit": limits.RESPONSE_BYTES}
    # Only absolute folders: a relative one would import from the worktree under review.
    libraries = os.pathsep.join(folder for folder in sys.path if Path(folder).is_absolute())
    done = replace(request, timeout=deadline - time.monotonic()).run(
        [sys.executable, "-P", str(Path(__file__).with_name("post.py"))],
        stdin=json.dumps(job),
        env={"PYTHONPATH": libraries},
    )
    return done, Json.parse(done.stdout)


def _failed_request(response: Json, body: Json, choice: Json) -> AgentFailure | None:
    if response["too_large"]:
        limit = limits.RESPONSE_BYTES // limits.MIB
        return AgentFailure(f"the response is larger than the limit of {limit} MiB")
    if (status := response["status"].count) is None:
        reason = f"no response from the endpoint: {response['error'].text}"
        return AgentFailure(reason, "fatal" if response["tls"] else "transient")
    # A gateway may send 200 and put the failure in the body, or in the choice. Google sends a list.
    error = next(iter(body), body)["error"] or choice["error"]
    if status == 200 and not error:
        return None
    if status == 200 and re.fullmatch(r"[45]\d\d", code := str(error["code"].value)):
        status = int(code)
    message = error["message"].text or error.text or body["message"].text or response["text"].text
    details = json.dumps(error.value) if error.members else ""
    telling_status, wait = None if status == 200 else status, retry_after(response["headers"])
    failure = AgentFailure.classify(message, telling_status, body=details, wait=wait)
    kind = "fatal" if 300 <= status < 400 else failure.kind
    return replace(failure, reason=f"HTTP {status}: {message}", kind=kind)


def _failed_choice(choice: Json) -> AgentFailure | None:
    message, stop = choice["message"], choice["finish_reason"].text
    if not choice:
        return AgentFailure("the response is no chat completion")
    refusals = [part["refusal"].text for part in (message, *message["content"])]
    if any(refusals):
        return AgentFailure(f"the model refused: {''.join(refusals)}")
    if stop == "insufficient_system_resource":
        return AgentFailure(f"the model was stopped ({stop})", "transient")
    is_cut = stop in ("length", "content_filter", "error")
    return AgentFailure(f"the model was stopped ({stop})") if is_cut else None


def _usage(counts: Json) -> Usage:
    cache, read = counts["prompt_tokens_details"], counts["prompt_tokens"]
    # DeepSeek has its own name for cache reads.
    cached = cache["cached_tokens"].count
    usage = Usage(
        input_tokens=read.count,
        output_tokens=with_thinking(counts["completion_tokens"], read, counts["total_tokens"]),
        cache_read_tokens=counts["prompt_cache_hit_tokens"].count if cached is None else cached,
        cache_write_tokens=cache["cache_write_tokens"].count,
        cost_usd=counts["cost"].amount,
    )
    # With a user's own provider key, OpenRouter's `cost` is only its fee, so add the provider's.
    upstream = counts["cost_details"]["upstream_inference_cost"].amount
    return usage + Usage(cost_usd=upstream) if counts["is_byok"] else usage
