"""One reviewer's sandbox: choosing its mechanism, and starting a program in it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.sandbox.mechanisms import (
    MECHANISMS,
    ROOT,
    Access,
    Rules,
    can_nest,
    launcher,
    problem_with,
)
from pytest_nm_eval.execution.sandbox.paths import (
    Hidden,
    input_files,
    links_to,
    login_files,
    program_files,
    state_folders,
)


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What an agent asks of a sandbox."""

    # Those that it works under.
    mechanisms: Sequence[str] = MECHANISMS
    # The folders that it writes to, such as `$HOME/.codex`. They are made before it starts.
    state: Sequence[str] = ()
    # Whether it confines its own commands with bubblewrap.
    own_sandbox: bool = False
    # Whether `auto` leaves it unconfined, since it reads only what it is given.
    only_if_required: bool = False


class NoSandboxError(NmEvalError):
    """No mechanism that suits the agent works here. The message has each one's reason."""


def choose_mechanism(needs: Needs) -> str:
    """The best mechanism that works here for an agent. Raises NoSandboxError if none does."""
    reasons = []
    for mechanism in MECHANISMS:
        suits = mechanism in needs.mechanisms
        problem = problem_with(mechanism) if suits else "this agent does not work under it"
        if problem is None:
            return mechanism
        reasons.append(f"{mechanism}: {problem}")
    raise NoSandboxError("; ".join(reasons))


@dataclass
class Sandbox:
    """Confines the programs of one candidate. `inputs` are its declared files and folders."""

    mechanism: str
    hidden: Hidden
    needs: Needs = field(default_factory=Needs)
    inputs: Sequence[Path] = ()
    # What confined the review: `none` until a program has been started here.
    used: str = field(default="none", init=False)
    _last_rules: Rules | None = field(default=None, init=False)

    @property
    def stands_in(self) -> bool:
        """Whether the agent must switch its own sandbox off. This one is then read-only."""
        return self.needs.own_sandbox and not can_nest(self.mechanism)

    def for_review(self, root: Path) -> Self:
        """A sandbox for one review, in a run that makes its worktrees in `root`."""
        return replace(self, hidden=self.hidden.with_worktrees_in(root))

    def wrap(
        self, argv: Sequence[str], env: Mapping[str, str], *, worktree: Path, scratch: Path
    ) -> tuple[list[str], dict[str, str]]:
        """The command and the environment that run `argv` confined."""
        temporary = scratch / "tmp"
        temporary.mkdir(exist_ok=True)
        rules = self._last_rules = self.rules(argv, env, worktree, scratch)
        nesting = self.needs.own_sandbox and not self.stands_in
        words = launcher(self.mechanism, rules, nesting=nesting)
        self.used = self.mechanism
        return [*words, *argv], {**env, "TMPDIR": str(temporary)}

    def can_reveal(self, path: Path) -> bool:
        """Whether the path was hidden from the last program, and would not be if declared."""
        real = path.resolve()
        if self._last_rules is None or self._last_rules.at(real) != "none":
            return False
        answers = self.hidden.answers
        return not any(real.is_relative_to(a) or a.is_relative_to(real) for a in answers)

    def rules(
        self, argv: Sequence[str], env: Mapping[str, str], worktree: Path, scratch: Path
    ) -> Rules:
        hidden, answers = self.hidden, self.hidden.present_answers()
        usual: Access = "read" if self.stands_in else "write"
        access: dict[Path, Access] = {ROOT: usual, **dict.fromkeys(hidden.spared, usual)}
        access |= dict.fromkeys(hidden.trees | answers, "none")
        before = Rules(dict(access))
        kept: list[Path] = []

        def keep(paths: Iterable[Path], level: Access) -> None:
            for path in filter(os.path.exists, paths):
                real = path.resolve()
                if answers.isdisjoint((real, *real.parents)):
                    kept.append(path)
                    holds_answers = level == "read" and any(real in a.parents for a in answers)
                    if before.at(real) not in (level, "write") or holds_answers:
                        access[real] = level

        keep(program_files(argv, env), "read")
        keep(input_files(self.inputs), "read")
        keep(login_files(env, hidden.trees), usual)
        keep(state_folders(self.needs.state, env), "write")
        access |= {worktree.resolve(): usual, scratch.resolve(): "write"}
        # Python finds a module by listing the folders on its path.
        modules = [path for path in map(Path.resolve, self.inputs) if _holds_python(path)]
        listed = {t for t in hidden.trees if any(t in module.parents for module in modules)}
        return Rules(access, links_to([*kept, worktree, scratch]), frozenset(listed))


def _holds_python(path: Path) -> bool:
    return path.suffix == ".py" or (path.is_dir() and any(path.glob("*.py")))


class SandboxPolicy:
    """Gives each agent the sandbox that the mode (`auto`, `require` or `off`) calls for."""

    def __init__(self, mode: str, hidden: Callable[[], Hidden]) -> None:
        self._mode, self._hidden = mode, hidden
        # Why no mechanism works, by the agent's name.
        self._unconfined: dict[str, str] = {}

    def sandbox_for(self, name: str, needs: Needs | None, inputs: Sequence[Path]) -> Sandbox | None:
        """Raises NmEvalError under `require` if no mechanism works for the agent."""
        is_required = self._mode == "require"
        if needs is None or self._mode == "off" or (needs.only_if_required and not is_required):
            return None
        try:
            return Sandbox(choose_mechanism(needs), self._hidden(), needs, inputs)
        except NoSandboxError as error:
            self._unconfined[name] = str(error)
        if is_required:
            raise NmEvalError(
                f"{self._problem}; mend that, or do without by --nm-eval-sandbox=auto"
            )
        return None

    @property
    def warnings(self) -> list[str]:
        warning = f"warning: {self._problem}, so a reviewer can read the corpus and the fix"
        return [warning] if self._unconfined else []

    @property
    def _problem(self) -> str:
        reasons = "; ".join(dict.fromkeys(self._unconfined.values()))
        return f"no sandbox works here for {', '.join(self._unconfined)} ({reasons})"
