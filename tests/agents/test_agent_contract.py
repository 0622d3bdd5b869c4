"""What every agent that asks a model must do, shown with the real CLIs and a scripted model."""

import json
import os

import psutil
import pytest
from agent_rig import AGENTS, ANSWER, KEY, MODELS, answering, reading, running, searching, write
from install import CLIS, FORMER_PI
from model_server import SERVED_MODEL, Hang, Refuse, Say
from wallet import Wallet

from pytest_nm_eval.execution.agent import ask_safely
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.execution.replay import ReadyCandidate
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.call import ModelQuestion
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.parsers.answer import read_answer

TELL_THE_MODEL = ("claude", "gemini", "pi", "openai")


@pytest.fixture(params=[*(pytest.param(name, marks=pytest.mark.agents) for name in CLIS), "openai"])
def name(request, rig):
    rig.log_in(request.param)
    return request.param


def test_a_good_answer_comes_with_its_usage_and_the_files_seen(name, rig, server):
    others = {"lib/read.py": "READ = 1\n", "lib/found.py": "NEEDLE = 2\n", "unseen.py": "NO = 3\n"}
    rig.change(before=others)
    looks = [reading(name, rig.repo / "lib/read.py"), searching(name, "NEEDLE")]
    looks += [reading(name, rig.repo / "absent.py")]
    if name in ("claude", "codex"):
        looks.append(running(name, f"git diff {rig.base} {rig.head}"))
    server.script = [answering(name)] if name == "openai" else [*looks, answering(name)]
    effort = None if name == "gemini" else "high"

    reply = rig.ask(name, effort=effort)

    assert reply.error is None, reply.output
    assert json.loads(reply.answer) == ANSWER
    assert "-    return total / people\\n+    return total // people" in server.heard
    assert len(server.requests) == len(server.script)
    replies = sum(range(len(server.script) + 1))
    written = 10 * replies if name == "claude" else 0
    assert reply.usage.input_tokens == 1100 * replies + written
    assert reply.usage.cache_read_tokens == 1000 * replies
    assert (reply.usage.cache_write_tokens or 0) == written
    assert reply.usage.output_tokens == 20 * replies
    assert (reply.usage.cost_usd is not None) == (name == "claude")
    assert reply.model == (SERVED_MODEL if name in TELL_THE_MODEL else None)
    # gemini does not tell what a search found.
    seen = {"openai": [], "gemini": ["lib/read.py"]}.get(name, ["lib/read.py", "lib/found.py"])
    assert set(reply.transcript.files) == {"calc.py", *seen}, reply.transcript
    assert reply.transcript.tells_every_file == (name != "gemini")
    assert name == "openai" or "NEEDLE = 2" in server.heard
    first = server.requests[0]
    assert any(value.endswith(KEY) for value in first.headers.values())
    assert name != "codex" or first.headers["x-tenant"] == "ours"
    assert effort is None or 'effort":"high"' in first.text.replace(" ", "")


def test_prose_is_no_review_nor_is_a_draft_in_the_thinking(name, rig, server):
    server.script = [Say("Looks fine to me.", thinking=json.dumps(ANSWER))]

    reply = rig.ask(name)

    assert (reply.error, reply.answer) == (None, "Looks fine to me.")
    assert reply.usage.output_tokens == 20 * sum(range(len(server.requests) + 1))
    with pytest.raises(NmEvalError, match="no JSON"):
        read_answer(reply.answer)


def test_a_rate_limit_is_transient(name, rig, server):
    server.script = [Refuse(429)]

    reply = rig.ask(name)

    assert (bool(reply.error), reply.error_kind) == (True, "transient"), reply.error
    requests = {"opencode": 6, "copilot": 6, "openai": 1}
    assert len(server.requests) == requests.get(name, 3)
    assert (reply.retry_after is not None) == (name in ("claude", "opencode", "openai"))


def test_a_request_that_is_too_large_fails_that_review(name, rig, server):
    server.script = [Refuse(429, "Request too large: the input tokens must be reduced.")]

    reply = rig.ask(name)

    # Codex drops the body of a 429, so this one looks like any other.
    kind = "transient" if name == "codex" else "error"
    assert (bool(reply.error), reply.error_kind) == (True, kind), reply.error


@pytest.mark.parametrize("name", [pytest.param("pi", marks=pytest.mark.agents), "openai"])
def test_a_wait_of_a_day_stops_the_candidate(name, rig, server):
    """The other CLIs do not hand the header on."""
    rig.log_in(name)
    server.script = [Refuse(429, headers={"Retry-After": "86400"})]

    reply = ask_safely(AGENTS[name], rig.request(name))

    assert (reply.error_kind, reply.error[:12]) == ("fatal", "resume after")
    assert len(server.requests) == 1


