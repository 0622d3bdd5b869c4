import json
from xml.etree import ElementTree

import pytest
from scripted_project import timeless, words
from support import BUG, FOUND, nm_eval, write_labels

FALSE_ALARM = {**BUG, "id": "not-a-bug", "kind": "false-positive"}
PROPERTIES = """case_id candidate repeat cohort status grader_version has_finding_gold true_positive
true_positive_exact true_positive_fuzzy false_negative false_positive false_positive_gold pending
finding_count tokens_reported input_tokens output_tokens cache_read_tokens fresh_input_tokens
duration_ms model"""


@pytest.fixture
def mixed(project):
    """A case for each outcome: passed, missed, failed, missed (a false alarm) and pending."""
    project.cases(3, [BUG | {"not_same_as": [{"description": "the name could be clearer"}]}])
    project.cases(1, [FALSE_ALARM], start=3)
    project.cases(1, None, start=4)
    project.reviewer("""
        if number == 1:
            answer({"file": "calc.py", "line": 1, "description": "the name could be clearer"})
        if number == 2:
            print("I could not decide.")
            sys.exit()
        answer(FOUND, cache_read_tokens=30)
    """)
    return project


@pytest.mark.slow
def test_the_four_outcomes_are_the_same_with_and_without_workers(mixed):
    seen = []
    for workers in ("0", "2"):
        result = mixed.run("-n", workers, "--junitxml=junit.xml")
        assert result.ret == 1
        assert result.parseoutcomes() == {"passed": 1, "missed": 2, "failed": 1, "pending": 1}
        assert mixed.outcomes() == ["passed", "missed", "failed", "missed", "pending"]
        cases = ElementTree.parse(mixed.path / "junit.xml").iter("testcase")
        junit = sorted((c.get("name"), [e.tag for e in c if e.tag != "properties"]) for c in cases)
        assert [tags for _, tags in junit] == [
            [],
            ["skipped"],
            ["failure"],
            ["skipped"],
            ["skipped"],
        ]
        seen.append(timeless([mixed.items(), mixed.report()["nm_eval"]]))
    assert seen[0] == seen[1]


@pytest.mark.slow
def test_properties_and_figures(mixed):
    result = mixed.run()
    items = mixed.items()
    assert all(set(PROPERTIES.split()) <= set(item) for item in items.values())
    found, failed = items["case-00[bot+a-r1]"], items["case-02[bot+a-r1]"]
    assert (found["true_positive"], found["fresh_input_tokens"], found["model"]) == (1, 50, "a")
    assert (failed["status"], failed["false_negative"]) == ("failed", 1)
    assert failed["input_tokens"] is None
    (row,) = mixed.rows()
    assert (row["replays"], row["failures"], row["false_positive"], row["pending"]) == (5, 1, 1, 2)
    assert row["recall"] == pytest.approx(1 / 3)
    stored = json.loads(nm_eval("report", "--json").stdout)
    assert stored["graders"] == mixed.report()["nm_eval"]["graders"]
    assert "holds no JSON findings" in words(result)
    assert "I could not decide." in words(result)
    summary = result.stdout.str().partition("= nm-eval =")[2].partition("To run only")[0]
    assert 40 < max(map(len, summary.splitlines())) <= 80
    assert "\x1b" not in result.stdout.str()


@pytest.mark.parametrize(("option", "shown"), [("-v", True), ("-ra", True), ("-q", False)])
def test_a_missed_item_shows_what_was_said_instead_when_asked(mixed, option, shown):
    output = words(mixed.run(option, "-k", "case-01"))
    assert ("missed drops-remainder at calc.py:2: share drops" in output) == shown
    assert ("said instead: calc.py:1: the name could be clearer" in output) == shown


def test_missed_fails_the_run_only_when_strict(mixed):
    assert mixed.run("-k", "case-01").ret == 0
    assert mixed.run("-k", "case-01", "--nm-eval-strict").ret == 1
    assert mixed.outcomes() == ["missed"]


def test_an_unsettled_item_is_pending_and_fails_when_strict(project):
    project.cases(2)
    project.reviewer('answer(FOUND if number else {**FOUND, "description": "Cents vanish"})')
    assert (project.run().ret, project.outcomes()) == (0, ["pending", "passed"])
    assert project.run("--nm-eval-strict").ret == 1


def test_unlabeled_cases_alone_never_pass(project):
    project.cases(2, None)
    result = project.run()
    assert (result.ret, result.parseoutcomes()) == (5, {"pending": 2})
    assert project.rows()[0]["recall"] is None
    result = project.run("--nm-eval-cases=labeled")
    assert (result.ret, "no case is selected" in words(result)) == (5, True)


def test_a_good_answer_from_a_reviewer_that_ended_badly_is_failed_and_still_costs(project):
    project.cases(1)
    project.reviewer("answer(FOUND, status=3)")
    assert project.run().ret == 1
    (item,) = project.items().values()
    assert (item["true_positive"], item["false_negative"], item["input_tokens"]) == (0, 1, 80)


