"""A commit, and what its message says."""

import re
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.sources.freezing import without_trailers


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


_HASH = r"(?:commit:?\s+|https?://\S+/commit/)?`?(?P<hash>[0-9a-f]{7,64})\b`?"
_TITLE = r"(?:\s+\([\"'“](?P<title>[^\0]{1,200}?)[\"'”]\))?"
_REVERTED = re.compile(r"\breverts commit ([0-9a-f]{7,64})\b", re.IGNORECASE)
_TRAILER = re.compile(
    rf"^[ \t]*(?:fixes|(?:caused|introduced|regressed|broken)-(?:by|in)):?[ \t]+{_HASH}{_TITLE}",
    re.IGNORECASE | re.MULTILINE,
)
_IN_PROSE = re.compile(
    r"\b(?:(?:introduced|caused|broken?|regressed)\s+(?:in|by|with|since)"
    r"|(?:regression|bug)\s+(?:in|from|since|of))\s+(?:\S+\s+by\s+)?(?:the\s+)?"
    rf"(?:{_HASH}{_TITLE}|(?:PR\s*|pull\s+request\s+)?(?P<pull>#\d+))",
    re.IGNORECASE,
)
_BRANCH_MERGE = re.compile(
    r"Merge (?:pull request #\d+ from [^/\s]*/(?P<fork>\S+)"
    r"|(?:remote-tracking )?(?:branch |tag )?'?(?P<own>[^'\s]+))"
)
_PULL_REQUEST = re.compile(r"^Merge pull request (#\d+)|\((#\d+)\)$")
_PULLED = re.compile(
    r"Merge (?:branch '(.+)' of \S+|remote-tracking branch '\w+/(.+)') into (?:\1|\2)"
)
_MAIN_LINE = re.compile(r"(?:.*/)?(?:main|master|trunk|dev|develop(?:ment)?|stable|next|HEAD)")


@dataclass(frozen=True)
class Blame:
    """A change as a message names it."""

    # A hash, or a pull request as `#12`.
    name: str
    title: str = ""
    # In a trailer, it is meant beyond doubt.
    is_trailer: bool = False

    @property
    def is_a_commit(self) -> bool:
        return not self.name.startswith("#")


@dataclass(frozen=True)
class Commit:
    """A commit, and what its message says."""

    id: str
    parents: tuple[str, ...]
    time: int
    message: str

    @cached_property
    def subject(self) -> str:
        """For a merge, the title of its pull request, or else the words of its branch's name."""
        subject = self.message.partition("\n")[0]
        if not (branch := self._merged_branch):
            return subject
        title = self.message.partition("\n")[2].strip().partition("\n")[0]
        is_title = title and not title.startswith(("#", "Conflicts:", "See merge request"))
        return title if is_title else re.sub(r"[-_/]", " ", branch)

    @property
    def body(self) -> str:
        body = self.message.partition("\n")[2].strip()
        return body.removeprefix(self.subject).strip() if self._merged_branch else body

    @property
    def reverted(self) -> str | None:
        """The commit that this one undoes, as the message spells it."""
        found = _REVERTED.search(self.message)
        return found[1] if found else None

    @cached_property
    def blames(self) -> list[Blame]:
        """What the message holds at fault, as in `Fixes: 0123abc`. Trailers outweigh prose."""
        found = list(_TRAILER.finditer(self.message))
        is_trailer = bool(found)
        return [
            Blame(one["hash"] or one["pull"], " ".join((one["title"] or "").split()), is_trailer)
            for one in found or _IN_PROSE.finditer(self.message)
        ]

    @property
    def pull_request(self) -> str | None:
        """Its number, as `#12`, if this commit merges or squashes one."""
        found = _PULL_REQUEST.search(self.message.partition("\n")[0])
        return found[1] or found[2] if found else None

    @property
    def is_back_merge(self) -> bool:
        """Whether it only brings a branch up to date with the main line, or with its remote."""
        is_update = _MAIN_LINE.fullmatch(self._merged_branch) or _PULLED.match(self.message)
        return bool(is_update) and not self.pull_request

    @property
    def is_about_wording(self) -> bool:
        return bool(WORDING.search(self.subject)) and not FAILURE.search(self.subject)

    @property
    def is_about_tests(self) -> bool:
        return bool(FOR_TESTS.search(self.subject))

    @property
    def is_tidying(self) -> bool:
        """Whether it means to keep the behaviour as it is."""
        return bool(TIDYING.search(self.subject))

    @cached_property
    def claim(self) -> Claim:
        if self.is_back_merge or re.match(r'Revert "Revert |Reapply ', self.subject):
            return Claim.NONE
        if self.reverted:
            return Claim.PLAIN
        is_named = any(blame.is_a_commit for blame in self.blames)
        return claim_of(self.subject, self.body, names_a_culprit=is_named)

    @cached_property
    def _merged_branch(self) -> str:
        found = _BRANCH_MERGE.match(self.message)
        is_merge = found and (len(self.parents) > 1 or found["fork"] or "'" in found[0])
        return found["fork"] or found["own"] if found and is_merge else ""


def read_commits(git: Git, *revisions: str) -> list[Commit]:
    """The commits that `git rev-list` gives for these arguments, newest first."""
    layout = ("--no-commit-header", "--encoding=UTF-8", "--format=%H %ct %P%n%B%x00")
    listing = git.text("rev-list", *layout, *revisions, "--")
    commits = []
    for entry in listing.split("\0")[:-1]:
        header, _, message = entry.lstrip("\n").partition("\n")
        id_, time, *parents = header.split()
        message = message.replace("\r\n", "\n").strip()
        commits.append(Commit(id_, tuple(parents), int(time or 0), message))
    return commits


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
_PURPOSE_ACCOUNT = words(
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
    if _REMEDY.match(rest) or _PURPOSE_ACCOUNT.search(rest):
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
