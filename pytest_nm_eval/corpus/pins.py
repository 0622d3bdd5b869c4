"""The stored pins of the holdout: ours in `pins.json`, those of no-mistakes in its registry."""

from typing import Annotated

from pydantic import ConfigDict, Field

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.no_mistakes.home import Home, database_copy
from pytest_nm_eval.corpus.reading import read_versioned
from pytest_nm_eval.corpus.writing import CorpusWriter
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.record import TypedRecord
from pytest_nm_eval.model.strata import Strata

PINS_FILE = "pins.json"
PINS_VERSION = 1
DEFAULT_SIZE = 32


class Pin(TypedRecord):
    """A case's seat in the holdout, with the stratum that it had when it took the seat."""

    model_config = ConfigDict(extra="forbid")

    case_id: str
    stratum: Strata
    pinned_at: int = 0


class Holdout(TypedRecord):
    """The content of `pins.json`. A `size` of 0 means one case of each stratum."""

    model_config = ConfigDict(extra="forbid")

    version: int = PINS_VERSION
    size: Annotated[int, Field(ge=0)] = DEFAULT_SIZE
    pins: tuple[Pin, ...] = ()

    @property
    def case_ids(self) -> frozenset[str]:
        return frozenset(pin.case_id for pin in self.pins)


def has_pin_file(corpus: Corpus) -> bool:
    return (corpus.root / PINS_FILE).exists()


def read_holdout(corpus: Corpus) -> Holdout:
    """The pins and the size as stored; no pins and the default size if nothing is."""
    if corpus.belongs_to_no_mistakes:
        return read_their_holdout(corpus)
    if not has_pin_file(corpus):
        return Holdout()
    path = corpus.root / PINS_FILE
    return Holdout.read(read_versioned(path, PINS_VERSION), path)


def write_holdout(writer: CorpusWriter, holdout: Holdout) -> None:
    write_json(writer.corpus.root / PINS_FILE, holdout.model_dump(mode="json"))


def read_their_holdout(corpus: Corpus) -> Holdout:
    """The pins in the registry of no-mistakes, and the size that its home asks for."""
    size = Home(corpus.root.resolve().parent).settings().diversified_size
    if size is None or size < 0:
        size = DEFAULT_SIZE
    registry = corpus.root / "registry.sqlite"
    if not registry.exists():
        return Holdout(size=size)
    with database_copy(registry) as database:
        rows = database.rows("diversified_pins")
    for row in rows:
        row["stratum"] = dict(zip(Strata.model_fields, row["stratum"].split("\0"), strict=False))
    pins = [{key: row[key] for key in Pin.model_fields} for row in rows]
    return Holdout.read({"size": size, "pins": pins}, registry)
