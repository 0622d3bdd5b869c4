"""Classifying an agent's error as transient, fatal to the candidate, or particular to one review.

The patterns here are common to the vendors' APIs. Those of a single CLI are in that CLI's file.
"""

import re
import time
from dataclasses import dataclass, replace
from email.utils import mktime_tz, parsedate_tz
from typing import Self

from pytest_nm_eval import limits
from pytest_nm_eval.agents.events import Json
from pytest_nm_eval.execution.agent import Reply
from pytest_nm_eval.execution.process import Finished
from pytest_nm_eval.messages import one_line
from pytest_nm_eval.model.review import ErrorKind
from pytest_nm_eval.scrub import scrub

# How often a CLI may retry a request by itself. A brief outage then does not waste a half-done
# review, and a long one is left to our own retries.
OWN_RETRIES = 2

_REASON_CHARACTERS = 400
_CHARACTERS_SEARCHED = 4_000
_LINES_SEARCHED = 10

_STATUS = re.compile(
    r"(?:^|\b(?:status(?: code)?|http|api error|code)\W{1,3})([45]\d\d)\b", re.IGNORECASE
)
# After one of these keys an error quotes the model or the prompt, so matching stops there.
_QUOTATION = re.compile(r"""failed_generation|flagged_input|\braw=|['"]input['"]:""")
# Errors about this one request, which neither a retry nor stopping the candidate would help.
_THIS_REQUEST = re.compile(
    r"json_validate_failed|tool_use_failed|context_length_exceeded|invalid_prompt"
    r"|content[_ ](filter|policy|management)|was flagged|requires moderation",
    re.IGNORECASE,
)
# Sent with 429 when one request is larger than the tokens allowed in a minute.
_TOO_LARGE = re.compile(r"request[_ ]too[_ ]large|tokens must be reduced", re.IGNORECASE)
# Out of credit. Vendors send this with 400, 403 or 429, so the wording overrules the status.
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|credits?|balance|funds)|credit balance|out of credits"
    r"|billing[_ ](error|hard[_ ]limit)|(hit|reached) your (?!rate)(\S+ ){0,4}limit"
    r"|(?<!not your )usage[_ ]limit|spend(ing)? (cap|limit)|check your plan and billing"
    r"|exhausted your daily quota|(organization|account) (has been|is) (disabled|deactivated)",
    re.IGNORECASE,
)
_NO_ACCESS = re.compile(
    r"not logged in|unauthori[sz]ed|authentication|no api key"
    r"|api[_ ]key.{0,20}(invalid|missing|not valid|expired)"
    r"|(invalid|incorrect|missing).{0,20}api[_ ]key|(log|sign) ?in again"
    r"|model[_ ]?not[_ ]?found|(unknown|invalid|unsupported) model"
    r"|models?\b.{0,80}(not found|does not exist|not available|is not supported)"
    r"|(^|error: )model: \S+$|requested entity was not found"
    # A rejected parameter is fatal too, since every request would send it.
    r"|unrecognized request argument|unsupported[_ ](parameter|value)|reasoning.?effort"
    r"|does not support (thinking|reasoning|tools)",
    re.IGNORECASE,
)
_TRANSIENT = re.compile(
    r"rate[_ ]?limit|too many requests|overloaded|high demand|at capacity|server[_ ]error"
    r"|(server|provider) (had|returned) (an )?error|internal error|bad gateway|retry your request"
    r"|temporar|unavailable|timed? ?out|connect|network|fetch failed|socket|error sending request"
    r"|ECONN|ENOTFOUND|EAI_AGAIN|^terminated",
    re.IGNORECASE,
)
_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,12})?) ?(ms|milli|[smhd])[a-z]*", re.IGNORECASE)
_WAIT = re.compile(
    r"(?:(?:retry|try again|resets?) (?:after|in)|server requested) ~?"
    rf"((?:{_DURATION.pattern},? ?){{1,4}})",
    re.IGNORECASE,
)
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class AgentFailure:
    """Why an agent gave no answer, in its own or its vendor's words."""

    reason: str
    kind: ErrorKind = "error"
    # The seconds that the vendor asked to wait.
    retry_after: float | None = None

    @classmethod
    def classify(
        cls, message: str, status: int | None = None, *, body: str = "", wait: float | None = None
    ) -> Self:
        """The failure that an API's message, status and response body describe."""
        words = f"{_without_quotations(message)}\n{_without_quotations(body)}".strip()
        if status is None and (found := _STATUS.search(words)):
            status = int(found[1])
        named_wait = None
        if asked := _WAIT.search(words):
            durations = _DURATION.findall(asked[1])
            named_wait = sum(float(number) * _SECONDS[unit.lower()] for number, unit in durations)
        if (kind := _kind(words, status, named_wait)) == "error":
            return cls(message)
        return cls(message, kind, named_wait if wait is None else wait)

    @classmethod
    def of_exit(cls, done: Finished, kind: ErrorKind = "error") -> Self:
        """The failure of a program that was stopped or crashed, from its standard error."""
        if done.stopped:
            return cls(f"was stopped: {done.stopped}", "timeout" if done.timed_out else "error")
        lines = done.stderr[-_CHARACTERS_SEARCHED:].strip().split("\n")[-_LINES_SEARCHED:]
        # The last line is often advice or a stack trace, so prefer a line that names the error.
        fatal = [line for line in lines if cls.classify(line).kind == "fatal"]
        line = [*fatal, *(line for line in reversed(lines) if "Error:" in line), lines[-1]][0]
        code = done.returncode
        ending = f"exited with status {code}" if code >= 0 else f"was killed by signal {-code}"
        return cls(f"{ending}: {line}" if line else ending, kind)

    def applied_to(self, reply: Reply, lead_in: str) -> Reply:
        """The reply with this failure as its error."""
        # Masked before it is cut, or a part of a secret could stay.
        error = one_line(scrub(f"{lead_in} {self.reason}"), _REASON_CHARACTERS)
        return replace(reply, error=error, error_kind=self.kind, retry_after=self.retry_after)


