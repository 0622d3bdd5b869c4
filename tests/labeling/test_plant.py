"""`nm-eval plant`, through a command that stands for a model."""

import json
import random
import shutil
import subprocess
from contextlib import closing

import pytest
from scripted_model import ScriptedModel
from support import BUG, commit, git, nm_eval, snapshot, write_case

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.execution.worktree import Worktrees
from pytest_nm_eval.labeling.planter import BugEdits, DropReason, HostCommit

OLD = "".join(f"def old_{n}():\n    return {n}\n" for n in range(200))
GUARD = "    if not people:\n        return None\n"


def feature(name, size=15):
    steps = "".join(f"def {name}_{n}(x):\n    return x + {n}\n" for n in range(size))
    return f"def {name}(total, people):\n{GUARD}    return total / people\n{steps}"


def bug(old=GUARD, new="", description="Nothing is done about zero", file="calc.py", **more):
    return {"file": file, "old": old, "new": new, "description": description, **more}


SECOND = bug("x + 7\n", "x + 7 + x\n", "It is confused about seven")


@pytest.fixture
def model(tmp_path_factory):
    model = ScriptedModel(tmp_path_factory.mktemp("model"))
    model.plants = lambda *bugs: model.also(f"if not question: answer['bugs'] = {bugs!r}")
    model.plants(bug())
    return model


@pytest.fixture(scope="module")
def _history(tmp_path_factory):
    repo = tmp_path_factory.mktemp("history") / "repo"
    commit(repo, "Start", {"calc.py": OLD, "test_calc.py": "assert share(1, 0) is None\n"})
    commit(repo, "Share a bill\n\nEach pays alike.", {"calc.py": OLD + feature("share")})
    commit(repo, "Write the docs", {"README.md": "text\n" * 50})
    commit(repo, "Set a flag", {"flag.py": "FLAG = 1\n"})
    commit(repo, "Add a table", {"table.py": feature("table", 400)})
    return repo


@pytest.fixture
def repo(_history, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(_history, tmp_path / "repo"))
    return tmp_path / "repo"


def plant(model, *args):
    done = nm_eval("plant", *model.options, "--json", *args)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def cases(repo):
    return read_cases(Corpus(repo / "corpus_fixtures"))


def checked_out(case, tmp_path):
    with closing(Worktrees(tmp_path / "tree")) as trees, trees.checkout(case) as worktree:
        return shutil.copytree(worktree.path, tmp_path / "seen")


def test_a_commit_of_ordinary_size_becomes_a_case_after_a_separate_check(repo, model):
    before = snapshot(repo / ".git"), (repo / "calc.py").read_text()
    result = plant(model)
    planting, check = model.calls
    assert (planting["question"], planting["head"]) == (None, git(repo, "rev-parse", "HEAD~3"))
    assert "if not people" in planting["diff"]
    assert "if not people" not in check["diff"] + check["prompt"]
    assert check["question"]["findings"][0]["description"] == "Nothing is done about zero"
    (case,) = cases(repo)
    (proposal,) = read_proposals(case.folder)
    assert (proposal.evidence, proposal.place, case.gold) == ("planted", "calc.py:402", ())
    assert (result["waiting"], result["proposals"][0]["commit"]) == (1, planting["head"])
    assert (snapshot(repo / ".git"), (repo / "calc.py").read_text()) == before


def test_planting_again_asks_nothing_and_accepts_what_waits(repo, model):
    plant(model)
    done = nm_eval("plant", *model.options, "--accept")
    assert "Next:\n  nm-eval run --candidate" in done.stdout
    ((label,),) = (case.gold for case in cases(repo))
    assert (label.source, label.is_planted) == ("planted, model-labelled by v1", True)
    assert len(model.calls) == 2
    assert nm_eval("check").exit_code == 0


@pytest.mark.parametrize("kind", ["linked", "pooled"])
def test_the_reviewer_finds_no_trace_of_the_original(repo, model, tmp_path, kind):
    real = git(repo, "rev-parse", "HEAD~3")
    (repo / "corpus_fixtures/cases").mkdir(parents=True)
    (repo / "corpus_fixtures/corpus.json").write_text(json.dumps({"version": 1, "kind": kind}))
    # The corpus and the cache of worktrees then hold the original too.
    nm_eval("add", real)
    plant(model, "--accept")
    (case,) = (case for case in cases(repo) if case.gold)
    seen = checked_out(case, tmp_path)
    everything = ["git", "cat-file", "--batch-all-objects", "--batch"]
    objects = subprocess.check_output(everything, cwd=seen).decode(errors="replace")
    files = "".join(f"{path.relative_to(seen)} {text}" for path, text in snapshot(seen).items())
    hashes = git(repo, "rev-parse", real, f"{real}^{{tree}}", f"{real}:calc.py").split()
    for trace in ("if not people", "plant", "about zero", *(own[:8] for own in hashes)):
        assert trace not in objects + files + case.id + case.manifest.intent
    layout = "--format=%P %an %ae %ad %cn %ce %cd %B"
    assert git(seen, "log", layout, "main..HEAD") == git(repo, "log", layout, "-1", real)
    assert case.manifest.intent == "Share a bill\n\nEach pays alike."


