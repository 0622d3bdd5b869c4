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
from pytest_nm_eval.agents import briefing
from pytest_nm_eval.agents.events import Json
from pytest_nm_eval.agents.failures import classify, failed
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.replay.process import Finished
from pytest_nm_eval.replay.reviewer import Agent, Reply, Request
from pytest_nm_eval.text import one_line

_OPENAI = "https://api.openai.com/v1"
_SCHEMA_REFUSED = re.compile(r"response_format|json_schema|structured.output", re.IGNORECASE)
# Some servers leave a model's reasoning, with its drafts of the answer, in front of the answer.
_THINKING = re.compile(r"\s*<think>.*?(</think>|\Z)", re.DOTALL)


class OpenAI(Agent):
    """Asks `OPENAI_BASE_URL`, with `OPENAI_API_KEY` if there is one. The model gets no tools."""

    name = "openai"
    reports_cost = False

    def check(self, candidate: Candidate) -> None:
        endpoint(os.environ)

    def ask(self, request: Request) -> Reply:
        deadline = time.monotonic() + request.timeout
        diff = briefing.diff_of(request)
        if len(diff) > limits.PROMPT_CODE_CHARACTERS:
            return Reply(
                error=f"openai: the diff has {len(diff):,} characters, and one request holds "
                f"{limits.PROMPT_CODE_CHARACTERS:,}; review this case with an agent that has tools"
            )
        prompt = request.prompt + _code(request, diff) + briefing.answer_form(request)
        body = {"model": request.candidate.model, "messages": [{"role": "user", "content": prompt}]}
        if request.candidate.effort:
            body["reasoning_effort"] = request.candidate.effort
        schema = {"name": "answer", "strict": True, "schema": request.schema}
        form = {"response_format": {"type": "json_schema", "json_schema": schema}}
        done, response = _post(request, {**body, **form}, deadline)
        if response["status"].count in (400, 422) and _SCHEMA_REFUSED.search(response["text"].text):
            done, response = _post(request, body, deadline)
        if done.returncode or done.stopped:
            return failed(self.name, done, usage=Usage(), kind="error")
        return _reply(response)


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
    # Only absolute folders: a relative one would lie in the reviewed code.
    libraries = os.pathsep.join(folder for folder in sys.path if Path(folder).is_absolute())
    done = replace(request, timeout=deadline - time.monotonic()).run(
        [sys.executable, "-P", str(Path(__file__).with_name("post.py"))],
        stdin=json.dumps(job),
        env={"PYTHONPATH": libraries},
    )
    return done, Json.parse(done.stdout)


def _reply(response: Json) -> Reply:
    if response["too_large"]:
        limit = limits.RESPONSE_BYTES // limits.MIB
        return Reply(error=f"openai: the response is larger than the limit of {limit} MiB")
    if (status := response["status"].count) is None:
        error = one_line(f"openai: no response from the endpoint: {response['error'].text}", 400)
        return Reply(error=error, error_kind="fatal" if response["tls"] else "transient")
    text = response["text"].text
    body = Json.parse(text)
    reply = Reply(output=text, usage=_usage(body["usage"]), model=body["model"].text or None)
    # A gateway may send 200 and put the failure in the body.
    if status != 200 or body["error"]:
        error = body["error"]["message"].text or body["error"].text or text
        kind = classify(text, body["error"]["code"].count if status == 200 else status)
        error = one_line(f"openai: HTTP {status}: {error}", 400)
        return replace(reply, error=error, error_kind="fatal" if 300 <= status < 400 else kind)
    choice = next(iter(body["choices"]), Json())
    if not choice:
        return replace(reply, error="openai: the response is no chat completion")
    if (stop := choice["finish_reason"].text) in ("length", "content_filter", "error"):
        return replace(reply, error=f"openai: the model was stopped ({stop})")
    content = choice["message"]["content"]
    answer = content.text or "".join(part["text"].text for part in content)
    thinking = _THINKING.match(answer)
    return replace(reply, answer=answer[thinking.end() :] if thinking else answer)


def _usage(counts: Json) -> Usage:
    cache = counts["prompt_tokens_details"]
    return Usage(
        input_tokens=counts["prompt_tokens"].count,
        output_tokens=counts["completion_tokens"].count,
        cache_read_tokens=cache["cached_tokens"].count,
        cache_write_tokens=cache["cache_write_tokens"].count,
        cost_usd=counts["cost"].amount,
    )
