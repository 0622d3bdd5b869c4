"""The import needs nothing of a host but the records of `forges`."""

from types import SimpleNamespace

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.sources.forges import Discussion, Pull, ReviewThread
from pytest_nm_eval.sources.forges.importing import Importer


def test_threads_from_any_host_become_a_case(history, tmp_path):
    said = {"commit": history.first, "path": "calc.py", "line": 5, "end_line": 5}
    threads = [
        ReviewThread(id="a-1", author="Ann", is_bot=False, body="This drops the rest.", **said),
        ReviewThread(id="a-2", author="helper", is_bot=True, body="Wrong sum.", **said),
    ]
    pull = Pull(number=1, author="author", base=history.start, head=history.last)
    forge = SimpleNamespace(
        name="acme/shop",
        url="",
        number_sign="#",
        pulls=lambda *_: [pull, pull],
        discussion=lambda _: Discussion(pull, threads),
        passed_checks=lambda _: set(),
    )
    corpus = Corpus(tmp_path / "corpus")
    result = Importer(forge, Git.discover(history.repo), corpus).run()
    (proposal,) = read_proposals(corpus.cases / result.imported[0])
    assert (proposal.id, proposal.line, proposal.evidence) == ("a-1", 5, "acted-on")
    assert (result.pull_requests, result.bots) == (1, {"helper": 1})
