import os

import pytest
from support import commit, git

from pytest_nm_eval.agents import BUILT_IN
from pytest_nm_eval.agents.headless import check_setup
from pytest_nm_eval.execution.setup import Setup
from pytest_nm_eval.limits import SETUP_BYTES, SETUP_ENTRIES
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.candidate import Candidate

RULES = {"CLAUDE.md": b"Mind the money.\nAlways.\n", "skills/a/run.sh": b"echo\n"}


def folder_of(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def test_the_fingerprint_follows_names_and_content_but_not_how_they_were_saved(tmp_path):
    def fingerprint(name, files):
        return Setup.from_folder(folder_of(tmp_path / name, files)).fingerprint

    resaved = {name: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") for name, text in RULES.items()}
    litter = {".DS_Store": b"\0", "CLAUDE.md~": b"old", ".git/HEAD": b"main"}
    moved = {"lib/CLAUDE.md": RULES["CLAUDE.md"], "skills/a/run.sh": b"echo\n"}

    assert fingerprint("a", RULES) == fingerprint("b", resaved | litter)
    assert fingerprint("a", RULES) != fingerprint("c", RULES | {"skills/a/run.sh": b"exit\n"})
    assert fingerprint("a", RULES) != fingerprint("d", moved)


def test_it_travels_as_json_and_arrives_whole_with_its_links_followed(tmp_path):
    folder = folder_of(tmp_path / "rules", {**RULES, "logo.png": b"\xff\0\r\n"})
    (folder / "skills/a/run.sh").chmod(0o755)
    (folder / "AGENTS.md").symlink_to(folder_of(tmp_path / "team", RULES) / "CLAUDE.md")
    commit(tmp_path / "repo", "Start", {"calc.py": ""})

    Setup.model_validate_json(Setup.from_folder(folder).model_dump_json()).lay_over(
        tmp_path / "repo"
    )

    assert (tmp_path / "repo/logo.png").read_bytes() == b"\xff\0\r\n"
    assert (tmp_path / "repo/AGENTS.md").read_bytes() == RULES["CLAUDE.md"]
    assert not (tmp_path / "repo/AGENTS.md").is_symlink()
    assert os.access(tmp_path / "repo/skills/a/run.sh", os.X_OK)


def test_git_shows_the_same_whatever_stood_in_its_place(tmp_path):
    repo, outside = tmp_path / "repo", folder_of(tmp_path / "outside", {"a.md": b"private"})
    base = commit(repo, "Start", {"CLAUDE.md": "old\n", "file": "", "folder/x": ""})
    (repo / "link").symlink_to(outside)
    commit(repo, "Change", {"CLAUDE.md": "theirs\n", ".gitignore": "!new*\n"})
    names = ["CLAUDE.md", "file/a.md", "folder", "link/a.md", "new [1].md", "odd [2]*.md"]
    setup = Setup.from_folder(folder_of(tmp_path / "rules", dict.fromkeys(names, b"ours")))
    diff = git(repo, "diff", base)

    assert setup.lay_over(repo)

    assert [(repo / name).read_text() for name in names] == ["ours"] * len(names)
    assert (repo / "CLAUDE.md.inert").read_text() == "theirs\n"
    assert (outside / "a.md").read_text() == "private"
    assert (git(repo, "status", "--porcelain"), git(repo, "diff", base)) == ("", diff)
    assert "odd" not in git(repo, "ls-files", "--others", "--exclude-standard")


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda folder: folder.rmdir(), "rules was not found"),
        (lambda folder: folder.rmdir() or folder.touch(), "rules is a file"),
        (lambda folder: (folder / "sub").mkdir(), "rules is empty"),
        (lambda folder: (folder / "a.md").write_text("é", "utf-16"), "a.md: not UTF-8"),
        (lambda folder: (folder / "a").symlink_to("absent"), "a: is neither a file"),
        (lambda folder: (folder / "a").symlink_to("."), "a: is neither a file"),
        (lambda folder: os.mkfifo(folder / "a"), "a: is neither a file"),
        (lambda folder: (folder / "a").symlink_to("../corpus"), "must not hold the corpus"),
        (lambda folder: (folder / "a\nb").touch(), "rename it"),
        (lambda folder: folder_of(folder, dict.fromkeys("ab", bytes(SETUP_BYTES))), "or 4 MiB"),
        (lambda folder: [(folder / str(n)).touch() for n in range(SETUP_ENTRIES)], "1,000 files"),
    ],
)
def test_a_folder_that_is_no_setup_is_refused_with_the_cause(tmp_path, make, said):
    make(folder_of(tmp_path / "rules", {}))

    with pytest.raises(NmEvalError, match=said):
        Setup.from_folder(tmp_path / "rules", [folder_of(tmp_path / "corpus", RULES)])


def test_only_instructions_replace_a_file_under_review(tmp_path):
    files = {**RULES, "README.md": b"Ours.\n", "tools/lint.py": b"", "tools/other.py": b""}
    setup = Setup.from_folder(folder_of(tmp_path / "rules", files))
    spared = setup.without_changed_code([*RULES, "README.md", "tools/lint.py"])
    assert [file.path for file in spared.files] == [*RULES, "tools/other.py"]


def test_an_agent_that_would_not_load_it_refuses(tmp_path):
    setup = Setup.from_folder(folder_of(tmp_path, RULES))
    refusals = {}
    for agent in BUILT_IN:
        try:
            check_setup(agent, Candidate.parse(f"{agent.name},model=m,setup=rules"), setup)
        except NmEvalError as error:
            refusals[agent.name] = str(error)

    assert {a.name for a in BUILT_IN} - set(refusals) == {"claude", "copilot", "opencode", "pi"}
    assert "codex would load nothing from rules; it looks for AGENTS.md" in refusals["codex"]
    assert "openai cannot load a set-up; leave out setup=" in refusals["openai"]
