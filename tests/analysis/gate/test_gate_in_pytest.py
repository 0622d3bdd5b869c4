"""The gate as a user meets it: a real run, with a script as the reviewer."""

import json
import shutil
from pathlib import Path

import pytest
from decided import words
from support import BUG, FOUND, PROJECT, nm_eval, write_case, write_labels

CASES = 6
XDIST = pytest.mark.parametrize(
    "workers", [pytest.param([], id="alone"), pytest.param(["-n2"], marks=pytest.mark.slow)]
)
REVIEWER = """\
case " {broken} " in *" $(ls *.py) "*) exit 3;; esac
echo >> {calls}
case " {blind} " in *" $(ls *.py) "*) echo '[]'; exit;; esac
echo '{{"findings": [{finding}], "usage": {{"input_tokens": 90, "output_tokens": 10}}}}' |
    sed "s/calc.py/$(ls *.py)/"
"""


class GatedProject:
    def __init__(self, project):
        self.project, self.path = project, project.path

    def run(self, *args, blind=(), broken=(), model="one"):
        """Run a reviewer that misses the cases in `blind` and crashes on those in `broken`."""
        calls, script = self.path / "calls", self.path / "reviewer.sh"
        calls.write_text("")
        files = {"blind": blind, "broken": broken}
        files = {key: " ".join(f"m{n}.py" for n in own) for key, own in files.items()}
        script.write_text(REVIEWER.format(**files, calls=calls, finding=json.dumps(FOUND)))
        reviewer = [f"--nm-eval-command=sh=sh {script}", f"--nm-eval-candidate=sh+{model}"]
        run = self.project.run_apart if "-n2" in args else self.project.run
        done = judged(self.project, run(*reviewer, "--nm-eval-sandbox=off", *args, models=()))
        done.reviews = len(calls.read_text())
        return done

    def gate(self, *args, **reviewer):
        return self.run("--nm-eval-baseline=base.jsonl", *args, **reviewer)

    def add_case(self, number):
        file = f"m{number}.py"
        write_case(self.project.corpus, f"case{number}", [{**BUG, "file": file}], file=file)


def judged(project, done):
    done.text = words(done.stdout.str() + done.stderr.str())
    if done.ret != pytest.ExitCode.USAGE_ERROR and "gate" in project.report()["nm_eval"]:
        done.gate = project.report()["nm_eval"]["gate"]
        owners = [done.gate, *done.gate["candidates"]]
        done.kinds = [failure["kind"] for owner in owners for failure in owner["failures"]]
    return done


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return tmp_path_factory.mktemp("recorded") / "base.jsonl"


@pytest.fixture
def gated(project, recorded):
    """Six cases, and a baseline that found the issue of each."""
    gated = GatedProject(project)
    for number in range(CASES):
        gated.add_case(number)
    if not recorded.exists():
        assert gated.run(f"--nm-eval-ledger={recorded}").ret == 0
        shutil.rmtree(project.store)
    shutil.copy(recorded, project.path / "base.jsonl")
    return gated


@XDIST
def test_an_unchanged_reviewer_passes_also_under_a_new_label(gated, workers):
    new = {"id": "new", "file": "other.py", "description": "the lock is never released"}
    write_labels(gated.project.corpus / "cases/case0", [{**BUG, "file": "m0.py"}, new])
    done = gated.gate(*workers, "--nm-eval-max-drop=0", "--nm-eval-stop-early", model="two")
    assert (done.ret, done.gate["passed"], done.reviews) == (0, True, CASES)
    assert "gate passed, grader v5" in done.text


@XDIST
def test_a_much_worse_reviewer_fails_also_once_it_is_in_its_baseline(gated, workers):
    done = gated.gate(*workers, "--nm-eval-ledger=new.jsonl", blind=range(5))
    assert (done.ret, done.kinds) == (1, ["recall_drop"])
    assert "recall dropped by 83.3 points" in done.text
    with Path("base.jsonl").open("a") as baseline:
        baseline.write(Path("new.jsonl").read_text())
    stored = nm_eval("gate", "--baseline", "base.jsonl", "--json")
    (verdict,) = json.loads(stored.stdout)["graders"]
    assert "this run's own" in verdict["candidates"][0]["baseline"]["notes"].pop()
    assert (stored.exit_code, verdict) == (1, done.gate)


