"""The reviews that a case got when it was made: its own, and those of hosted bots."""

from collections.abc import Sequence

from pytest_nm_eval.agents.headless import check_no_model_settings
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.agent import Agent, Reply, Request
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import ORIGINAL, Case


class Recorded(Agent):
    """Answers with the recording that the candidate names, at its recorded usage and time."""

    name = "recorded"
    sandbox_needs = None
    reports_cost = False
    needs_recording = True

    def check(self, candidate: Candidate) -> None:
        check_no_model_settings(candidate)

    def ask(self, request: Request) -> Reply:
        recording = request.recording
        if recording is None:
            return Reply(error="there is no recorded review to answer with")
        return Reply(
            answer=recording.answer, usage=recording.usage, duration_ms=recording.duration_ms
        )


def recording_name(candidate: Candidate) -> str:
    """The recording that a candidate answers from. A plugin's agent gets the original."""
    if candidate.agent != Recorded.name:
        return ORIGINAL
    return candidate.model.lower().removesuffix("[bot]")


def check_is_recorded(candidate: Candidate, cases: Sequence[Case]) -> None:
    """Refuse a login that no case has, since a run would skip everything and say little."""
    wanted = recording_name(candidate)
    known = sorted({name for case in cases for name in case.recordings})
    if wanted != ORIGINAL and wanted not in known:
        choice = ", ".join(f"recorded+{name}" for name in known[:10])
        way_out = f"use {choice}" if known else "`nm-eval import github` brings a bot's reviews"
        raise NmEvalError(f"{candidate.name}: no case has a recording of {wanted!r}; {way_out}")
