"""Output recorded from the real CLIs, printed again by a stand-in on PATH."""

import json
import random

import pytest
from agent_rig import fake_program
from install import CLIS

from pytest_nm_eval.agents.events import Json
from pytest_nm_eval.agents.transcript import transcript_of
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.parsers.answer import read_answer

SERVED = "served-model-x"
OPUS = "claude-opus-5-6"
UNKNOWN = (None, None, None)
# The recording, its input, cached and output tokens, and the model that was served.
GOOD = [
    ("claude-success", (1110, 1000, 20), OPUS),
    ("claude-tool-use", (3330, 3000, 60), SERVED),
    ("claude-json-as-text", (3330, 3000, 60), OPUS),
    ("codex-success", (1100, 1000, 20), None),
    ("codex-tool-use", (3300, 3000, 60), None),
    ("codex-rerouted", (1100, 1000, 20), "gpt-5.5"),
    ("codex-websocket-fallback", (1100, 1000, 20), None),
    ("copilot-success", UNKNOWN, None),
    ("gemini-tool-use", (3300, 3000, 75), SERVED),
    ("opencode-tool-use", (3300, 3000, 60), None),
    ("pi-success", (1100, 1000, 20), "m1"),
    ("pi-tool-use", (3300, 3000, 60), SERVED),
]
# The recording and its exit status, by the kind of failure.
FAILURES = {
    "fatal": {
        **{"claude-401": 1, "claude-not-logged-in": 1, "claude-unknown-model": 1},
        **{"codex-401": 1, "codex-not-logged-in": 1, "codex-unknown-model": 1},
        **{"copilot-401": 1, "copilot-no-provider": 1, "copilot-unknown-model": 1},
        **{"gemini-401": 145, "gemini-not-logged-in": 41, "gemini-unknown-model": 1},
        **{"opencode-401": 1, "opencode-not-logged-in": 1, "opencode-unknown-model": 1},
        **{"pi-401": 0, "pi-unknown-model": 0},
    },
    "transient": {
        **{"claude-429": 1, "claude-500": 1, "gemini-429": 173, "gemini-500": 244},
        **{"codex-429": 1, "codex-500": 1, "codex-connection-refused": 1},
        **{"copilot-429-default-retries": 1, "copilot-500-default-retries": 1},
        **{"opencode-429-default-retries": 1, "opencode-500-default-retries": 1},
        **{"pi-429": 0, "pi-500": 0, "pi-500-default-retries": 0},
    },
    "error": {
        **{"claude-schema-violation": 1, "claude-max-turns": 1, "claude-budget": 1},
        **{"claude-schema-refused": 1, "gemini-untrusted": 55},
        # A run that breaks off is a failure even if it exits with 0.
        **{f"{name}-sigterm": 0 for name in CLIS},
    },
}


@pytest.fixture
def transcripts(shared):
    return shared / "agents/transcripts"


@pytest.fixture
def play(transcripts, programs, rig):
    def play(recording, status=0, then=""):
        (path,) = transcripts.glob(f"{recording}.*")
        name = recording.partition("-")[0]
        stream = "stdout" if path.suffix == ".jsonl" else "stderr"
        printing = f"sys.{stream}.buffer.write(open({str(path)!r}, 'rb').read())"
        fake_program(programs, name, f"{printing}\n{then}\nsys.exit({status})")
        return rig.ask(name)

    return play


def tokens(reply):
    return reply.usage.input_tokens, reply.usage.cache_read_tokens, reply.usage.output_tokens


@pytest.mark.parametrize(("recording", "counts", "model"), GOOD)
def test_a_good_run_gives_its_answer_usage_and_model(play, recording, counts, model):
    reply = play(recording)

    assert reply.error is None
    assert [(found.file, found.line) for found in read_answer(reply.answer)] == [("calc.py", 2)]
    assert (tokens(reply), reply.model) == (counts, model)


@pytest.mark.parametrize(
    ("recording", "status", "kind"),
    [(name, status, kind) for kind, runs in FAILURES.items() for name, status in runs.items()],
)
def test_a_failure_has_its_kind(play, recording, status, kind):
    reply = play(recording, status)

    assert reply.error.startswith(recording.partition("-")[0])
    assert reply.error_kind == kind


@pytest.mark.parametrize("name", CLIS)
def test_prose_is_handed_on_and_then_refused(play, name):
    with pytest.raises(NmEvalError, match="no JSON findings"):
        read_answer(play(f"{name}-prose-answer").answer)


def test_a_good_answer_does_not_make_up_for_a_bad_exit(play):
    reply = play("codex-success", 3)

    assert reply.error == "codex exited with status 3"
    assert tokens(reply) == (1100, 1000, 20)


def test_a_failed_claude_run_keeps_the_usage_of_every_request(play):
    reply = play("claude-schema-violation", 1)

    assert tokens(reply) == (16650, 15000, 300)
    assert (reply.usage.cache_write_tokens, reply.usage.cost_usd) == (150, 0.01575)


def test_a_stopped_run_keeps_what_is_known_of_its_usage(play):
    assert tokens(play("claude-sigterm", 143)) == (1110, 1000, None)
    assert tokens(play("pi-sigterm", 143)) == (1100, 1000, 20)
    assert tokens(play("codex-sigterm", 1)) == UNKNOWN


def test_the_reason_is_picked_from_the_advice_around_it(play):
    stderr = "No API key found for anthropic.\n\nUse /login. See:\n  docs/providers.md"

    reply = play("pi-not-logged-in", 1, f"sys.stderr.write({stderr!r})")

    assert reply.error == "pi exited with status 1: No API key found for anthropic."
    assert reply.error_kind == "fatal"


def test_copilots_usage_comes_from_its_file(play, transcripts):
    usage = (transcripts / "copilot-tool-use-usage.txt").read_text()
    target = "sys.argv[sys.argv.index('--usage-output-file') + 1]"

    reply = play("copilot-tool-use", then=f"open({target}, 'w').write({usage!r})")

    assert tokens(reply) == (3300, 3000, 60)


@pytest.mark.parametrize("name", ["pi", "opencode"])
def test_an_unpriced_model_is_not_free(play, name):
    assert play(f"{name}-success").usage.cost_usd is None


@pytest.mark.parametrize("name", CLIS)
def test_events_of_another_shape_never_break_the_reader(name, transcripts, rig):
    random_ = random.Random(name)
    rig.change()
    request = rig.request(name)
    odd = [None, True, -1, 2**70, 1.5, float("nan"), "text", [], [None], {}, {"type": []}]

    def damaged(value):
        if random_.random() < 0.05:
            return random_.choice(odd)
        if isinstance(value, dict):
            return {key: damaged(item) for key, item in value.items()}
        return [damaged(item) for item in value] if isinstance(value, list) else value

    for path in sorted(transcripts.glob(f"{name}-*.jsonl")):
        events = [json.loads(line) for line in path.read_text().splitlines()]
        for _ in range(10):
            output = "\n".join(json.dumps(damaged(event)) for event in events)
            assert isinstance(CLIS[name].read(Json.parse_lines(output), request).answer, str)
            failure = CLIS[name].failure(Json.parse_lines(output), 0)
            assert failure is None or isinstance(failure.reason, str)
            assert (
                transcript_of(CLIS[name].actions(Json.parse_lines(output)), "", rig.repo).answer
                == ""
            )
