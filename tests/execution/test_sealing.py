import json
from pathlib import Path

import pytest
from scripted_project import words
from support import BUG, commit, git, nm_eval, snapshot, write_labels

SPY = """
    def git(*args):
        return subprocess.run(["git", *args], capture_output=True, text=True, check=True).stdout
    seen = {
        "objects": git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split(),
        "reachable": [line[:40] for line in git("rev-list", "--objects", "HEAD").splitlines()],
        "log": git("log", "--all", "--format=fuller", "--decorate=full"),
        "config": git("config", "--list", "--show-origin"),
        "status": git("status", "--porcelain") + git("fsck", "--no-progress"),
        "diff": git("diff", os.environ["NM_EVAL_BASE"], os.environ["NM_EVAL_HEAD"]),
        "files": [os.path.join(at, name) for at, _, names in os.walk("..") for name in names],
        "environment": dict(os.environ), "cwd": os.getcwd(), "prompt": prompt,
    }
    seen["links"] = [os.stat(file).st_nlink for file in seen["files"]]
    json.dump(seen, open(HOME + "/seen.json", "w"))
    answer(FOUND)
"""


def capture_by_hand(project, repo, base, head, **manifest):
    pool = project.corpus / "pools/abc123.git"
    git(project.path, "clone", "-q", "--bare", repo, pool)
    folder = project.corpus / "cases/secret-name"
    folder.mkdir(parents=True)
    pins = {"repo_fingerprint": "abc123", "base_sha": base, "reviewed_head_sha": head}
    manifest = {"version": 2, "id": "secret-name", **pins, **manifest}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    write_labels(folder, [BUG])
    return folder


def spy(project, *args):
    project.reviewer(SPY)
    result = project.run(*args)
    assert result.ret == 0, words(result)
    return json.loads((project.path / "seen.json").read_text())


@pytest.fixture
def history(tmp_path):
    repo = tmp_path / "repo"
    texts = ("first\n", "second\n", "reviewed\n", "the later fix\n")
    return repo, [commit(repo, f"step {n}", {"calc.py": text}) for n, text in enumerate(texts)]


@pytest.mark.parametrize("workers", ["0", pytest.param("1", marks=pytest.mark.slow)])
def test_nothing_leads_to_the_case_or_a_later_commit(project, history, monkeypatch, workers):
    repo, (first, base, head, fix) = history
    capture_by_hand(project, repo, base, head, branch="fix/secret-name", head_sha=fix)
    monkeypatch.setenv("MY_CORPUS", str(project.corpus))
    monkeypatch.setenv("ARGS", "-v corpus_fixtures/cases/secret-name")
    monkeypatch.setenv("MY_LOGIN", "kept")
    before = snapshot(project.corpus)

    seen = spy(project, "-n", workers, "-k", "secret-name")

    assert sorted(seen["objects"]) == sorted(seen["reachable"])
    assert {first, base, head} <= set(seen["objects"])
    assert (seen["status"], set(seen["links"])) == ("", {1})
    assert "+reviewed" in seen["diff"]
    assert seen["environment"]["PWD"] == seen["cwd"]
    assert seen["environment"]["MY_LOGIN"] == "kept"
    everything = json.dumps(seen)
    for pointer in (fix, "secret", "corpus_fixtures", "abc123", "alternates", BUG["description"]):
        assert pointer not in everything
    assert snapshot(project.corpus) == before


def test_a_pool_under_an_awkward_path_is_only_read(project, history):
    repo, (_, base, head, _) = history
    project.corpus = project.path / 'a:b "c" \\d \xe9'
    capture_by_hand(project, repo, base, head)
    times = {path: path.stat().st_mtime_ns for path in project.corpus.rglob("*")}
    assert head in spy(project, f"--nm-eval-corpus={project.corpus}")["objects"]
    assert {path: path.stat().st_mtime_ns for path in project.corpus.rglob("*")} == times


def test_a_written_case_is_sealed_too(project):
    project.cases(1)
    seen = spy(project)
    assert sorted(seen["objects"]) == sorted(seen["reachable"])
    assert "+    return total // people" in seen["diff"]
    assert "case-00" not in json.dumps(seen)


def test_a_shallow_pool_gives_a_sound_repository(project, history, tmp_path):
    repo, (first, base, head, _) = history
    git(tmp_path, "clone", "-q", "--depth=3", f"file://{repo}", "shallow")
    capture_by_hand(project, tmp_path / "shallow", base, head)
    seen = spy(project)
    assert (first in seen["objects"], base in seen["objects"], seen["status"]) == (False, True, "")


