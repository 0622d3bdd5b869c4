import json
import shutil

import pytest
from histories import holdings, reached
from scripted_project import words
from support import PROJECT, commit, git, nm_eval, snapshot

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.links import require_commits
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.messages import NmEvalError

GOLD = ("--gold", "calc.py:2: share drops the remainder so the parts do not add up to the total")


def code(number):
    return {"calc.py": f"def share(total, people):\n    return total // people + {number}\n"}


def start(repo):
    for number in range(3):
        commit(repo, f"Step {number}", code(number))
    assert "linked corpus" in nm_eval("init", "--linked", "--corpus", corpus(repo).root).stdout
    commit(repo, "Keep a corpus", {})
    return repo


def corpus(repo, *repos):
    return Corpus(repo / "corpus_fixtures", repos)


def size(repo):
    return sum(len(content or b"") for content in snapshot(corpus(repo).root).values())


def refusal(place):
    with pytest.raises(NmEvalError) as raised:
        require_commits(read_cases(place))
    return str(raised.value)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    return start(tmp_path / "repo")


def test_a_case_on_the_main_line_is_three_small_files(repo):
    before = snapshot(repo / ".git")
    done = nm_eval("add", "HEAD^", "--id", "it", *GOLD)
    assert (done.stderr, snapshot(repo / ".git")) == ("", before)
    files = {path.name for path in (corpus(repo).cases / "it").rglob("*.*")}
    assert files == {"manifest.json", "labels.json", "changed-files.json"}
    assert read_cases(corpus(repo))[0].manifest.is_linked
    assert nm_eval("check").stdout == "Checked 1 case: no faults.\n"


@pytest.mark.parametrize(("branch", "kilobytes"), [("main", 10), ("unmerged", 500)])
@pytest.mark.slow
def test_ten_rounds_of_commit_add_commit_cost_kilobytes(repo, branch, kilobytes):
    git(repo, "checkout", "-B", branch)
    for number in range(10):
        commit(repo, "Change", code(f"1{number}"))
        assert nm_eval("add").exit_code == 0
        commit(repo, "Keep the case", {})
    assert size(repo) < 1000 * kilobytes


@pytest.mark.slow
def test_branches_merge_and_a_fresh_clone_has_what_was_deleted_and_pruned(repo, tmp_path):
    nm_eval("add", "HEAD^", "--id", "old")
    nm_eval("add", "HEAD~3", "--id", "first")
    commit(repo, "Keep two cases", {})
    expected = {}
    for name, labeled in (("one", "HEAD~2"), ("two", "HEAD~4")):
        git(repo, "switch", "-c", "source", "main")
        commit(repo, "Begin", {name: name})
        head = commit(repo, "Finish", code(name))
        expected[head] = reached(repo, f"{head}^{{tree}}") | reached(repo, "main")
        git(repo, "switch", "-c", name, "main")
        nm_eval("add", "source" if name == "one" else "main..source", *GOLD)
        nm_eval("add", labeled, "--id", "old" if name == "one" else "first", *GOLD)
        commit(repo, "Keep a case and a label", {})
        git(repo, "branch", "-D", "source")
    git(repo, "switch", "main")
    git(repo, "merge", "--no-edit", "one", "two")
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "--prune=now")
    git(tmp_path, "clone", repo.as_uri(), "fresh")
    fresh = corpus(tmp_path / "fresh")
    assert [len(case.gold) for case in read_cases(fresh)] == [1] * 4
    stored = {case.manifest.reviewed_head_sha: case.manifest.head for case in read_cases(fresh)}
    held = holdings(fresh, tmp_path)
    assert all(objects < held[stored[head]] for head, objects in expected.items())
    assert nm_eval("check", "--corpus", fresh.root).stdout == "Checked 4 cases: no faults.\n"
    for bundle in fresh.cases.glob("*/commits.bundle"):
        git(fresh.root, "bundle", "verify", bundle)


def test_a_main_line_of_any_name_is_not_mistaken_for_the_branch_at_hand(repo):
    git(repo, "branch", "-m", "production")
    git(repo, "switch", "-c", "feature")
    commit(repo, "Change", code(9))
    nm_eval("add", "--id", "off")
    nm_eval("add", "production^", "--id", "on")
    assert [path.parent.name for path in corpus(repo).cases.glob("*/*.bundle")] == ["off"]


