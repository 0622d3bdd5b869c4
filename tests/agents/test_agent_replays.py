"""The real claude and codex, from `pytest --nm-eval-candidate=...` to the scores."""

import json

import pytest
from agent_rig import ANSWER, MODELS, answering, replay, running
from install import CLIS
from model_server import SERVED_MODEL, Refuse, Say
from support import nm_eval, write_case

pytestmark = pytest.mark.agents


@pytest.fixture(params=["claude", "codex"])
def name(request, pytester, rig):
    rig.log_in(request.param)
    write_case(pytester.path / "corpus_fixtures", "split")
    return request.param


def test_it_reads_the_change_and_is_scored_with_its_tokens(name, pytester, server):
    server.script = [running(name, "git diff HEAD~1 HEAD"), answering(name)]

    run = replay(pytester, f"{name}+{MODELS[name]}")

    assert (run.status, run.outcomes) == (0, ["passed"]), run.output
    assert "total // people" not in server.requests[0].text
    assert "+    return total // people" in server.requests[1].text
    written = 30 if name == "claude" else 0
    expected = {
        "true_positive": 1,
        "input_tokens": 3300 + written,
        "cache_read_tokens": 3000,
        "fresh_input_tokens": 300 + written,
        "output_tokens": 60,
    }
    assert {key: run.properties[0][key] for key in expected} == expected
    assert run.figures["average_tokens"] == 360 + written
    assert run.reviews[0].agent_version == CLIS[name].tested_version
    assert run.reviews[0].model == (SERVED_MODEL if name == "claude" else MODELS[name])


def test_prose_fails_and_its_tokens_count(name, pytester, server):
    server.script = [Say("Looks fine to me.")]

    run = replay(pytester, f"{name}+{MODELS[name]}")

    assert (run.status, run.outcomes) == (1, ["failed"])
    assert "no JSON findings" in run.output
    assert run.properties[0]["false_negative"] == 1
    assert run.properties[0]["output_tokens"] == 20 * sum(range(len(server.requests) + 1))


def test_an_api_error_fails(name, pytester, server):
    server.script = [Refuse(500)]

    run = replay(pytester, f"{name}+{MODELS[name]}", "--nm-eval-retries=0")

    assert (run.status, run.outcomes) == (1, ["failed"])
    assert run.reviews[0].error_kind == "transient"
    assert run.properties[0]["false_negative"] == 1


def test_a_miss_has_the_reason_that_the_steps_support_and_no_token_is_kept(name, pytester, server):
    corpus, token = pytester.path / "corpus_fixtures", "ghp_" + "x7Q" * 12
    write_case(corpus, "unread")
    # Only the command's output holds the token whole.
    printing = f"printf 'a\\n%s%s\\n' {token[:2]} {token[2:]}"
    nothing = answering(name, {**ANSWER, "findings": []})
    server.script = [
        *(running(name, f"sed -n 1,20p calc.py; {printing}"), nothing),
        *(running(name, "git diff --stat HEAD~1; wc -l calc.py"), nothing),
    ]

    run = replay(pytester, f"{name}+{MODELS[name]}", "--nm-eval-ledger=ledger.jsonl")

    shown = [nm_eval("show", case, "--json").stdout for case in ("split", "unread")]
    reviews = [json.loads(text)["reviews"][0] for text in shown]
    assert [review["missed"][0]["reason"] for review in reviews] == ["silent", "unseen"], run.output
    assert token in server.heard
    assert "[redacted]" in shown[0]
    kept = b"".join(path.read_bytes() for path in pytester.path.rglob("*") if path.is_file())
    assert token not in shown[0] + run.output + kept.decode(errors="replace")
