"""The reviews and graders of a run, with everything checked that can be without spending."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from pytest_nm_eval.agents.headless import check_setup
from pytest_nm_eval.agents.no_model import Ruff, check_is_recorded, recording_name
from pytest_nm_eval.analysis.gate.early_stop import replay_order
from pytest_nm_eval.corpus.brief import Brief
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.corpus.reading import read_case, read_cases
from pytest_nm_eval.corpus.sets import sets_of
from pytest_nm_eval.execution.replay import ReadyCandidate, Replay
from pytest_nm_eval.grading.grader import Grader, grade_review, with_echo
from pytest_nm_eval.grading.tiers import has_only_version_causes
from pytest_nm_eval.messages import NmEvalError, counted
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.issue import labels_fingerprint
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import Result, Review
from pytest_nm_eval.session.corpus import diversified_ids
from pytest_nm_eval.session.registry import JudgeRecords, Registry
from pytest_nm_eval.session.settings import RunSettings


class RunPlan:
    """Every review that the settings call for, before pytest's `-k` and the like select some."""

    def __init__(self, settings: RunSettings, hooks: Any, records: JudgeRecords) -> None:
        """Raises NmEvalError if the settings cannot be carried out."""
        self.registry = registry = Registry(settings, lambda: hooks, records)
        self.candidates = [_ready(each, settings, registry) for each in settings.candidates]
        _ = registry.plugin_graders  # load now, to refuse a badly named grader before the run
        self.grader_choice = choice = registry.choose_graders(settings.candidates)
        self.graders = registry.graders(choice)
        # Workers get these settings, so they use the same judge without reading the store.
        self.settings = settings.model_copy(update={"grader": choice.names, "judge": None})
        corpus = Corpus(settings.corpus, settings.repo)
        named = [name.partition("[")[0] for name in settings.names or ()]
        chosen, whole = _read_cases(corpus, named)
        for candidate in settings.candidates:
            check_is_recorded(candidate, whole)
        members = sets_of(chosen, diversified_ids(corpus, whole))
        # The ids of each set's cases.
        self.sets = {name: {case.id for case in own} for name, own in members.items()}
        self.cases = {c.id: c for c in members[settings.cases] if named or not is_rejected(c)}
        self.briefs = {case.id: Brief(case) for case in self.cases.values()}
        self.replays = self._replays()
        # A case's diff and files, by its id. One is cached, as a case's reviews are adjacent.
        self.view = lru_cache(1)(lambda case_id: GitCaseView(self.cases[case_id]))

    def notes(self) -> Iterator[str]:
        """What the user should know of the plan before it runs."""
        yield from (*self.grader_choice.notes, *self.registry.warnings)
        cases = list(self.cases.values())
        if rejected := len(self.sets[self.settings.cases]) - len(cases):
            yield f"left out {counted(rejected, 'case')} with every proposal rejected"
        linters = [ready.name for ready in self.candidates if isinstance(ready.agent, Ruff)]
        scored = [case for case in cases if case.gold] or cases
        if linters and scored and not any(case.changes_python for case in scored):
            yield f"{linters[0]} will find nothing: it reads only Python, and these cases have none"
        for case in cases:
            for gold in filter(has_only_version_causes, case.gold):
                label = f"{case.id}: gold {gold.id or gold.place}"
                yield f"warning: {label} has only version words as cause_words, which never match"

    def free(self, grader: Grader) -> Grader:
        """The grader at no cost: a judge answers from its cache alone."""
        return self.registry.free_grader(grader.version) or grader

    def graded(self, review: Review, *, free: bool = False) -> list[Result]:
        """The review under each grader. With `free`, no judge is paid."""
        view = self.view(review.case_id)
        graders = map(self.free, self.graders) if free else self.graders
        return [grade_review(review, view.case.gold, grader, view) for grader in graders]

    def with_echo(self, review: Review) -> Review:
        """The review with the text that its findings copy from the change."""
        return with_echo(review, self.view(review.case_id))

    def fingerprints(self) -> dict[str, str]:
        """What a worker must have in common with the controller, each under a name to show."""
        shared = {f"the command of {one.name}": one.command_fingerprint for one in self.candidates}
        for case in self.cases.values():
            shared[f"the corpus's case {case.id}"] = fingerprint(
                case.code_fingerprint,
                self.briefs[case.id].fingerprint,
                labels_fingerprint(case.gold),
                *(name + one.model_dump_json() for name, one in sorted(case.recordings.items())),
            )
        shared["the corpus's holdout"] = fingerprint(*sorted(self.sets["diversified"]))
        shared["the graders"] = fingerprint(*(str(grader.version) for grader in self.graders))
        return shared | {"the release of pytest-nm-eval": version("pytest-nm-eval")}

    def _replays(self) -> dict[str, Replay]:
        """By name. The candidates take turns, so a run cut short has the same cases for each."""
        ordered = [
            Replay(case, self.briefs[case.id], ready, repeat)
            for case in self.cases.values()
            for repeat in range(1, self.settings.repeats + 1)
            for ready in self.candidates
        ]
        if self.settings.stop_early:
            ordered.sort(key=lambda replay: replay_order(replay.case.id, replay.repeat))
        replays, wanted = {each.name: each for each in ordered}, set(self.settings.names or ())
        if unknown := [name for name in wanted if "[" in name and name not in replays]:
            raise NmEvalError(f"the plan has no item {unknown[0]}; `--collect-only -q` lists them")
        return {n: r for n, r in replays.items() if not wanted or wanted & {n, r.case.id}}


def is_rejected(case: Case) -> bool:
    """Whether the case has no label, and a person has rejected every label proposed for it."""
    proposals = () if case.gold else read_proposals(case.folder)
    return bool(proposals) and all(proposal.rejected for proposal in proposals)


def _ready(candidate: Candidate, settings: RunSettings, registry: Registry) -> ReadyCandidate:
    agent, setup = registry.agent(candidate.agent), settings.setups.get(candidate.name)
    check_setup(agent, candidate, setup)
    return ReadyCandidate(
        agent,
        candidate,
        settings.timeout,
        secret_folders=(settings.corpus, settings.store),
        instructions=settings.instructions[candidate.name],
        agent_version=agent.check(candidate),
        setup=setup,
        sandbox=registry.sandbox(agent),
        hidden=registry.hidden,
        recording_name=recording_name(candidate),
    )


def _read_cases(corpus: Corpus, ids: Sequence[str]) -> tuple[list[Case], list[Case]]:
    """The cases with these ids (default: all), and all readable ones, which the holdout needs."""
    others = {folder.name: folder for folder in corpus.case_folders()}
    if unknown := [case_id for case_id in ids if case_id not in others]:
        raise NmEvalError(f"{corpus.root} has no case {unknown[0]!r}")
    chosen = read_cases(corpus, [others.pop(case_id) for case_id in dict.fromkeys(ids or others)])
    whole = list(chosen)
    for folder in others.values():
        with suppress(NmEvalError):
            whole.append(read_case(corpus, folder))
    return chosen, whole