BROKEN_OFF = AgentFailure("its output ends before the run does")


def _without_quotations(text: str) -> str:
    """An error's codes and message, without what it quotes of the model or the prompt."""
    before, brace, rest = text.partition("{")
    body = Json.parse(brace + rest[: rest.rfind("}") + 1])
    error = body["error"] if body["error"].members else body
    if error["message"].text:
        fields = [error[key].text for key in ("type", "code", "status", "param")]
        code = f"code {error['code'].count}" if error["code"].count else ""
        text = " ".join(filter(None, [before.strip(), code, *fields, error["message"].text]))
    return _QUOTATION.split(text[:_CHARACTERS_SEARCHED], 1)[0]


def retry_after(headers: Json) -> float | None:
    """The seconds that a response's headers, named in lower case, ask to wait."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,15}(\.\d+)?", value := headers[name].text.strip()):
            return float(value) * unit
    if (then := _time_of(headers["retry-after"].text)) is None:
        return None
    # Measured from the server's `Date`, since our clock may differ.
    return max(0, then - (_time_of(headers["date"].text) or time.time()))


def _time_of(date: str) -> float | None:
    try:
        parts = parsedate_tz(date)
        return mktime_tz(parts) if parts else None
    except (ValueError, OverflowError):
        return None


def _kind(words: str, status: int | None, wait: float | None) -> ErrorKind:
    if _TOO_LARGE.search(words) or (_THIS_REQUEST.search(words) and (status or 0) < 429):
        return "error"
    if wait is not None and status in (None, 429):
        # Vendors word a per-minute and a daily quota alike, so the length of the wait decides.
        return "transient" if wait <= limits.RETRY_AFTER_SECONDS else "fatal"
    if _NO_CREDIT.search(words) or status in (401, 402, 403, 404):
        return "fatal"
    if status is not None and (status in (408, 409, 429) or status >= 500):
        return "transient"
    if _NO_ACCESS.search(words):
        return "fatal"
    return "transient" if status is None and _TRANSIENT.search(words) else "error"
