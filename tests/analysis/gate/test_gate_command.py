import json

import pytest
from decided import LEAK, NAME, counts_only, finds, result, words, write_ledger
from support import nm_eval

from pytest_nm_eval.grading.versions import V3
from pytest_nm_eval.model.review import Run
from pytest_nm_eval.store.ledger import ledger_line
from pytest_nm_eval.store.sqlite import Store


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_ledger(tmp_path / "base.jsonl", finds(8, 8))


def gate(*args):
    return nm_eval("gate", "--baseline", "base.jsonl", *args)


def store_run(folder, run_id, found, made=8, planned=None):
    run = Run(
        id=run_id,
        started_at=0,
        graders=(1,),
        planned=planned or {NAME: 8},
        case_ids=(),
        corpus="none",
    )
    results = [
        result(n, [LEAK] * (n < found), run_id=run_id, review_id=f"{run_id}-{n}")
        for n in range(made)
    ]
    with Store(folder / ".nm-eval") as store:
        store.add_run(run)
        store.add_reviews(own.review for own in results)
        store.add_scores(results)


def test_it_judges_the_latest_run_unless_told_otherwise(tmp_path):
    store_run(tmp_path, "good", 8)
    store_run(tmp_path, "bad", 1)
    done = gate()
    assert (done.exit_code, "latest run, bad" in done.stdout) == (1, True)
    assert gate("--run", "good").exit_code == 0
    pooled = json.loads(gate("--run", "all", "--json").stdout)
    assert pooled["graders"][0]["candidates"][0]["baseline"]["recall"]["after"] == 9 / 16
    assert gate("--run", "absent").exit_code == 4


@pytest.mark.parametrize(
    "run", [{"made": 5}, {"made": 0}, {"planned": {NAME: 8, "bot+two": 8}}], ids=str
)
def test_a_stored_run_that_was_cut_short_fails(tmp_path, run):
    store_run(tmp_path, "whole", 8)
    store_run(tmp_path, "short", 8, **run)
    done = gate()
    assert (done.exit_code, "cut short" in done.stdout) == (1, True)


def test_a_ledger_that_was_cut_short_fails(tmp_path):
    done = gate("--ledger", write_ledger(tmp_path / "new", finds(5, 5, planned=8)))
    assert done.exit_code == 1
    assert "5 of 8 planned reviews" in done.stdout


def test_lines_with_only_the_user_properties(tmp_path):
    write_ledger(tmp_path / "base.jsonl", [own.properties() for own in finds(8, 8)])
    new = write_ledger(tmp_path / "new", [own.properties() for own in finds(7, 8)])
    done = gate("--ledger", new)
    assert (done.exit_code, "case-07 (1/1 -> 0/1)" in done.stdout) == (0, True)
    assert gate("--ledger", new, "--max-drop", 0).exit_code == 1


def test_lines_that_tell_no_matches_still_name_the_issue(tmp_path):
    lines = [{**ledger_line(own), "matches": None} for own in finds(7, 8)]
    assert "case-07: leak" in gate("--ledger", write_ledger(tmp_path / "new", lines)).stdout


def test_a_grader_that_is_not_installed_compares_its_own_scores(tmp_path):
    for name, found in (("base.jsonl", 8), ("new", 0)):
        lines = [{**ledger_line(own), "grader_version": "theirs"} for own in finds(found, 8)]
        write_ledger(tmp_path / name, lines)
    done = gate("--ledger", "new")
    assert (done.exit_code, "recall dropped by 100.0" in done.stdout) == (1, True)


def test_counts_of_another_grader_are_refused(tmp_path):
    write_ledger(tmp_path / "base.jsonl", map(counts_only, finds(8, 8)))
    done = gate("--ledger", write_ledger(tmp_path / "new", finds(8, 8, grader=V3)))
    assert (done.exit_code, "kept no findings" in done.stderr) == (4, True)
    done = gate("--ledger", "new", "--ledger", "base.jsonl")
    assert done.exit_code == 1
    assert "gate passed, grader v1" in done.stdout
    assert "kept no findings" in words(done.stdout)


@pytest.mark.parametrize(
    "option", ["max-drop=5", "max-drop=-0.1", "max-drop=nan", "max-noise=-1", "max-noise=nan"]
)
def test_a_limit_out_of_range_is_refused(option):
    refused = [gate(f"--{option}")]
    if option.startswith("max-noise"):
        refused.append(nm_eval("compare", "a+a", "b+b", f"--{option}"))
    for done in refused:
        assert done.exit_code == 4
        assert f"--{option.partition('=')[0]}: should be" in done.output


def test_it_takes_its_limits_from_the_ini_file(tmp_path):
    store_run(tmp_path, "run", 7)
    assert nm_eval("gate").exit_code == 4
    (tmp_path / "pytest.ini").write_text(
        "[pytest]\nnm_eval_baseline = base.jsonl\nnm_eval_max_drop = 0\n"
        "nm_eval_fail_under =\n  recall=0.9\n"
    )
    (candidate,) = json.loads(nm_eval("gate", "--json").stdout)["graders"][0]["candidates"]
    assert [failure["kind"] for failure in candidate["failures"]] == ["max_drop", "floor"]


def test_a_ledger_of_mixed_versions_gives_separate_verdicts_and_herding(tmp_path):
    def lines(candidate, old, new):
        unversioned = finds(old, 8, candidate=candidate)
        return [
            *({**ledger_line(own), "grader_version": None} for own in unversioned),
            *finds(new, 8, candidate=candidate, grader=V3),
        ]

    def sections(*args):
        done = nm_eval(*args, "--ledger", "mixed", "--json")
        text = nm_eval(*args, "--ledger", "mixed").stdout
        assert text.index("grader v1") < text.index("grader v3")
        found = json.loads(done.stdout)
        assert [section["grader_version"] for section in found["graders"]] == [1, 3]
        return found["graders"], found["notes"]

    write_ledger(tmp_path / "mixed", lines("x+a", 8, 2) + lines("x+b", 0, 8))
    compared, notes = sections("compare", "x+a", "x+b")
    assert [section["verdict"] for section in compared] == ["reject", "adopt"]
    assert [section["herding"]["x+a"]["herded"] for section in compared] == [8, 2]
    assert "x+a holds more than one grader version" in notes[0]
    effects, _ = sections("effects")
    assert [section["effects"][0]["difference"] for section in effects] == [-1, 0.75]
    assert [section["herding"]["x+b"]["herded"] for section in effects] == [0, 8]
    gated, _ = sections("gate", "--baseline", "base.jsonl")
    assert [[c["passed"] for c in s["candidates"]] for s in gated] == [[True, False], [False, True]]
    sections("report")
    sections("trials")


def test_a_ledger_is_scored_as_its_baseline_is(tmp_path):
    boast = {"true_positive": 1, "false_negative": 0}
    write_ledger(tmp_path / "now.jsonl", [ledger_line(own) | boast for own in finds(0, 8)])
    done = gate("--ledger", "now.jsonl")
    assert (done.exit_code, "100.0% -> 0.0%" in done.stdout) == (1, True)
