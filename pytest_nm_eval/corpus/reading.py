"""Reading cases from their folders. A damaged case is named with its file and field."""

import difflib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pytest_nm_eval.corpus.commits import patched_files, read_patch, written_fingerprint
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus, case_file, existing_file, read_versioned
from pytest_nm_eval.corpus.links import BUNDLE_FILE, open_linked
from pytest_nm_eval.files import read_json, scratch_folder
from pytest_nm_eval.messages import NmEvalError, counted, prefixed
from pytest_nm_eval.model import case
from pytest_nm_eval.model.case import ORIGINAL, Case, Manifest, Recording
from pytest_nm_eval.model.issue import LABELS_VERSION, Finding, Gold, Labels, plain_path
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.parsers.answer import read_answer
from pytest_nm_eval.parsers.json_text import value_of

CHANGED_FILES = "original/changed-files.json"

_ORIGINAL_ROUND, _ORIGINAL_BASELINE = "original/round.json", "original/baseline.json"
_DAMAGED_CASES_SHOWN = 10
# no-mistakes writes this version. The later ones only add keys.
_OLDEST_LABELS_VERSION = 2
_VERSIONS = range(_OLDEST_LABELS_VERSION, LABELS_VERSION + 1)
_DEFAULT_LABEL = {"id": "", "kind": Gold.model_fields["kind"].default}
_MANIFEST_KEYS, _FILE_KEYS, _LABEL_KEYS = (set(m.model_fields) for m in (Manifest, Labels, Gold))


def read_cases(corpus: Corpus, folders: Iterable[Path] | None = None) -> list[Case]:
    """Every case, or those in `folders`, oldest first. One error names the damaged ones."""
    cases, problems = [], []
    for folder in corpus.case_folders() if folders is None else folders:
        try:
            cases.append(read_case(corpus, folder))
        except NmEvalError as error:
            problems.append(str(error))
    if problems:
        heading = f"{counted(len(problems), 'damaged case')} (`nm-eval check` lists every fault):"
        raise NmEvalError("\n".join([heading, *problems[:_DAMAGED_CASES_SHOWN]]))
    return sorted(cases, key=lambda one: (one.manifest.captured_at, one.id))


def read_case(corpus: Corpus, folder: Path, *, as_unlabeled: bool = False) -> Case:
    """The case in `folder`. With `as_unlabeled`, its labels are not read."""
    if folder.is_symlink():
        raise NmEvalError(f"{folder}: a case may not be a symbolic link; copy it here")
    manifest = read_manifest(folder)
    gold = () if as_unlabeled else _gold_of(folder)
    recordings = read_recordings(folder)
    if manifest.reviewed_head_sha or manifest.base_sha:
        paths, lines, pool = _captured_change(corpus, folder, manifest)
        code = fingerprint(manifest.base_sha, manifest.reviewed_head_sha)
    else:
        (paths, lines, code), pool = _written_change(folder), None
    severity, recorded = _highest_severity(gold), recorded_findings(recordings.get(ORIGINAL))
    if ORIGINAL in recordings:
        said = [finding.severity for finding in recorded or ()]
        severity = "unknown" if recorded is None else case.highest_severity(said)
    return Case(
        folder=folder,
        manifest=manifest,
        gold=gold,
        pool=pool,
        repos=corpus.repos,
        changed_paths=paths,
        changed_lines=lines,
        recordings=recordings,
        code_fingerprint=code,
        strata=case.Strata(
            repo=manifest.repo_fingerprint or "written",
            lang=case.language_of(paths),
            size=case.size_of(lines),
            severity=severity,
            type=case.finding_type(gold, recorded or ()),
        ),
    )


