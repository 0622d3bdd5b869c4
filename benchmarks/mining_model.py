"""How good `nm-eval mine --with` is, by answers that a model gave to its real prompts.

    python benchmarks/mining_model.py FOLDER --blind ../aerc ../drgn --plain ../hono ../click

It saves prompts in FOLDER/STAGE/prompts/NAME.txt and stops. Have a model that sees nothing else
write FOLDER/STAGE/answers/NAME.json, and run it again. The stage `mine` comes first; `read` and
`find` follow, and each wants a reader of its own. All figures are model-labelled.
"""

import argparse
import json
import shlex
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

from click.testing import CliRunner
from mining import blamed_by_the_rules
from mining_samples import COUNTS, Drawn, blind_pairs, finding_prompt, plain_fixes, reading_prompt
from mining_truth import Truth, blinded, named_pairs

from pytest_nm_eval import grading
from pytest_nm_eval.cli.main import main as nm_eval
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.grading.controls import controls_matching
from pytest_nm_eval.grading.grader import Context, echo_of, grade_safely
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.sources.freezing import find_change
from pytest_nm_eval.sources.mining.history import History

_PAIRS, _PLAIN_FIXES, _PROPOSALS = 40, 68, 30

Row = dict[str, Any]


def _answered(stage: Path, prompts: Mapping[str, str]) -> bool:
    """Save the prompts that have no answer, and say whether all have one."""
    for part in ("prompts", "answers"):
        (stage / part).mkdir(parents=True, exist_ok=True)
    missing = changed = 0
    for name, prompt in prompts.items():
        saved = stage / f"prompts/{name}.txt"
        if not (stage / f"answers/{name}.json").exists():
            saved.write_text(prompt)
            missing += 1
        elif saved.read_text() != prompt:
            changed += 1
    if changed:
        print(f"{stage.name}: {changed} of {len(prompts)} answers are to an earlier prompt")
    if missing:
        print(f"{stage}: {missing} prompts wait for an answer")
    return not missing


def _replayed(drawn: Drawn, answers: Path) -> Row | None:
    """The proposal that the real command makes of the saved answer, if it makes one."""
    command = shlex.join(["cat", str(answers / f"{drawn.name}.json")])
    args = ["mine", f"{drawn.question.fix.id}^!", "--repo", str(drawn.git.git_dir), "--dry-run"]
    args += ["--with", "saved+answers", "--command", f"saved={command}", "--json"]
    done = CliRunner().invoke(nm_eval, args, catch_exceptions=False)
    if not done.stdout:
        sys.exit(f"{drawn.name}: {done.stderr}")
    rows: list[Row] = json.loads(done.stdout)["proposals"]
    return rows[0] if rows else None


def _say_blame(truths: Sequence[Truth], pairs: Sequence[Drawn], answers: Path) -> None:
    culprits = {fix: named for truth in truths for fix, named in truth.culprits.items()}
    fixes = {drawn.question.fix.id for drawn in pairs}
    rules = {f: c for t in truths for f, c in blamed_by_the_rules(t.git, fixes).items()}
    rows = filter(None, (_replayed(drawn, answers) for drawn in pairs))
    model = {row["fix_commit"]: row["commit"] for row in rows}
    by_rules, by_model = ({f for f, c in one.items() if c in culprits[f]} for one in (rules, model))
    print(f"Of {len(pairs)} blind pairs, the developer's commit is named")
    print(f"  by the rules in {len(by_rules)} of {len(rules)} proposals")
    print(f"  by --with in {len(by_model)} of {len(model)} (target 90%)")
    print(f"  --with keeps {len(by_rules & by_model)} of those {len(by_rules)} (target 75%)")


def _say_worth(proposals: Sequence[tuple[Drawn, Row]], folder: Path) -> None:
    good = credited = echoed = 0
    failed = dict.fromkeys(COUNTS, 0)
    for drawn, row in proposals:
        reading, finding = (
            json.loads((folder / f"{stage}/answers/{drawn.name}.json").read_text())
            for stage in ("read", "find")
        )
        good += all(reading[count] for count in COUNTS)
        failed = {count: failed[count] + (not reading[count]) for count in COUNTS}
        gold = [Gold(**{key: row[key] for key in ("id", "file", "line", "description")})]
        change = find_change(drawn.git, row["commit"], Path())
        diff = drawn.git.diff(change.commits.base, change.commits.head)
        echoed += "control+echo" in controls_matching(gold, diff, change.intent)[0]
        findings = [Finding.read(finding, drawn.name)]
        context = Context(echo_of(findings, diff, change.intent))
        credited += bool(grade_safely(grading.BUILT_IN[3], gold, findings, context).matches)
    print(f"Of {len(proposals)} random proposals from histories without trailers")
    print(f"  {good} are good on every count (target 24 of 30); failing each: {failed}")
    print(f"  v4 credits the finding written from the code for {credited} (target 70%)")
    print(f"  and control+echo for {echoed} (target 1 at most)")


def measure(given: argparse.Namespace, folder: Path, scratch: Path) -> bool:
    """Print the figures that the answers allow, and say whether that was all of them."""
    truths = [
        blinded(named_pairs(Git.discover(path)), scratch / f"blind{number}")
        for number, path in enumerate(given.blind)
    ]
    pairs, each = blind_pairs(truths, _PAIRS), _PLAIN_FIXES // max(len(given.plain), 1)
    judged = given.skip.read_text().splitlines() if given.skip else ()
    seen = {json.loads(line)["fix_sha"] for line in judged}
    samples = [plain_fixes(Git.discover(path), each, seen) for path in given.plain]
    plain = [drawn for turn in zip(*samples, strict=False) for drawn in turn]
    if not _answered(folder / "mine", {d.name: d.question.prompt for d in (*pairs, *plain)}):
        return False
    with chdir(scratch):
        _say_blame(truths, pairs, folder / "mine/answers")
        replayed = [(drawn, _replayed(drawn, folder / "mine/answers")) for drawn in plain]
    if not plain:
        return True
    proposals = [(drawn, row) for drawn, row in replayed if row]
    print(f"{len(plain)} random fixes without trailers gave {len(proposals)} proposals")
    readings, findings = {}, {}
    for drawn, row in proposals[:_PROPOSALS]:
        history = History(drawn.git)
        readings[drawn.name] = reading_prompt(history, drawn, row)
        findings[drawn.name] = finding_prompt(history, drawn, row)
    if _answered(folder / "read", readings) & _answered(folder / "find", findings):
        _say_worth(proposals[:_PROPOSALS], folder)
        return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="for prompts and answers, outside the project")
    parser.add_argument("--blind", nargs="+", type=Path, required=True, help="with trailers")
    parser.add_argument("--plain", nargs="+", type=Path, default=[], help="without")
    parser.add_argument("--skip", type=Path, help="JSON lines, each with a `fix_sha` to leave out")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if measure(given, given.folder.resolve(), Path(scratch)) else 1)


if __name__ == "__main__":
    main()
