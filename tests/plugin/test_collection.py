import json
import shutil
import sys

import pytest
from scripted_project import words
from support import BUG, snapshot, write_labels


def collected(project, *args, **options):
    result = project.run("--collect-only", "-q", *args, **options)
    return [line.partition("::")[2] for line in result.outlines if "::" in line]


def test_an_item_for_each_case_repeat_and_candidate_and_nothing_spent(project):
    project.cases(2)
    project.pytester.makepyfile(test_ordinary="def test_it(): pass")
    assert collected(project, "--nm-eval-repeats=2", models="ab") == [
        f"case-0{case}[bot+{model}-r{repeat}]" for case in "01" for repeat in "12" for model in "ab"
    ]
    assert "8 reviews to make" in words(project.run("--co", "--nm-eval-repeats=2", models="ab"))
    assert not project.calls()
    assert not project.store.exists()


@pytest.mark.parametrize(
    ("selection", "cases"),
    [
        (["-k", "lang[java]"], "1"),
        (["-k", "python"], "03"),
        (["-k", "lang[javascript] and size[tiny] and repo[written] and severity[error]"], "2"),
        (["-k", "type[unlabeled]"], "3"),
        (["-k", "set[labeled] and bot+a"], "012"),
        (["--nm-eval-cases=Labeled"], "012"),
        (["corpus_fixtures"], "0123"),
        (["."], "0123"),
        (["corpus_fixtures/cases/case-01", "corpus_fixtures/cases/case-03/base"], "13"),
        (["corpus_fixtures::case-02[bot+a-r1]"], "2"),
    ],
)
def test_selecting(project, selection, cases):
    project.cases(1)
    project.cases(1, start=1, file="Calc.java")
    project.cases(1, start=2, file="calc.js")
    project.cases(1, None, start=3)
    for name in ("conftest.py", "base/conftest.py", "base/test_calc.py"):
        (project.corpus / "cases/case-03" / name).write_text("raise SystemExit('imported')")
    assert collected(project, *selection) == [f"case-0{case}[bot+a-r1]" for case in cases]


def test_a_corpus_anywhere_and_ordinary_tests_beside_it(project, tmp_path_factory):
    project.cases(1)
    elsewhere = shutil.move(project.corpus, tmp_path_factory.mktemp("elsewhere"))
    project.pytester.makepyfile(test_ordinary="def test_it(): pass")
    project.run(f"--nm-eval-corpus={elsewhere}", "test_ordinary.py").assert_outcomes(passed=2)
    project.run(elsewhere).assert_outcomes(passed=1)


@pytest.mark.slow
def test_a_path_into_a_no_mistakes_home_writes_nothing_there(pytester, nm_home):
    (nm_home / "eval/pytest.ini").write_text("[pytest]")
    before = snapshot(nm_home)
    options = ("-p", "no:randomly", "--nm-eval-candidate=recorded+original", nm_home / "eval")
    refused = pytester.runpytest_subprocess(*options)
    assert (refused.ret, "--nm-eval-store" in words(refused)) == (4, True)
    result = pytester.runpytest_subprocess(
        *options, "--nm-eval-store=results", "--nm-eval-grader=4"
    )
    assert (sum(result.parseoutcomes().values()), result.parseoutcomes()["pending"]) == (22, 10)
    assert snapshot(nm_home) == before


