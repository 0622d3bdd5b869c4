"""`hybrid:` and `judge:`, which are one grader: grader 5, with a judge for its open pairs."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pytest_nm_eval import limits
from pytest_nm_eval.grading.assignment import Pair
from pytest_nm_eval.grading.grader import Context
from pytest_nm_eval.grading.settling import ReviewPairs
from pytest_nm_eval.grading.tiers import rulings
from pytest_nm_eval.messages import NmEvalError, json_line
from pytest_nm_eval.model.call import ModelAnswer, ModelQuestion, list_of, strict_object
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.issue import Finding, Gold, Remark, plain_path
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import Result
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.parsers.diff import diff_files, excerpt
from pytest_nm_eval.scrub import scrub

_PROMPT = Path(__file__).with_name("judge_prompt.txt").read_text("utf-8")
_SCHEMA = strict_object(same=list_of(list_of({"type": "integer"})))

# A model's own name may end in a date, such as @20250805, which is no fingerprint.
_NAME = re.compile(r"(judge|hybrid):(.*?)(?:@((?!20\d{6})[0-9a-f]{8}))?", re.IGNORECASE | re.DOTALL)
# Up to release 60a43d4, `judge:` and `hybrid:` had other rules, under these fingerprints.
_RETIRED_FINGERPRINTS = ("26d528d1", "ccd2ce3b")

_SHOWN_FIELDS = {"file", "line", "description", "cause", "fix", "cause_words", "symptom_words"}
_LINES_AROUND = 10
_LINES_OF_A_LABEL = 30
_CODE_CHARACTERS = 40_000
_PAST_THE_LIMITS = (
    f"the review is past the judge's limit of {limits.JUDGED_FINDINGS:,} findings, "
    f"{limits.JUDGED_PAIRS:,} pairs or {limits.JUDGED_CHARACTERS:,} characters"
)

Ask = Callable[[ModelQuestion[frozenset[Pair]]], ModelAnswer[frozenset[Pair]]]


class JudgeCache(Protocol):
    """Keeps a judge's verdicts by pair, so that a repeated finding is not paid for again."""

    def verdict(self, key: str) -> bool | None:
        """None if the question was never answered."""
        ...

    def add_verdict(self, key: str, same: bool) -> None: ...


class JudgeName(NamedTuple):
    """A grader's name such as `hybrid:claude+haiku@1a2b3c4d`. A user leaves out the fingerprint."""

    kind: str
    candidate: Candidate
    fingerprint: str = ""

    @classmethod
    def parse(cls, grader: int | str) -> "JudgeName | None":
        """None if the grader has no judge."""
        if parts := _NAME.fullmatch(str(grader).strip()):
            return cls(parts[1].lower(), Candidate.parse(parts[2]), parts[3] or "")
        return None

    @property
    def short(self) -> str:
        return f"{self.kind}:{self.candidate.name}"

    @property
    def is_retired(self) -> bool:
        return self.fingerprint in _RETIRED_FINGERPRINTS

    def today(self, agent_fingerprint: str) -> "JudgeName":
        """The name under today's prompt and today's definition of the agent, such as its script."""
        digits = fingerprint(_PROMPT, json.dumps(_SCHEMA), agent_fingerprint)
        # The `f` keeps the fingerprint from being parsed as a date in a model's name.
        return self._replace(fingerprint=f"f{digits[:7]}")


def judge_of(grader: int | str) -> Candidate | None:
    """The judge that a grader's name holds, if any."""
    return name.candidate if (name := JudgeName.parse(grader)) else None


class JudgeGrader:
    """Makes at most one call a review. Without `ask`, it knows only earlier verdicts."""

    needs = ("echo", "case")

    def __init__(self, name: JudgeName, ask: Ask | None, cache: JudgeCache) -> None:
        if prompt := name.candidate.prompt:
            raise NmEvalError(f"a judge has its own prompt; leave out prompt={prompt}")
        self.version = f"{name.short}@{name.fingerprint}"
        self.costs_money = ask is not None
        self._name, self._ask, self._cache = name, ask, cache

    def grade(
        self, gold: Sequence[Gold], findings: Sequence[Finding], context: Context | None = None
    ) -> Score:
        """The score. What the judge does not answer stays open, and `judge_error` says why."""
        context = context or Context()
        pairs = ReviewPairs(gold, findings, context)
        asked = _within_limits(pairs.questions, gold, findings)
        # Pairs that a person ruled on are looked up too, to measure the judge's agreement.
        wanted = (*asked, *pairs.ruled)
        keys = {(g, f): _pair_key(self._name, gold[g], findings[f]) for g, f in wanted}
        earlier = dict(context.verdicts)
        known = {p: earlier[k] if k in earlier else self._cache.verdict(k) for p, k in keys.items()}
        verdicts = {pair: same for pair, same in known.items() if same is not None}
        error = _PAST_THE_LIMITS
        unknown = [pair for pair in asked if pair not in verdicts]
        if unknown and self._ask:
            try:
                matched = self._ask(judge_question(unknown, gold, findings, context)).value
            except NmEvalError as failure:
                error = f"the judge failed: {failure}"
            else:
                for pair in unknown:
                    verdicts[pair] = pair in matched
                    self._cache.add_verdict(keys[pair], verdicts[pair])
        elif unknown:
            way_out = f"run `nm-eval regrade --grader {self._name.short}`"
            error = f"the judge has not answered for these labels; {way_out}"
        score = pairs.score(self.version, verdicts)
        return score.model_copy(update={"judge_error": error}) if score.open_pairs else score


