"""SARIF, as its 2.1.0 text says."""

import json

import pytest

from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.parsers.answer import read_answer

RULE = {
    "id": "R1",
    "defaultConfiguration": {"level": "error"},
    "messageStrings": {"own": {"text": "{1} before {0}, in {{0}}"}},
}
TOOL = {
    "driver": {"rules": [{"id": "R0"}, RULE], "globalMessageStrings": {"all": {"text": "shared"}}},
    "extensions": [
        {"name": "pack", "rules": [{"id": "R1", "defaultConfiguration": {"level": "note"}}]}
    ],
}


def read(result=(), root="", **run):
    results = [{"ruleId": "R1", "message": {"text": "wrong"}, **dict(result)}]
    return read_answer(json.dumps({"runs": [{"tool": TOOL, "results": results, **run}]}), root)


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"id": "own", "arguments": ["a", "{1}"]}, "{1} before a, in {0}"),
        ({"id": "all"}, "shared"),
        ({"id": "own", "text": "{0} wins", "arguments": ["it"]}, "it wins"),
        ({"text": "f'{{x}}' and {0}"}, "f'{{x}}' and {0}"),
        ({"text": "comes from [the request](1), as a[i](2)"}, "comes from the request, as a[i](2)"),
    ],
)
def test_a_message_is_looked_up_and_filled_in(message, text):
    assert read({"message": message})[0].description == text


@pytest.mark.parametrize(
    ("result", "severity"),
    [
        ({}, "error"),
        ({"level": "note"}, "info"),
        ({"ruleId": "R1/variant"}, "error"),
        ({"ruleId": None, "ruleIndex": 1}, "error"),
        ({"ruleId": "R0", "ruleIndex": -1}, "warning"),
        ({"ruleId": "unlisted"}, "warning"),
        ({"rule": {"index": 0, "toolComponent": {"index": 0}}}, "info"),
        ({"kind": "review"}, "info"),
    ],
)
def test_a_level_comes_from_the_result_or_its_rule(result, severity):
    assert read(result)[0].severity == severity


def test_the_settings_of_a_run_override_a_rules_level():
    override = {"descriptor": {"index": 1}, "configuration": {"level": "note"}}
    calls = [{}, {"ruleConfigurationOverrides": [override]}]
    found = [read({"provenance": {"invocationIndex": n}}, invocations=calls)[0] for n in (0, 1)]
    assert [finding.severity for finding in found] == ["error", "info"]


@pytest.mark.parametrize(
    ("result", "findings"),
    [
        *(({"kind": kind}, 0) for kind in ("pass", "notApplicable", "informational")),
        *(({"kind": kind}, 1) for kind in ("fail", "open", "review")),
        ({"baselineState": "absent"}, 0),
        *(({"baselineState": state}, 1) for state in ("new", "unchanged", "updated")),
        ({"suppressions": []}, 1),
        ({"suppressions": [{"kind": "inSource"}]}, 0),
        ({"suppressions": [{"status": "accepted"}]}, 0),
        ({"suppressions": [{"status": "underReview"}]}, 1),
        ({"suppressions": [{"status": "accepted"}, {"status": "rejected"}]}, 1),
    ],
)
def test_only_an_open_problem_is_a_finding(result, findings):
    assert len(read(result)) == findings


BASES = {
    "TOP": {"uri": "file:///w/"},
    "SRC": {"uri": "my%20src/", "uriBaseId": "TOP"},
    "LIB": {"uri": "file:///w/lib/"},
    "UNSET": {"description": {"text": "the project"}},
    "APP": {"uri": "app/", "uriBaseId": "UNSET"},
    "LOOP": {"uriBaseId": "LOOP"},
}


@pytest.mark.parametrize(
    ("location", "file"),
    [
        ({"uri": "a.py", "uriBaseId": "SRC"}, "my src/a.py"),
        ({"uri": "a.py", "uriBaseId": "LIB"}, "lib/a.py"),
        ({"uri": "a.py", "uriBaseId": "APP"}, "app/a.py"),
        ({"uri": "a.py", "uriBaseId": "%SRCROOT%"}, "a.py"),
        ({"uri": "a.py", "uriBaseId": "LOOP"}, "a.py"),
        ({"uri": "file:///w/b/a.py"}, "b/a.py"),
        ({"index": 0}, "lib/listed.py"),
    ],
)
def test_a_path_is_joined_to_its_bases(location, file):
    result = {"locations": [{"physicalLocation": {"artifactLocation": location}}]}
    artifacts = [{"location": {"uri": "listed.py", "uriBaseId": "LIB"}}]
    assert read(result, originalUriBaseIds=BASES, artifacts=artifacts)[0].file == file


def test_a_base_inside_the_reviewed_folder_keeps_its_part_of_the_path():
    location = {"artifactLocation": {"uri": "a.py", "uriBaseId": "LIB"}}
    result = {"locations": [{"physicalLocation": location}]}
    assert read(result, "/w", originalUriBaseIds={"LIB": BASES["LIB"]})[0].file == "lib/a.py"


@pytest.mark.parametrize("kind", ["toolExecutionNotifications", "toolConfigurationNotifications"])
def test_an_error_notification_fails_the_review_with_the_tools_words(kind):
    note = {"message": {"text": "no {0}", "arguments": ["licence"]}}
    assert len(read(invocations=[{kind: [note]}])) == 1
    with pytest.raises(NmEvalError, match="did not finish its analysis: no licence"):
        read(invocations=[{"executionSuccessful": True, kind: [note | {"level": "error"}]}])
