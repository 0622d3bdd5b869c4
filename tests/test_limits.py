"""Past each limit the refusal is clear, and it comes before the input has filled the memory."""

import json
import os
import re
import resource
import subprocess
import sys

import pytest
from support import BUG, FOUND, PROJECT, nm_eval, write_case

from pytest_nm_eval import limits
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.parsers.answer import read_answer

MEMORY = 512 * limits.MIB
NAMES = {name for name in vars(limits) if name.isupper()} - {"MIB"}

capped = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")


def under_the_cap(folder, *args):
    """The exit status and the words of a Python that cannot take more than MEMORY."""
    done = subprocess.run(
        [sys.executable, *map(str, args)],
        cwd=folder,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY)),
        capture_output=True,
        text=True,
        timeout=120,
    )
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def command(folder, *args):
    return under_the_cap(folder, "-c", "from pytest_nm_eval.cli.main import main; main()", *args)


def make_huge(path):
    """Four times the cap, and no room on the disk."""
    with path.open("ab") as file:
        file.truncate(4 * MEMORY)


@capped
def test_the_cap_is_real(tmp_path):
    make_huge(tmp_path / "huge")
    assert "MemoryError" in under_the_cap(tmp_path, "-c", "open('huge', 'rb').read()")[1]


def nested(depth):
    return '{"findings": [], "more": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize(
    ("limit", "answer_of"),
    [
        (limits.ANSWER_CHARACTERS, lambda n: "[]".ljust(n)),
        (limits.ANSWER_NESTING, nested),
        (limits.ANSWER_JSON_FRAGMENTS, lambda n: '{"a": 1} ' * (n - 1) + '{"findings": []}'),
        (limits.FINDINGS_PER_REVIEW, lambda n: json.dumps([FOUND] * n)),
    ],
)
def test_an_answer_at_a_limit_is_read_and_one_past_it_is_not(limit, answer_of):
    read_answer(answer_of(limit))
    with pytest.raises(NmEvalError, match="limit"):
        read_answer(answer_of(limit + 1))


@pytest.mark.slow
@capped
@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("'x' * limits.OUTPUT_BYTES", "larger than the limit of 4 MiB"),
        ("'[' * 4_000_000", "deeper than the limit of 64"),
        ("'See: ' + '{\"a\":' * 800_000", "deeper than the limit of 64"),
        ("'{\"a\" ' * 800_000", "the limit of 1,000 pieces of JSON"),
        ("'[' + '{},' * 1_300_000 + '{}]'", "1,300,001 findings; the limit is 1,000"),
    ],
)
def test_an_answer_far_past_a_limit(tmp_path, answer, reason):
    imports = "from pytest_nm_eval import limits; from pytest_nm_eval.parsers import answer"
    said = under_the_cap(tmp_path, "-c", f"{imports}; answer.read_answer({answer})")[1]
    assert reason in said.rpartition("NmEvalError: ")[2]


@capped
def test_a_reviewer_that_prints_without_end(tmp_path):
    script = (
        "import os, pathlib; from pytest_nm_eval.execution.process import run_process\n"
        "print(run_process(['yes'], cwd=pathlib.Path(), env=os.environ, timeout=100).stopped)"
    )
    limit = limits.OUTPUT_BYTES // limits.MIB
    assert under_the_cap(tmp_path, "-c", script) == (
        0,
        f"its output passed the limit of {limit} MiB",
    )


@pytest.mark.slow
@capped
def test_the_files_of_a_case(tmp_path):
    corpus = tmp_path / "corpus_fixtures"
    for name in ("change.patch", "labels.json", "manifest.json"):
        make_huge(write_case(corpus, f"huge-{name}") / name)
    write_case(corpus, "full", [{"description": f"x{n}"} for n in range(limits.GOLD_PER_CASE)])
    write_case(corpus, "overfull", [{"description": "x"}] * 500_000)
    (write_case(corpus, "deep") / "labels.json").write_text("[" * 1_000_000)
    status, said = command(tmp_path, "check")
    assert status == 1
    assert f"change.patch: larger than the limit of {limits.PATCH_BYTES // limits.MIB} MiB" in said
    for name in ("labels.json", "manifest.json"):
        assert f"{name}: larger than the limit of {limits.FILE_BYTES // limits.MIB} MiB" in said
    assert "labels.json: findings: is past the limit: it may have at most 1000 entries" in said
    assert "labels.json: JSON is nested too deeply" in said
    assert "Checked 6 cases: 5 faults" in said


