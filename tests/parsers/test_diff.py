"""The diff reader, against what real git prints."""

import random

import pytest

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.parsers.diff import diff_files, end_of_hunk, read_diff, renames

NAMES = ["café.py", "two words.py", "x b/run.sh", 'q"t.py', "tab\there.py", "back\\slash.py"]


@pytest.fixture
def diff_of(tmp_path):
    git = Git.create(tmp_path / "git")

    def tree(files):
        git.run("read-tree", "--empty")
        for name, content in files.items():
            blob = git.text("hash-object", "-w", "--stdin", stdin=content)
            git.run("update-index", "--add", "--cacheinfo", "100644", blob, name)
        return git.text("write-tree")

    return lambda before, after, *options: git.text("diff", *options, tree(before), tree(after))


def numbered(lines):
    return [(line.number, line.text) for line in lines if line.number]


@pytest.mark.parametrize("options", [(), ("--no-prefix",)])
@pytest.mark.parametrize("content", [b"text\n", b"\0binary", b""])
def test_odd_paths_are_read_for_new_files_of_every_kind(diff_of, content, options):
    files = read_diff(diff_of({}, dict.fromkeys(NAMES, content), *options))
    assert [(f.old_path, f.new_path) for f in files] == [("", name) for name in sorted(NAMES)]
    assert {f.has_header("Binary files ") for f in files} == {b"\0" in content}


def test_renames_and_deletions_keep_their_old_paths(diff_of):
    text = b"".join(b"%d\n" % n for n in range(30))
    before = {"café.py": text, "a b/c.py": b"same\n", "gone.py": b"x\n"}
    diff = diff_of(before, {"thé b/new.py": text + b"more\n", "d.py": b"same\n"})
    assert renames(diff) == {"café.py": "thé b/new.py", "a b/c.py": "d.py"}
    assert [f.path for f in read_diff(diff) if not f.new_path] == ["gone.py"]
    assert numbered(diff_files(diff)["thé b/new.py"])[-1] == (31, "more")


def test_a_path_that_is_not_utf8_can_be_kept_for_git():
    diff = 'diff --git "a/caf\\351" "b/caf\\351"\n'
    assert read_diff(diff)[0].path == "caf\ufffd"
    assert read_diff(diff, errors="surrogateescape")[0].path == "caf\udce9"


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_empty_context_line_counts_without_its_space(end):
    diff = "--- a/a.py\n+++ b/a.py\n@@ -1,3 +1,3 @@\n a\n\n-b\n+c\n".replace("\n", end)
    assert numbered(diff_files(diff)["a.py"]) == [(1, "a"), (2, ""), (3, "c")]


@pytest.mark.parametrize("context", [0, 3])
def test_hunks_turn_the_old_file_into_the_new_one(diff_of, context):
    rng = random.Random(context)
    texts = ["", "a", "b\r", "c\rd", "\f", "-- x", "++ y", "@@ -1 +1 @@", "diff --git a/x b/x"]
    before, after = (
        {f"{n}.txt": "\n".join(rng.choices(texts, k=rng.randint(2, 9))).encode() for n in range(25)}
        for _ in range(2)
    )
    files = read_diff(diff_of(before, after, f"-U{context}"), strict=True)
    assert {file.path for file in files} == {name for name in after if after[name] != before[name]}
    for file in files:
        lines = before[file.path].decode().removesuffix("\n").split("\n")
        for hunk in reversed(file.hunks):
            new = [row[1:] for row in hunk.rows if row[0] in "+ "]
            lines[hunk.old.start - 1 : hunk.old.stop - 1] = new
        assert lines == after[file.path].decode().removesuffix("\n").split("\n")
        for number, text in numbered(file.lines()):
            assert lines[number - 1].removesuffix("\r") == text


def test_a_hunk_that_is_cut_short_does_not_swallow_the_next_file():
    diff = "--- a/a\n+++ b/a\n@@ -1,9 +1,9 @@\n+x\n--- a/b\n+++ b/b\n@@ -1 +1 @@\n-y\n+z\n"
    assert {path: numbered(lines) for path, lines in diff_files(diff).items()} == {
        "a": [(1, "x")],
        "b": [(1, "z")],
    }


def test_a_mail_signature_is_no_removed_line():
    [file] = read_diff("--- a/a\n+++ b/a\n@@ -1 +1 @@\n-x\n+y\n-- \n2.39.5\n", strict=True)
    assert file.hunks[0].removed == ["x"]


def test_rows_past_the_counts_are_read_unless_strict():
    diff = "--- a/a\n+++ b/a\n@@ -0,0 +1 @@\n+x\n+y\n"
    assert read_diff(diff)[0].hunks[0].added == ["x", "y"]
    with pytest.raises(NmEvalError, match="line 5 is past the end of its hunk"):
        read_diff(diff, strict=True)


def test_a_comments_hunk_ends_at_the_commented_line():
    assert end_of_hunk("@@ -4,7 +4,8 @@ def f():\n a\n\n+b") == 6
    assert end_of_hunk("@@ -4,7 +4,8 @@\n a\n-b") == 5
    assert end_of_hunk("") is None
