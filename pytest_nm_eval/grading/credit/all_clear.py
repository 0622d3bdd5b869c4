"""Findings that conclude that nothing is wrong. The phrases are model-written."""

import re

from pytest_nm_eval.model.finding import Finding

_FAULT = (
    r"(?:(?:real|actual|actually|really|an?|any|such) )*(?:bug|issue|problem|defect|finding|concern"
    r"|off.by.one(?: error| bug)?|(?:data )?race(?: condition)?|leak|deadlock|vulnerability)s?"
)
_SOUND = r"(?:correct|right|fine|ok|okay|good|safe|sound|harmless|correctly handled)"
_ENDING = (
    r"(?: (?:here|there|found|after all|at all|as is|as written|to me|to report|in practice"
    r"|(?:with|in) (?:it|this|that|the)(?: code| change| line)?))*"
)
_IT_IS = r"(?:this|that|it|there|which)(?: is|'s| was| are| turns out to be)"
_I_FIND = r"(?:i|we) (?:found|find|see|saw|have)"

# A clause that takes the finding back, wherever it stands.
_RETRACTION = re.compile(
    rf"(?:(?:.* )?(?:{_IT_IS}|{_I_FIND}) )?(?:(?:no|not) {_FAULT}"
    r"|(?:an? )?(?:false (?:alarm|positive)|non-issue)"
    r"|nothing (?:is )?(?:wrong|(?:needs )?to (?:report|fix|flag|change|be done))"
    rf"|(?:this|that|it) isn't {_FAULT}|i (?:do not|don't) see {_FAULT}"
    r"|no (?:change|action|fix)(?:e?s)? (?:is |are )?(?:needed|required|necessary)"
    r"|never ?mind|(?:please )?(?:disregard|(?:disregard|ignore) this(?: finding| comment)?)"
    r"|(?:i (?:am )?|finding )?(?:retract|withdraw)(?:n|ed|ing)?(?: it| this(?: finding)?)?"
    rf"|i was (?:wrong|mistaken)){_ENDING}"
    r"|(?:因此|所以)?(?:这里|此处)?(?:没有|不存在|无|不是)问题|无需修改|\w*問題は?(?:ありません|ない|なし)"
)
_IS_SOUND = (
    rf"(?:(?:is|are|looks?|seems?) (?:(?:actually|indeed|in fact|all|both|perfectly|already) )?"
    rf"(?:{_SOUND}|(?:handled|implemented) (?:correctly|properly))"
    rf"|(?:works?|behaves?) (?:correctly|as (?:intended|expected|designed))){_ENDING}"
)
# A last clause that approves of the whole.
_APPROVAL = re.compile(
    rf"lgtm|all good|(?:verified|it's|that's) {_SOUND}"
    rf"|(?:(?:this|that|it|everything|all|(?:the|this) (?:code|change|logic)) )?{_IS_SOUND}"
)
# One that may approve of a mere part. It counts if the finding is a check, or says nothing else.
_APPROVAL_OF_A_PART = re.compile(rf".* {_IS_SOUND}|.* correctly \w+s\b.*")
# Thanks for a repair names the fault, but as one that is gone.
_PRAISE = re.compile(
    r"(?:(?:nice|good|great) (?:work|job|catch|fix)|well done|thanks)\W+"
    r"(?:this|that|it|the change) (?:\w+ly )?(?:fixes|resolves|repairs)\b"
)
_SOUND_SO_NO_HARM = re.compile(rf".* {_IS_SOUND},? so (?:[\w']+ ){{1,8}}(?:not|never) \w+")
_DENIAL = re.compile(
    r"(?:it|this|that) (?:does not|doesn't|is not|isn't|cannot|can't)(?: happen| occur)?"
)
_CHECKING = re.compile(
    r"\b(?:suspected|i (?:checked|traced|verified|thought|wondered|looked)|on reflection"
    r"|closer (?:look|inspection)|at first|turns out)\b"
)
# Such a sentence is about something else, about what could be, or about what another says.
_HEDGE = re.compile(
    r"\b(?:otherwise|rest|else|others?|apart|aside|besides|overall|remaining|only|if|unless|until"
    r"|when|once|would|should|must|ensure|sure|verify|assum\w+|neither|none|even|while|whereas"
    r"|says?|claims?|reports|thinks?|believes?|old|previous|original)\b"
)
_CONTRAST = re.compile(
    r"\b(?:but|however|yet|except|although|though|still|instead|rather|separately|nit"
    r"|the (?:real|actual) (?:bug|issue|problem))\b"
)

_CODE = re.compile(r"```[^`]*```|`[^`]*`|\"[^\"]*\"")
_SENTENCE_END = re.compile(r"[.!]+(?:\s|$)|(?<=\?)\s|[\n\u3002\uff01]")
_CLAUSE_END = re.compile(r"[,;:()\u2013\u2014\u3001\uff0c]| -+ |\b(?:and|so|thus|therefore)\b")
_LONGEST_CLAUSE = 200


def is_all_clear(finding: Finding) -> bool:
    """Whether the finding takes itself back, or ends by approving of the code."""
    text = _CODE.sub("code", finding.description).lower().replace("\u2019", "'").replace("*", "")
    # What comes before a "but" is not the conclusion.
    *before, conclusion = _CONTRAST.split(text)
    sentences = [piece for piece in _SENTENCE_END.split(conclusion) if piece.strip()]
    for sentence in (*sentences, finding.fix.lower().rstrip(". ")):
        if any(map(_RETRACTION.fullmatch, _clauses(sentence))) and not _HEDGE.search(sentence):
            return True
    clauses = _clauses(sentences[-1]) if sentences and not finding.fix.strip() else []
    if not clauses or _HEDGE.search(sentences[-1]):
        return False
    if _APPROVAL.fullmatch(clauses[-1]):
        return True
    only = sentences[0].strip()[:_LONGEST_CLAUSE] if len(sentences) == 1 and not before else ""
    if _PRAISE.match(only) or _SOUND_SO_NO_HARM.fullmatch(only):
        return True
    is_a_check = _CHECKING.search(text) is not None
    if _DENIAL.fullmatch(clauses[-1]):
        return is_a_check
    stands_alone = not before and len(sentences) == len(clauses) == 1 and "not " not in text
    return (is_a_check or stands_alone) and bool(_APPROVAL_OF_A_PART.fullmatch(clauses[-1]))


def _clauses(sentence: str) -> list[str]:
    clauses = (" ".join(piece.split()) for piece in _CLAUSE_END.split(sentence))
    return [clause for clause in clauses if 0 < len(clause) <= _LONGEST_CLAUSE]