@pytest.mark.slow
def test_a_linked_case_is_small_and_a_teammates_run_selects_it_by_origin(repo, model, project):
    plant(model, "--repo", repo, "--corpus", repo / "corpus_fixtures", "--accept")
    (case,) = cases(repo)
    assert sum(len(text or b"") for text in snapshot(case.folder).values()) < 4000
    write_case(repo / "corpus_fixtures", "written")
    git(repo, "add", "corpus_fixtures")
    git(repo, "commit", "-m", "Add the corpus")
    git(project.path, "clone", "--no-local", repo, "mate")
    project.reviewer("assert 'plant' not in (prompt + str(os.listdir())).lower()\nanswer()")
    for origin, name in (("planted", case.id), ("real", "written")):
        project.run("--nm-eval-corpus=mate/corpus_fixtures", "-k", f"origin[{origin}]")
        ((item, properties),) = project.items().items()
        assert (name in item, properties["status"]) == (True, "completed")


def test_only_confirmed_bugs_are_in_the_case_and_three_at_most(repo, model, tmp_path):
    refuted = bug("x + 3\n", "3 + x\n", "Worried about three (false)")
    model.plants(refuted, bug(), SECOND, bug("x + 9\n", "x\n", "Careless about nine"))
    result = plant(model, "--accept")
    assert [own["reason"] for own in result["dropped"]] == [DropReason.NOT_CONFIRMED]
    (case,) = cases(repo)
    text = (checked_out(case, tmp_path) / "calc.py").read_text()
    assert text == OLD + feature("share").replace(GUARD, "").replace("x + 7\n", "x + 7 + x\n")
    lines = [text.split("\n")[label.line - 1].strip() for label in case.gold]
    assert lines == ["return total / people", "return x + 7 + x"]


@pytest.mark.slow
def test_two_bugs_that_are_one_defect_give_one_label(repo, model):
    model.plants(bug(), {**SECOND, "description": "Also wrong about zero"})
    assert len(plant(model)["proposals"]) == 1


@pytest.mark.slow
def test_further_edits_go_with_their_bug(repo, model, tmp_path):
    model.plants(bug(more=[{"file": "test_calc.py", "old": "1, 0) is None", "new": "2, 1) == 2"}]))
    plant(model)
    seen = checked_out(cases(repo)[0], tmp_path)
    assert (seen / "test_calc.py").read_text() == "assert share(2, 1) == 2\n"


def test_bugs_that_do_not_apply_are_dropped_without_a_check(repo, model):
    absent = {"file": "calc.py", "old": "no such text", "new": ""}
    wrong = {
        DropReason.DOES_NOT_APPLY: [
            *(bug(old) for old in ("no such text", "return x", "")),
            *(bug(file=file) for file in ("../calc.py", "/etc/passwd", ".git/config", "")),
            bug(new=GUARD),
            bug(new=None),
            bug(description=" "),
            bug(more=[absent]),
            bug(more=[bug("not people", "people")]),
        ],
        DropReason.OUTSIDE_THE_CHANGE: [
            bug("return 150\n", "return 0\n"),
            bug("return 199\ndef share(", "return 0\ndef share("),
            bug("is None", "", file="test_calc.py"),
        ],
        DropReason.GIVEN_AWAY: [
            bug(new="    # guard deliberately left out\n"),
            bug(new="    # BUG: no guard\n"),
        ],
    }
    model.plants(*(own for bugs in wrong.values() for own in bugs))
    reasons = [own["reason"] for own in plant(model, "--accept")["dropped"]]
    assert reasons == [reason for reason, bugs in wrong.items() for _ in bugs]
    assert (len(model.calls), (repo / "corpus_fixtures").exists()) == (1, False)


def test_a_range_without_a_commit_of_ordinary_size_says_so(repo, model):
    done = nm_eval("plant", "HEAD~3..HEAD", *model.options)
    assert ("No commit of ordinary size" in done.stdout, model.calls) == (True, [])


