"""A run's plan: its reviews and its graders, with all checked that can be without spending."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from pytest_nm_eval.agents.headless import check_setup
from pytest_nm_eval.agents.no_model import Ruff, check_is_recorded, recording_name
from pytest_nm_eval.analysis.gate.early_stop import replay_order
from pytest_nm_eval.corpus.brief import read_brief
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.corpus.reading import read_case, read_cases
from pytest_nm_eval.corpus.sets import sets_of
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.replay import ReadyCandidate, Replay, name_of
from pytest_nm_eval.grading.grader import Grader, grade_review, with_echo
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.gold import labels_fingerprint
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.session.corpus import diversified_ids
from pytest_nm_eval.session.registry import JudgeRecords, Registry
from pytest_nm_eval.session.settings import Settings
from pytest_nm_eval.text import counted


class Plan:
    """Every review that the settings call for, before pytest's `-k` and the like select some."""

    def __init__(self, settings: Settings, hooks: Any, records: JudgeRecords) -> None:
        """Raises NmEvalError if the settings cannot be carried out."""
        self.registry = registry = Registry(settings, lambda: hooks, records)
        self.candidates = [_ready(each, settings, registry) for each in settings.candidates]
        _ = registry.plugin_graders  # load now, to refuse a badly named grader before the run
        self.grader_choice = choice = registry.choose_graders(settings.candidates)
        self.graders = registry.graders(choice)
        # Workers get these settings, so they use the same judge without reading the store.
        self.settings = settings.model_copy(update={"grader": choice.names, "judge": None})
        corpus = Corpus(settings.corpus, settings.repo)
        chosen, whole = _read(corpus, settings.names)
        for candidate in settings.candidates:
            check_is_recorded(candidate, whole)
        members = sets_of(chosen, diversified_ids(corpus, whole))
        named = {name.partition("[")[0] for name in settings.names or ()}
        self._rejected = {c.id for c in members[settings.cases] if is_rejected(c)} - named
        self.cases = [case for case in members[settings.cases] if case.id not in self._rejected]
        # The ids of each set's cases.
        self.sets = {name: {case.id for case in own} for name, own in members.items()}
        self.replays = _replays(self.cases, self.candidates, settings)
        self._last_view: GitCaseView | None = None

    def notes(self) -> Iterator[str]:
        """What the user should know of the plan before it runs."""
        if self._rejected:
            yield f"left out {counted(len(self._rejected), 'case')} with every proposal rejected"
        linters = [ready.name for ready in self.candidates if isinstance(ready.agent, Ruff)]
        scored = [case for case in self.cases if case.gold] or self.cases
        if linters and scored and not any(case.changes_python for case in scored):
            yield f"{linters[0]} will find nothing: it reads only Python, and these cases have none"

    def free(self, grader: Grader) -> Grader:
        """The grader at no cost: a judge answers from its cache alone."""
        return self.registry.free_grader(grader.version) or grader

    def graded(self, review: Review, *, free: bool = False) -> list[Result]:
        """The review under each grader. With `free`, no judge is paid."""
        case = self.replays[name_of(review)].case
        graders = map(self.free, self.graders) if free else self.graders
        return [grade_review(review, case.gold, grader, self.view(case)) for grader in graders]

    def with_echo(self, review: Review) -> Review:
        return with_echo(review, self.view(self.replays[name_of(review)].case))

    def view(self, case: Case) -> GitCaseView:
        """The case's diff and files. The last view is cached, as a case's reviews are adjacent."""
        if not self._last_view or self._last_view.case is not case:
            self._last_view = GitCaseView(case)
        return self._last_view

    def fingerprints(self) -> dict[str, str]:
        """What a worker must have in common with the controller, each under a name to show."""
        shared = {
            "the release of pytest-nm-eval": version("pytest-nm-eval"),
            "the graders": fingerprint(*(str(grader.version) for grader in self.graders)),
            "the corpus's holdout": fingerprint(*sorted(self.sets["diversified"])),
        }
        commands = {f"the command of {e.name}": e.command_fingerprint for e in self.candidates}
        briefs = {replay.case.id: replay.brief for replay in self.replays.values()}
        cases = {
            f"the corpus's case {case.id}": fingerprint(
                case.code_fingerprint,
                briefs[case.id].fingerprint,
                labels_fingerprint(case.gold),
                *(name + one.model_dump_json() for name, one in sorted(case.recordings.items())),
            )
            for case in self.cases
            if case.id in briefs
        }
        return cases | commands | shared


def is_rejected(case: Case) -> bool:
    """Whether a person has found nothing in it to look for."""
    proposals = () if case.gold else read_proposals(case.folder)
    return bool(proposals) and all(proposal.rejected for proposal in proposals)


def _ready(candidate: Candidate, settings: Settings, registry: Registry) -> ReadyCandidate:
    agent = registry.agent(candidate.agent)
    setup = settings.setups.get(candidate.name)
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


def _read(corpus: Corpus, names: Sequence[str] | None) -> tuple[list[Case], list[Case]]:
    """The cases that are named, and all that can be read: the holdout is drawn from those."""
    if names is None:
        cases = read_cases(corpus)
        return cases, cases
    folders = {folder.name: folder for folder in corpus.case_folders()}
    ids = dict.fromkeys(name.partition("[")[0] for name in names)
    for case_id in ids:
        if case_id not in folders:
            raise NmEvalError(f"{corpus.root} has no case {case_id!r}")
    chosen = read_cases(corpus, map(folders.pop, ids))
    whole = list(chosen)
    for folder in folders.values():
        with suppress(NmEvalError):
            whole.append(read_case(corpus, folder))
    return chosen, whole


def _replays(
    cases: Iterable[Case], candidates: Sequence[ReadyCandidate], settings: Settings
) -> dict[str, Replay]:
    """By name. The candidates take turns, so that a run cut short has the same cases for each."""
    ordered: list[Replay] = []
    for case in cases:
        brief = read_brief(case)
        for repeat in range(1, settings.repeats + 1):
            ordered += (Replay(case, brief, ready, repeat) for ready in candidates)
    if settings.stop_early:
        ordered.sort(key=lambda replay: replay_order(replay.case.id, replay.repeat))
    replays, wanted = {replay.name: replay for replay in ordered}, set(settings.names or ())
    for name in settings.names or ():
        if "[" in name and name not in replays:
            raise NmEvalError(f"the plan has no item {name}; `--collect-only -q` lists them")
    return {n: r for n, r in replays.items() if not wanted or wanted & {n, r.case.id}}
