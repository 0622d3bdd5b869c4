"""A corpus's `sample.json`: the findings that `adjudicate --sample` drew."""

import json

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.layout import Corpus, read_versioned
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import write_text
from pytest_nm_eval.model.sample import SAMPLE_VERSION, Sample

SAMPLE_FILE = "sample.json"


def read_sample(*corpora: Corpus) -> Sample | None:
    """What was drawn in these corpora; None if nothing was."""
    paths = dict.fromkeys((corpus.root / SAMPLE_FILE).resolve() for corpus in corpora)
    samples = [Sample.read(read_versioned(p, SAMPLE_VERSION), p) for p in paths if p.exists()]
    frames = tuple(frame for sample in samples for frame in sample.frames)
    return samples[0].model_copy(update={"frames": frames}) if samples else None


def write_sample(corpus: Corpus, sample: Sample) -> None:
    """Replace the sample, with a line for each frame. The caller holds the corpus's lock."""
    frames = sample.model_dump(mode="json", exclude_defaults=True).get("frames", ())
    lines = ",\n".join(json.dumps(frame, separators=(",", ":")) for frame in frames)
    head = f'"version": {SAMPLE_VERSION}, "seed": {sample.seed}'
    path, text = corpus.root / SAMPLE_FILE, f'{{{head}, "lots": [\n{lines}\n]}}\n'
    if len(text) > limits.FILE_BYTES:
        raise NmEvalError(
            f"{path}: would pass the limit of {limits.FILE_BYTES // limits.MIB} MiB. Draw from "
            "fewer reviews with --ledger, or delete the file to give up its draws"
        )
    write_text(path, text)
