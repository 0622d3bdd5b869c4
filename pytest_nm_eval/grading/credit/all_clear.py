"""Findings that conclude that nothing is wrong."""

import re

from pytest_nm_eval.model.finding import Finding

_FAULT = r"(?:bug|issue|problem|defect|finding|concern|regression)s?"
_REAL = r"(?:(?:real|actual|actually|really|an?|such) )*"
_NEEDED = r"(?:is |are )?(?:needed|required|necessary)"
_IT_IS = r"(?:(?:this|that|it|there|which)(?: is|'s| was| are| turns out to be) )?"
_I_FIND = r"(?:(?:i|we) (?:found|see|saw|have) )?"
_SOUND = r"(?:correct|right|fine|ok|okay|good|safe|sound|harmless)"
_ASIDE = r"(?:actually|indeed|in fact|all|both|perfectly|already)"
_ENDING = (
    r"(?: (?:here|there|found|after all|at all|as is|as written|to me|to report|in practice))*"
)

# A clause that takes the finding back, wherever it stands.
_RETRACTION = re.compile(
    rf"{_IT_IS}(?:{_I_FIND}(?:no|not) {_REAL}{_FAULT}|isn't {_REAL}{_FAULT}"
    rf"|(?:an? )?(?:false (?:alarm|positive)|non-issue)"
    rf"|{_I_FIND}nothing (?:is )?(?:wrong|to (?:report|fix|flag|change|do here))"
    rf"|no (?:change|action|fix)s? {_NEEDED}|never ?mind|(?:please )?(?:disregard|ignore) this"
    rf"(?: finding| comment)?"
    rf"|(?:i )?(?:retract|withdraw)(?:n|ed|ing)?(?: (?:this|it|the)(?: \w+)?)?"
    rf"|i was (?:wrong|mistaken)){_ENDING}"
    r"|(?:因此|所以)?(?:这里|此处)?(?:没有|不存在|无|不是)问题|无需修改|\w*問題(?:は)?(?:ありません|ない|なし)"
)
# A clause that is the conclusion if it comes last.
_APPROVAL = re.compile(
    rf"(?:lgtm|all good|(?:\S+ ){{0,5}}(?:(?:is|are|looks?|seems?|it's|that's) (?:{_ASIDE} )?"
    rf"(?:{_SOUND}|(?:handled|implemented) (?:correctly|properly)|correctly handled)"
    rf"|(?:works?|behaves?) (?:correctly|as (?:intended|expected|designed)))){_ENDING}"
)
# Such a sentence approves of something else, or of what could be.
_QUALIFIED = re.compile(
    r"\b(?:otherwise|rest|else|other|others|apart|aside|besides|overall|remaining|only|except|if"
    r"|unless|until|when|whether|once|would|should|must|ensure|sure|verify|check|assum\w+"
    r"|neither|none|not|never|even|though|although|while|whereas|says?|claims?|reports?|thinks?"
    r"|believes?|old|previous|original)\b"
)
_CONTRAST = re.compile(r"\b(?:but|however|yet|except|although|though|still|instead|separately)\b")
_CODE = re.compile(r"`[^`]*`|\"[^\"]*\"")
_SENTENCE_END = re.compile(r"[.!\n\u3002\uff01]+(?:\s|$|(?<=[\u3002\uff01\n]))")
_CLAUSE_END = re.compile(r"[,;:()\u2013\u2014\u3001\uff0c]| -+ |\b(?:and|so|but|thus|therefore)\b")
_HINT = re.compile(
    rf"{_FAULT}|{_SOUND}|false|nothing|no (?:change|action|fix)|mind|regard|ignore this|retract"
    r"|withdraw|i was|lgtm|properly|works? as|behaves? as|问题|无需|問題"
)


def is_all_clear(finding: Finding) -> bool:
    """Whether the finding takes itself back, or ends by approving of the code."""
    text = f"{finding.description}\n{finding.fix}".lower().replace("\u2019", "'")
    if not _HINT.search(text):
        return False
    text = _CODE.sub("code", text).replace("*", "")
    # What comes before a "but" is not the conclusion.
    conclusion = _CONTRAST.split(text)[-1]
    if any(map(_RETRACTION.fullmatch, _clauses(conclusion))):
        return True
    if finding.fix.strip():
        return False
    last = next((s for s in reversed(_SENTENCE_END.split(conclusion)) if s.strip()), "")
    clauses = _clauses(last)
    return bool(clauses and _APPROVAL.fullmatch(clauses[-1]) and not _QUALIFIED.search(last))


def _clauses(text: str) -> list[str]:
    pieces = (piece for s in _SENTENCE_END.split(text) for piece in _CLAUSE_END.split(s))
    return [clause for piece in pieces if (clause := " ".join(piece.split()))]
