"""What a commit's message says: whether it is a fix, whom it blames, and what went wrong."""

import re
from dataclasses import dataclass
from functools import cached_property

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.sources.freezing import without_trailers


def _words(alternatives: str) -> re.Pattern[str]:
    """Matches whole words of prose, and not names such as `fix_layout` or `fix()`."""
    return re.compile(rf"(?<![a-z_\d`])(?:{alternatives})(?![a-z_\d`]|\(\)|\.[a-z])", re.I)


# What comes before the sentence: "fix(api)!:", "[PROJ-12]", "PROJ-12", "parser:", an emoji.
_TAGS = re.compile(
    r"^(?:\[[^\]]*\]:?|[\w./{},+-]+(?: ?\([^)]*\))?!?:(?=\s)|[A-Z]+-\d+\b|:\w+:|[^\w\s\"'`]|\s)*"
)
# Words that mark a fix: in a tag, in the sentence, by naming a failure, or by guarding against one.
_FIX_TYPE = _words(r"(?:bug|hot)?fix(?:es|ed)?|bug|revert|\U0001f41b|\U0001f691")
_REPAIR = _words(
    r"(?:bug|hot|quick)?fix(?:es|ing)?|^fixed|fixed\W*$|bugs?|repair(?:s|ed)?"
    r"|^correct(?:s|ed)?|^resolve[sd]?|^patch(?:ed)?|^unbreak|^revert(?:s|ed)?|^roll(?:ed)? ?back"
    r"|^back(?:ed)? out|corrig\w+|behebt|behoben|arregl\w+|исправ\w+|修复|修正"
)
_FAILURE = _words(
    r"crash\w*|regress\w+|wrong(?:ly)?|incorrect(?:ly)?|broken?|off[- ]by[- ]one|leak\w*"
    r"|(?:data )?races?|racy|deadlock\w*|panic\w*|segfault\w*|(?:over|under)flow\w*|npe"
    r"|(?:infinite|endless) (?:loop|recursion)|use[- ]after[- ]free|double[- ](?:free|close)\w*"
    r"|out[- ]of[- ](?:bounds?|range)|uninitiali[sz]ed|(?:null|nil)(?: pointer)? deref\w*"
    r"|corrupt\w*|hang(?:s|ing)?|clobber\w*|spurious\w*|undefined behaviou?r"
    r"|divi\w+ by zero|(?-i:[A-Z]\w+(?:Error|Exception))"
)
_PRECAUTION = _words(
    r"^(?:avoid|prevent|stop|guard|don'?t|do not|never|ensure|make sure|restore|undo|harden"
    r"|actually|really|always|only|check|validate|reject|catch|re-?add|add back|bring back)\w*"
    r"|^handle\w* .*(?:empty|null|nil|none|missing|zero|negative|invalid|edge|unset|errors?"
    r"|fail\w*)"
    r"|no longer|correct(?:ly)?|proper(?:ly)?|the right|forgot\w*"
    r"|(?:errors?|fail\w*) (?:when|if|on)|even (?:if|when)"
)
_NEW_FEATURE = _words(
    r"^(?:add(?! back)|implement|introduce|create|support|document|test|bump)(?:s|e?d)?"
)
_UNDOING = _words(r"revert\w*|undo\w*|restor\w+|roll(?:ed)? ?back|back(?:ed)? out|reapply")
_REPAIR_IN_BODY = _words(r"fix(?:e[sd])?|closes|resolves|reported-by")
# Subject prefixes, as in Conventional Commits, by which a commit says that it is no bug fix.
_OTHER_TYPE = re.compile(
    r"^(?:(?:feat(?:ure)?|docs?|style|tests?|chore|refactor|perf|ci|build|release|deps)"
    r"(?:\([^)]*\))?!?:|\w+\((?:deps|docs?|tests?|ci|lint|types)\)|(?:fixup|squash|amend)!)",
    re.IGNORECASE,
)
_CHORE = _words(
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
_TESTS_OR_WORDING = _words(
    r"(?:fix|resolv)\w*:? (?:up )?(?:the |some |all )?(?:failing |flaky |unit )?"
    r"(?:tests?|test ?cases)(?=\W*$| in | of | and | for | failures?)"
    r"|typos?|spelling|grammar|wording|(?:log\w*|error|help|warning) (?:message|text)s?"
)

# How a message names other commits, branches and pull requests.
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

# For making a description of the bug from a message.
_MAX_DESCRIPTION = 600
_MIN_WORDS = 4
_FIX_VERB = re.compile(
    r"^(?:(?:bug|hot)?fix(?:e[sd]|ing)?(?: for| up)?|resolve[sd]?|repair(?:s|ed)?)\s+", re.I
)
# A remedy is written in the imperative, or starts like "This commit".
_REMEDY = _words(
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
_PURPOSE = _words(
    r"by \w+ing|to (?:use|make|resolve|ensure|support|handle|allow|be)|(?:proper|correct)ly"
)
_MISHAP = _words(
    r"bug(?:s|gy)?|accidental(?:ly)?|mistake\w*|forg[eo]t\w*|missed|bogus|garbage|stale|stuck"
    r"|fail(?:s|ed|ing|ures?)?|breaks?|breaking|lost|loses|silently|unexpected\w*|caus(?:es|ed|ing)"
)
_SYMPTOM = _words(
    r"not|\w+n't|cannot|no|never|missing|without|instead of|twice|duplicat\w+|dropp?\w*|invert\w+"
    r"|invalid|empty|ignor\w+|skips|skipped|only|always|even (?:if|when)|previously|but|anyone"
    r"|throws?|raises?|errors?|too \w+|could|would|prevent(?:ed|ing)"
    r"|un(?:defined|bound|bounded|checked|handled|caught|escaped|closed|reachable)|mismatch\w*"
)
_ISSUE_NUMBER = re.compile(
    r"\s*\((?:\w+ )?#\d+\)|\b(?:(?:this|which|that|and) )?(?:fix|close|resolve|ref)e?[sd]?:? "
    r"(?:issue )?(?:#\d+(?:(?:,| and) #\d+)*|https?://\S+)(?:[.:]| -)?",
    re.I,
)
# Words that say that something was wrong, but not what.
_VAGUE = _words(r"bugs?|regressions?")
_CODE = re.compile(r"`[^`]*`|\S*[_(=\[{/]\S*|\b\w+\.\w\S*|\b[a-z]+[A-Z]\w*")
_NO_PROSE = re.compile(r"^(?: {2,}|\t|```|[$>#]|-{3})")


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    time: int
    message: str

    @cached_property
    def subject(self) -> str:
        """For a merge, the title of its pull request, or else the words of its branch's name."""
        subject, _, rest = self.message.partition("\n")
        if not (branch := self._merged_branch):
            return subject
        title = rest.strip().partition("\n")[0]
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

    @property
    def may_revert(self) -> bool:
        return bool(self.reverted or _UNDOING.search(self.subject))

    @cached_property
    def blames(self) -> dict[str, str]:
        """Each hash or pull request (`#12`) that the message blames, with its title if given."""
        # Trailers such as `Fixes: 0123abc` outrank prose.
        found = list(_TRAILER.finditer(self.message)) or _IN_PROSE.finditer(self.message)
        return {m["hash"] or m["pull"]: " ".join((m["title"] or "").split()) for m in found}

    @property
    def blames_a_hash(self) -> bool:
        return any(not name.startswith("#") for name in self.blames)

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

    @cached_property
    def is_fix(self) -> bool:
        """Whether the message says that it repairs a bug."""
        subject, sentence = self.subject, _TAGS.sub("", self.subject)
        if self.is_back_merge or re.match(r'Revert "Revert |Reapply ', subject):
            return False
        if self.reverted:
            return True
        if _CHORE.search(subject) and not _FAILURE.search(subject):
            return False
        if self.blames_a_hash:
            return True
        if _OTHER_TYPE.match(subject):
            return False
        if _TESTS_OR_WORDING.search(subject) and not _FAILURE.search(subject):
            return False
        if _FIX_TYPE.search(subject.removesuffix(sentence)):
            return True
        if _NEW_FEATURE.match(sentence):
            return False
        in_subject = any(cue.search(sentence) for cue in (_REPAIR, _FAILURE, _PRECAUTION))
        return in_subject or any(cue.search(self.body) for cue in (_REPAIR_IN_BODY, _FAILURE))

    @cached_property
    def _merged_branch(self) -> str:
        found = _BRANCH_MERGE.match(self.message)
        is_merge = found and (len(self.parents) > 1 or found["fork"] or "'" in found[0])
        return found["fork"] or found["own"] if found and is_merge else ""


def read_commits(git: Git, *arguments: str, stdin: bytes = b"") -> list[Commit]:
    """The commits that `git rev-list` gives for these arguments, newest first."""
    layout = ("--no-commit-header", "--encoding=UTF-8", "--format=%H %ct %P%n%B%x00")
    listing = git.text("rev-list", *layout, *arguments, stdin=stdin)
    commits = []
    for entry in listing.split("\0")[:-1]:
        header, _, message = entry.lstrip("\n").partition("\n")
        id_, time, *parents = header.split()
        message = message.replace("\r\n", "\n").strip()
        commits.append(Commit(id_, tuple(parents), int(time or 0), message))
    return commits


def bug_description(fix: Commit) -> tuple[str, bool]:
    """What went wrong, from the subject and the first sentences that describe a fault.

    The flag is true if the text still needs words, since it gives only a remedy or a topic.
    """
    subject = _ISSUE_NUMBER.sub("", _TAGS.sub("", fix.subject)).strip()
    headline = _as_sentence(_FIX_VERB.sub("", subject))
    fault = _fault_paragraph(fix, subject)
    if fix.reverted:
        return fault or _as_sentence(_ISSUE_NUMBER.sub("", fix.subject)), not fault
    # A subject is kept if it gives the fault or a topic, and dropped if it gives the remedy.
    is_topic = fault and subject and not _REMEDY.match(headline)
    if is_topic or _names_a_fault(subject, has_tag=subject != fix.subject):
        return f"{headline} {fault}".strip(), False
    return fault or _as_sentence(subject or fix.subject or "No message"), not fault


def is_mostly_words(text: str) -> bool:
    """Whether enough is left of a description once the code that it quotes is cut."""
    prose = _CODE.sub(" ", text)
    # Some scripts put no spaces between words.
    wide = len(re.findall(r"[\u3040-\u9fff]", prose)) // 2
    return len(re.findall(r"[^\W\d]{2,}", prose)) + wide >= _MIN_WORDS


def _names_a_fault(subject: str, *, has_tag: bool) -> bool:
    """Whether a subject or a sentence says what went wrong, and not only what was done."""
    rest = _FIX_VERB.sub("", subject)
    if not is_mostly_words(rest):
        return False
    if _mentions(rest, _FAILURE, _MISHAP):
        return True
    if _REMEDY.match(rest) or _PURPOSE.search(rest):
        return False
    return bool(_SYMPTOM.search(rest)) and (has_tag or rest != subject or "." not in rest)


def _mentions(text: str, *cues: re.Pattern[str]) -> bool:
    return any(cue.search(_VAGUE.sub("", text)) for cue in cues)


def _fault_paragraph(fix: Commit, subject: str) -> str:
    """The first paragraph that describes a fault, without its sentences about the remedy."""
    body = without_trailers(f"Subject\n{fix.body}").partition("\n")[2]
    for paragraph in re.split(r"\n\s*\n|\n(?=[*-] )", body):
        lines = [line for line in paragraph.split("\n") if not _NO_PROSE.match(line)]
        text = _ISSUE_NUMBER.sub("", " ".join(" ".join(lines).split()))
        if text.startswith(("* ", "- ")):
            text = _TAGS.sub("", text)  # a squashed commit's subject
        sentences = [
            sentence
            for sentence in re.split(r"(?<=[.!?])\s+(?=[A-Z`])", text.strip())
            if sentence.rstrip(".") != subject and _describes_old_behaviour(sentence)
        ]
        fault = " ".join(map(_as_sentence, sentences))
        if is_mostly_words(fault) and _mentions(fault, _FAILURE, _MISHAP, _SYMPTOM):
            is_long = len(fault) > _MAX_DESCRIPTION
            return fault[:_MAX_DESCRIPTION].rpartition(" ")[0] + " ..." if is_long else fault
    return ""


def _describes_old_behaviour(sentence: str) -> bool:
    if _FIX_VERB.match(sentence):
        is_pronoun = _FIX_VERB.sub("", sentence).startswith(("this", "that", "it "))
        return not is_pronoun and _names_a_fault(sentence, has_tag=False)
    return bool(sentence) and not _REMEDY.match(sentence)


def _as_sentence(text: str) -> str:
    text = re.sub(r"^[a-z]+\b(?![.(])", lambda word: word[0].capitalize(), text.strip())
    return text if text.endswith(("!", "?")) else f"{text.rstrip('.: ')}."
