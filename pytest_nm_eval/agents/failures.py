"""Telling failures apart: which are worth another try, and which stop the candidate."""

import re

from pytest_nm_eval.model.review import ErrorKind
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.replay.process import Finished
from pytest_nm_eval.replay.reviewer import Reply
from pytest_nm_eval.text import one_line

# How often a CLI may repeat a request. A brief fault then does not cost a half-done review, and
# a long one is left to the runner.
OWN_RETRIES = 2

_REASON_CHARACTERS = 400
_LINES_SEARCHED = 10

_STATUS = re.compile(
    r"(?:^|\b(?:status(?: code)?|http|api error|code)\W{1,3})([45]\d\d)\b", re.IGNORECASE
)
# Vendors send these with 400, 403 or 429, so the words count for more than the status.
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|credits?|balance|funds)|credit balance|out of credits"
    r"|billing[_ ](error|hard[_ ]limit)|(hit|reached) your (?!rate)(\w+ )?limit|usage limit"
    r"|exhausted your daily quota"
    # Google says the same of a quota per minute, and then tells when to come back.
    r"|check your plan and billing(?![\s\S]*retry in)",
    re.IGNORECASE,
)
_NO_ACCESS = re.compile(
    r"not logged in|must specify .{0,20}api_key|requires a .{0,20}provider"
    r"|unauthori[sz]ed|authentication|no api key"
    r"|api[_ ]key.{0,20}(invalid|missing|not valid)"
    r"|(invalid|incorrect|missing).{0,20}api[_ ]key|(log|sign) ?in again"
    r"|model[_ ]?not[_ ]?found|(unknown|invalid|unsupported) model"
    r"|models?\b.{0,80}(not found|does not exist|not available|is not supported)"
    r"|(^|error: )model: \S+$|requested entity was not found",
    re.IGNORECASE,
)
_PASSING = re.compile(
    r"rate[_ ]?limit|too many requests|overloaded|high demand|at capacity|server[_ ]error"
    r"|temporar|unavailable|timed? ?out|connect|network|fetch failed|socket|error sending request"
    r"|ECONN|ENOTFOUND|EAI_AGAIN|^terminated",
    re.IGNORECASE,
)


def classify(message: str, status: int | None = None) -> ErrorKind:
    """The kind of an agent's own error message. Never give it the model's text."""
    if status is None and (found := _STATUS.search(message)):
        status = int(found[1])
    if _NO_CREDIT.search(message) or status in (401, 402, 403, 404):
        return "fatal"
    if status is not None and (status in (408, 409, 429) or status >= 500):
        return "transient"
    if _NO_ACCESS.search(message):
        return "fatal"
    return "transient" if status is None and _PASSING.search(message) else "error"


def failed(
    name: str,
    done: Finished,
    *,
    usage: Usage,
    reason: str | None = None,
    kind: ErrorKind | None = None,
    model: str | None = None,
) -> Reply:
    """The reply for a program that did not end well. By default its last words are the reason."""
    if done.stopped:
        error, kind = (
            f"{name} was stopped: {done.stopped}",
            "timeout" if done.timed_out else "error",
        )
    elif reason:
        error = f"{name}: {reason}"
    else:
        last_words = _last_words(done.stderr)
        code = done.returncode
        ending = f"exited with status {code}" if code >= 0 else f"was killed by signal {-code}"
        error = f"{name} {ending}" + (f": {last_words}" if last_words else "")
    return Reply(
        error=one_line(error, _REASON_CHARACTERS),
        error_kind=kind or classify(reason or error),
        output=done.output,
        usage=usage,
        model=model,
    )


def _last_words(stderr: str) -> str:
    """The last line, or the line near it that says why no try can work: advice often follows."""
    lines = [line[:_REASON_CHARACTERS] for line in stderr.strip().split("\n")[-_LINES_SEARCHED:]]
    return next((line for line in lines if classify(line) == "fatal"), lines[-1])
