"""Records that people and models type."""

import pytest

from pytest_nm_eval.model.issue import Gold


@pytest.mark.parametrize("key", ["cause_words", "symptom_words", "raised_by"])
def test_half_a_character_in_a_list_can_be_stored(key):
    label = Gold.read({"description": "a \ud83d", key: ["b \ud83d"]}, "labels.json")

    stored = Gold.model_validate_json(label.model_dump_json())
    assert (stored.description, getattr(stored, key)) == ("a \ufffd", ("b \ufffd",))
