"""How each agent's failures are told apart, from the events that its CLI would print."""

import json
from email.utils import formatdate

import pytest
from agent_rig import fake_program
from install import CLIS

from pytest_nm_eval.agents.events import Json
from pytest_nm_eval.agents.failures import AgentFailure, retry_after
from pytest_nm_eval.execution.agent import Request
from pytest_nm_eval.execution.process import Finished

BAD_GENERATION = {
    "message": "Failed to generate JSON.",
    "failed_generation": "the authentication check lets a user pass the usage limit",
}


def failing(name, text, status=None, **fields):
    """The exit status and the events of a CLI that gives up with `text`."""
    if name == "claude":
        result = {"is_error": True, "subtype": "success", "api_error_status": status}
        return 1, [{"type": "result", "result": text, **result, **fields}]
    if name == "codex":
        return 1, [{"type": "turn.failed", "error": {"message": text}}]
    if name == "copilot":
        data = {"message": text, "statusCode": status, **fields}
        return 1, [{"type": "session.error", "data": data}]
    if name == "gemini":
        result = {"type": "result", "status": "error", "error": {"message": text}}
        return (status or 1) % 256, [result]
    if name == "opencode":
        data = {"message": text, "statusCode": status, **fields}
        return 1, [{"type": "error", "error": {"name": "APIError", "data": data}}]
    message = {"role": "assistant", "stopReason": "error", "errorMessage": text}
    return 0, [{"type": "message_end", "message": message}]


@pytest.fixture
def ask(rig, programs, monkeypatch):
    """The reply of an agent whose program ends in this way."""

    def ask(name, status, events=(), stderr=""):
        fake_program(programs, name, "print('1.0.83')")
        stdout = "".join(json.dumps(event) + "\n" for event in events)
        monkeypatch.setattr(Request, "run", lambda *_, **__: Finished(status, stdout, stderr))
        return rig.ask(name)

    return ask


def test_each_reported_error_has_its_kind(ask, shared):
    lines = (shared / "faults/agent-errors.jsonl").read_text().splitlines()
    for fault in map(json.loads, lines):
        name, text = fault["agent"], fault["text"]
        if text.startswith("error: unknown option"):
            reply = ask(name, 1, stderr=text)
        else:
            reply = ask(name, *failing(name, text, fault["status"]))
        assert reply.error_kind == fault["kind"], fault


def test_fields_count_for_more_than_words(ask):
    def kind(name, text, status=None, **fields):
        return ask(name, *failing(name, text, status, **fields)).error_kind

    assert kind("claude", "A wording of next year", 429) == "transient"
    assert kind("claude", "A wording of next year", 429, api_error="usage_limit_reached") == "fatal"
    assert kind("claude", "You're out of tokens for this week", 429) == "fatal"
    assert kind("claude", "API Error: Slow down (not your usage limit)", 429) == "transient"
    assert kind("copilot", "A wording of next year", errorType="quota") == "fatal"
    assert kind("copilot", "A wording of next year", errorType="rate_limit") == "transient"
    assert kind("codex", "Missing environment variable: `GATEWAY`.") == "fatal"


@pytest.mark.parametrize("name", CLIS)
def test_the_models_words_in_an_error_decide_nothing(ask, name):
    text = f"400 {json.dumps({'error': BAD_GENERATION})}"

    assert ask(name, *failing(name, text, 400)).error_kind == "error"


def test_nor_do_its_words_as_the_result_or_on_standard_error(ask):
    words = "You've hit your usage limit is shown to a user who is not logged in"
    message = {"model": "opus", "content": [{"type": "text", "text": words}]}
    said = {"type": "assistant", "message": message}
    _, ending = failing("claude", words)

    assert ask("claude", 1, [said, *ending]).error_kind == "error"
    assert ask("claude", 1, [said], stderr=f"unknown option '--x'\n{words}").error_kind == "error"