def test_paths_in_the_worktree_become_relative(project):
    project.cases(2)
    project.reviewer('answer({**FOUND, "file": [os.getcwd() + "/", "./"][number] + "calc.py"})')
    project.run("--nm-eval-grader=1")
    assert project.outcomes() == ["passed", "passed"]


def test_a_case_without_a_recording_is_skipped_and_is_in_no_cohort(project):
    project.cases(1, recorded=[FOUND])
    project.cases(1, start=1)
    result = project.run("--nm-eval-candidate=recorded+original", "-rs", models=())
    assert (result.ret, project.outcomes()) == (0, ["passed", "skipped"])
    assert "no recorded review" in words(result)
    assert project.rows()[0]["recall"] == 1


def test_a_candidate_with_nothing_to_answer_with_fails_the_gate(project):
    project.cases(2)
    result = project.run("--nm-eval-candidate=recorded+original", "--nm-eval-fail-under=recall=1")
    assert "2 items of recorded+original skipped: no recorded review" in words(result)
    verdicts = project.report()["nm_eval"]["gate"]["candidates"]
    assert (result.ret, [verdict["passed"] for verdict in verdicts]) == (1, [True, False])


def test_control_characters_never_reach_the_terminal(project):
    project.cases(2)
    project.reviewer("""
        if number:
            sys.exit("\\x1b]0;title\\x07 \\x1b[2J")
        answer({"file": "\\x1b[31m", "description": "bell \\x07 clear \\x1b[2J \\ud800"})
    """)
    result = project.run("-v", "--junitxml=junit.xml")
    assert project.outcomes() == ["missed", "failed"]
    assert "clear" in words(result)
    assert not {"\x1b", "\x07"} & set(result.stdout.str())
    ElementTree.parse(project.path / "junit.xml")


def test_a_quoted_token_appears_in_nothing_of_ours(project):
    token = "ghp_" + "aB3dE6gH9jK2" * 3
    project.cases(3)
    project.reviewer(f"""
        token = {token[:9]!r} + {token[9:]!r}
        if number == 1:
            sys.exit("no luck with " + token)
        if number == 2:
            answer({{"line": token}})
        answer({{key: "leaks " + token for key in ("id", "file", "description", "cause", "fix")}})
    """)
    outputs = ("--junitxml=junit.xml", "--nm-eval-ledger=out.jsonl", "--nm-eval-html=out.html")
    result = project.run("-vv", "-rA", "--showlocals", *outputs)
    assert project.outcomes() == ["missed", "failed", "failed"]
    assert "leaks [redacted]" in words(result)
    for file in project.path.rglob("*"):
        assert not file.is_file() or token[4:].encode() not in file.read_bytes(), file


@pytest.mark.slow
def test_new_labels_reach_every_grader_without_a_new_review(project):
    other = {"file": "calc.py", "line": 1, "description": "people may be zero and then it crashes"}
    project.cases(2)
    project.reviewer(f"answer(FOUND, {other!r})")
    result = project.run("--nm-eval-grader=1", "--nm-eval-grader=v3", "--nm-eval-ledger=out.jsonl")
    assert ["grader v1" in words(result), "grader v3" in words(result)] == [True, True]
    lines = map(json.loads, (project.path / "out.jsonl").read_text().splitlines())
    assert [line["grader_version"] for line in lines] == [1, 3, 1, 3]
    write_labels(project.corpus / "cases/case-00", [BUG, {"id": "zero", **other}])

    assert nm_eval("regrade", "--grader", "2").exit_code == 0

    sections = json.loads(nm_eval("report", "--json").stdout)["graders"]
    figures = [(s["grader_version"], s["candidates"][0]["true_positive"]) for s in sections]
    assert figures == [(1, 3), (2, 3), (3, 3)]
    assert len(project.calls()) == 2


@pytest.mark.slow
def test_a_judge_is_asked_once_for_each_pair_on_any_worker(project):
    project.cases(2)
    project.reviewer("""
        if model == "judge":
            print(open(HOME + "/verdict").read())
            sys.exit()
        answer({"file": "calc.py", "line": 2, "description": "cents vanish in the division"})
    """)
    judged = ("--nm-eval-grader=judge:bot+judge", "-n", "2")
    (project.path / "verdict").write_text("hard to say")
    assert project.run(*judged).ret == 1
    assert project.outcomes() == ["pending", "pending"]
    (project.path / "verdict").write_text('{"same": [[0, 0]]}')
    project.run(*judged)
    assert project.outcomes() == ["passed", "passed"]
    (project.path / "calls").unlink()
    project.run(*judged)
    assert project.outcomes() == ["passed", "passed"]
    assert [call["model"] for call in project.calls()] == ["a", "a"]
