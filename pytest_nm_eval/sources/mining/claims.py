"""Telling from its message whether a commit repairs a bug."""

import re
from enum import Enum


def words(alternatives: str) -> re.Pattern[str]:
    """Whole words of prose: `fix_layout`, `fix()` and `hotfix2` are names."""
    return re.compile(rf"(?<![a-z_\d`])(?:{alternatives})(?![a-z_\d`]|\(\)|\.[a-z])", re.IGNORECASE)


# What comes before the sentence: "fix(api)!:", "[PROJ-12]", "PROJ-12", "parser:", an emoji.
TAGS = re.compile(
    r"^(?:\[[^\]]*\]:?|[\w./{},+-]+(?: ?\([^)]*\))?!?:(?=\s)|[A-Z]+-\d+\b|:\w+:|[^\w\s\"'`]|\s)*"
)
_FIX_TYPE = words(r"(?:bug|hot)?fix(?:es|ed)?|bug|revert|\U0001f41b|\U0001f691")
_OTHER_TYPE = re.compile(
    r"^(?:(?:feat(?:ure)?|docs?|style|tests?|chore|refactor|perf|ci|build|release|deps)"
    r"(?:\([^)]*\))?!?:|\w+\((?:deps|docs?|tests?|ci|lint|types)\)|(?:fixup|squash|amend)!)",
    re.IGNORECASE,
)
_REPAIR = words(
    r"(?:bug|hot|quick)?fix(?:es|ing)?|^fixed|fixed\W*$|bugs?|repair(?:s|ed)?"
    r"|^correct(?:s|ed)?|^resolve[sd]?|^patch(?:ed)?|^unbreak|^revert(?:s|ed)?|^roll(?:ed)? ?back"
    r"|^back(?:ed)? out|corrig\w+|behebt|behoben|arregl\w+|исправ\w+|修复|修正"
)
FAILURE = words(
    r"crash\w*|regress\w+|wrong(?:ly)?|incorrect(?:ly)?|broken?|off[- ]by[- ]one|leak\w*"
    r"|(?:data )?races?|racy|deadlock\w*|panic\w*|segfault\w*|(?:over|under)flow\w*|npe"
    r"|(?:infinite|endless) (?:loop|recursion)|use[- ]after[- ]free|double[- ](?:free|close)\w*"
    r"|out[- ]of[- ](?:bounds?|range)|uninitiali[sz]ed|(?:null|nil)(?: pointer)? deref\w*"
    r"|corrupt\w*|hang(?:s|ing)?|clobber\w*|spurious\w*|undefined behaviou?r"
    r"|divi\w+ by zero|(?-i:[A-Z]\w+(?:Error|Exception))"
)
# How people say that something went wrong without naming a kind of failure.
MISHAP = words(
    r"bug(?:s|gy)?|accidental(?:ly)?|mistake\w*|inadvertent\w*|unintend\w+|unintention\w+"
    r"|erroneous\w*|oversight|forg[eo]t\w*|overlook\w+|neglect\w+|missed|bogus|garbage|stale"
    r"|fail(?:s|ed|ing|ures?)?|breaks?|breaking|lost|loses|silently|unexpected\w*|stuck"
    r"|supposed to|should(?: not|n't)? have|(?:is|are|was|were|gets?) (?:ignored|missing|never)"
    r"|(?:does|do|did|is|are|was|were|would|wo|ca)(?:n't| ?not) (?:\w+ )?"
    r"(?:work|handl|check|account|updat|clear|reset|correct|enough)\w*"
    r"|no longer work\w*|end(?:s|ed)? up|(?:an|this|following) (?:error|exception)"
    r"|the (?:problem|issue) is|caus(?:es|ed|ing)|too (?:early|late|many|few)"
)
_PRECAUTION = words(
    r"^(?:avoid|prevent|stop|guard|don'?t|do not|never|ensure|make sure|restore|undo|harden"
    r"|actually|really|always|only|check|validate|reject|catch|re-?add|add back|bring back)\w*"
    r"|^handle\w* .*(?:empty|null|nil|none|missing|zero|negative|invalid|edge|unset|errors?"
    r"|fail\w*)"
    r"|no longer|correct(?:ly)?|proper(?:ly)?|the right|forgot\w*"
    r"|(?:errors?|fail\w*) (?:when|if|on)|even (?:if|when)"
)
_NEW_THING = words(
    r"^(?:add(?! back)|implement|introduce|create|support|document|test|bump)(?:s|e?d)?"
)
_PURPOSE = words(r"^add\w* (?:an? |the )?missing|(?:to|and) (?:fix|prevent|avoid)|fix(?:es|ing)")
_BODY_REPAIR = re.compile(
    r"\b(?:fix(?:e[sd])?|closes|resolves):? +(?:#\d|[A-Z]+-\d|[0-9a-f]{7}|https?:)"
    r"|\b(?:this|which|that) fixes\b|(?:^|\. +)(?:fix(?:e[sd])?|bug)\b|^reported-by:"
    r"|\b(?:fix|correct) (?:it|this|that)\b|\bthe fix is\b",
    re.IGNORECASE | re.MULTILINE,
)
# What the diff alone would not show to be harmless.
_CHORE = words(
    r"\w*lint(?:s|ers?|ing)?|flake8|mypy|pyright|pytype|clippy|rubocop|ruff|go ?vet|staticcheck"
    r"|shellcheck|checkstyle|sonar\w*|code ?(?:climate|quality|smells?)|deepsource|pre-commit"
    r"|pep ?8|(?:merge|resolv\w+|fix\w*) conflicts?|cyclomatic|(?-i:[EWF]\d{3})"
    r"|type (?:hints?|annotations?)|(?-i:-W[a-z][a-z-]+)"
    r"|(?:compil\w+|deprecation|build|gcc|clang|unused(?:[- ]\w+)?) warnings?"
    r"|version (?:number|bump)|(?:review|pr) (?:comments?|suggestions?|feedback|changes)"
    r"|(?:fix|resolv)\w* (?:up )?(?:the |some |all )?(?:cod\w+ )?"
    r"(?:style|naming|formatting|warnings|typing|ci|docs|comments|coverage)"
    r"(?=\W*$| in | of | and | for | issues| errors| nits)"
)
FOR_TESTS = words(
    r"(?:fix|resolv)\w*:? (?:up )?(?:the |some |all )?(?:failing |flaky |unit )?"
    r"(?:tests?|test ?cases)(?=\W*$| in | of | and | for | failures?)"
)
WORDING = words(
    r"typos?|spelling|grammar|wording|punctuation|(?:log\w*|error|help|warning) (?:message|text)s?"
)
TIDYING = words(
    r"refactor\w*|renam\w+|(?:re)?format\w*|tid(?:y|ie[sd])|clean\w*|(?:re)?style|lint\w*|mov\w+"
    r"|extract\w*|split\w*|inlin\w+|reorgani[sz]\w+|restructur\w+|simplif\w+|moderni[sz]\w+"
    r"|type (?:hints?|annotations?)|annotat\w+|typing|black|prettier|gofmt|rustfmt|whitespace"
)
_ONLY_TIDYING = words(
    r"^(?:refactor|renam|tid[yi]|clean ?up|simplif|optimi[sz]|reorgani[sz]|deprecat)\w*"
    r"|^(?:remove|drop|delete)\w* .*(?:unused|dead|redundant|unnecessary|obsolete)"
)


class Claim(Enum):
    """How plainly a message says that it repairs a bug."""

    NONE = 0
    HINT = 1
    PLAIN = 2


def claim_of(subject: str, body: str, *, names_a_culprit: bool = False) -> Claim:
    sentence = TAGS.sub("", subject)
    if _CHORE.search(subject) and not FAILURE.search(subject):
        return Claim.NONE
    if names_a_culprit:
        return Claim.PLAIN
    if _OTHER_TYPE.match(subject):
        return Claim.NONE
    if _FIX_TYPE.search(subject.removesuffix(sentence)):
        return Claim.PLAIN
    if _NEW_THING.match(sentence):
        return Claim.HINT if _PURPOSE.search(sentence) else Claim.NONE
    if _REPAIR.search(sentence):
        return Claim.PLAIN
    if FAILURE.search(sentence) or _PRECAUTION.search(sentence):
        return Claim.HINT
    if _ONLY_TIDYING.match(sentence):
        return Claim.NONE
    told = any(pattern.search(body) for pattern in (_BODY_REPAIR, FAILURE, MISHAP))
    return Claim.HINT if told else Claim.NONE