@pytest.mark.parametrize(
    ("option", "cause", "way_out"),
    [
        ("--depth=1", "shallow clone", "git fetch --unshallow"),
        ("--depth=4", "shallow clone", "git fetch --unshallow"),
        ("--filter=blob:none", "partial clone", "git fetch --refetch --no-filter"),
    ],
)
def test_a_clone_that_lacks_history_is_named_with_a_way_out(repo, tmp_path, option, cause, way_out):
    nm_eval("add", "HEAD^")
    commit(repo, "Keep the case", {})
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", option, repo.as_uri(), "clone")
    place = corpus(tmp_path / "clone")
    assert cause in refusal(place)
    assert way_out in refusal(place)
    assert way_out in nm_eval("check", "--corpus", place.root).stdout
    require_commits(read_cases(corpus(tmp_path / "clone", repo)))
    git(tmp_path / "clone", *way_out.split()[1:])
    require_commits(read_cases(place))


def test_a_rewritten_history_is_named_and_can_be_bundled_before_it_is_lost(repo, tmp_path):
    head = commit(repo, "Change", code(9))
    commit(repo, "Go on", code(10))
    nm_eval("add", head)
    git(repo, "reset", "--soft", "HEAD~2")
    commit(repo, "Keep the case", {})
    git(tmp_path, "clone", repo.as_uri(), "clone")
    assert "was rewritten" in refusal(corpus(tmp_path / "clone"))
    assert "convert --linked" in nm_eval("check").stdout
    assert "Converted 1 case" in nm_eval("convert", "--linked").stdout
    commit(repo, "Keep the bundle", {})
    git(tmp_path / "clone", "pull")
    assert list(holdings(corpus(tmp_path / "clone"), tmp_path)) == [head]


@pytest.mark.parametrize("spoil", [lambda data: data[:-30], lambda data: b"<<<<<<< ours\n"])
def test_a_damaged_bundle_is_named(repo, spoil):
    git(repo, "switch", "-c", "side")
    commit(repo, "Change", code(9))
    nm_eval("add")
    (bundle,) = corpus(repo).cases.glob("*/commits.bundle")
    bundle.write_bytes(spoil(bundle.read_bytes()))
    done = nm_eval("check")
    assert (done.exit_code, "commits.bundle: " in done.stdout) == (1, True)


@pytest.mark.slow
def test_without_its_repository_nothing_is_spent_and_results_still_read(project, tmp_path):
    repo = start(tmp_path / "repo")
    nm_eval("init", "--linked")
    assert f" --repo={repo}" in nm_eval("add", "HEAD^", "--repo", repo, *GOLD).stdout
    result = project.run()
    assert (result.ret, project.calls()) == (4, [])
    assert "in no git repository; name a full clone with --nm-eval-repo" in words(result)
    found = (f"--nm-eval-repo={repo}", "--nm-eval-html=page.html")
    assert project.run(*found, models="ab").ret == 0
    assert "total // people + 2" in (project.path / "page.html").read_text()
    shutil.rmtree(repo)
    rows = json.loads(nm_eval("report", "--json").stdout)["graders"][0]["candidates"]
    assert [row["recall"] for row in rows] == [1, 1]
    assert nm_eval("compare", "bot+a", "bot+b").exit_code == 0
    gate = nm_eval("gate", "--fail-under", "recall=1")
    assert gate.exit_code == 0, gate.output


def test_prune_removes_a_linked_case(repo):
    for revision in ("HEAD^", "HEAD~2"):
        nm_eval("add", revision)
    assert "Removed 1 case, leaving 1" in nm_eval("prune", "--max-cases", "1").stdout
    assert not (corpus(repo).root / "pools").exists()


@pytest.mark.parametrize("kind", [(), ("--linked",)])
def test_repositories_that_cannot_be_read_say_why(repo, tmp_path, kind):
    git(tmp_path, "init", "--object-format=sha256", "modern")
    commit(tmp_path / "modern", "Start", code(0))
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", repo.as_uri(), "partial")
    place = ("--corpus", tmp_path / "corpus")
    nm_eval("init", *kind, *place)
    for name, said in (("modern", "is a SHA-256 repository"), ("partial", "is a partial clone")):
        done = nm_eval("add", "HEAD^", "--repo", tmp_path / name, *place)
        assert (done.exit_code, said in " ".join(done.stderr.split())) == (4, True)


def test_the_stored_sample_opens(tmp_path):
    sample = shutil.copytree(PROJECT / "tests/stored/linked-3", tmp_path / "sample")
    git(tmp_path, "clone", sample / "repository.bundle", "repo")
    place = corpus(sample, tmp_path / "repo")
    cases = {case.id: case for case in read_cases(place)}
    assert {name: list(case.recordings) for name, case in cases.items()} == {
        "on-main": [],
        "squashed": ["a-bot"],
    }
    assert [len(objects) for objects in holdings(place, tmp_path).values()] == [6, 9]
    assert nm_eval("check", "--corpus", place.root, "--repo", tmp_path / "repo").exit_code == 0
