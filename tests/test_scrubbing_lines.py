"""Masking code without moving its lines."""

import base64
import random

import pytest

from pytest_nm_eval.scrub import MASK, scrub_json, scrub_lines

TOKEN = "ghp_" + "a1B2" * 9
BODY = [base64.b64encode(random.Random(n).randbytes(48)).decode() for n in range(4)]
KEY = ["-----BEGIN RSA PRIVATE KEY-----", *BODY, "dGFpbA==", "-----END RSA PRIVATE KEY-----"]


@pytest.mark.parametrize("first", range(5))
def test_a_key_is_masked_wherever_the_excerpt_starts_and_the_lines_stay(first):
    lines = [*KEY[first:], f'token = "{TOKEN}"', "", "run()"]
    masked = scrub_lines(lines)
    assert masked[: len(KEY) - first - 1] == [MASK] * (len(KEY) - first - 1)
    assert masked[len(KEY) - first :] == [f'token = "{MASK}"', "", "run()"]


@pytest.mark.parametrize("lines", [[], [""], ["x = 1", "", "ab12" * 16]])
def test_ordinary_lines_stay(lines):
    assert scrub_lines(lines) == lines


def test_every_string_of_a_json_value_is_masked_and_none_is_cut():
    long = "word " * 10_000
    masked = scrub_json({"a": [{"b": f"{long}{TOKEN}"}], "n": 1, "none": None})
    assert masked == {"a": [{"b": f"{long}{MASK}"}], "n": 1, "none": None}