def is_unchanged(folder: Path, gold: tuple[Gold, ...], code: str, strata: case.Strata) -> bool:
    """Whether the case still has these labels, code and strata; False also where unsure.

    A report asks this of every case, and it takes a third of the time of `read_case`.
    """
    # Without a recorded review, severity and type follow from the labels alone.
    by_labels = _highest_severity(gold), case.finding_type(gold, ())
    if by_labels != (strata.severity, strata.type) or existing_file(folder, _ORIGINAL_ROUND):
        return False
    if patch := existing_file(folder, "change.patch"):
        now = written_fingerprint(folder, read_patch(patch))
    else:
        manifest = read_manifest(folder)
        now = fingerprint(manifest.base_sha, manifest.reviewed_head_sha)
    return now == code and (_spells_out(folder, gold) or _gold_of(folder) == gold)


def _spells_out(folder: Path, gold: tuple[Gold, ...]) -> bool:
    """Whether `labels.json` holds just what we would write for `gold`, so needs no validation."""
    match (path := existing_file(folder, "labels.json")) and read_json(path):
        case {"version": version, "findings": [*rows], **rest} if version in _VERSIONS and not rest:
            full = [isinstance(row, dict) and _DEFAULT_LABEL | row for row in rows]
            return full == [label.to_json() for label in gold]
    return False


def _gold_of(folder: Path) -> tuple[Gold, ...]:
    """A case's labels, with their paths spelled as git spells them."""
    return tuple(g.model_copy(update={"file": plain_path(g.file)}) for g in read_labels(folder))


def read_labels(folder: Path) -> tuple[Gold, ...]:
    """A case's gold, with its paths as they were typed; empty if it is unlabeled."""
    return tuple(one for one in read_label_file(folder, "labels.json") if not one.is_excluded)


def read_label_file(folder: Path, name: str) -> tuple[Gold, ...]:
    """The labels in one of a case's files, also those that a ruling excludes."""
    if not (path := existing_file(folder, name)):
        return ()
    gold = Labels.read(read_labels_json(path), path).findings
    for index, label in enumerate(gold):
        require_content(label, f"{path}: findings[{index}]")
    return tuple(label.as_ruled() for label in gold)


def require_content(label: Gold, where: str) -> None:
    """Raise if the label has nothing that a finding could match."""
    if not (label.description.strip() or label.cause_words or label.id):
        raise NmEvalError(f"{where}.description: is required")


def recorded_findings(recording: Recording | None) -> tuple[Finding, ...] | None:
    """The findings of a recorded review; None if there is none, or it cannot be read."""
    try:
        return read_answer(recording.answer) if recording else None
    except NmEvalError:
        return None


def optional_json(folder: Path, name: str, kind: type) -> Any:
    """The list or object in a file that a case need not have; an empty one if it is absent."""
    path = existing_file(folder, name)
    value = path and read_json(path)
    if value is not None and not isinstance(value, kind):
        raise NmEvalError(f"{path}: should hold {'a list' if kind is list else 'an object'}")
    return value or kind()


def read_labels_json(path: Path | str) -> Any:
    """The value in a file of labels. Keys that only a newer no-mistakes knows are left out."""
    data = read_versioned(path, _OLDEST_LABELS_VERSION, LABELS_VERSION)
    for row, key in _newer_keys(data, path):
        del row[key]
    return data


def left_out_keys(folder: Path) -> list[str]:
    """A warning for each key that `read_labels` leaves out of a case of no-mistakes."""
    path = existing_file(folder, "labels.json")
    keys = {key for _, key in _newer_keys(read_json(path), path)} if path else ()
    return [f"labels.json: the unknown key {key[:60]!r} is left out" for key in sorted(keys)]


def _newer_keys(data: Any, path: Path | str) -> list[tuple[Any, str]]:
    """Each unknown key with its object. Empty outside no-mistakes, where such a key is a typo."""
    rows = value_of(data, "findings")
    unknown = [
        (row, key)
        for row in ([data, *rows] if isinstance(rows, list) else ())
        for key in (row if isinstance(row, dict) else ())
        if key.strip().lower() not in (_FILE_KEYS if row is data else _LABEL_KEYS)
    ]
    corpus = unknown and Corpus(Path(path).absolute().parent.parent.parent)
    return unknown if corpus and corpus.belongs_to_no_mistakes else []


