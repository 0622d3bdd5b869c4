import gzip
import itertools
import json
import socket
import time
from email.utils import formatdate

import pytest
from agent_rig import AGENTS, ANSWER, answering, replay, write
from model_server import Raw, Refuse, Say, completion
from support import write_case
from wallet import Wallet

from pytest_nm_eval import limits
from pytest_nm_eval.agents.post import post
from pytest_nm_eval.execution.agent import Request
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.execution.process import Finished
from pytest_nm_eval.execution.prompt import ANSWER_SCHEMA
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.call import ModelQuestion
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.usage import Usage

OK = b"HTTP/1.0 200 OK\r\n"


@pytest.fixture(autouse=True)
def _endpoint(rig, server):
    rig.log_in("openai")
    server.script = [answering("openai")]


@pytest.fixture(autouse=True)
def _post_in_this_process(request, monkeypatch):
    """This spares each request the start of Python, unless the test is about its `process`."""

    def run(_request, _argv, stdin, env):
        return Finished(0, json.dumps(post(**json.loads(stdin))), "")

    if "process" not in request.fixturenames:
        monkeypatch.setattr(Request, "run", run)


@pytest.fixture
def process():
    pass


def responding(body):
    return Raw([OK, b"\r\n", body if isinstance(body, bytes) else json.dumps(body).encode()])


def prompt(server):
    return server.requests[-1].body["messages"][0]["content"]


def test_a_review_is_scored_under_pytest(pytester, process):
    write_case(pytester.path / "corpus_fixtures", "split")

    run = replay(pytester, "openai+qwen3:8b")

    assert (run.status, run.outcomes) == (0, ["passed"]), run.output
    assert run.figures["average_tokens"] == 120


def test_the_request_holds_the_diff_and_the_changed_text_files(rig, server):
    rig.change(
        {"gone.py": None, "logo.bin": "\0pixels", "café.py": "a\nb\n"},
        before={"gone.py": "old\n", "same.py": "untouched\n"},
    )
    rig.link("link.py", write(rig.folder / "outside.txt", "private"))

    rig.ask("openai")

    assert "2\t    return total // people" in prompt(server)
    assert '<file path="café.py">\n1\ta\n2\tb\n</file>' in prompt(server)
    assert not any(word in prompt(server) for word in ("untouched", "pixels", "private"))


def test_a_file_that_does_not_fit_is_named_and_left_out(rig, server):
    long = "line\n" * (limits.PROMPT_CODE_CHARACTERS // 6)
    rig.change({"big.txt": long + "new\n"}, before={"big.txt": long})

    assert rig.ask("openai").error is None
    assert '<file path="big.txt">\n(left out' in prompt(server)
    assert '<file path="calc.py">\n1\t' in prompt(server)


def test_a_diff_past_the_limit_is_refused_unsent(rig, server):
    rig.change({"big.txt": "x" * limits.PROMPT_CODE_CHARACTERS})

    assert "one request holds 400,000" in rig.ask("openai").error
    assert not server.requests


@pytest.mark.parametrize("start", [OK + b"x-slow: ", OK + b"\r\n"], ids=["headers", "body"])
def test_a_trickling_server_is_held_to_the_time_limit(rig, server, process, start):
    server.script = [Raw(itertools.chain([start], itertools.repeat(b" ")), pause=0.05)]

    assert rig.ask("openai", timeout=0.8).error_kind == "timeout"


def test_an_endless_response_is_cut_off(rig, server):
    server.script = [Raw(itertools.chain([OK, b"\r\n"], itertools.repeat(b" " * 65536)))]

    assert "larger than the limit of 8 MiB" in rig.ask("openai").error


def test_the_cap_holds_for_a_compressed_response(rig, server):
    packed = gzip.compress(b" " * (limits.RESPONSE_BYTES + 1))
    server.script = [Raw([OK, b"content-encoding: gzip\r\n\r\n", packed])]

    assert "larger than the limit" in rig.ask("openai").error


def test_an_endpoint_without_structured_output_is_asked_without_it(rig, server):
    server.script = [Refuse(400, "response_format is not supported"), answering("openai")]

    assert json.loads(rig.ask("openai").answer) == ANSWER
    assert ["response_format" in request.body for request in server.requests] == [True, False]


def test_an_answer_that_was_cut_off_fails_with_its_usage(rig, server):
    server.script = [responding(completion('{"findings": []}', finish_reason="length"))]

    reply = rig.ask("openai")

    assert (reply.error, reply.usage.tokens) == ("openai: the model was stopped (length)", 120)


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (Refuse(404, "no such model"), "fatal"),
        (Refuse(429, "insufficient_quota"), "fatal"),
        (Refuse(503), "transient"),
        (Refuse(400, "the context is too long"), "error"),
        (responding({"error": {"code": 502, "message": "upstream"}}), "transient"),
        (responding(b"<html>a portal</html>"), "error"),
        (Raw([OK, b"content-length: 99\r\n\r\n{"]), "transient"),
        (Raw([b"HTTP/1.0 307 Moved\r\nlocation: /v2/chat/completions\r\n\r\n"]), "fatal"),
    ],
)
def test_a_failure_has_its_kind_after_one_request(rig, server, step, kind):
    server.script = [step]

    reply = rig.ask("openai")

    assert (bool(reply.error), reply.error_kind, len(server.requests)) == (True, kind, 1)


