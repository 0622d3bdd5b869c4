"""From a pooled corpus to a linked one, and back.

A case's commits are in their new place before its manifest says so, and leave the old one only
afterwards. So every case can be reviewed at every moment, and a second call finishes the first.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from pytest_nm_eval.corpus import links
from pytest_nm_eval.corpus.commits import open_commits
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.links import BUNDLE_FILE, repositories
from pytest_nm_eval.corpus.pools import pin_commits
from pytest_nm_eval.corpus.reading import CHANGED_FILES, optional_json, read_cases
from pytest_nm_eval.corpus.writing import CorpusWriter
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_json, write_json
from pytest_nm_eval.model.case import MANIFEST_VERSION, Case, Manifest

# The cases pass through it, and it may show progress.
Watched = Callable[[Sequence[Case]], Iterable[Case]]


def to_linked(writer: CorpusWriter, watched: Watched = iter) -> int:
    """Link the pooled cases, and bundle what the main line has lost of linked ones; count both."""
    cases, homes = read_cases(writer.corpus), repositories(writer.corpus)
    planned = []
    for case in watched([*(case for case in cases if case.pool), *links.stranded(cases)]):
        git = open_commits(case, writer.scratch()).git
        manifest, bundle = links.link(_within(case.manifest, git), git, homes, writer.scratch())
        at_hand = Git.borrowing(writer.scratch(), homes, manifest.shallow)
        if bundle.pack and not bundle.needs and not at_hand.commit(manifest.base_sha):
            raise NmEvalError(
                f"no repository at hand has the history of {case.id}; {links.NAME_THE_REPOSITORY}"
            )
        _note_changed_files(case, git)
        planned.append((case, manifest, bundle))
    # The pools may be the only whole copy.
    for cuts in {manifest.shallow for _, manifest, _ in planned}:
        tips = [t for _, m, b in planned if m.shallow == cuts for t in links.needs_of(m, b)]
        git = Git.borrowing(writer.scratch(), homes, cuts)
        links.require_history(git, tips, homes, "--objects")
    writer.set_kind(linked=True)
    for case, manifest, bundle in planned:
        links.keep_bundle(case.folder, bundle)
        _edit_manifest(case.folder, version=manifest.version, shallow=manifest.shallow)
    for repo in {case.manifest.repo_fingerprint for case in cases if not case.is_written}:
        writer.discard(writer.corpus.pool(repo))
    return len(planned)


def to_pooled(writer: CorpusWriter, watched: Watched = iter) -> int:
    """Copy the linked cases' history into pools, and count the cases."""
    cases = read_cases(writer.corpus)
    linked = [case for case in cases if case.manifest.is_linked]
    links.require_commits(linked)
    for case in watched(linked):
        git = open_commits(case, writer.scratch()).git
        pin_commits(writer, _within(case.manifest, git), git)
        _edit_manifest(case.folder, version=MANIFEST_VERSION, shallow=())
    for case in cases:
        (case.folder / BUNDLE_FILE).unlink(missing_ok=True)
    writer.set_kind(linked=False)
    return len(linked)


def _within(manifest: Manifest, git: Git) -> Manifest:
    """The manifest less the commits that no review needs, where they are gone."""
    spare = {name: getattr(manifest, name) for name in ("head_sha", "trusted_config_sha")}
    present = git.present(filter(None, spare.values()))
    return manifest.model_copy(update={n: "" for n, sha in spare.items() if sha not in present})


def _note_changed_files(case: Case, git: Git) -> None:
    # So that the case can be read without its repository.
    if not optional_json(case.folder, CHANGED_FILES, list):
        lines = git.changes(case.manifest.base_sha, case.manifest.reviewed_head_sha)
        _edit_manifest(case.folder, changed_files=len(lines), changed_lines=sum(lines.values()))
        write_json(case.folder / CHANGED_FILES, list(lines))


def _edit_manifest(folder: Path, **values: object) -> None:
    """Set keys, or remove those without a value. A person's notes stay."""
    path = folder / "manifest.json"
    content = {
        (plain if (plain := key.strip().lower()) in values else key): value
        for key, value in read_json(path).items()
    }
    write_json(path, {k: v for k, v in (content | values).items() if v or k not in values})
