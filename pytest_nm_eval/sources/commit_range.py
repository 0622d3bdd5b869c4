"""The names that `sources/freezing.py` replaces, until their last caller has moved."""

from collections.abc import Sequence

from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.corpus.writing import CorpusWriter
from pytest_nm_eval.sources import freezing
from pytest_nm_eval.sources.freezing import Change

find_change = freezing.find_change


def manifest_of(change: Change, case_id: str) -> str:
    return case_id


def freeze(writer: CorpusWriter, change: Change, _: str, proposals: Sequence[Proposal]) -> None:
    freezing.freeze(writer, change, proposals=proposals)