def test_with_no_candidate_the_plugin_is_inert(project):
    project.cases(1)
    (project.corpus / "cases/case-00/base/test_calc.py").write_text("def test_it(): assert False")
    project.pytester.makepyfile(
        test_ordinary="""
        import sys
        def test_nothing_heavy_is_imported():
            assert not {"pydantic", "scipy", "numpy", "rapidfuzz"} & set(sys.modules)
        """
    )
    result = project.pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1)
    assert "nm-eval:" not in words(result)
    assert not project.store.exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--nm-eval-candidate=nobody+x"], "unknown agent 'nobody'"),
        (["--nm-eval-candidate=rovodev+x"], "--nm-eval-command='rovodev=COMMAND LINE'"),
        (["--nm-eval-candidate=bot"], "names no model"),
        (["--nm-eval-candidate=BOT,model=a"], "would both be named bot+a"),
        (["--nm-eval-candidate=x+y", "--nm-eval-command=x=no-such-program"], "was not found"),
        (["--nm-eval-candidate=bot,model=a,prompt=gone.md"], "gone.md: No such file"),
        (["--nm-eval-repeats=0"], "--nm-eval-repeats: should be greater than or equal to 1"),
        (["-o", "nm_eval_timeout=soon"], "nm_eval_timeout"),
        (["--nm-eval-timeout=nan"], "--nm-eval-timeout"),
        (["--nm-eval-cases=some"], "'all', 'labeled', 'diversified' or 'tune'"),
        (["--nm-eval-grader=9"], "unknown grader '9'"),
        (["--nm-eval-max-drop=0.1"], "needs --nm-eval-baseline"),
        (["--nm-eval-stop-early"], "needs --nm-eval-baseline or --nm-eval-fail-under"),
        (["--nm-eval-baseline=gone.jsonl"], "gone.jsonl: No such file"),
        (
            ["--nm-eval-baseline=a.jsonl", "--nm-eval-ledger=a.jsonl"],
            "also the baseline",
        ),
        (["--nm-eval-baseline="], "--nm-eval-baseline is empty"),
        (["--nm-eval-fail-under="], "--nm-eval-fail-under is empty"),
        (["--nm-eval-baseline=a", "--nm-eval-html=a"], "page: it is also the baseline"),
        (["--nm-eval-ledger=corpus_fixtures"], "Is a directory"),
        (["--nm-eval-html=reviewer.py/out.html"], "cannot be written"),
        (["--nm-eval-store=reviewer.py"], "reviewer.py: File exists"),
        (["--nm-eval-corpus=nowhere"], "nm-eval init --examples"),
        (["reviewer.py"], "holds no case"),
        (["corpus_fixtures::case-00[bot+z-r1]"], "the plan has no item"),
        (["-n", "2", "--dist=each"], "would pay for every review on every worker"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_is_spent(project, args, message):
    project.cases(1)
    result = project.run(*args)
    assert result.ret == 4
    assert message in words(result)
    assert "Traceback" not in words(result)
    assert not project.calls()


def test_a_damaged_case_is_named_with_its_file_and_field(project):
    project.cases(2)
    write_labels(project.corpus / "cases/case-01", [{**BUG, "line": "near the top"}])
    result = project.run("-n", "2")
    assert (result.ret, project.calls()) == (4, [])
    assert "case-01/labels.json: findings[0].line" in words(result)


def test_gold_with_only_version_causes_is_reported(project):
    project.cases(1, [{**BUG, "cause_words": ["python 3.14"]}])
    assert "case-00: gold drops-remainder has only version words" in words(project.run("--co"))


@pytest.mark.slow
def test_ini_values_as_people_type_them(project):
    project.cases(1)
    project.cases(1, None, start=1)
    command = project.args()[0].partition("=")[2]
    ini = f"""[pytest]
nm_eval_command = {command}
nm_eval_candidate =
    BOT+a

    bot , model = b , effort = HIGH
nm_eval_repeats = 2
nm_eval_cases = LABELED
nm_eval_strict = True
nm_eval_sandbox = Off
nm_eval_ledger = out/ledger.jsonl
"""
    (project.path / "tox.ini").write_bytes(ini.replace("\n", "\r\n").encode())
    project.pytester.makepyfile(test_ordinary="def test_it(): pass")
    project.pytester.runpytest_subprocess().assert_outcomes(passed=4)
    lines = (project.path / "out/ledger.jsonl").read_text().splitlines()
    assert {json.loads(line)["candidate"] for line in lines} == {"bot+a", "bot+b+high"}
    project.pytester.runpytest_subprocess("test_ordinary.py").assert_outcomes(passed=1)
    assert len(project.calls()) == 4


@pytest.mark.slow
def test_nm_eval_run_hands_over_to_pytest(project):
    project.cases(2, recorded=[])
    command = ["run", "--candidate", "recorded+original", "--cases", "all"]
    launcher = "from pytest_nm_eval.cli.main import main; main()"
    options = [*command, "--repeats", "2", "-k", "case-01", "--nm-eval-strict"]
    result = project.pytester.run(sys.executable, "-c", launcher, *options)
    assert (result.ret, result.parseoutcomes()) == (1, {"missed": 2, "deselected": 2})