def read_manifest(folder: Path) -> Manifest:
    """A case's manifest, whose id must be the folder's name."""
    path = case_file(folder, "manifest.json")
    data = read_versioned(path, case.NO_MISTAKES_MANIFEST_VERSION, case.MANIFEST_VERSION)
    manifest = Manifest.read(data, path)
    # Unknown keys are allowed as notes, but a misspelt `intent` would silently be ignored.
    others = () if manifest.intent else {key.strip().lower() for key in data} - _MANIFEST_KEYS
    for key in difflib.get_close_matches("intent", others, n=1, cutoff=0.8) if others else ():
        raise NmEvalError(f"{path}: unknown key {key!r}; did you mean 'intent'?")
    if manifest.id != folder.name:
        raise NmEvalError(
            f"{path}: id: {manifest.id!r} should be the folder's name, {folder.name!r}"
        )
    return manifest


def read_recordings(folder: Path) -> dict[str, Recording]:
    """A case's recorded reviews by name, with the one that no-mistakes made as `original`."""
    recordings = {}
    recorded = existing_file(folder, "recorded")
    for name in sorted(path.stem for path in Path(recorded).glob("*.json")) if recorded else ():
        path = case_file(folder, f"recorded/{name}.json")
        data = read_versioned(path, case.RECORDING_VERSION)
        recordings[name.lower()] = Recording.read(data, path)
    answer = optional_json(folder, _ORIGINAL_ROUND, dict).get("findings_json")
    if answer or answer == []:
        baseline = optional_json(folder, _ORIGINAL_BASELINE, dict)
        where = folder / _ORIGINAL_BASELINE
        text = answer if isinstance(answer, str) else json.dumps(answer)
        usage = Usage.read(baseline if baseline.get("tokens_reported", True) else {}, where)
        recordings[ORIGINAL] = Recording.read({**baseline, "answer": text, "usage": usage}, where)
    return recordings


def _highest_severity(gold: tuple[Gold, ...]) -> str:
    return case.highest_severity([label.severity for label in gold if label.is_true_issue])


def _captured_change(
    corpus: Corpus, folder: Path, manifest: Manifest
) -> tuple[tuple[str, ...], int, Path | None]:
    """The changed paths, the number of changed lines and, unless the case is linked, its pool."""
    where = folder / "manifest.json"
    for name in ("repo_fingerprint", "base_sha", "reviewed_head_sha"):
        if not getattr(manifest, name):
            raise NmEvalError(f"{where}: {name}: a captured case needs it")
    pool = None if manifest.is_linked else corpus.pool(manifest.repo_fingerprint)
    if pool is None:
        case_file(folder, BUNDLE_FILE)  # refuses a symbolic link
    elif not (pool / "objects").is_dir():
        raise NmEvalError(f"{where}: repo_fingerprint: there is no pool {pool}")
    paths = optional_json(folder, CHANGED_FILES, list)
    # The list may be empty, since a round of no-mistakes may have changed nothing.
    if paths or (manifest.is_linked and (folder / CHANGED_FILES).exists()):
        return tuple(map(str, paths)), manifest.changed_lines, pool
    with prefixed(f"{where}: reviewed_head_sha"), scratch_folder() as new:
        git = Git(pool.absolute()) if pool else open_linked(corpus, folder, manifest, Path(new))
        changes = git.changes(manifest.base, manifest.head)
    return tuple(changes), sum(changes.values()), pool


def _written_change(folder: Path) -> tuple[tuple[str, ...], int, str]:
    if not (path := existing_file(folder, "change.patch")):
        raise NmEvalError(
            f"{folder / 'change.patch'}: is missing. A case needs base/ and change.patch, "
            "or base_sha and reviewed_head_sha in manifest.json"
        )
    patch = read_patch(path)
    with prefixed(path):
        changes = patched_files(patch)
    if not changes:
        raise NmEvalError(f"{path}: holds no change; write it with `git diff`")
    lines = sum(len(hunk.added) + len(hunk.removed) for file in changes for hunk in file.hunks)
    code = written_fingerprint(folder, patch)
    return tuple(dict.fromkeys(change.path for change in changes)), lines, code
