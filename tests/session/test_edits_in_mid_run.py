"""Reviews of a case or a reviewer that has changed are never reused or pooled with the others."""

import json

import pytest
from long_runs import stored
from scripted_project import words
from support import nm_eval

FLOOR = "--nm-eval-fail-under=recall=0.5"


def rows():
    (section,) = json.loads(nm_eval("report", "--json").stdout)["graders"]
    return section["candidates"]


def test_resuming_reviews_again_after_an_imported_module_was_broken(project):
    project.cases(1)
    helper = project.pytester.makepyfile(rules="FINDS = True")
    project.reviewer("import rules\nanswer(*[FOUND] * rules.FINDS)")
    assert project.run(FLOOR).ret == 0
    helper.write_text("FINDS = False")
    done = project.run(FLOOR, "--nm-eval-resume")
    assert (done.ret, len(project.calls())) == (1, 2)
    assert sorted(row["recall"] for row in rows()) == [0, 1]


@pytest.mark.parametrize("file", ["rules.py", "style.md", "reviewer.py"])
@pytest.mark.parametrize("moment", [1, 2], ids=["in the middle", "in the last review"])
def test_an_edit_of_the_reviewer_stops_the_run(project, file, moment):
    project.cases(3)
    for name in ("rules.py", "style.md"):
        (project.path / name).write_text("")
    project.reviewer(f"""
        import rules
        if number == {moment} and first_time("edit"):
            open(HOME + "/{file}", "a").write("# edited")
        answer(FOUND)
    """)
    done = project.run("--nm-eval-input=bot=style.md", FLOOR)
    assert (done.ret, len(project.calls()), len(stored(project))) == (1, moment + 1, moment + 1)
    assert f"{file}, a part of the command bot, has changed during the run" in words(done)
    assert sorted(row["replays"] for row in rows()) == [1, moment]
    assert nm_eval("gate", "--fail-under", "recall=0.5").exit_code == 1


@pytest.mark.parametrize("edited", ["case-02", "case-01"], ids=["a later case", "its own case"])
def test_an_edit_of_a_written_case_stops_the_run_and_resuming_finishes_it(project, edited):
    project.cases(3)
    project.reviewer(f"""
        if number == 1 and first_time("edit"):
            open(HOME + "/corpus_fixtures/cases/{edited}/base/new.txt", "w").write("new")
        answer(FOUND)
    """)
    done = project.run()
    assert (done.ret, len(project.calls()), len(stored(project))) == (2, 2, 2)
    assert f"the case {edited} has changed during the run" in words(done)
    assert project.run("--nm-eval-resume").ret == 0
    (row,) = rows()
    assert (row["replays"], row["missing_replays"]) == (3, 0)


def test_a_prompt_an_intent_and_labels_are_read_once(project):
    project.cases(2)
    (project.path / "prompt.md").write_text("Old words.")
    project.reviewer("""
        assert "Old words." in prompt and number >= 0
        open(HOME + "/prompt.md", "w").write("New words.")
        for name in ("manifest.json", "labels.json"):
            path = HOME + "/corpus_fixtures/cases/case-01/" + name
            text = open(path).read().replace("change number", "edited")
            open(path, "w").write(text if name == "manifest.json" else "{}")
        answer(FOUND)
    """)
    project.run("--nm-eval-candidate=bot,model=a,prompt=prompt.md", models=())
    assert project.outcomes() == ["passed", "passed"]
