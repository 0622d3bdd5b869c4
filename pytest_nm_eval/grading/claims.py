"""What grader 4 reads of a finding: its text less its quotes, and whether it retracts itself."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Self

from pytest_nm_eval.grading import terms
from pytest_nm_eval.grading.change import ChangeWords, Piece
from pytest_nm_eval.grading.terms import Language, Terms, joined, language_of, size, terms_of
from pytest_nm_eval.model.issue import Finding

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
# Approval of perhaps only a part. It counts alone, or after a phrase such as "I checked".
_APPROVAL_OF_A_PART = re.compile(rf".* {_IS_SOUND}|.* correctly \w+s\b.*")
# Praise such as "good catch, this fixes X" names a defect but does not report it.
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
# These make a sentence conditional, reported or about other code, so it retracts nothing.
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

# A word that a review puts around this many different quotes is part of a template.
_USES_OF_A_TEMPLATE = 3
_OWN_WORDS_TO_EXPLAIN = 3
_WORDS_IN_A_NEW_SENTENCE = 6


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


@dataclass(frozen=True)
class Text:
    """A text as the terms of its sentences."""

    sentences: list[Terms]
    language: Language

    @classmethod
    def of(cls, *texts: str) -> Self:
        pieces = (piece for text in texts for piece in terms.split_sentences(text))
        return cls.of_sentences(pieces, language_of(" ".join(texts)))

    @classmethod
    def of_sentences(cls, sentences: Iterable[str], language: Language) -> Self:
        return cls([found for text in sentences if (found := terms_of(text, language))], language)

    @cached_property
    def terms(self) -> Terms:
        return joined(self.sentences)

    def likeness(self, other: Self) -> float:
        """The cosine between two whole texts."""
        ours, theirs = self.terms, other.terms
        product = sum(ours[key].weight * theirs[key].weight for key in ours.keys() & theirs.keys())
        return product and product / math.sqrt(size(ours) * size(theirs))


@dataclass(frozen=True)
class FindingClaim:
    """A finding as grader 4 reads it."""

    # The finding with blanks for its quotes.
    finding: Finding
    text: Text
    all_clear: bool
    # The change's stems left in the finding, in runs that the reviewer's own words separate.
    repeated: tuple[frozenset[str], ...] = ()
    # Whether the finding has enough words not in the change to be more than a templated quote.
    explains: bool = True
    only_repeats: bool = False

    @cached_property
    def own_words(self) -> set[str]:
        """The stems that the finding uses in prose, and that the change lacks."""
        prose = {key for key, term in self.text.terms.items() if term.prose}
        return prose.difference(*self.repeated)

    def is_grounded(self, other: Text) -> bool:
        """Whether it shares words of its own with the text, or explains the words it quotes."""
        if not self.repeated:
            return True
        shared = self.own_words & other.terms.keys()
        if len(shared) > 1 or any(self.text.terms[key].specific for key in shared):
            return True
        stretches = {both for stems in self.repeated if (both := stems.intersection(other.terms))}
        return self.explains and len(stretches) > 1


def claims_of(findings: Sequence[Finding], change: ChangeWords) -> list[FindingClaim]:
    """Each finding's claim. Without the change, every word counts as the finding's own."""
    if not change.words:
        whole = ((f, Text.of(f.description, f.cause, f.fix)) for f in findings)
        return [FindingClaim(finding, text, is_all_clear(finding)) for finding, text in whole]
    texts = {text for f in findings for text in (f.description, f.cause, f.fix)}
    read = {text: [_Sentence(s, change) for s in terms.split_sentences(text)] for text in texts}
    template = _template_words(sentence for sentences in read.values() for sentence in sentences)
    return [_claim(finding, read, template) for finding in findings]


class _Sentence:
    def __init__(self, text: str, change: ChangeWords) -> None:
        self._text = text
        self._pieces = change.pieces(text)
        self._quoted = change.quoted(self._pieces)
        stems = {stem for piece in self._pieces for stem in piece.stems}
        self.repeated = frozenset(stems & change.words)
        self.own = frozenset(stem for stem in stems - change.words if stem[0].isalpha())

    @property
    def only_repeats(self) -> bool:
        """Whether the sentence adds nothing. A long one that quotes nothing may still be new."""
        repeated = sum(piece.repeated for piece in self._pieces)
        return not self.own and (bool(self._quoted) or repeated < _WORDS_IN_A_NEW_SENTENCE)

    def cut(self, template: set[str]) -> tuple[str, list[frozenset[str]]]:
        """The sentence less its quotes, and the stretches of the change's stems that are left.

        If its only own words are a template's, all that it repeats counts as a quote.
        """
        quoted = self._quoted
        if self.own <= template:
            is_own = (p.stems and self.repeated.isdisjoint(p.stems) for p in self._pieces)
            quoted = {index for index, stays in enumerate(is_own) if not stays}
        kept: list[Piece] = []
        text, start = "", 0
        for index, piece in enumerate(self._pieces):
            if index in quoted:
                text += " " if index - 1 in quoted else self._text[start : piece.place.start()]
                start = piece.place.end()
            elif piece.stems:
                kept.append(piece)
        stretches = (
            self.repeated.intersection(stem for piece in group for stem in piece.stems)
            for _, group in groupby(kept, lambda piece: self.own.isdisjoint(piece.stems))
        )
        return text + self._text[start:], list(filter(None, stretches))


def _template_words(sentences: Iterable[_Sentence]) -> set[str]:
    """The stems of phrases that a review repeats, each time around other words of the change."""
    by_stem = defaultdict[str, set[frozenset[str]]](set)
    by_phrase = defaultdict[frozenset[str], set[frozenset[str]]](set)
    for sentence in filter(lambda sentence: sentence.repeated, sentences):
        by_phrase[sentence.own].add(sentence.repeated)
        for stem in sentence.own:
            by_stem[stem].add(sentence.repeated)
    phrases = (phrase for phrase, bits in by_phrase.items() if len(phrase) > 1 and len(bits) > 1)
    stems = {stem for stem, bits in by_stem.items() if len(bits) >= _USES_OF_A_TEMPLATE}
    return stems.union(*phrases)


def _claim(finding: Finding, read: dict[str, list[_Sentence]], template: set[str]) -> FindingClaim:
    fields = {"description": finding.description, "cause": finding.cause, "fix": finding.fix}
    sentences = [sentence for text in fields.values() for sentence in read[text]]
    cut = {name: [s.cut(template) for s in read[text]] for name, text in fields.items()}
    left = [part for parts in cut.values() for part in parts]
    texts = {name: " ".join(text for text, _ in parts) for name, parts in cut.items()}
    own = {stem for sentence in sentences for stem in sentence.own} - template
    return FindingClaim(
        finding.model_copy(update=texts),
        Text.of_sentences((text for text, _ in left), language_of(" ".join(fields.values()))),
        is_all_clear(finding),
        repeated=tuple(stretch for _, stretches in left for stretch in stretches),
        explains=len(own) >= _OWN_WORDS_TO_EXPLAIN,
        only_repeats=all(sentence.only_repeats for sentence in sentences),
    )
