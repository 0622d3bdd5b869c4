import json
import shutil

import pytest
from histories import as_if_killed, freeze_all, holdings, make_history
from support import BUG, commit, copy_folder, git, nm_eval, snapshot, write_case, write_labels

from pytest_nm_eval.corpus import check
from pytest_nm_eval.corpus.brief import Brief
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases


@pytest.fixture(scope="module")
def _pooled(tmp_path_factory):
    """Cases of the first commit, a later one and a branch that is gone."""
    folder = tmp_path_factory.mktemp("pooled")
    repo = folder / "repo.git"
    steps = [("main", []), ("main", [0]), ("main", [1]), ("gone", [1])]
    commits = make_history(repo, [(*s, n, {"calc.py": f"a\n{n}\n"}) for n, s in enumerate(steps)])
    for case in freeze_all(folder / "corpus", repo, [commits[0], *commits[2:]], linked=False):
        write_labels(case.folder, [BUG])
    git(repo, "branch", "-D", "gone")
    git(repo, "gc", "--prune=now")
    return folder


@pytest.fixture
def pooled(_pooled, tmp_path):
    copy_folder(_pooled, tmp_path)
    return Corpus(tmp_path / "corpus", (tmp_path / "repo.git",))


def convert(corpus, kind):
    repos = (f"--repo={repo}" for repo in corpus.repos)
    return nm_eval("convert", f"--{kind}", "--corpus", corpus.root, *repos)


def what_results_rest_on(corpus):
    return [(c.id, c.code_fingerprint, vars(Brief(c)), c.strata) for c in read_cases(corpus)]


@pytest.mark.slow
def test_there_and_back_changes_nothing_that_a_review_or_a_result_sees(pooled, tmp_path):
    written = snapshot(write_case(pooled.root, "written"))
    manifest = next(pooled.cases.glob("change-*/manifest.json"))
    manifest.write_text(manifest.read_text().replace('"version"', '"note": "mine", "Version"'))
    (manifest.parent / "original/changed-files.json").unlink()
    before = what_results_rest_on(pooled), holdings(pooled, tmp_path)

    assert "Converted 3 cases" in convert(pooled, "linked").stdout
    assert (what_results_rest_on(Corpus(pooled.root)), holdings(pooled, tmp_path)) == before
    assert not list(pooled.root.glob("pools/*"))
    assert len(list(pooled.cases.glob("*/commits.bundle"))) == 2
    assert "Converted 0 cases" in convert(pooled, "linked").stdout

    assert "Converted 3 cases" in convert(pooled, "pooled").stdout
    shutil.rmtree(pooled.repos[0])
    alone = Corpus(pooled.root)
    assert (what_results_rest_on(alone), holdings(alone, tmp_path)) == before
    assert nm_eval("check", "--corpus", alone.root).exit_code == 0
    assert json.loads(manifest.read_text()).items() >= {"note": "mine", "version": 4}.items()
    assert snapshot(pooled.cases / "written") == written


def test_a_resumed_run_reuses_every_review(project, pooled):
    places = (f"--nm-eval-corpus={pooled.root}", f"--nm-eval-repo={pooled.repos[0]}")
    project.run(*places)
    convert(pooled, "linked")
    assert project.run(*places, "--nm-eval-resume").ret == 0
    assert len(project.calls()) == 3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linked", "pooled"])
def test_a_kill_at_any_step_loses_nothing(pooled, tmp_path, monkeypatch, kind):
    before = holdings(pooled, tmp_path)
    if kind == "pooled":
        convert(pooled, "linked")
    copies = as_if_killed(monkeypatch, pooled.root, lambda: convert(pooled, kind))
    assert len(copies) > 5
    for killed in (Corpus(copy, pooled.repos) for copy in copies):
        monkeypatch.setenv("XDG_CACHE_HOME", f"{killed.root}-cache")
        assert holdings(killed, tmp_path) == before
        assert convert(killed, kind).exit_code == 0
        kinds = {
            killed.chosen_kind() == "linked",
            *(case.manifest.is_linked for case in read_cases(killed)),
        }
        assert kinds == {kind == "linked", not list(killed.root.glob("pools/*"))}
        assert nm_eval("check", "--corpus", killed.root, "--repo", pooled.repos[0]).exit_code == 0


@pytest.mark.parametrize(
    ("clone", "said"),
    [(None, "--nm-eval-repo"), ("--depth=2", "shallow"), ("--filter=blob:none", "partial")],
)
def test_pools_stay_unless_a_repository_has_all_that_they_hold(pooled, tmp_path, clone, said):
    if clone:
        git(pooled.repos[0], "config", "uploadpack.allowFilter", "true")
        git(tmp_path, "clone", clone, pooled.repos[0].as_uri(), "clone")
    before = snapshot(pooled.root)
    done = convert(Corpus(pooled.root, (tmp_path / "clone",) if clone else ()), "linked")
    assert (done.exit_code, said in done.stderr) == (4, True)
    assert snapshot(pooled.root) == before


def test_converting_again_lists_the_changed_files_that_a_kill_left_out(pooled):
    convert(pooled, "linked")
    next(pooled.cases.glob("*/original/changed-files.json")).unlink()
    assert "Converted 1 case" in convert(pooled, "linked").stdout
    assert len(read_cases(Corpus(pooled.root))) == 3


def test_init_does_not_link_over_pools(pooled):
    assert "convert --linked" in nm_eval("init", "--linked", "--corpus", pooled.root).stderr
    assert pooled.chosen_kind() != "linked"


def test_a_pool_in_its_own_repository_or_with_a_large_file_is_warned_of(tmp_path, monkeypatch):
    for text in "ab":
        commit(tmp_path / "repo", "Change", {"file": text})
    monkeypatch.chdir(tmp_path / "repo")
    nm_eval("init", "--pooled")
    for command in ("add", "check"):
        assert "convert --linked" in nm_eval(command).stderr
    assert nm_eval("add", "--corpus", tmp_path / "outside").stderr == ""
    monkeypatch.setattr(check, "LARGE_FILE_BYTES", 100)
    assert "forges" in nm_eval("check", "--corpus", tmp_path / "outside").stderr
