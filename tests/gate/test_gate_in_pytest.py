"""The gate as a user meets it: a real run, with a script as the reviewer."""

import json
import shutil

import pytest
from decided import words
from support import BUG, FOUND, nm_eval, write_case, write_labels

CASES = 8
XDIST = pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
REVIEWER = """\
case " {broken} " in *" $(ls *.py) "*) exit 3;; esac
echo >> {calls}
case " {blind} " in *" $(ls *.py) "*) echo '[]'; exit;; esac
echo '{{"findings": [{finding}], "usage": {{"input_tokens": 90, "output_tokens": 10}}}}' |
    sed "s/calc.py/$(ls *.py)/"
"""


class ScriptedProject:
    def __init__(self, pytester):
        self.pytester, self.path = pytester, pytester.path
        self.corpus = self.path / "corpus_fixtures"

    def run(self, *args, blind=(), broken=(), model="one"):
        """Run a reviewer that misses the cases in `blind` and crashes on those in `broken`."""
        calls, script = self.path / "calls", self.path / "reviewer.sh"
        calls.write_text("")
        files = {"blind": blind, "broken": broken}
        files = {key: " ".join(f"m{n}.py" for n in own) for key, own in files.items()}
        script.write_text(REVIEWER.format(**files, calls=calls, finding=json.dumps(FOUND)))
        reviewer = [f"--nm-eval-command=bot=sh {script}", f"--nm-eval-candidate=bot+{model}"]
        done = self.pytester.runpytest_subprocess("-p", "no:randomly", *reviewer, *args)
        done.text, done.reviews = words(done.stdout.str()), len(calls.read_text())
        return done

    def gate(self, *args, **reviewer):
        report = self.path / "report.json"
        options = ["--nm-eval-baseline=base.jsonl", "--json-report", f"--json-report-file={report}"]
        done = self.run(*options, *args, **reviewer)
        if done.ret != pytest.ExitCode.USAGE_ERROR:
            done.gate = json.loads(report.read_text())["nm_eval"]["gate"]
            owners = [done.gate, *done.gate["candidates"]]
            done.kinds = [failure["kind"] for owner in owners for failure in owner["failures"]]
        return done

    def add_case(self, number):
        file = f"m{number}.py"
        write_case(self.corpus, f"case{number}", [{**BUG, "file": file}], file=file)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return tmp_path_factory.mktemp("recorded") / "base.jsonl"


@pytest.fixture
def project(pytester, recorded):
    """Eight cases, and a baseline that found the issue of each."""
    project = ScriptedProject(pytester)
    for number in range(CASES):
        project.add_case(number)
    if not recorded.exists():
        assert project.run(f"--nm-eval-ledger={recorded}").ret == 0
    shutil.copy(recorded, project.path / "base.jsonl")
    return project


@XDIST
def test_an_unchanged_reviewer_passes(project, workers):
    done = project.gate(*workers, "--nm-eval-max-drop=0", "--nm-eval-stop-early")
    assert (done.ret, done.gate["passed"], done.reviews) == (0, True, CASES)
    assert "gate passed, grader v3" in done.text


@XDIST
def test_a_much_worse_reviewer_fails(project, workers):
    done = project.gate(*workers, blind=range(6))
    assert (done.ret, done.kinds) == (1, ["recall_drop"])
    assert "recall dropped by 75.0 points" in done.text
    stored = nm_eval("gate", "--baseline", "base.jsonl", "--json")
    assert (stored.exit_code, json.loads(stored.stdout)["graders"]) == (1, [done.gate])


@XDIST
def test_one_lost_case_passes_unless_max_drop_is_zero(project, workers):
    done = project.gate(*workers, "-q", blind=[3])
    assert done.ret == 0
    assert "case3: drops-remainder (1/1 -> 0/1)" in done.text
    done = project.gate(*workers, "--nm-eval-max-drop=0", blind=[3])
    assert (done.ret, done.kinds) == (1, ["max_drop"])


@XDIST
def test_no_case_in_common_fails(project, workers):
    project.add_case(9)
    done = project.gate(*workers, "-k", "case9")
    assert (done.ret, done.kinds) == (1, ["no_common_case"])
    assert "no case in common" in done.text


@XDIST
def test_a_failed_replay_fails(project, workers):
    done = project.gate(*workers, broken=[2])
    assert (done.ret, done.kinds) == (1, ["failed_replay"])
    assert "1 failed review: case2" in done.text


@XDIST
def test_a_run_cut_short_fails(project, workers):
    done = project.gate(*workers, "--nm-eval-max-tokens=250")
    assert (done.ret, done.kinds) == (1, ["cut_short"])
    assert "the run was cut short" in done.text
    assert nm_eval("gate", "--baseline", "base.jsonl").exit_code == 1


@XDIST
def test_a_withheld_figure_fails_and_a_selection_says_what_it_left_out(project, workers):
    done = project.gate(*workers, "-k", "case1 or case2", "--nm-eval-fail-under=f1=0.1")
    assert (done.ret, done.kinds) == (1, ["withheld"])
    assert "f1 is withheld" in done.text
    assert "6 baseline cases left out" in done.text


@XDIST
def test_early_stop_saves_reviews(project, workers):
    options = ["--nm-eval-stop-early", "--nm-eval-repeats=3"]
    done = project.gate(*workers, *options, blind=range(CASES))
    assert (done.ret, done.kinds[0]) == (1, "stopped_early")
    # Reviews that workers have begun by then are finished and kept.
    assert done.reviews < 3 * CASES if workers else done.reviews == CASES + 1
    rest = project.gate("--nm-eval-repeats=3", "--nm-eval-resume", blind=range(CASES))
    assert (done.reviews + rest.reviews, rest.kinds) == (3 * CASES, ["recall_drop"])


def test_a_new_label_raises_no_alarm(project):
    for number in range(CASES):
        new = {"id": "new", "file": "other.py", "description": "the lock is never released"}
        labels = [{**BUG, "file": f"m{number}.py"}, new]
        write_labels(project.corpus / "cases" / f"case{number}", labels)
    assert project.gate("--nm-eval-max-drop=0", model="two").ret == 0


@XDIST
def test_a_baseline_that_does_not_fit_costs_nothing(project, workers):
    baseline = project.path / "base.jsonl"
    baseline.write_text(baseline.read_text() + baseline.read_text().replace("bot+one", "bot+two"))
    done = project.gate(*workers, model="three")
    assert (done.ret, done.reviews) == (4, 0)
    assert "no candidate bot+three" in done.stderr.str()
