import json
import random
from pathlib import Path

import pytest

from pytest_nm_eval import limits
from pytest_nm_eval.execution.agent import Reply
from pytest_nm_eval.execution.storing import kept_transcript
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.review import Step, Transcript
from pytest_nm_eval.parsers.answer import read_answer

WORKTREE = Path("/reviews/one/repo")
TOKEN = "ghp_" + "aB3" * 12


def kept(*steps, answer=""):
    given = Transcript(steps=steps, tells_every_file=True)
    return kept_transcript(Reply(answer=answer, transcript=given), WORKTREE)


def test_an_agent_that_tells_no_steps_still_leaves_its_answer():
    assert kept_transcript(Reply(answer="[]"), WORKTREE) == Transcript(answer="[]")


def test_a_token_is_masked_wherever_it_stands():
    step = Step(kind="tool", tool=TOKEN, text=TOKEN, output=f"a\n{TOKEN}\n", files=(TOKEN,))

    assert "aB3" not in kept(step, answer=json.dumps([f"a\n{TOKEN}"])).model_dump_json()


def test_the_kept_answer_reads_as_the_same_findings_without_its_worktree():
    said = f'It commits\n{TOKEN} and password = "hunter2hunter2". ' + "Rotate them. " * 3000
    answer = json.dumps([{"file": f"{WORKTREE}/calc.py", "description": said}])

    transcript = kept(answer=answer)

    (finding,) = read_answer(transcript.answer)
    assert finding.file == "calc.py"
    assert finding.description.startswith('It commits\n[redacted] and password = "[redacted]". Rot')
    assert not transcript.is_cut


def test_an_answer_past_the_limit_does_not_become_readable_by_its_cut(monkeypatch):
    monkeypatch.setattr(limits, "ANSWER_CHARACTERS", 100)

    transcript = kept(answer='{"findings": []}' + " and more" * 100)

    assert transcript.is_cut
    with pytest.raises(NmEvalError, match="limit"):
        read_answer(transcript.answer)


def test_text_that_a_terminal_would_obey_or_json_cannot_hold_is_replaced():
    transcript = kept(Step(kind="said", text="\x1b[2J\ud800"), answer="\ud800")

    assert "\x1b" not in transcript.steps[0].text
    assert Transcript.model_validate_json(transcript.model_dump_json()) == transcript


@pytest.mark.parametrize("seed", range(12))
def test_any_transcript_keeps_its_files_and_its_ends_within_the_limits(seed, monkeypatch):
    monkeypatch.setattr(limits, "TRANSCRIPT_STEPS", 20)
    monkeypatch.setattr(limits, "TRANSCRIPT_CHARACTERS", 4000)
    rng = random.Random(seed)
    steps = [
        Step(kind="tool", output=f"<{n} {'word ' * rng.choice([0, 9, 900])}{n}>", files=(f"{n}",))
        for n in range(rng.choice([1, 3, 20, 21, 60]))
    ]

    transcript = kept(*steps)

    assert transcript.files == [str(n) for n in range(len(steps))]
    assert transcript.tells_every_file
    assert len(transcript.steps) <= 20
    assert sum(len(step.text) + len(step.output) for step in transcript.steps) <= 4000
    assert transcript.steps[0].output.startswith("<0 ")
    assert transcript.steps[-1].output.endswith(f" {len(steps) - 1}>")
    assert transcript.is_cut == (list(transcript.steps) != steps)


def test_past_the_limit_on_files_it_no_longer_claims_to_tell_them_all(monkeypatch):
    monkeypatch.setattr(limits, "TRANSCRIPT_FILES", 2)

    transcript = kept(Step(kind="tool", files=("a", "b", "c")))

    assert (transcript.files, transcript.tells_every_file) == (["a", "b"], False)