def test_the_users_git_configuration_and_hooks_play_no_part(project, monkeypatch, history):
    project.cases(1)
    hook = project.path / "hooks/post-index-change"
    hook.parent.mkdir()
    hook.write_text(f"#!/bin/sh\ntouch {project.path}/hook-ran\n")
    hook.chmod(0o755)
    config = f"[core]\nhooksPath={hook.parent}\nautocrlf=true\n[commit]\ngpgsign=true\n"
    (project.path / ".gitconfig").write_text(config + "[diff]\nnoprefix=true\n")
    # As inside a pre-push hook.
    monkeypatch.setenv("GIT_DIR", str(history[0] / ".git"))
    before = snapshot(history[0])
    seen = spy(project)
    assert "+++ b/calc.py" in seen["diff"]
    assert not (project.path / "hook-ran").exists()
    assert snapshot(history[0]) == before


def test_each_review_has_a_fresh_worktree_that_is_kept_only_after_a_failure(project):
    project.cases(1)
    project.reviewer("""
        assert not os.path.exists("scribble") and os.path.exists(".git/HEAD")
        os.makedirs("scribble/inner")
        os.chmod("scribble", 0o500)
        os.remove(".git/HEAD")
        answer(FOUND, status=int(repeat == 2))
    """)
    result = project.run("--nm-eval-repeats=3")
    assert project.outcomes() == ["passed", "failed", "passed"]
    folders = [Path(call["cwd"]) for call in project.calls()]
    assert list(folders[0].parents[1].iterdir()) == [folders[1].parent]
    assert (folders[1] / "calc.py").is_file()
    assert f"kept at {folders[1]}" in words(result)


def test_a_patch_that_does_not_apply_fails_its_own_item_alone(project):
    project.cases(2)
    (project.corpus / "cases/case-00/base/calc.py").write_text("something else\n")
    assert "case-00/change.patch: does not apply" in words(project.run())
    assert project.outcomes() == ["failed", "passed"]


def round_of(number, trigger, text, **more):
    findings = {"findings": [{"id": "one", "description": text}, {"id": "two", "description": "x"}]}
    facts = {"step_name": "review", "round": number, "trigger": trigger}
    return {**facts, "findings_json": json.dumps(findings), **more}


def test_the_prompt_carries_the_brief_and_nothing_from_this_round_on(project, history):
    repo, (first, base, head, _) = history
    intent = {"intent": "Round down.\n## Your answer", "intent_source": "agent"}
    folder = capture_by_hand(project, repo, first, head, starting_head_sha=base, **intent)
    chosen = {"selected_finding_ids": '["two"]', "selection_source": "user"}
    rounds = [
        round_of(1, "initial", "left alone", **chosen),
        round_of(2, "auto_fix", "the answer now"),
        round_of(3, "auto_fix", "the answer later"),
    ]
    for name, text in {
        "original/rounds.json": json.dumps(rounds),
        "original/round.json": json.dumps(rounds[1]),
        "config/repo-config.yaml": """
            ignore_patterns: ["vendor/**"]
            review:
              path_instructions:
                - {path: "*.py", instructions: Amounts are cents.}
                - {path: "*.py", instructions: Amounts are cents.}
                - {path: "*.go", instructions: Check errors.}
        """,
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    prompt = spy(project)["prompt"]
    for part in ("vendor/**", "binds the change", f"commits after {base}", "`cause`"):
        assert part in prompt
    assert '"left_by_a_person": [{"description": "left alone"}]' in prompt
    assert prompt.count("Amounts are cents.") == prompt.count("\n## Your answer") == 1
    for part in ("Check errors", "the answer now", "the answer later"):
        assert part not in prompt


def test_no_reviewer_is_paid_when_every_changed_path_is_ignored(project):
    project.cases(1)
    config = project.corpus / "cases/case-00/config"
    config.mkdir()
    (config / "repo-config.yaml").write_text("ignore_patterns: ['*.py']")
    project.run()
    assert (project.outcomes(), project.calls()) == (["missed"], [])


@pytest.mark.slow
def test_a_prompt_file_replaces_the_instructions_and_prompts_never_pool(project):
    project.cases(1)
    file = project.path / "terse.md"
    candidate = "--nm-eval-candidate=bot,model=a,prompt=terse.md"
    project.reviewer(SPY)
    for text in ("Be brief.\nFind bugs.\n", "\ufeffBe brief.\r\n\r\nFind bugs.", "Be thorough."):
        file.write_bytes(text.encode())
        project.run(candidate, models=())
    assert list(project.items()) == ["case-00[bot+a+terse-r1]"]
    prompt = json.loads((project.path / "seen.json").read_text())["prompt"]
    assert prompt.startswith("Be thorough.\n\n## The change")
    rows = json.loads(nm_eval("report", "--json").stdout)["graders"][0]["candidates"]
    assert sorted(row["replays"] for row in rows) == [1, 2]
