"""The review that a case got when it was made."""

from pytest_nm_eval.agents.checks import check_no_model_settings
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.replay.reviewer import Agent, Reply, Request


class Recorded(Agent):
    """Answers with the recorded review, at its recorded usage and time."""

    name = "recorded"
    reports_cost = False
    needs_recording = True

    def check(self, candidate: Candidate) -> None:
        if candidate.model.lower() != "original":
            raise NmEvalError(f"{candidate.name}: a case has one recording; use recorded+original")
        check_no_model_settings(candidate)

    def ask(self, request: Request) -> Reply:
        recording = request.recording
        if recording is None:
            return Reply(error="there is no recorded review to answer with")
        return Reply(
            answer=recording.answer, usage=recording.usage, duration_ms=recording.duration_ms
        )
