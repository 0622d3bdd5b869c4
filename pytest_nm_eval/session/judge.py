"""Choosing the judge, and with it the default grader."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_nm_eval import agents
from pytest_nm_eval.agents.headless import HeadlessAgent
from pytest_nm_eval.agents.openai import OpenAI
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.agent import Agent
from pytest_nm_eval.grading.judge import judge_of, verdicts_of
from pytest_nm_eval.grading.settling import V5
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.session.options import Options
from pytest_nm_eval.session.registry import Registry
from pytest_nm_eval.store.ledger import read_ledgers
from pytest_nm_eval.store.sqlite import Store

# A command may put the model's name into a shell line, so a file may name only a plain one.
_PLAIN_MODEL = re.compile(r"[\w.:/@\[\]-]+")


class GraderChoice(NamedTuple):
    """The graders to use, by name. `source` says how their judge was chosen, if by default."""

    names: tuple[str, ...]
    source: str = ""
    notes: tuple[str, ...] = ()

    @property
    def judges(self) -> list[Candidate]:
        return list(dict.fromkeys(filter(None, map(judge_of, self.names))))

    def describe(self) -> str:
        if not self.judges:
            is_default = self.names == (str(V5.version),)
            return "no judge" + ("; --nm-eval-judge names one" if is_default else "")
        names = " and ".join(judge.name for judge in self.judges)
        return f"the judge is {names}" + (f", {self.source}" if self.source else "")


def choose_graders(
    options: Options, registry: Registry, reviewers: Sequence[Candidate] = ()
) -> GraderChoice:
    """The graders that the options name; else `hybrid:` with the judge; else grader 5."""
    if choice := named_graders(options):
        for judge in choice.judges:
            _check_is_a_model(registry.agent(judge.agent))
        return choice
    notes = []
    for source, judge in _earlier_judges(options):
        try:
            _check(judge, registry)
            return GraderChoice((f"hybrid:{judge.name}",), f"as in {source}")
        except NmEvalError as error:
            problem = f"the judge of {source}, {judge.name}, cannot be used: {error}"
            # Another judge would have to be paid for the whole baseline.
            if source == "the baseline":
                raise NmEvalError(f"{problem}. Or name another judge, or `none`") from error
            notes.append(problem)
    for reviewer in reviewers:
        if _is_built_in_model(registry.agent(reviewer.agent)):
            bare = reviewer.model_copy(update={"prompt": None, "setup": None})
            return GraderChoice((f"hybrid:{bare.name}",), "the run's first model", tuple(notes))
    return GraderChoice((str(V5.version),), notes=tuple(notes))


def named_graders(options: Options) -> GraderChoice | None:
    """What the options `grader` and `judge` ask for; None if neither is given."""
    if options.judge is None:
        return GraderChoice(options.grader) if options.grader else None
    wants_none = options.judge.strip().lower() == "none"
    if not options.grader:
        return GraderChoice((str(V5.version) if wants_none else f"hybrid:{options.judge}",))
    used = _first_judge(options.grader)
    if wants_none and used:
        raise NmEvalError(f"the judge is `none`, but a grader would ask {used.name}; drop one")
    if wants_none or used == Candidate.parse(options.judge):
        return GraderChoice(options.grader)
    unused = f"the judge {options.judge} is not asked, since a grader is named"
    return GraderChoice(options.grader, notes=(unused,))


def baseline_verdicts(options: Options) -> dict[str, bool]:
    """The judge's verdicts in the baseline, so that a repeated finding gets the same one."""
    results = read_ledgers([options.baseline]).results if options.baseline else []
    return dict(each for result in results for each in verdicts_of(result))


def _earlier_judges(options: Options) -> Iterator[tuple[str, Candidate]]:
    if options.baseline and options.baseline.is_file():
        results = reversed(read_ledgers([options.baseline]).results)
        if judge := _first_judge(dict.fromkeys(r.score.grader_version for r in results)):
            yield "the baseline", judge
    if Store.exists(options.store):
        with Store(options.store) as store:
            last = store.runs()[-1:]
        if judge := _first_judge(version for run in last for version in run.graders):
            yield "the last run", judge


def _first_judge(graders: Iterable[int | str]) -> Candidate | None:
    return next(filter(None, map(judge_of, graders)), None)


def _check(judge: Candidate, registry: Registry) -> None:
    """Raise unless a judge that a stored file names can run here, as this project defines it."""
    if judge.prompt or judge.setup or not _PLAIN_MODEL.fullmatch(judge.model):
        raise NmEvalError("a stored file may name only an agent, a plain model name and an effort")
    agent = registry.agent(judge.agent)
    _check_is_a_model(agent)
    agent.check(judge)


def _check_is_a_model(agent: Agent) -> None:
    if agent in agents.BUILT_IN and not _is_built_in_model(agent):
        raise NmEvalError(f"{agent.name} cannot be a judge; name a model, such as claude+haiku")


def _is_built_in_model(agent: Agent) -> bool:
    return agent in agents.BUILT_IN and isinstance(agent, HeadlessAgent | OpenAI)
