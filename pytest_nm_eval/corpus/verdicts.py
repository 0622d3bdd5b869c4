"""A case's `verdicts.json`, and a corpus's `sample.json` of findings drawn for a person to judge.

Both are committed with the corpus, so that every clone has them. Writing needs the corpus's lock.
"""

import json
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.layout import Corpus, existing_file, read_versioned
from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.files import write_text
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.sample import SAMPLE_VERSION, Sample
from pytest_nm_eval.model.verdicts import NO_VERDICTS, VERDICTS_VERSION, Verdicts

_VERDICTS_FILE, _SAMPLE_FILE = "verdicts.json", "sample.json"


def read_verdicts(folder: Path) -> Verdicts:
    """The verdicts on a case's findings; empty if it has none."""
    if not (path := existing_file(folder, _VERDICTS_FILE)):
        return NO_VERDICTS
    rejected = frozenset(proposal.id for proposal in read_proposals(folder) if proposal.rejected)
    return Verdicts.read(read_versioned(path, VERDICTS_VERSION), path).changed(rejected=rejected)


def verdicts_on(case: Case) -> Verdicts:
    """The verdicts on the case's code as it is now."""
    return read_verdicts(case.folder).on_code(case.code_fingerprint)


def write_verdicts(folder: Path, verdicts: Verdicts) -> None:
    content = verdicts.model_dump(mode="json", exclude_defaults=True, exclude={"rejected"})
    text = json.dumps({"version": VERDICTS_VERSION, **content}, indent=2, ensure_ascii=False)
    _write(folder / _VERDICTS_FILE, text, "verify fewer candidates")


def read_sample(*corpora: Corpus) -> Sample | None:
    """What was drawn in these corpora; None if nothing was."""
    paths = dict.fromkeys((corpus.root / _SAMPLE_FILE).resolve() for corpus in corpora)
    samples = [Sample.read(read_versioned(p, SAMPLE_VERSION), p) for p in paths if p.exists()]
    frames = tuple(frame for sample in samples for frame in sample.frames)
    return samples[0].model_copy(update={"frames": frames}) if samples else None


def write_sample(corpus: Corpus, sample: Sample) -> None:
    frames = sample.model_dump(mode="json", exclude_defaults=True).get("frames", ())
    lines = ",\n".join(json.dumps(frame, separators=(",", ":")) for frame in frames)
    text = f'{{"version": {SAMPLE_VERSION}, "seed": {sample.seed}, "lots": [\n{lines}\n]}}'
    _write(corpus.root / _SAMPLE_FILE, text, "draw from fewer reviews with --ledger, or delete it")


def _write(path: Path, text: str, way_out: str) -> None:
    """Replace the file, unless it would be too large to read back."""
    if len(text.encode()) >= limits.FILE_BYTES:
        limit = limits.FILE_BYTES // limits.MIB
        raise NmEvalError(f"{path}: would pass the limit of {limit} MiB; {way_out}")
    write_text(path, text + "\n")
