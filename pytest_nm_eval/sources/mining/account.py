"""What a fix's message says went wrong, as opposed to what it did about it."""

import re
from typing import NamedTuple

from pytest_nm_eval.sources.messages import without_trailers
from pytest_nm_eval.sources.mining.claims import FAILURE, MISHAP, TAGS, words
from pytest_nm_eval.sources.mining.fixes import Commit

_LONGEST = 600
_FEWEST_WORDS = 4
_FIX_VERB = re.compile(
    r"^(?:(?:bug|hot)?fix(?:e[sd]|ing)?(?: for| up)?|resolve[sd]?|repair(?:s|ed)?)\s+", re.I
)
# A message tells its remedy in the imperative, or as what "this" does.
_REMEDY = words(
    r"^(?:(?:so|now|also|instead|just|simply|only|always|never|let's|we|please|don'?t|do not"
    r"|\w+ly),? )*(?:(?:add|allow|append|apply|avoid|bump|call|cast|catch|change|check|clear|close"
    r"|convert|copy|correct|create|default|delete|disable|drop|emit|enable|ensure|escape|fall"
    r"|filter|fix|force|guard|handle|harden|honou?r|ignore|implement|improve|include|initiali[sz]e"
    r"|keep|let|limit|make|match|merge|move|normali[sz]e|pass|preserve|prevent|raise|read|refactor"
    r"|reject|remove|rename|replace|report|reset|resolve|respect|restore|return|revert|run|send"
    r"|set|show|skip|stop|strip|subtract|support|switch|treat|try|update|use|validate|wait|wrap)"
    r"(?:e?d)?)"
    r"|^(?:don'?t|do not|never|always|only|now|instead|to fix|the fix|with this)"
    r"|^this (?:commit|change|patch|pr|pull request|fixes|adds|makes|ensures|prevents|reverts)"
)
_PURPOSE = words(
    r"by \w+ing|to (?:use|make|resolve|ensure|support|handle|allow|be)|(?:proper|correct)ly"
)
_SYMPTOM = words(
    r"not|\w+n't|cannot|no|never|missing|without|instead of|twice|duplicat\w+|dropp?\w*|invert\w+"
    r"|invalid|empty|ignor\w+|skips|skipped|only|always|even (?:if|when)|previously|but|anyone"
    r"|throws?|raises?|errors?|too \w+|could|would|prevent(?:ed|ing)"
    r"|un(?:defined|bound|bounded|checked|handled|caught|escaped|closed|reachable)|mismatch\w*"
)
_REFERENCE = re.compile(
    r"\s*\((?:\w+ )?#\d+\)|\b(?:(?:this|which|that|and) )?(?:fix|close|resolve|ref)e?[sd]?:? "
    r"(?:issue )?(?:#\d+(?:(?:,| and) #\d+)*|https?://\S+)(?:[.:]| -)?",
    re.I,
)
# These say that something was wrong, and not what.
_VAGUE = words(r"bugs?|regressions?")
_CODE = re.compile(r"`[^`]*`|\S*[_(=\[{/]\S*|\b\w+\.\w\S*|\b[a-z]+[A-Z]\w*")
_NO_PROSE = re.compile(r"^(?: {2,}|\t|```|[$>#]|-{3})")


class Account(NamedTuple):
    text: str
    # It names a remedy or a place, and no fault.
    needs_words: bool


def account_of(fix: Commit) -> Account:
    """The subject and the first sentences that tell of a fault; else the subject, marked."""
    subject = _REFERENCE.sub("", TAGS.sub("", fix.subject)).strip()
    headline = _as_sentence(_FIX_VERB.sub("", subject))
    told = _fault_in(fix, subject)
    if fix.reverted:
        return Account(told or _as_sentence(_REFERENCE.sub("", fix.subject)), not told)
    if _names_a_fault(subject, has_tag=subject != fix.subject):
        return Account(f"{headline} {told}".strip(), needs_words=False)
    if told:
        # A remedy says nothing that a finding would, but a bare topic places what follows.
        is_topic = subject and not _REMEDY.match(headline)
        return Account(f"{headline} {told}" if is_topic else told, needs_words=False)
    return Account(_as_sentence(subject or fix.subject or "No message"), needs_words=True)


def is_mostly_words(text: str) -> bool:
    """Whether enough is left of a description once the code that it quotes is cut."""
    prose = _CODE.sub(" ", text)
    # Some scripts put no spaces between words.
    wide = len(re.findall(r"[\u3040-\u9fff]", prose)) // 2
    return len(re.findall(r"[^\W\d]{2,}", prose)) + wide >= _FEWEST_WORDS


def _names_a_fault(subject: str, *, has_tag: bool) -> bool:
    rest = _FIX_VERB.sub("", subject)
    if not is_mostly_words(rest):
        return False
    if _tells_of(rest, FAILURE, MISHAP):
        return True
    if _REMEDY.match(rest) or _PURPOSE.search(rest):
        return False
    return bool(_SYMPTOM.search(rest)) and (has_tag or rest != subject or "." not in rest)


def _tells_of(text: str, *cues: re.Pattern[str]) -> bool:
    return any(cue.search(_VAGUE.sub("", text)) for cue in cues)


def _fault_in(fix: Commit, subject: str) -> str:
    """The first paragraph of prose that tells of a fault, less its sentences on the remedy."""
    body = without_trailers(f"Subject\n{fix.body}").partition("\n")[2]
    for paragraph in re.split(r"\n\s*\n|\n(?=[*-] )", body):
        lines = [line for line in paragraph.split("\n") if not _NO_PROSE.match(line)]
        text = _REFERENCE.sub("", " ".join(" ".join(lines).split()))
        if text.startswith(("* ", "- ")):
            text = TAGS.sub("", text)  # a squashed commit's subject
        sentences = [
            sentence
            for sentence in re.split(r"(?<=[.!?])\s+(?=[A-Z`])", text.strip())
            if sentence.rstrip(".") != subject and _tells_of_the_past(sentence)
        ]
        told = " ".join(map(_as_sentence, sentences))
        if is_mostly_words(told) and _tells_of(told, FAILURE, MISHAP, _SYMPTOM):
            return told if len(told) <= _LONGEST else told[:_LONGEST].rpartition(" ")[0] + " ..."
    return ""


def _tells_of_the_past(sentence: str) -> bool:
    if rest := _FIX_VERB.match(sentence) and _FIX_VERB.sub("", sentence):
        return _names_a_fault(sentence, has_tag=False) and not rest.startswith(
            ("this", "that", "it ")
        )
    return bool(sentence) and not _REMEDY.match(sentence)


def _as_sentence(text: str) -> str:
    text = re.sub(r"^[a-z]+\b(?![.(])", lambda word: word[0].capitalize(), text.strip())
    return text if text.endswith(("!", "?")) else f"{text.rstrip('.: ')}."