def test_one_lost_case_passes_unless_max_drop_is_zero(gated):
    done = gated.gate("-q", blind=[3])
    assert done.ret == 0
    assert "case3: drops-remainder (1/1 -> 0/1)" in done.text
    done = gated.gate("--nm-eval-max-drop=0", "--nm-eval-resume", blind=[3])
    assert (done.ret, done.kinds) == (1, ["max_drop"])


def test_no_case_in_common_fails(gated):
    gated.add_case(9)
    done = gated.gate("-k", "case9")
    assert (done.ret, done.kinds) == (1, ["no_common_case"])
    assert "so the gate will fail" in done.text


@XDIST
def test_a_failed_review_fails(gated, workers):
    done = gated.gate(*workers, broken=[2])
    assert (done.ret, done.kinds) == (1, ["failed_replay"])
    assert "1 failed review: case2" in done.text


@XDIST
def test_a_run_cut_short_fails(gated, workers):
    done = gated.gate(*workers, "--nm-eval-max-tokens=150")
    assert (done.ret, done.kinds) == (1, ["cut_short"])
    assert "the run was cut short" in done.text
    assert nm_eval("gate", "--baseline", "base.jsonl").exit_code == 1


def test_a_withheld_figure_fails_and_a_selection_is_named(gated):
    done = gated.gate("-k", "case1 or case2", "--nm-eval-fail-under=f1=0.1")
    assert (done.ret, done.kinds) == (1, ["withheld"])
    assert "f1 is withheld" in done.text
    assert "4 baseline cases left out" in done.text
    assert "gate FAILED, grader v5, only on -k 'case1 or case2'" in done.text
    first_line = nm_eval("gate", "--baseline", "base.jsonl", "--max-drop", 0).stdout.splitlines()[0]
    assert first_line == "gate passed, grader v5, only on -k 'case1 or case2'"


@pytest.mark.slow
@XDIST
def test_early_stop_saves_reviews(gated, workers):
    done = gated.gate(*workers, "--nm-eval-stop-early", "--nm-eval-repeats=2", blind=range(CASES))
    assert (done.ret, done.kinds[0]) == (1, "stopped_early")
    # Reviews that workers have begun by then are finished and kept.
    assert done.reviews <= 2 * CASES if workers else done.reviews == CASES + 1
    rest = gated.gate("--nm-eval-repeats=2", "--nm-eval-resume", blind=range(CASES))
    assert (done.reviews + rest.reviews, rest.kinds) == (2 * CASES, ["recall_drop"])


@XDIST
def test_a_baseline_that_does_not_fit_costs_nothing(gated, workers):
    baseline = gated.path / "base.jsonl"
    whole = baseline.read_text()
    for text, fault in [
        (whole + whole.replace("sh+one", "sh+two"), "no candidate sh+three"),
        ("".join(whole.splitlines(keepends=True)[:4]), "lacks more than a fifth"),
    ]:
        baseline.write_text(text)
        done = gated.gate(*workers, model="three")
        assert (done.ret, done.reviews, fault in done.text) == (4, 0, True)


def test_a_resumed_run_is_not_its_own_baseline(gated):
    gated.run("-k", "case1", "--nm-eval-ledger=own.jsonl")
    done = gated.run("-k", "case1", "--nm-eval-resume", "--nm-eval-baseline=own.jsonl")
    assert (done.ret, "only the judged run's own reviews" in done.text) == (4, True)


@pytest.mark.slow
def test_on_the_example_cases_a_flood_wins_nothing_and_an_old_baseline_holds(project):
    names = ("control+stock", "recorded+original", "ruff+default")
    done = project.run(
        f"--nm-eval-corpus={PROJECT / 'corpus_fixtures'}",
        f"--nm-eval-baseline={Path(__file__).with_name('baseline-0.1.jsonl')}",
        "--nm-eval-max-drop=0",
        *(f"--nm-eval-candidate={name}" for name in names),
        models=(),
    )
    stock, unchanged, _ = judged(project, done).gate["candidates"]
    assert "flood" in [failure["kind"] for failure in stock["failures"]]
    assert (unchanged["passed"], unchanged["baseline"]["cases"]) == (True, 27)
    compared = nm_eval("compare", "ruff+default", "control+stock", "--json")
    (section,) = json.loads(compared.stdout)["graders"]
    assert (section["verdict"] != "adopt", section["floods"]) == (True, ["control+stock"])
