import json
from pathlib import Path

import pytest
import yaml

from pytest_nm_eval.corpus.layout import repo_fingerprint
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.sources.no_mistakes.masking import Mask

TOKEN = "ghp_" + "a1B2" * 9
WORKTREE = "/srv/nm/worktrees/cfb4bd282b2c/01MAQ3CQJTG02EGPSXVXCEPSAV"
LEAK = (
    f"at {WORKTREE}/a.py and /home/dev/src/ledger/b.py, with {TOKEN}, "
    "from https://bob:s3cretword@git.example.com/acme/ledger.git or git@git.example.com:acme/x.git"
)
FORBIDDEN = ("/srv/", "/home/", "/opt/", "example.com", "s3cretword", TOKEN, "plainword")


def assert_nothing_leaked(work):
    stored = work.stored_bytes()
    assert [text for text in (*FORBIDDEN, str(work.home)) if text.encode() in stored] == []


def test_a_capture_stores_no_url_credential_or_path(work, reference):
    finding = {"id": "review-1", "file": f"{WORKTREE}/ledger/split.py", "description": LEAK}
    answer = json.dumps({"findings": [finding], "summary": LEAK})
    error = f"{LEAK} /opt/bin/claude https://ci.example.com/job/1"
    global_config = "agent_path_override: {claude: /opt/claude}\nenv: {KEY: plainword} # /opt/x\n"
    repo_config = "commands: {test: KEY=plainword make}\nignore_patterns: [/docs/**]\n"
    work.sql("UPDATE repos SET upstream_url = 'https://bob:s3cretword@git.example.com/l.git'")
    work.sql("UPDATE runs SET intent = ?, error = ?", LEAK, error)
    work.sql("UPDATE step_results SET error = ?, findings_json = ?", error, answer)
    work.sql("UPDATE agent_invocations SET agent = '/opt/bin/claude'")
    work.sql(
        "UPDATE step_rounds SET findings_json = ?, fix_summary = ?, global_config_yaml = ?, "
        "repo_config_yaml = ?",
        *(answer, LEAK, global_config.encode(), repo_config.encode()),
    )
    miss = json.dumps({"id": "m", "description": LEAK})

    work("miss", "ingest", reference.run_id("user-fix"), "--finding", miss)

    assert_nothing_leaked(work)
    case = reference.case_id("user-fix#1")
    assert work.gold(case)[0]["file"] == "ledger/split.py"
    assert work.gold(case)[0]["description"] == (
        "at a.py and b.py, with [redacted], from [url] or [url]"
    )
    config = yaml.safe_load((work.folder(case) / "config/repo-config.yaml").read_text())
    assert config["ignore_patterns"] == ["/docs/**"]


@pytest.mark.slow
def test_an_import_stores_no_url_credential_or_path(work, reference):
    theirs = work.home / "eval/cases" / reference.case_id("user-fix#1")
    (theirs / "config/global.yaml").write_text("agent_path_override: {claude: /opt/claude}\n")
    (theirs / "original/steps.json").write_text(json.dumps([{"name": "ci", "error": LEAK}]))
    for path in theirs.glob("evals/*/*/*.json"):
        answer = json.dumps({"findings": [{"file": "/opt/replay/a.py", "description": LEAK}]})
        changed = {"error": f"{LEAK} /opt/bin/claude", "findings_json": answer}
        path.write_text(json.dumps(json.loads(path.read_text()) | changed))

    work("import", "no-mistakes")

    assert_nothing_leaked(work)


@pytest.mark.parametrize(
    "text",
    [
        "GET /api/users/42 is not authorised, nor is /home or src/home/page/view.ts",
        "see https://docs.python.org/3/library/os.html and a/b/c",
        "the cache in /tmp/cache is shared; mail ops@example.com: it is urgent",
        "/srv/ledger-two/a.py is another project",
    ],
)
def test_what_a_reviewer_says_about_code_is_left_alone(text):
    repo = {"upstream_url": "https://example.com/a.git", "working_path": "/srv/ledger"}

    assert Mask(Path("/srv/nm"), [repo]).prose(text) == text


def test_a_known_remote_is_masked_however_it_goes_on():
    mask = Mask(Path("/srv/nm"), [{"upstream_url": "https://example.com/acme/ledger.git"}])

    assert mask.prose("see https://example.com/acme/ledger/pull/7 now") == "see [url] now"


def test_a_configuration_that_holds_itself_is_refused():
    with pytest.raises(NmEvalError, match="refers to itself"):
        Mask(Path("/srv/nm")).config("a: &a [*a]", "config")


def test_fingerprints_are_those_of_the_reference(reference):
    for vector in reference.data["small_vectors"]["fingerprint"]:
        assert repo_fingerprint(vector["url"]) == vector["fingerprint"]
