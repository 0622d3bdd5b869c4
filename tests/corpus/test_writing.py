import pytest
from support import BUG, commit, git, nm_eval, write_case

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.case import Recording
from pytest_nm_eval.model.issue import Gold


@pytest.fixture
def writer(tmp_path):
    write_case(tmp_path, "it", recorded=[])
    with writing(Corpus(tmp_path)) as held:
        yield held


def test_only_new_labels_are_added_and_none_is_replaced(writer):
    new = Gold(id="new", description="another")
    assert writer.add_labels("it", [Gold(id=BUG["id"], description="reworded"), new, new]) == 1
    assert read_cases(writer.corpus)[0].gold == (Gold(**BUG), new)


def test_a_case_holds_several_recorded_reviews(writer):
    review = Recording(answer="[]", duration_ms=5)
    assert [writer.write_recording("it", name, review) for name in "aba"] == [True, True, False]
    (case,) = read_cases(writer.corpus)
    assert case.recordings == {"a": review, "b": review, "original": case.recording}


@pytest.mark.parametrize("name", ["original", "../out", ""])
def test_a_recording_cannot_take_any_name(writer, name):
    with pytest.raises(NmEvalError, match="cannot name a recorded review"):
        writer.write_recording("it", name, Recording(answer="[]"))


def test_an_object_with_the_wrong_content_is_not_copied_into_a_pool(tmp_path):
    repo, corpus = tmp_path / "repo", tmp_path / "corpus"
    commit(repo, "Start", {"a.py": "a = 1\n", "b.py": "b = 1\n"})
    commit(repo, "Add c", {"c.py": "c = 1\n"})
    ids = git(repo, "rev-parse", "HEAD:a.py", "HEAD:b.py").split()
    a, b = (repo / ".git/objects" / id_[:2] / id_[2:] for id_ in ids)
    a.unlink()
    a.write_bytes(b.read_bytes())
    done = nm_eval("add", "--repo", repo, "--corpus", corpus)
    assert (done.exit_code, "damaged object" in done.stderr) == (4, True)
    assert not [*corpus.glob("cases/*/manifest.json"), *corpus.glob("pools/*")]
