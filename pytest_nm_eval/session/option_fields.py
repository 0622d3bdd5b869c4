"""Every option, declared once. pytest's flags, its ini keys and click's options come from here.

Every pytest run on the machine imports this file, so it must not import pydantic. The class
`Options` in `options.py` inherits these fields, and is the pydantic model that validates them.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from pytest_nm_eval import limits

# A `NAME=...` line, with the folder that its relative paths start from.
Definition = tuple[str, Path]


class Option(NamedTuple):
    """What `--help` says of an option, and the bounds of its value."""

    metavar: str
    help: str
    ge: float | None = None
    gt: float | None = None
    le: float | None = None

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import Field

        return handler.generate_schema(Annotated[source, Field(ge=self.ge, gt=self.gt, le=self.le)])


class OptionFields:
    """The field `max_cost` is `--nm-eval-max-cost`, `nm_eval_max_cost` and `--max-cost`."""

    candidate: Annotated[
        tuple[str, ...], Option("AGENT+MODEL", "Review the corpus with this candidate.")
    ] = ()
    command: Annotated[
        tuple[Definition, ...], Option("NAME=COMMAND", "Define the agent NAME as a command line.")
    ] = ()
    input: Annotated[
        tuple[Definition, ...], Option("NAME=PATH", "A file or folder that the command NAME reads.")
    ] = ()
    corpus: Annotated[
        Path, Option("DIR", "The corpus. Default: corpus_fixtures, else that of no-mistakes.")
    ] = Path("corpus_fixtures")
    repo: Annotated[
        tuple[Path, ...], Option("DIR", "A further repository that holds linked commits.")
    ] = ()
    store: Annotated[Path, Option("DIR", "Where results are kept.")] = Path(".nm-eval")
    cases: Annotated[
        Literal["all", "labeled", "diversified", "tune"],
        Option("SET", "The set of cases: all, labeled, diversified or tune."),
    ] = "all"
    repeats: Annotated[
        int, Option("N", "Reviews of each case by each candidate.", ge=1, le=limits.REPEATS)
    ] = 1
    grader: Annotated[
        tuple[str, ...],
        Option("GRADER", "A version, hybrid:CANDIDATE or a plugin's. The first decides outcomes."),
    ] = ()
    judge: Annotated[
        str | None,
        Option("CANDIDATE", "Ask this model which findings match a label; `none` for no judge."),
    ] = None
    strict: Annotated[bool, Option("", "Let missed and unsettled items fail the run.")] = False
    timeout: Annotated[float, Option("SECONDS", "The time limit of one try.", gt=0)] = 1800
    retries: Annotated[int, Option("N", "Further tries after a transient error.", ge=0)] = 2
    sandbox: Annotated[
        Literal["auto", "require", "off"], Option("MODE", "Confine agents: auto, require or off.")
    ] = "auto"
    transcripts: Annotated[
        Literal["on", "off"], Option("MODE", "Keep each review's answer and steps: on or off.")
    ] = "on"
    resume: Annotated[bool, Option("", "Finish the last run of this plan.")] = False
    max_tokens: Annotated[
        int | None, Option("N", "Call no model once this many tokens are used.", ge=0)
    ] = None
    max_cost: Annotated[
        float | None, Option("DOLLARS", "Call no model once this much is spent.", ge=0)
    ] = None
    prices: Annotated[
        Path | None, Option("FILE", "A JSON price table, for agents that report no dollars.")
    ] = None
    ledger: Annotated[Path | None, Option("FILE", "Append each result to this file.")] = None
    baseline: Annotated[
        Path | None, Option("FILE", "Fail if a candidate is worse than in this ledger.")
    ] = None
    max_drop: Annotated[
        float | None,
        Option("SHARE", "Fail on any drop in recall above this, from 0 to 1.", ge=0, le=1),
    ] = None
    max_noise: Annotated[
        float | None, Option("N", "The most unmatched findings per review to accept.", ge=0)
    ] = None
    fail_under: Annotated[
        tuple[str, ...], Option("FIGURE=FLOOR", "Fail under a floor, such as recall=0.6.")
    ] = ()
    stop_early: Annotated[bool, Option("", "End the run once the gate has surely failed.")] = False
    html: Annotated[Path | None, Option("FILE", "Write the HTML report.")] = None


class Flag:
    """A field of `OptionFields`, as an argument parser needs it. `type` is that of one value."""

    def __init__(self, field: str, annotation: Any) -> None:
        kind, option = get_args(annotation)
        self.name, self.metavar = field.replace("_", "-"), option.metavar
        self.is_repeatable = get_origin(kind) is tuple
        self.type = get_args(kind)[0] if self.is_repeatable or type(kind) is UnionType else kind
        self.help = option.help + (" Repeatable." if self.is_repeatable else "")
        if (default := getattr(OptionFields, field)) and "Default:" not in self.help:
            self.help += f" Default: {default}."


FLAGS = {name: Flag(name, kind) for name, kind in inspect.get_annotations(OptionFields).items()}
# The options needed to ask a judge.
JUDGE = ("judge", "command", "input", "max_cost", "sandbox")
# The options of the commands that read stored results.
SOURCE = ("store", "corpus", "repo", "grader", *JUDGE)
# pytest's argument for the plugin that `nm-eval` adds. The user's own arguments follow it.
STANDALONE = "-ppytest_nm_eval.plugin.standalone"
GATE_OPTIONS = ("baseline", "max_drop", "max_noise", "fail_under")


def add_pytest_flags(add_argument: Callable[..., object]) -> None:
    """Declare every option with argparse's or pytest's method. One that is not given is None."""
    for flag in FLAGS.values():
        name = f"--nm-eval-{flag.name}"
        if flag.type is bool:
            add_argument(name, action="store_true", default=None, help=flag.help)
        else:
            action = "append" if flag.is_repeatable else "store"
            add_argument(name, action=action, metavar=flag.metavar, help=flag.help)


def pytest_arguments(given: Mapping[str, Any]) -> Iterator[str]:
    """The command line that hands these options, by field name, to pytest."""
    for name, value in given.items():
        flag = f"--nm-eval-{FLAGS[name].name}"
        if value is None:
            continue
        if FLAGS[name].type is bool:
            yield flag if value else f"--override-ini=nm_eval_{name}=false"
        elif isinstance(value, bool):
            yield f"{flag}={'on' if value else 'off'}"
        else:
            yield from (f"{flag}={one}" for one in as_list(value))


def as_list(value: Any) -> Sequence[Any]:
    """The values of an option. A dict, such as `{"recall": 0.6}`, gives `NAME=VALUE` lines."""
    if isinstance(value, dict):
        return [f"{name}={one}" for name, own in value.items() for one in as_list(own)]
    return value if isinstance(value, list | tuple) else [value]
