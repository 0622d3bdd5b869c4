import json
import random

import pytest
from support import nm_eval

from pytest_nm_eval import grading
from pytest_nm_eval.grading.grader import grade_review
from pytest_nm_eval.messages import NewerFormatError, NmEvalError
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.store.ledger import append_to_ledger, ledger_line, read_ledgers

TEXTS = ["drops the remainder", 'a "quoted" \\ {brace}', "é😀\u2028\n\x1b", "off by one"]


def random_result(rng):
    def remark():
        return {"file": "a b.py", "line": rng.choice([None, 3]), "description": rng.choice(TEXTS)}

    kinds = ["true-positive", "false-negative", "false-positive"]
    gold = tuple(Gold(kind=rng.choice(kinds), **remark()) for _ in range(rng.randint(0, 3)))
    ending = {"findings": tuple(Finding(**remark()) for _ in range(rng.randint(0, 3)))}
    if rng.random() < 0.2:
        ending = {"status": "failed", "error": rng.choice(TEXTS), "error_kind": "timeout"}
    tokens = {name: rng.choice([None, 0, 70]) for name in Usage.model_fields}
    review = Review(
        review_id=rng.randbytes(8).hex(),
        case_id=rng.choice(["one", "café 2"]),
        agent="bot",
        candidate="bot+Model",
        repeat=rng.randint(1, 3),
        usage=Usage(**tokens | {"cost_usd": rng.choice([None, 1.5e-7])}),
        duration_ms=rng.choice([None, 0, 12]),
        **ending,
    )
    return grade_review(review, gold, rng.choice(grading.BUILT_IN[:2]))


def random_results(count, seed):
    rng = random.Random(seed)
    return [random_result(rng) for _ in range(count)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger.jsonl"


def write(path, *lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def test_any_results_come_back_as_they_were_written(path):
    results = random_results(200, 1)
    append_to_ledger(path, results[:90])
    append_to_ledger(path, results[90:])
    ledger = read_ledgers([path, path])
    assert (ledger.results, ledger.notes) == (results, [])


@pytest.mark.slow
@pytest.mark.parametrize("added_by_an_editor", [b"", b"\r\n\r\n"])
def test_cut_at_any_byte_it_loads_the_rest_and_can_be_appended_to(path, added_by_an_editor):
    results = random_results(12, 2)
    first, later = results[:2]
    last = max(results[2:], key=lambda r: ("😀" in repr(r), len(repr(r))))
    whole = json.dumps(ledger_line(first)).encode() + b"\n"
    line = json.dumps(ledger_line(last), ensure_ascii=bool(added_by_an_editor)).encode()
    assert "😀" in repr(last)
    for end in range(1, len(line) + 1):
        path.write_bytes(whole + line[:end] + added_by_an_editor)
        ledger = read_ledgers([path])
        kept = [first, last] if end == len(line) else [first]
        assert ledger.results == kept
        assert ["line 2 was cut off" in note for note in ledger.notes] == [True] * (2 - len(kept))
        append_to_ledger(path, [later])
        assert read_ledgers([path]).results == [*kept, later]


def test_the_report_says_that_the_last_line_was_cut_off(path):
    append_to_ledger(path, random_results(3, 3))
    path.write_bytes(path.read_bytes()[:-40])
    done = nm_eval("report", "--ledger", path, "--grader", 1, "--json")
    assert done.exit_code == 0
    assert "line 3 was cut off" in " ".join(done.stderr.split())
    assert sum(row["replays"] for row in json.loads(done.stdout)["graders"][0]["candidates"]) == 2


def test_a_mistyped_last_line_is_named_and_never_dropped(path):
    typed = '{"case_id": "one", "candidate": "bot+a",}'
    path.write_text(typed)
    with pytest.raises(NmEvalError, match="line 1: not valid JSON"):
        read_ledgers([path])
    append_to_ledger(path, random_results(1, 4))
    assert path.read_text().startswith(typed + "\n{")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ('{"case_id": "o', "not valid JSON"),
        ("<<<<<<< HEAD", "not valid JSON"),
        ("[1]", "should be a JSON object"),
        ('{"candidate": "bot+a"}', "case_id: is required"),
        ('{"schema": "next"}', "schema: should be 3"),
        ('{"case_id": "a", "candidate": "b", "gold": [{"lien": 1}]}', "gold.*did you mean 'line'"),
    ],
)
def test_damage_in_the_middle_is_named_with_its_line(path, damage, cause):
    line = json.dumps(ledger_line(*random_results(1, 5)))
    path.write_text(f"{line}\n\n{damage}\n{line}\n")
    with pytest.raises(NmEvalError, match=f"ledger.jsonl, line 3: {cause}"):
        read_ledgers([path])


@pytest.mark.parametrize("newer", [{"schema": 4}, {"Schema": "4"}, {"schema": 4.0}])
def test_a_newer_line_is_refused_whatever_else_it_holds(path, newer):
    write(path, newer)
    with pytest.raises(NewerFormatError, match=r"line 1: format version 4 is newer.*upgrade"):
        read_ledgers([path])


def test_letter_case_and_numbers_as_text_change_nothing(path):
    results = random_results(40, 6)
    lines = list(map(ledger_line, results))
    for line in lines:
        line |= {"agent": "Bot", "candidate": "BOT+Model", "status": line["status"].title()}
        line |= {"repeat": str(line["repeat"]), "grader_version": f"V{line['grader_version']}"}
        for label in line["gold"]:
            label |= {"kind": label["kind"].upper(), "line": str(label.get("line", ""))}
    write(path, *lines)
    assert read_ledgers([path]).results == results


@pytest.mark.parametrize(
    ("figures", "tokens"),
    [
        ({"tokens_reported": False, "input_tokens": 0, "output_tokens": 0}, None),
        ({"fresh_input_tokens": 100, "cache_read_tokens": 900, "output_tokens": 5}, 105),
    ],
)
def test_usage_in_lines_from_elsewhere(path, figures, tokens):
    write(path, {"case_id": "one", "candidate": "bot+a", "replaces": [""], **figures})
    (result,) = read_ledgers([path]).results
    assert result.review.usage.tokens == tokens


def test_the_checksum_tells_a_line_that_was_edited(path):
    append_to_ledger(path, random_results(2, 7))
    first, second = path.read_text().splitlines()
    edited = second.replace('"true_positive": ', '"true_positive": 1', 1).replace(" 10,", " 1,")
    path.write_bytes(f"{first}\r\n{edited}\r\n".encode())
    assert [result.is_unedited for result in read_ledgers([path]).results] == [True, False]


@pytest.mark.parametrize("key", ["open_pairs", "verdicts"])
def test_a_pair_that_the_line_lacks_voids_its_score(path, key):
    pair = {"gold": 0, "finding": 7, "key": "k", "same": True}
    write(path, {"case_id": "one", "candidate": "bot+a", "gold": [], "findings": [], key: [pair]})
    (result,) = read_ledgers([path]).results
    assert "names a label or a finding that it lacks" in result.score.ungraded