@pytest.mark.slow
def test_bugs_that_the_budget_left_unchecked_are_not_paid_for_again(repo, model):
    done = nm_eval("plant", *model.options, "--max-cost", 0.25, "--accept")
    assert "stopped early" in done.stderr
    assert "Next:\n  nm-eval plant HEAD --with model+v1" in done.stdout
    result = plant(model, "--accept")
    assert (result["accepted"], result["answers"]["cached"], len(model.calls)) == (1, 1, 2)


@pytest.mark.slow
def test_a_small_budget_buys_a_case_and_not_two_unchecked_drafts(repo, model):
    commit(repo, "Split a bill", {"split.py": feature("split")})
    model.plants(bug(file="split.py"))
    result = plant(model, "--max-cost", 0.5)
    assert (len(result["proposals"]), len(model.calls)) == (1, 2)


def test_an_edit_that_takes_back_the_whole_commit_makes_no_case(repo, model):
    model.plants(bug(feature("share")))
    assert (plant(model)["proposals"], len(model.calls)) == ([], 1)


@pytest.mark.slow
def test_real_bugs_are_the_examples_and_planted_ones_are_not(repo, model):
    plant(model, "--accept")
    write_case(
        repo / "corpus_fixtures", "real", [BUG, {"kind": "false-positive", "description": "Myth"}]
    )
    commit(repo, "Split a bill", {"split.py": feature("split")})
    plant(model, "HEAD~1..HEAD")
    assert "real bugs of this team" not in model.calls[0]["prompt"]
    prompt = model.calls[2]["prompt"]
    assert (BUG["description"] in prompt, "about zero" in prompt, "Myth" in prompt) == (1, 0, 0)


@pytest.mark.slow
def test_the_limit_the_paths_and_the_size_choose_the_commits(repo, model):
    for folder, size in (("api", 15), ("api2", 15), ("web", 15), ("small", 1)):
        commit(repo, folder, {f"{folder}/calc.py": feature(folder, size)})
    model.also(
        "file = git('diff', '--name-only', 'main', 'HEAD').strip()\n"
        f"answer = answer if question else {{'bugs': [{{**{bug()!r}, 'file': file}}]}}"
    )

    def files(*args):
        return [own["file"] for own in plant(model, *args)["proposals"]]

    assert files("--path", "api") == ["api/calc.py"]
    assert (files("--limit", 2), len(model.calls)) == (["web/calc.py"], 4)
    assert files("--limit", 2) == []
    assert files() == ["api2/calc.py", "calc.py", "small/calc.py"]


@pytest.mark.slow
def test_cases_of_one_commit_are_on_one_side_of_the_holdout(repo, model):
    plant(model, "--accept")
    real = json.loads(nm_eval("add", "HEAD~3", "--json").stdout)["case_id"]
    labels = {"version": 2, "findings": [BUG]}
    (repo / "corpus_fixtures/cases" / real / "labels.json").write_text(json.dumps(labels))
    sets = json.loads(nm_eval("sets", "--size", 1, "--json").stdout)["sets"]
    assert sorted(sets[name]["cases"] for name in ("diversified", "tune")) == [0, 2]


def test_random_edits_give_what_replacing_the_text_gives(tmp_path):
    chance = random.Random(1)
    for end in ("\n", "\r\n"):
        lines = [f"name_{n} = 'é{n}'\n" for n in range(30)]
        head = commit(tmp_path, "Start", {"a.py": ""}) and commit(
            tmp_path, "Add", {"a.py": "".join(lines).replace("\n", end)}
        )
        scratch = Git.borrowing(tmp_path / f".git/scratch{len(end)}", [Git.discover(tmp_path)])
        for _ in range(5):
            host = HostCommit(scratch, head, {"a.py": set(range(1, 31))})
            chosen = chance.sample(range(0, 30, 2), 3)
            new = {n: f"bug_{n}\n" + "more\n" * chance.randrange(3) for n in chosen}
            bugs = [BugEdits(**bug(lines[n], text, file="a.py")) for n, text in new.items()]
            assert [host.add(own) for own in bugs] == [None] * 3
            text = scratch.text("cat-file", "blob", f"{host.change().commits.head}:a.py") + "\n"
            assert text == "".join(new.get(n, own) for n, own in enumerate(lines)).replace(
                "\n", end
            )
            marked = [text.split(end)[own.line - 1] for own in host.remarks()]
            assert marked == [f"bug_{n}" for n in chosen]
