"""The one table of options. Every pytest run on the machine imports it, so it stays light."""

from collections.abc import Callable

# Name, kind, placeholder and help. Each is an option and, with underscores, an ini value.
OPTIONS = (
    ("candidate", list, "AGENT+MODEL", "Review the corpus with this candidate. Repeatable."),
    ("command", list, "NAME=COMMAND", "Define the agent NAME as a command line. Repeatable."),
    ("input", list, "NAME=PATH", "A file or folder that the command NAME reads. Repeatable."),
    ("corpus", str, "DIR", "The corpus. Default: corpus_fixtures/, else that of no-mistakes."),
    ("repo", list, "PATH", "A further repository that holds linked commits. Repeatable."),
    ("store", str, "DIR", "Where results are kept. Default: .nm-eval/."),
    ("cases", str, "SET", "all, labeled, diversified or tune. Default: all."),
    ("repeats", int, "N", "Reviews of each case by each candidate. Default: 1."),
    ("grader", list, "N", "Repeatable; the first decides outcomes. Default: the newest."),
    ("strict", bool, "", "Let missed items fail the run."),
    ("timeout", float, "SECONDS", "The time limit of one review. Default: 1800."),
    ("retries", int, "N", "Further tries after a transient error. Default: 2."),
    ("sandbox", str, "MODE", "Confine reviewers: auto, require or off. Default: auto."),
    ("transcripts", str, "MODE", "Keep each review's answer and steps: on or off. Default: on."),
    ("resume", bool, "", "Finish the last run of this plan."),
    ("max-tokens", int, "N", "Start no review once the run has used this many tokens."),
    ("max-cost", float, "DOLLARS", "Start no review once the run has cost this much."),
    ("prices", str, "FILE", "A price table, for agents that report no dollars."),
    ("ledger", str, "FILE", "Append each result to this JSON Lines file."),
    ("baseline", str, "FILE", "Fail if a candidate is worse than in this ledger."),
    ("max-drop", float, "SHARE", "Fail on any drop in recall above this (0 to 1)."),
    ("max-noise", float, "N", "The unmatched findings per review that the gate puts up with."),
    ("fail-under", list, "FIGURE=FLOOR", "Fail under a floor, such as recall=0.6. Repeatable."),
    ("stop-early", bool, "", "End the run once the gate has surely failed."),
    ("html", str, "FILE", "Write the HTML report."),
)

GATE_OPTIONS = ("baseline", "max-drop", "max-noise", "fail-under", "stop-early")


def declare_flags(add: Callable[..., object]) -> None:
    """Give every option to an argument parser's `add`. One that is not given is None."""
    for name, kind, placeholder, text in OPTIONS:
        flag = f"--nm-eval-{name}"
        if kind is bool:
            add(flag, action="store_true", default=None, help=text)
        else:
            add(flag, action="append" if kind is list else "store", metavar=placeholder, help=text)
