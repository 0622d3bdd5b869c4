"""A case's `verdicts.json`. It is committed with the corpus, so every clone has the verdicts."""

from pathlib import Path

from pytest_nm_eval.corpus.layout import existing_file, read_versioned
from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.verdicts import VERDICTS_VERSION, Verdicts

VERDICTS_FILE = "verdicts.json"


def read_verdicts(folder: Path) -> Verdicts:
    """The verdicts on a case's findings; empty if it has none."""
    if not (path := existing_file(folder, VERDICTS_FILE)):
        return Verdicts()
    rejected = frozenset(proposal.id for proposal in read_proposals(folder) if proposal.rejected)
    stored = Verdicts.read(read_versioned(path, VERDICTS_VERSION), path)
    return stored.changed(rejected=rejected)


def write_verdicts(folder: Path, verdicts: Verdicts) -> None:
    """Replace a case's verdicts. The caller holds the corpus's lock."""
    content = verdicts.model_dump(mode="json", exclude_defaults=True, exclude={"rejected"})
    write_json(folder / VERDICTS_FILE, {"version": VERDICTS_VERSION, **content})
