"""A secret is masked wherever code, or text that may quote it, is printed."""

import base64
import json
import random

import pytest
from adjudicating import CENTS, apply, pending, store_reviews
from support import BUG, nm_eval, write_case

from pytest_nm_eval.corpus.reading import read_labels

TOKEN = "ghp_" + "a1B2" * 9
BODY = [base64.b64encode(random.Random(n).randbytes(48)).decode() for n in range(20)]
# As a program holds a key: no line of its middle looks like one by itself.
KEY = [
    f'  "{line}" +' for line in ("-----BEGIN PRIVATE KEY-----", *BODY, "-----END PRIVATE KEY-----")
]


@pytest.fixture
def leaky(tmp_path, monkeypatch):
    """A case with a secret in each place that is printed."""
    monkeypatch.chdir(tmp_path)
    label = {**BUG, "file": "keys.py", "line": 12, "description": f"{TOKEN} is committed"}
    case = write_case(tmp_path / "corpus_fixtures", "bill", [label], intent=f"Use {TOKEN}")
    (case / "base/keys.py").write_text("\n".join([*KEY, "after_the_key()", ""]))
    for path in (case / "base/calc.py", case / "change.patch"):
        path.write_text(path.read_text().replace(" / people", f" / people  # {TOKEN}"))
    added = "".join(f"+{line}\n" for line in [*KEY, "the_last_line()"])
    with (case / "change.patch").open("a") as patch:
        patch.write("diff --git a/new.py b/new.py\nnew file mode 100644\n--- /dev/null\n")
        patch.write(f"+++ b/new.py\n@@ -0,0 +1,23 @@\n{added}")
    fix = "\n".join([f"-token = '{TOKEN}'", *(f"-{line}" for line in BODY[:3])])
    proposal = {**CENTS, "id": "p", "description": f"Remove {TOKEN}", "notes": [TOKEN]}
    proposal |= {"fix_diff": fix, "fix_message": f"Revoke {TOKEN}"}
    (case / "proposals.json").write_text(json.dumps({"version": 2, "proposals": [proposal]}))
    places = [("keys.py", 12), ("new.py", 23)]
    store_reviews(case, [{"file": f, "line": n, "description": f"see {TOKEN}"} for f, n in places])
    return case


def assert_masked(text):
    assert "[redacted]" in text
    assert [secret for secret in (TOKEN, *BODY) if secret[4:24] in text] == []


@pytest.mark.parametrize(
    "command",
    ["adjudicate --json", "adjudicate --list", "show bill", "show bill --full", "show bill --json"],
)
def test_no_command_prints_a_secret(leaky, command):
    assert_masked(nm_eval(*command.split()).stdout)


def test_the_screen_has_none_and_keeps_the_line_numbers(leaky, interview):
    screen = interview("sssq")
    assert_masked(screen)
    assert "> 23 + the_last_line()" in screen


def test_the_page_has_none_and_keeps_the_line_numbers(leaky):
    nm_eval("report", "--html", "page.html")
    page = (leaky.parents[2] / "page.html").read_text()
    assert_masked(page)
    assert 'data-line="23">+the_last_line()' in page


@pytest.mark.parametrize("keys", [("id",), ("id", "description")])
def test_an_accepted_proposal_brings_none_into_the_labels(leaky, keys):
    entry = next(entry for entry in pending() if entry["id"] == "p")
    answer = {key: entry[key] for key in keys} | {"answer": "real"}
    assert [apply(answer).exit_code for _ in range(2)] == [0, 0]
    assert read_labels(leaky)[-1].description == "Remove [redacted]"