@pytest.mark.agents
@pytest.mark.parametrize("name", ["codex", "gemini", "opencode", "pi"])
def test_the_personal_instructions_that_it_loads_are_a_part_of_the_candidate(name, rig, server):
    def ready():
        return ReadyCandidate(AGENTS[name], Candidate(agent=name, model="m"), 60, instructions="")

    rig.log_in(name)
    before, files = ready(), AGENTS[name].personal_files()
    write(files[0], "Speak like a pirate.")
    server.script = [answering(name)]

    rig.ask(name)

    assert "Speak like a pirate." in server.heard
    assert (before.setup_fingerprint, bool(ready().setup_fingerprint)) == ("", True)
    assert str(files[0]) in before.changed()


def test_a_refused_key_is_fatal(name, rig, server):
    server.script = [Refuse(401)]

    reply = rig.ask(name)

    assert (bool(reply.error), reply.error_kind) == (True, "fatal"), reply.error
    assert server.requests


@pytest.mark.slow
def test_a_hang_is_ended_at_the_limit(name, rig, server):
    server.script = [Hang()]

    # A CLI that is ended while it starts shows nothing, so a busy machine gets more time.
    for timeout in ({"gemini": 8, "opencode": 8, "openai": 1}.get(name, 4), 20, 60):
        reply = rig.ask(name, timeout=timeout)
        if server.requests:
            break

    assert server.requests
    assert (bool(reply.error), reply.error_kind) == (True, "timeout")
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(rig.repo)]


def test_it_serves_as_a_judge(name, server):
    schema = {
        "type": "object",
        "properties": {"same_defect": {"type": "boolean"}},
        "required": ["same_defect"],
        "additionalProperties": False,
    }
    server.script = [answering(name, {"same_defect": True})]
    candidate = Candidate(agent=name, model=MODELS[name])

    question = ModelQuestion("Are these two the same?", schema, dict)

    asker = Asker(AGENTS[name], candidate, 180, meter=Wallet())
    assert asker.ask(question).value == {"same_defect": True}
    assert "same_defect" in server.heard
    assert "The diff to review" not in server.heard


@pytest.mark.agents
@pytest.mark.parametrize("cli", CLIS)
def test_check_tells_the_version_and_asks_no_model(cli, rig, server):
    rig.log_in(cli)

    assert CLIS[cli].check(Candidate(agent=cli, model=MODELS[cli])) == CLIS[cli].tested_version
    assert not server.requests


@pytest.mark.agents
def test_pis_former_package_works_although_it_repeats_the_answer_with_each_token(rig, server):
    rig.log_in("pi")
    rig.setenv(PATH=f"{FORMER_PI / 'node_modules/.bin'}:{os.environ['PATH']}")
    text = " ".join(["word"] * 10_000)
    server.script = [Say(text)]

    reply = rig.ask("pi")

    assert (reply.error, reply.answer) == (None, text)
    assert CLIS["pi"].version() == "0.73.1"


@pytest.mark.agents
@pytest.mark.parametrize(
    ("claim", "kind", "said"),
    [(None, "transient", "not your usage limit"), ("five_hour", "fatal", "5-hour limit")],
    ids=["throttle", "spent"],
)
def test_claudes_throttle_passes_and_its_spent_subscription_stops(rig, server, claim, kind, said):
    rig.log_in("claude")
    login = {"accessToken": KEY, "scopes": ["user:inference"], "subscriptionType": "max"}
    write(rig.home / ".claude/.credentials.json", {"claudeAiOauth": login})
    write(rig.home / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": server.url}})
    headers = {"retry-after": "120"}
    if claim:
        limit = {"status": "rejected", "representative-claim": claim}
        headers = {f"anthropic-ratelimit-unified-{key}": value for key, value in limit.items()}
    server.script = [Refuse(429, "Rate limited", headers)]

    reply = rig.ask("claude")

    assert (reply.error_kind, said in reply.error) == (kind, True), reply.error


@pytest.mark.agents
def test_a_claude_run_that_times_out_keeps_its_usage(rig, server):
    rig.log_in("claude")
    server.script = [running("claude", "git status"), Hang()]

    for timeout in (5, 20, 60):
        server.requests.clear()
        reply = rig.ask("claude", timeout=timeout)
        if len(server.requests) > 1:
            break

    assert (reply.error_kind, reply.usage.tokens, reply.model) == ("timeout", 130, SERVED_MODEL)
    assert "content_block_delta" not in reply.output


@pytest.mark.agents
@pytest.mark.parametrize("cli", ["opencode", "pi"])
def test_an_effort_that_the_model_lacks_is_refused(cli, rig):
    rig.log_in(cli)

    CLIS[cli].check(Candidate.parse(f"{cli}+scripted/m1+high"))
    with pytest.raises(NmEvalError, match="cannot take the effort 'high'; leave it out"):
        CLIS[cli].check(Candidate.parse(f"{cli}+scripted/plain+high"))


@pytest.mark.agents
@pytest.mark.parametrize("cli", CLIS)
def test_an_unknown_model_is_fatal(cli, rig, server):
    rig.log_in(cli)
    server.script = [Refuse(404, "model: no-such-model")]

    reply = rig.ask(cli, model="no-such-model")

    assert (bool(reply.error), reply.error_kind) == (True, "fatal"), reply.output
