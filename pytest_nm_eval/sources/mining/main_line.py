"""Which commit of the main line brought each commit to it."""

from functools import cached_property

from pytest_nm_eval.corpus.git import Git


class MainLine:
    """The first parents of `tip`."""

    def __init__(self, git: Git, tip: str) -> None:
        self._git, self._tip = git, tip

    def merge_of(self, commit: str) -> str:
        """The merge that brought a commit; the commit itself if it was made on the main line."""
        return self._merges.get(commit, commit)

    def holds(self, commit: str) -> bool:
        return self._merges.get(commit) == commit

    @cached_property
    def _merges(self) -> dict[str, str]:
        rows = map(str.split, self._git.text("rev-list", "--parents", self._tip, "--").split("\n"))
        parents = {commit: rest for commit, *rest in rows}
        line = [self._tip]
        while parents[line[-1]]:
            line.append(parents[line[-1]][0])
        merges: dict[str, str] = {}
        for merge in reversed(line):
            unseen = [merge]
            while unseen:
                if (commit := unseen.pop()) not in merges:
                    merges[commit] = merge
                    unseen += parents[commit]
        return merges