def verdicts_of(result: Result) -> frozenset[tuple[str, bool]]:
    """The verdicts that a score carries, by keys that still hold when other labels change."""
    gold, findings = result.gold or (), result.review.findings or ()
    name = JudgeName.parse(result.score.grader_version) if result.score.verdicts else None
    return frozenset(
        (_pair_key(name, gold[each.gold], findings[each.finding]), each.same)
        for each in result.score.verdicts
        if name and 0 <= each.gold < len(gold) and 0 <= each.finding < len(findings)
    )


def judge_agreement(results: Iterable[Result]) -> list[bool]:
    """For each distinct pair that one grader's judge and a person settled, whether they agree."""
    agrees = {}
    for result in (result for result in results if result.score.verdicts):
        gold, findings = result.gold or (), result.review.findings or ()
        ruled = {pair: same for pair, same, model in rulings(gold, findings) if not model}
        for each in result.score.verdicts:
            if (pair := (each.gold, each.finding)) in ruled:
                key = result.review.case_id, gold[each.gold], _text(findings[each.finding])
                agrees[key] = ruled[pair] == each.same
    return list(agrees.values())


def judge_question(
    pairs: Sequence[Pair], gold: Sequence[Gold], findings: Sequence[Finding], context: Context
) -> ModelQuestion[frozenset[Pair]]:
    """The question about these pairs. Its answer is those of them that are the same issue."""
    # Sorted by text, so that the order tells the judge nothing.
    rows = sorted({g for g, _ in pairs}, key=lambda g: _text(gold[g]))
    columns = sorted({f for _, f in pairs}, key=lambda f: _text(findings[f]))
    room = _CODE_CHARACTERS // len(rows)
    listed = {(rows.index(g), columns.index(f)): (g, f) for g, f in pairs}
    question = {
        "labels": [shown_to_model(gold[g]) | _code_near(gold[g], context, room) for g in rows],
        "findings": [shown_to_model(findings[f]) for f in columns],
        "pairs": sorted(listed),
    }

    def read(answer: dict[str, Any]) -> frozenset[Pair]:
        same = {key.lower(): value for key, value in answer.items()}.get("same")
        if not isinstance(same, list) or not all(map(is_a_pair, same)):
            raise ValueError('"same" should be a list of pairs')
        return frozenset(listed[g, f] for g, f in same if (g, f) in listed)

    def is_a_pair(pair: Any) -> bool:
        is_two_numbers = isinstance(pair, list) and [type(n) for n in pair] == [int, int]
        return is_two_numbers and 0 <= pair[0] < len(rows) and 0 <= pair[1] < len(columns)

    return ModelQuestion(_PROMPT.format(question=json_line(question)), _SCHEMA, read)


def _within_limits(
    questions: Mapping[Pair, float], gold: Sequence[Gold], findings: Sequence[Finding]
) -> list[Pair]:
    """As many pairs as one call may hold: each label's likeliest, then each label's next."""
    turns = defaultdict[int, Iterator[int]](count)
    by_turn = sorted(questions, key=lambda pair: next(turns[pair[0]]))
    label_sizes, finding_sizes = dict[int, int](), dict[int, int]()
    chosen = []
    for g, f in by_turn[: limits.JUDGED_PAIRS]:
        if f not in finding_sizes and len(finding_sizes) == limits.JUDGED_FINDINGS:
            continue
        label_sizes[g], finding_sizes[f] = len(_text(gold[g])), len(_text(findings[f]))
        if sum(label_sizes.values()) + sum(finding_sizes.values()) > limits.JUDGED_CHARACTERS:
            break
        chosen.append((g, f))
    return chosen


def _pair_key(judge: JudgeName, label: Gold, finding: Finding) -> str:
    # The source excerpt is not in the key, so that a verdict can be found without the corpus.
    return fingerprint(judge.candidate.name, judge.fingerprint, _text(label), _text(finding))


def shown_to_model(remark: Remark) -> dict[str, Any]:
    """What a model sees of a remark. An id, kind or severity could sway it, or name a reviewer."""
    return {"description": ""} | remark.model_dump(include=_SHOWN_FIELDS, exclude_defaults=True)


def _text(remark: Remark) -> str:
    return json_line(shown_to_model(remark))


def _code_near(label: Gold, context: Context, characters: int) -> dict[str, str]:
    """The lines around the label: from its file if the case is at hand, else from the diff."""
    path, text, diff = plain_path(label.file), None, context.diff
    if context.case is not None and path:
        with suppress(NmEvalError):  # the judge can do without
            text, diff = context.case.file(path), context.case.diff
    change = diff_files(diff).get(path, []) if path else []
    first = max(label.line or 0, 0) or next((line.position for line in change if line.sign), 1)
    last = min(max(first, label.end_line or 0), first + _LINES_OF_A_LABEL)
    near = range(max(first - _LINES_AROUND, 1), last + _LINES_AROUND + 1)
    lines = excerpt(text, change, near) if text else [x for x in change if x.position in near]
    rows = (f"{x.number or ''} {x.sign}{x.text}" for x in lines)
    return {"code": scrub("\n".join(rows))[:characters]} if lines else {}
