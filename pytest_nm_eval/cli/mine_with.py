"""The agent of `nm-eval mine --with`: opening it, and saying what it cost."""

from contextlib import suppress
from typing import Any

from pytest_nm_eval.agents.command import CommandAgent
from pytest_nm_eval.cli.loading import open_workspace
from pytest_nm_eval.cli.options import warn
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.render.figures import dollars
from pytest_nm_eval.sources.mining.consulting import Consultant
from pytest_nm_eval.text import counted, one_line


class Model:
    def __init__(self, name: str, commands: tuple[str, ...], max_cost: str | None, jobs: int):
        candidate = Candidate.parse(name)
        if candidate.prompt:
            raise NmEvalError(f"--with has its own prompt; leave out prompt={candidate.prompt}")
        space = open_workspace(command=commands, max_cost=max_cost)
        self._budget = space.budget
        asker = space.asker(candidate)
        command = [asker.agent.fingerprint] if isinstance(asker.agent, CommandAgent) else []
        identity, folder = " ".join([candidate.name, *command]), space.options.store / "mining"
        self.consultant = Consultant(asker, identity, self._budget, folder, jobs)

    def finish(self) -> None:
        if unanswered := self.consultant.unanswered():
            warn(f"waiting to keep {counted(unanswered, 'answer')}; Ctrl-C leaves at once")
            with suppress(KeyboardInterrupt):
                self.consultant.finish()

    def as_json(self) -> dict[str, Any]:
        consultant = self.consultant
        return {
            "candidate": consultant.name,
            "asked": consultant.asked,
            "cached": consultant.cached,
            "failed": len(consultant.failures),
            "cost_usd": self._budget.cost,
            "tokens": self._budget.tokens,
        }

    def summary(self) -> str:
        consultant, cost, tokens = self.consultant, self._budget.cost, self._budget.tokens
        facts = [counted(consultant.asked, "question")]
        facts += [f"{tokens:,} tokens"] if tokens is not None else []
        facts += [dollars(cost)] if cost is not None else []
        facts += [f"{consultant.cached} more from the cache"] if consultant.cached else []
        return f"Model-labelled by {consultant.name}: {', '.join(facts)}."

    def report_failures(self) -> None:
        """Warn of what went wrong. It is an error if the agent is of no use at all."""
        consultant = self.consultant
        for warning in self._budget.warnings:
            warn(warning)
        if failures := consultant.failures:
            times = counted(len(failures), "time")
            message = f"{consultant.name} failed {times}: {one_line(failures[-1], 300)}"
            if consultant.gave_up or len(failures) == consultant.asked + consultant.cached:
                raise NmEvalError(message)
            warn(f"{message}. Run it again to ask those once more")
