import pytest

from pytest_nm_eval.grading import V1, V2, V3, V4
from pytest_nm_eval.grading.tiers import has_only_version_causes, starts_a_word
from pytest_nm_eval.model.issue import Finding, Gold

MENTIONS = [
    ("utc", "the outcomes differ", False),
    ("view", "two reviews", False),
    ("ops", "it drops rows", False),
    ("2.0", "prints 21002.0", False),
    ("9.2", "since 9.21", False),
    ("9.2", "since 9.2rc1", False),
    ("polars 2", "polars 2026 does this", False),
    ("utc", "see to_utc", False),
    ("9.2", "since 9.2.", True),
    ("polars 2", "polars 2.0 does this", True),
    ("utc", "the outcomes are in (utc)", True),
    ("truncat", "it is truncated", True),
    ("round", "rounding", True),
    ("offset", "offsets", True),
    ("overwr", "overwrites it", True),
    (".prom", "writes node.prom", True),
    ("end", "the endpoint", True),
    ("c++", "in c++20", True),
]


def grade(finding, **label):
    findings = finding if isinstance(finding, list) else [finding]
    gold = [Gold(description="Nothing alike.", **label)]
    return [grader.grade(gold, [Finding(**f) for f in findings]) for grader in (V1, V2, V3, V4)]


def found(finding, **label):
    return [score.true_positive_fuzzy for score in grade(finding, **label)]


def flags(finding, **label):
    return [(f.on_topic, f.cause_right) for s in grade(finding, **label) for f in s.keyword_flags]


@pytest.mark.parametrize(("word", "text", "mentioned"), MENTIONS)
def test_the_word_rule_alone_and_in_a_grading(word, text, mentioned):
    assert starts_a_word(word, text) is mentioned
    finding = {"description": text.upper(), "cause": "The clock."}
    assert found(finding, symptom_words=[word], cause_words=["Clock"]) == [1, *[mentioned] * 3]


@pytest.mark.parametrize(
    ("word", "is_version"),
    [
        *[(word, True) for word in ("9.2", "v9", "Python 3.14", "pytest 9.2", "pytest v9.2")],
        *[(word, False) for word in ("pep 649", "rfc 3339", "polars 2", "python pytest 9", "v")],
    ],
)
def test_a_version_is_no_cause_but_is_a_symptom(word, is_version):
    finding = {"description": f"It hangs since {word} came"}
    label = {"cause_words": [word], "library": "PyTest"}
    assert found(finding, **label) == [1, *[not is_version] * 3]
    assert has_only_version_causes(Gold(**label)) is is_version
    assert found(finding, symptom_words=[word], cause_words=["hangs"], library="pytest") == [1] * 4


def test_gold_with_a_real_cause_or_with_none_is_not_reported():
    assert not has_only_version_causes(Gold(cause_words=["9.2", "fixture"]))
    assert not has_only_version_causes(Gold(symptom_words=["9.2"]))


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        ([{"description": "late", "fix": "use UTC"}], (True, True)),
        ([{"description": "late"}], (True, False)),
        ([{"description": "odd", "cause": "UTC"}], (False, True)),
        ([{"description": "late"}, {"description": "UTC"}], (True, False)),
        ([], (False, False)),
    ],
)
def test_both_flags_must_hold_for_one_finding(findings, expected):
    label = {"symptom_words": ["late"], "cause_words": ["utc"]}
    assert flags(findings, **label) == [expected] * 4
    assert found(findings, **label) == [all(expected)] * 4


@pytest.mark.parametrize(("file", "matches"), [("a.py", 1), ("", 1), ("b.py", 0)])
def test_the_file_must_not_differ(file, matches):
    finding = {"description": "UTC", "file": file}
    assert found(finding, file="a.py", cause_words=["utc"]) == [matches] * 4
    assert flags(finding, file="a.py", cause_words=["utc"]) == [(True, True)] * 4


def test_only_true_issues_with_keywords_have_flags():
    assert flags({"description": "UTC"}) == []
    assert flags({"description": "UTC"}, kind="false-positive", cause_words=["utc"]) == []
