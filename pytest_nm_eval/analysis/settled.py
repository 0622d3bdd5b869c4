"""What a case's labels already say about a wording, whatever a grader makes of it."""

from collections import defaultdict
from collections.abc import Sequence

from pytest_nm_eval.grading.plain import NEAR_LINES, plain
from pytest_nm_eval.model.finding import Remark, plain_path
from pytest_nm_eval.model.gold import Gold, Wording


def words_of(remark: Remark | Wording) -> tuple[str, str]:
    """What two remarks must share to be one wording."""
    return plain_path(remark.file), plain(remark.description)


class Settled:
    """The wordings of a case's labels, by the label's index."""

    def __init__(self, gold: Sequence[Gold]) -> None:
        self._same = defaultdict[tuple[str, str], list[tuple[int, int | None]]](list)
        self._other = set[tuple[int, tuple[str, str]]]()
        for index, label in enumerate(gold):
            self._same[words_of(label)].append((index, label.line))
            for wording in label.same_as:
                self._same[words_of(wording)].append((index, None))
            self._other.update((index, words_of(wording)) for wording in label.not_same_as)

    def label_of(self, remark: Remark) -> int | None:
        """The label that has these very words, as its own near this place or as the same."""
        for index, line in self._same.get(words_of(remark), ()):
            if not (line and remark.line) or abs(line - remark.line) <= NEAR_LINES:
                return index
        return None

    def is_other_than(self, index: int, remark: Remark) -> bool:
        """Whether a person said that these words are not that label."""
        return bool(self._other) and (index, words_of(remark)) in self._other
