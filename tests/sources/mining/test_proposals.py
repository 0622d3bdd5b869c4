import json
from pathlib import Path

import pytest

from pytest_nm_eval.corpus.proposals import PROPOSALS_FILE, read_proposals, write_proposals
from pytest_nm_eval.messages import NewerFormatError, NmEvalError

STORED = Path(__file__).parents[2] / "stored"
VERSION_1 = STORED / "0.1/corpus_fixtures/cases/give-pages-a-default-size-06da861a"
VERSION_2 = STORED / "proposals-2"


@pytest.mark.parametrize("folder", [VERSION_1, VERSION_2, STORED / "proposals-3"], ids="123")
def test_each_version_opens_and_is_written_back_whole(folder, tmp_path):
    write_proposals(tmp_path, read_proposals(folder))
    before, after = (json.loads((one / PROPOSALS_FILE).read_text()) for one in (folder, tmp_path))
    assert after == before | {"version": 3}


def test_proposals_rank_by_their_evidence_and_lower_without_words():
    checked, wordless, comment = read_proposals(VERSION_2)
    assert checked.rank > comment.rank > wordless.rank
    assert checked.grounds()[-1] == "Model-labelled: scripted-1 checked and worded it."
    assert wordless.grounds() == ["The fix names this change as its cause."]


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        ({"version": 4}, NewerFormatError, "4"),
        ({"proposals": [{"id": "a", "evidence": "hunch"}]}, NmEvalError, "evidence"),
    ],
)
def test_what_cannot_be_read_is_refused(tmp_path, content, error, message):
    (tmp_path / PROPOSALS_FILE).write_text(json.dumps(content))
    with pytest.raises(error, match=message):
        read_proposals(tmp_path)
