"""A gate judges the run that the user meant."""

import sys

import pytest
from scripted_project import words
from support import nm_eval

from pytest_nm_eval import NmEvalError
from pytest_nm_eval.session.options import ProjectConfig
from pytest_nm_eval.session.registry import Registry

FLOOR = "--nm-eval-fail-under=recall=0.9"
LAST_BREAKS_ONCE = 'answer(*[FOUND] * (number == 2), status=int(number == 2 and first_time("x")))'


@pytest.mark.slow
@pytest.mark.parametrize(
    "retry",
    [["--lf"], ["--sw"], pytest.param(["--lf", "-n", "2"], marks=pytest.mark.slow)],
    ids=" ".join,
)
def test_a_retry_is_judged_on_the_whole_plan(project, retry):
    project.cases(3)
    project.reviewer(LAST_BREAKS_ONCE)
    assert project.run(FLOOR, *retry).ret == 1
    result = project.run(FLOOR, *retry)
    assert (result.ret, len(project.calls())) == (1, 4)
    assert "recall is 0.3333, under its floor" in words(result)
    done = nm_eval("gate", "--fail-under", "recall=0.9")
    assert (done.exit_code, "recall is 0.3333" in words(done.stdout)) == (1, True)


def test_a_retry_by_an_edited_reviewer_cannot_pass_on_its_one_item(project):
    project.cases(3)
    project.reviewer(LAST_BREAKS_ONCE)
    project.run(FLOOR)
    project.reviewer("answer(FOUND)")
    result = project.run(FLOOR, "--lf")
    assert (result.ret, "cut short: 1 of 3" in words(result)) == (1, True)
    assert nm_eval("gate", "--fail-under", "recall=0.9").exit_code == 1


def test_a_chosen_subset_is_named_with_the_verdict(project):
    project.cases(2)
    for lines in (
        project.run(FLOOR, "-k", "case-01").outlines,
        nm_eval("gate", "--fail-under", "recall=0.9").stdout.splitlines(),
    ):
        assert "-k case-01" in next(line for line in lines if "gate passed" in line)


@pytest.mark.parametrize(
    "option", ["fail-under=recall=1", "baseline=x", "max-drop=0", "max-noise=3"]
)
def test_gate_options_without_a_candidate_are_refused_only_where_typed(project, option):
    project.pytester.makepyfile(test_own="def test_own(): pass")
    result = project.run(f"--nm-eval-{option}", models=())
    assert (result.ret, "add --nm-eval-candidate" in words(result)) == (4, True)
    project.pytester.makeini(f"[pytest]\naddopts = --assert=plain --nm-eval-{option}")
    assert project.run(models=()).ret == 0


def test_a_path_that_leaves_out_the_corpus_cannot_be_gated(project):
    project.cases(1)
    own = project.pytester.makepyfile(test_own="def test_own(): pass")
    assert project.run("-o", "nm_eval_candidate=bot+a", FLOOR, own, models=()).ret == 4


@pytest.mark.parametrize(
    "option", ["--fail-under", "--baseline", "--max-drop", "--max-noise", "--run"]
)
def test_an_empty_option_of_the_gate_command_is_refused(project, option):
    done = nm_eval("gate", "--fail-under", "recall=0", option, "")
    assert (done.exit_code, f"{option} is empty" in done.stderr) == (4, True)


def test_the_header_says_whether_the_gate_is_on(project):
    project.cases(1)
    assert "the gate is off" in words(project.run("--co"))
    assert "the gate is on" in words(project.run("--co", FLOOR))


def test_an_edited_input_keeps_old_and_new_reviews_apart(project):
    project.cases(1)
    rules = project.pytester.mkdir("rules") / "style.md"
    rules.write_text("Be terse.\n")
    args = ["--nm-eval-input=bot=rules", "--nm-eval-resume"]
    project.run(*args)
    rules.write_bytes(b"Be terse.\r\n")
    assert "no review is made" in words(project.run(*args))
    rules.write_text("Be thorough.\n")
    assert "1 review not reused: the command has changed" in words(project.run(*args))
    assert (len(project.calls()), nm_eval("report").stdout.count("bot+a:") > 1) == (2, True)


def test_an_input_that_holds_the_store_is_refused_before_a_review(project):
    project.cases(1)
    result = project.run("--nm-eval-input=bot=.")
    assert (result.ret, project.calls()) == (4, [])
    assert "it is inside the input" in result.stderr.str()


def test_a_changed_file_on_the_command_line_makes_another_reviewer(project):
    project.cases(1)
    rules = project.path / "rules.md"
    command = f"--nm-eval-command=own={sys.executable} -S {project.script} --rules={rules}"
    calls = []
    for text in ("Be terse.", "Be terse.", "Be thorough."):
        rules.write_text(text)
        project.run(command, "--nm-eval-candidate=own+a", "--nm-eval-resume", models=())
        calls.append(len(project.calls()))
    assert calls == [1, 1, 2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bot=absent", "is not a file or a folder"),
        ("other=.", r"is defined \(bot\)"),
        ("bot=", "NAME=PATH"),
    ],
)
def test_a_wrong_input_is_refused(tmp_path, line, message):
    project = ProjectConfig(tmp_path)
    with pytest.raises(NmEvalError, match=message):
        Registry(project.options(command="bot=true", input=line), project.hooks, None).agent("bot")