@capped
@pytest.mark.parametrize("args", [("score",), ("report", "--ledger")])
def test_a_line_without_an_end(tmp_path, args):
    make_huge(tmp_path / "lines")
    status, said = command(tmp_path, *args, "lines")
    assert status == 4
    assert f"lines, line 1: longer than the limit of {limits.LINE_BYTES // limits.MIB} MiB" in said


@pytest.mark.parametrize("args", [("score",), ("report", "--ledger")])
@pytest.mark.parametrize("key", ["gold", "findings"])
def test_too_many_entries_on_a_line(tmp_path, args, key):
    line = {"case_id": "a", "candidate": "b", "gold": [BUG], "findings": [FOUND]}
    (tmp_path / "lines").write_text(json.dumps(line | {key: [FOUND] * 1001}))
    done = nm_eval(*args, tmp_path / "lines")
    assert done.exit_code == 4
    assert re.search(f"line 1: {key}: .*limit.* 1,?000", " ".join(done.stderr.split()))


@pytest.mark.slow
@capped
@pytest.mark.parametrize(
    ("option", "reason"),
    [
        (
            "--nm-eval-candidate=bot,model=a,prompt=huge.md",
            f"huge.md: larger than the limit of {limits.PROMPT_BYTES // limits.MIB} MiB",
        ),
        (f"--nm-eval-repeats={10**12}", f"less than or equal to {limits.REPEATS}"),
    ],
)
def test_an_option_past_its_limit(tmp_path, option, reason):
    write_case(tmp_path / "corpus_fixtures", "one")
    make_huge(tmp_path / "huge.md")
    reviewer = ("--nm-eval-command=bot=cat", "--nm-eval-candidate=bot+b")
    status, said = under_the_cap(tmp_path, "-m", "pytest", *reviewer, option)
    assert status == 4
    assert reason in said


@capped
@pytest.mark.slow
def test_a_judge_is_not_asked_about_too_many_pairs(tmp_path):
    flood = [FOUND | {"description": f"Cents vanish, {n}"} for n in range(1000)]
    (tmp_path / "lines").write_text(json.dumps({"gold": [BUG] * 1000, "findings": flood}))
    judge = ("--grader=judge:bot+a", """--command=bot=echo '{"same": []}'""")
    status, said = command(tmp_path, "score", *judge, "lines")
    assert status == 1
    assert f"{limits.JUDGED_PAIRS:,} pairs" in said


WORDS_IN_THE_MANUAL = {
    "reviewer's output": ("OUTPUT_BYTES", "RESPONSE_BYTES"),
    "Its answer": (
        "ANSWER_CHARACTERS",
        "ANSWER_NESTING",
        "ANSWER_JSON_FRAGMENTS",
        "FINDINGS_PER_REVIEW",
    ),
    "finding's text": ("TEXT_CHARACTERS",),
    "transcript": (
        "TRANSCRIPT_STEPS",
        "STEP_CHARACTERS",
        "TRANSCRIPT_CHARACTERS",
        "TRANSCRIPT_FILES",
    ),
    "of a case": ("GOLD_PER_CASE",),
    "change.patch": ("PATCH_BYTES",),
    "JSON file": ("FILE_BYTES",),
    "prompt file": ("PROMPT_BYTES",),
    "set-up": ("SETUP_BYTES", "SETUP_ENTRIES"),
    "command's input": ("INPUT_BYTES", "INPUT_FILES"),
    "line of a ledger": ("LINE_BYTES",),
    "Repeats": ("REPEATS",),
    "Retry-After": ("RETRY_AFTER_SECONDS",),
    "call to a judge": ("JUDGED_FINDINGS", "JUDGED_PAIRS", "JUDGED_CHARACTERS"),
    "call to a verifier": ("VERIFIED_FINDINGS", "VERIFIED_CHARACTERS"),
    "without a shell": ("PROMPT_DIFF_CHARACTERS",),
    "in a request": ("PROMPT_CODE_CHARACTERS",),
}


def test_the_manual_gives_each_limit_as_the_code_has_it():
    rows = re.findall(r"^\|(.+?)\|(.+?)\|", (PROJECT / "docs/limits.md").read_text(), re.MULTILINE)
    stated = {}
    for words, names in WORDS_IN_THE_MANUAL.items():
        (cell,) = (limit for what, limit in rows if words in what)
        figures = re.findall(r"(\d[\d,]*)( Mi)?", cell)
        numbers = [int(n.replace(",", "")) * (limits.MIB if mi else 1) for n, mi in figures]
        stated |= zip(names, numbers, strict=True)
    assert stated == {name: getattr(limits, name) for name in NAMES}
