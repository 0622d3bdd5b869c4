"""`recorded+original` and `ruff+default`."""

import pytest
from agent_rig import AGENTS, replay
from support import FOUND, write_case

from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import Recording
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.parsers.answer import read_answer

MUTABLE_DEFAULT = "def add(item, basket=[]):\n    return [*basket, item]\n"


def places(reply):
    assert reply.error is None, reply.output
    return sorted((finding.file, finding.line) for finding in read_answer(reply.answer))


def test_a_case_without_a_recording_is_skipped(pytester):
    write_case(pytester.path / "corpus_fixtures", "a-recorded", recorded=[FOUND])
    write_case(pytester.path / "corpus_fixtures", "b-unrecorded")

    run = replay(pytester, "recorded+original", "-rs")

    assert (run.status, sorted(run.outcomes)) == (0, ["passed", "skipped"])
    assert "recorded review" in run.output


def test_a_recording_keeps_its_tokens_and_time(rig):
    recording = Recording(answer="[]", usage=Usage(input_tokens=7), duration_ms=90_000)

    reply = rig.ask("recorded", recording=recording)

    assert (reply.answer, reply.usage.input_tokens, reply.duration_ms) == ("[]", 7, 90_000)


def test_ruff_runs_under_pytest_at_no_cost(pytester):
    write_case(pytester.path / "corpus_fixtures", "split")

    run = replay(pytester, "ruff+default")

    assert (run.status, run.outcomes, run.figures["average_tokens"]) == (0, ["missed"], 0)
    assert run.reviews[0].agent_version[0].isdigit()


def test_ruff_reports_bugs_on_changed_lines_only(rig):
    rig.change(
        {"old.py": MUTABLE_DEFAULT + "import os\nprint(totl)\n", "notes.txt": MUTABLE_DEFAULT},
        before={"old.py": MUTABLE_DEFAULT},
    )

    assert places(rig.ask("ruff")) == [("old.py", 4)]


def test_ruff_takes_the_model_as_its_rules(rig):
    rig.change({"new.py": "import os\n" + MUTABLE_DEFAULT})

    assert places(rig.ask("ruff", model="f401")) == [("new.py", 1)]


def test_ruff_ignores_the_repositorys_settings_and_copes_with_odd_names(rig):
    names = ["--fix.py", "@args.py", "café x.py", "venv/a.py"]
    settings = {"ruff.toml": "exclude = ['*']\nfix = true", ".gitattributes": "*.py -diff"}
    rig.change(dict.fromkeys(names, MUTABLE_DEFAULT) | settings)

    assert places(rig.ask("ruff")) == [(name, 1) for name in names]


def test_ruff_finds_nothing_in_a_change_without_python(rig):
    rig.change({"calc.py": None, "main.go": "package main\n"})

    assert places(rig.ask("ruff")) == []


@pytest.mark.parametrize(
    ("spelling", "said"),
    [
        ("recorded+original+high", "cannot take the effort"),
        ("ruff+opus", r"write ruff\+default"),
        ("ruff,model=default,prompt=strict.md", "reads no prompt"),
    ],
)
def test_settings_that_would_change_nothing_are_refused(spelling, said):
    candidate = Candidate.parse(spelling)

    with pytest.raises(NmEvalError, match=said):
        AGENTS[candidate.agent].check(candidate)