def test_a_server_that_is_down_is_transient(rig):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        rig.setenv(OPENAI_BASE_URL=f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1")

        reply = rig.ask("openai")

    assert reply.error.endswith("Connection refused")
    assert reply.error_kind == "transient"


def test_each_reported_reply_has_its_right_value(rig, server, shared):
    replies = {}
    for line in (shared / "faults/openai-replies.jsonl").read_text().splitlines():
        fault = json.loads(line)
        headers = "".join(f"{name}: {value}\r\n" for name, value in fault["headers"].items())
        response = f"HTTP/1.0 {fault['status']} \r\n{headers}\r\n{json.dumps(fault['body'])}"
        server.script = [Raw([response.encode()])]
        replies[fault["name"]] = rig.ask("openai")

    assert {name: reply.error_kind for name, reply in replies.items() if reply.error} == {
        "azure-429": "transient",
        "effort-unsupported": "fatal",
        "groq-json-validate": "error",
        "openrouter-choice-error": "transient",
        "openrouter-moderation": "error",
        "refusal": "error",
    }
    assert replies["azure-429"].retry_after == 60
    assert replies["byok-cost"].usage.cost_usd == 0.05
    assert replies["deepseek-cache"].usage.cache_read_tokens == 900
    assert replies["thinking-only-in-total"].usage.output_tokens == 3100
    assert replies["openrouter-choice-error"].error.endswith("Provider returned error")
    assert replies["refusal"].error.endswith("I cannot help with that.")


def test_the_wait_that_the_endpoint_asks_for_is_handed_on(rig, server):
    server.script = [Refuse(503, "busy", {"Retry-After": formatdate(time.time() + 200)})]

    assert 100 < rig.ask("openai").retry_after <= 200


def test_reasoning_is_counted_and_is_never_the_answer(rig, server):
    body = completion([{"type": "reasoning", "text": "[]"}, {"type": "text", "text": "No idea."}])
    body["usage"] |= {"total_tokens": 1500, "cost": 1, "is_byok": True}
    body["usage"]["cost_details"] = {"upstream_inference_cost": 20}
    server.script = [responding(body)]

    reply = rig.ask("openai")

    assert (reply.answer, reply.usage.output_tokens, reply.usage.cost_usd) == ("No idea.", 400, 21)


@pytest.mark.parametrize(
    ("choice", "said", "kind"),
    [
        ({"message": {"content": "[]", "refusal": "Not this."}}, "refused: Not this.", "error"),
        ({"error": {"code": "503", "message": "Gone."}}, "HTTP 503: Gone.", "transient"),
    ],
)
def test_a_failure_inside_a_choice_is_quoted(rig, server, choice, said, kind):
    server.script = [responding({"choices": [choice]})]

    reply = rig.ask("openai")

    assert (reply.error.endswith(said), reply.error_kind) == (True, kind)


def test_a_prompt_that_the_server_has_cut_fails_the_review(rig, server):
    server.script = [Say("[]")]
    rig.ask("openai")

    # The scripted server reports 2,200 tokens for its second request, and 3,300 for its third.
    assert "read only 2,200 tokens" in rig.ask("openai", prompt="word " * 3000).error
    assert rig.ask("openai", prompt="word " * 3000).error is None


def test_a_judges_drafts_in_its_thinking_are_dropped(server):
    server.script = [Say('<think>maybe {"same_defect": true}</think>No idea.')]
    judge = Asker(AGENTS["openai"], Candidate.parse("openai+m"), 60, meter=Wallet())

    with pytest.raises(NmEvalError, match="asked for: 'No idea"):
        judge.ask(ModelQuestion("Are these the same?", ANSWER_SCHEMA, dict))


def test_usage_that_is_not_reported_is_unknown(rig, server):
    server.script = [responding({**completion("[]"), "usage": None})]

    reply = rig.ask("openai")

    assert (reply.answer, reply.usage) == ("[]", Usage())


def test_a_response_of_llama_server_is_read(rig, server, shared):
    recorded = shared / "agents/transcripts/llama-server-success.txt"
    server.script = [responding(recorded.read_bytes())]

    reply = rig.ask("openai")

    assert len(json.loads(reply.answer)["findings"]) == 2
    assert (reply.model, reply.usage.tokens) == ("smol.gguf", 97)


@pytest.mark.parametrize("ending", ["/v1/", "/v1/chat/completions", "/v1?api-version=1"])
def test_a_local_server_needs_no_key(rig, server, ending):
    rig.setenv(OPENAI_BASE_URL=server.url + ending, OPENAI_API_KEY="")

    assert rig.ask("openai").error is None
    assert server.requests[0].path == "/v1/chat/completions"
    assert "authorization" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("url", "key", "said"),
    [
        ("", "", "needs OPENAI_BASE_URL"),
        ("localhost/v1", "", "should start with http"),
        ("", "dummy\nkey", "OPENAI_API_KEY holds"),
    ],
)
def test_bad_settings_are_refused_before_any_review(rig, url, key, said):
    rig.setenv(OPENAI_BASE_URL=url, OPENAI_API_KEY=key)

    with pytest.raises(NmEvalError, match=said):
        AGENTS["openai"].check(Candidate.parse("openai+m"))
