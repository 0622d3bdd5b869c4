"""A case's `verdicts.json`. It is committed with the corpus, so every clone has the verdicts."""

import json
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.layout import existing_file, read_versioned
from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.verdicts import NO_VERDICTS, VERDICTS_VERSION, Verdicts

VERDICTS_FILE = "verdicts.json"


def read_verdicts(folder: Path) -> Verdicts:
    """The verdicts on a case's findings; empty if it has none."""
    if not (path := existing_file(folder, VERDICTS_FILE)):
        return NO_VERDICTS
    rejected = frozenset(proposal.id for proposal in read_proposals(folder) if proposal.rejected)
    stored = Verdicts.read(read_versioned(path, VERDICTS_VERSION), path)
    return stored.changed(rejected=rejected)


def verdicts_on(case: Case) -> Verdicts:
    """The verdicts on the case's code as it is now."""
    return read_verdicts(case.folder).on_code(case.code_fingerprint)


def write_verdicts(folder: Path, verdicts: Verdicts) -> None:
    """Replace a case's verdicts. The caller holds the corpus's lock."""
    content = verdicts.model_dump(mode="json", exclude_defaults=True, exclude={"rejected"})
    path, content = folder / VERDICTS_FILE, {"version": VERDICTS_VERSION, **content}
    if len(json.dumps(content, indent=2)) > limits.FILE_BYTES:
        limit = limits.FILE_BYTES // limits.MIB
        raise NmEvalError(f"{path}: would pass the limit of {limit} MiB; verify fewer candidates")
    write_json(path, content)