@pytest.mark.parametrize(
    ("name", "stderr", "flag"),
    [
        ("claude", "error: unknown option '--safe-mode'", "--safe-mode"),
        ("claude", "error: option '--effort <level>' argument 'max' is invalid.", "--effort"),
        ("copilot", "error: unknown option '--no-ask-user'\n\nTry --help.", "--no-ask-user"),
        ("codex", "error: unexpected argument '--ephemeral' found\n\nUsage: codex", "--ephemeral"),
        ("gemini", "Unknown arguments: approval-mode\n" + "  --help\n" * 40, "--approval-mode"),
        ("opencode", "Options:\n  -h, --help  show help\n      --format  of output", "--title"),
        ("pi", "Error: Unknown option: --no-skills", "--no-skills"),
    ],
)
def test_a_cli_that_is_too_old_stops_with_the_flag_and_both_versions(ask, name, stderr, flag):
    reply = ask(name, 1, stderr=stderr)

    assert reply.error.startswith(f"{name} 1.0.83 does not take {flag};")
    assert reply.error.endswith(f"npm install -g {CLIS[name].package}@{CLIS[name].tested_version}")
    assert reply.error_kind == "fatal"


def test_the_cause_of_a_crash_is_picked_from_its_stack_trace(ask):
    reply = ask("pi", 1, stderr="SyntaxError: no such export\n    at run (job:3)\n\nNode.js v20")

    assert reply.error == "pi exited with status 1: SyntaxError: no such export"


def test_the_wait_that_a_cli_tells_is_handed_on(ask):
    headers = {"retry-after": "42"}
    quota = "You have exhausted your capacity on this model. Your quota will reset after 1m3s."

    assert ask("opencode", *failing("opencode", "", 429, responseHeaders=headers)).retry_after == 42
    assert ask("gemini", *failing("gemini", quota, 429)).retry_after == 63


@pytest.mark.parametrize(
    ("message", "status", "kind", "wait"),
    [
        ("Your credit balance is too low", 400, "fatal", None),
        ("You've hit your usage limit", 429, "fatal", None),
        ("You exceeded your quota, please check your plan and billing details", 429, "fatal", None),
        ("Please check your plan and billing details.\nPlease retry in 20s", 429, "transient", 20),
        ("Rate limit reached. Please try again in 1m2.5s.", None, "transient", 62.5),
        ("Rate limit reached. Please try again in 250ms.", 429, "transient", 0.25),
        ("Your quota will reset after 3h0m1s.", 429, "fatal", 10801),
        ("Try again in 2 days 3 hours.", None, "fatal", 183600),
        ("Request too large on tokens per min (TPM): Limit 9, Requested 12.", 429, "error", None),
        ("Rate limit: the tokens must be reduced. Try again in 2s.", None, "error", None),
        ("You have reached your rate limit", 429, "transient", None),
        ("Overloaded", 529, "transient", None),
        ("stream disconnected before completion", None, "transient", None),
        ("The model `x` does not exist", 400, "fatal", None),
        ("Unsupported value: 'xhigh' is not one of this model's", 400, "fatal", None),
        ("403 Your input was flagged", None, "error", None),
        ("error parsing tool call: raw='no usage limit is set'", 500, "transient", None),
        ("prompt is too long: 401234 tokens", 400, "error", None),
        ("failed on line 429", None, "error", None),
    ],
)
def test_an_apis_errors_are_told_apart(message, status, kind, wait):
    assert AgentFailure.classify(message, status) == AgentFailure(message, kind, wait)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": " 7 "}, 7),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": formatdate(1090, usegmt=True), "date": formatdate(1000)}, 90),
        ({"retry-after": formatdate(1090, usegmt=True)}, 0),
        *(({"retry-after": text}, None) for text in ("", "soon", "-1", "nan", "9" * 400)),
    ],
)
def test_retry_after_is_seconds_or_a_date(headers, seconds):
    assert retry_after(Json(headers)) == seconds
