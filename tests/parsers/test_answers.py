"""What reviewers print: what is read, and what is a failure and never an empty review."""

import json
import random

import pytest

from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.parsers.answer import read_answer

BUG = {"file": "calc.py", "line": 2, "severity": "error", "description": "drops the remainder"}
ONE = json.dumps(BUG)
ANSWER = f'{{"findings": [{ONE}]}}'
SLIPPED = ONE.replace("}", ",}")
DRAFT = ANSWER.replace("drops", "may drop")
EMPTY = '{"findings": []}'
RESULT = {
    "level": "error",
    "message": {"text": BUG["description"]},
    "locations": [
        {"physicalLocation": {"artifactLocation": {"uri": "calc.py"}, "region": {"startLine": 2}}}
    ],
}


def answer(**changes):
    return json.dumps({"findings": [BUG | changes]})


def sarif(results, **run):
    return json.dumps({"version": "2.1.0", "runs": [{"tool": {}, "results": results, **run}]})


READ = {
    "plain": ANSWER,
    "bare list": f"[{ONE}]",
    "older key": f'{{"items": [{ONE}]}}',
    "sarif": sarif([RESULT, {**RESULT, "kind": "pass"}, {**RESULT, "suppressions": [{}]}]),
    "sarif after a banner": f"Scanning 3 files...\n{sarif([RESULT])}",
    "fence": f"```json\n{ANSWER}\n```",
    "fence that is never closed": f"```\n{ANSWER}",
    "list in a fence": f"Here you are:\n```JSON\n[{ONE}]\n```",
    "between sentences": f"I read it all. {ANSWER} Tell me if you want a fix.",
    "after a quoted name": f'The answer for "calc": {ANSWER}',
    "colour": f"\x1b[32m{ANSWER}\x1b[0m",
    "bom and crlf": "\ufeff" + json.dumps({"findings": [BUG]}, indent=2).replace("\n", "\r\n"),
    "keys in capitals": json.dumps({"Findings": [{k.upper(): v for k, v in BUG.items()}]}),
    "severity in capitals": answer(severity=" ERROR "),
    "line as text": answer(line="2"),
    "line as a range": answer(line="L2-L4"),
    "line as a float": answer(line=2.0),
    "nulls": answer(id=None, cause=None, fix=None, action=None),
    "null beside a finding": f'{{"findings": [null, {ONE}], "error": null}}',
    "further keys": answer(confidence=0.9, tags=["a"]),
    "said twice": f"{ANSWER}\nOnce more:\n```json\n{ANSWER}\n```",
    "said twice, once with a risk": f'{ANSWER} So: {{"findings": [{ONE}], "risk_level": "low"}}',
    "beside the empty form": f"With no bug I would say {EMPTY}, but: {ANSWER}",
    "after the form as a sketch": f'The form is {{"findings": [...]}}. {ANSWER}',
    "after json lines": f'{{"event": "start"}}\n{{"event": "read"}}\n{ANSWER}',
    "beside braces in prose": f'`if (x) {{ y[0] }}` and {{"a": 1, ...}} {ANSWER} or {{"b": ...}}',
    "beside quoted items": f'It returns {{"items": [1, 2]}} or {{"runs": 3}}. {ANSWER}',
    "beside a quoted list": f'The fixture is [{{"description": "a widget"}}]. {ANSWER}',
    "before the empty form": f"{ANSWER}\nWithout it I would have said {EMPTY}.",
    "before the empty form in a fence": f"{ANSWER}\nHad it been right:\n```json\n{EMPTY}\n```",
    "before an empty list from the code": f"{ANSWER}\nThe call returns\n```\n[]\n```",
    "before a list from the code": f'{ANSWER}\n```json\n[{{"description": "a widget"}}]\n```',
    "before a diagnostic": f'{ANSWER}\nSee:\n{{"message": "m", "location": {{"path": "a"}}}}',
    "after an open quotation": f'It prints {{"a" or so. {ANSWER}',
    "after an empty answer": f"{EMPTY}\nWait.\n{ANSWER}",
    "after a draft": f"{DRAFT} Or rather: {ANSWER}",
    "right after a draft": f"{DRAFT}{ANSWER}",
    "as a list, after a draft": f"{DRAFT}\nBetter:\n[{ONE}]",
    "after a start that broke off": f'{{"findings": [{{"file": "a",\n{ANSWER}',
    "before a draft in later thinking": f"{ANSWER}<think>{DRAFT}</think>",
    "after thinking that broke off a draft": f"<think>{DRAFT[:-9]}</think>{ANSWER}",
    "after a sentence about the tag": f"The code strips <think> tags, and `</think>`. {ANSWER}",
    "before a sentence about the tag": f"{ANSWER} It also drops </think> from the text.",
    "trailing commas": f'{{"findings": [{SLIPPED},],}}',
    "a missing comma": ANSWER.replace('"calc.py",', '"calc.py"\n'),
    "comments": f'{{ // my review\n"findings": [{ONE} /* that\'s "all" ] */]}}',
    "python's quotes": str({"findings": [BUG | {"fix": None}], "ok": False}),
    "a comment in a list": f"[ // mine\n{ONE}]",
    "before an open quotation": f'{ANSWER} It also prints {{"a',
    "bare keys": ANSWER.replace('"findings"', "findings").replace('"line"', "line"),
    "a slip, between sentences": f"Here's mine: [{SLIPPED}] That's all.",
    "lines as a list": answer(line=[2, 3]),
    "lines as words": answer(line="lines 2 and 7"),
    "lines as an object": answer(line={"start": 2, "end": 3}),
    "other names": json.dumps(
        [{"path": "calc.py", "lines": [2], "severity": "error", "message": BUG["description"]}]
    ),
    "one finding alone": ONE,
    "beside the pipeline's own": json.dumps(
        {"findings": [BUG, {"description": "no PR", "review_scope": "pipeline-owned-delivery"}]}
    ),
}

FAILED = {
    "nothing": (" \n", "is empty"),
    "prose": ("The change looks good to me. No findings.", "no JSON findings"),
    "prose with a checkbox": ("- [] check the remainder", "no JSON findings"),
    "prose that quotes items": ('It returns {"items": []} on a timeout.', "no JSON findings"),
    "an empty object": ("{}", 'no "findings"'),
    "null": ("null", 'no "findings"'),
    "another key": (f'{{"issues": [{ONE}]}}', 'no "findings"'),
    "an api error": ('{"error": {"message": "overloaded"}}', 'no "findings"'),
    "an error beside no findings": ('{"findings": [], "error": "no access"}', "reports an error"),
    "errors beside no findings": ('{"findings": null, "errors": ["quota"]}', "reports an error"),
    "findings as text": ('{"findings": "none"}', "not a list"),
    "findings as an object": ('{"findings": {}}', "not a list"),
    "only nulls": ('{"findings": [null]}', "all null"),
    "a finding as text": ('{"findings": ["a bug"]}', "should be an object"),
    "no description": (answer(description=" "), "finding 1 of the answer has no description"),
    "a line that is true": (answer(line=True), "line"),
    "a line past any file": (answer(line=10**30), "line"),
    "findings left out": (f'{{"findings": [{ONE}, ...]}}', "malformed"),
    "only the form's sketch": ('{"findings": [...]}', "malformed"),
    "a slip, and then cut off": (f'{{"findings": [{SLIPPED}, {ONE}, {ONE}', "cut off"),
    "python's quotes, cut off": (str({"findings": [BUG], "risk": "low"})[:-3], "cut off"),
    "a second answer in python's quotes, cut off": (f"{ANSWER} {{'findings': [{{'f", "cut off"),
    "bare keys, cut off": (f"{{findings: [{ONE}], risk: 'l", "cut off"),
    "a list that lost its bracket": (f'{{"findings": [{ONE}}}', "malformed"),
    "thinking that never ends": (f"<think>Draft: {ANSWER}", "inside the model's thinking"),
    "thinking again, without end": (f"{ANSWER}\n<thinking>Or not", "inside the model's thinking"),
    "thinking begun in a sentence": (f"Let me see <think> maybe {ANSWER}", "inside the model's"),
    "a second answer cut off early": (f'{ANSWER}\nRevised:\n{{"summary": "one bu', "cut off"),
    "ollama's thinking, cut off": (f"Thinking...\nMaybe {ANSWER} but", "inside the model's"),
    "only thinking": (f"<think>{ANSWER}</think>", "is empty"),
    "prose after thinking": (f"{ANSWER}</think>It is fine.", "no JSON findings"),
    "cut off": (f'{{"findings": [{ONE}, {{"file": "a', "cut off"),
    "cut off after the empty form": (f'{EMPTY} Or rather: {{"summary": "one bu', "cut off"),
    "a second answer cut off": (f'{ANSWER} No, wait: {{"findings": [{{"file"', "cut off"),
    "a list inside a broken answer": (
        f'{{"findings": [{{"description": "a" @ "b": "c", "related": [{ONE}]}}]}}',
        "malformed",
    ),
    "an empty form inside a broken answer": (f'{{"note": oops, "last": {EMPTY}, "fi', "cut off"),
    "a last answer that is invalid": (f'{ANSWER}\n{{"findings": "none"}}', "not a list"),
    "the key twice, with a slip": (f'{{"findings": [{ONE},], "findings": []}}', "several"),
    "the key twice": (f'{{"findings": [{ONE}], "findings": []}}', "several different"),
    "the key twice, in prose": (f'So: {{"findings": [{ONE}], "Findings": []}}', "several"),
    "sarif without runs": ('{"runs": []}', "did not finish"),
    "sarif without results": (sarif(None), "did not finish"),
    "sarif whose results are no list": (sarif({}), "did not finish"),
    "sarif of a crash": (sarif([], invocations=[{"executionSuccessful": False}]), "did not finish"),
    "sarif without a message": (sarif([{"level": "error"}]), "malformed"),
    "sarif with a bad uri": (sarif([RESULT]).replace("calc.py", "file://[x"), "malformed"),
}


@pytest.mark.parametrize("text", READ.values(), ids=READ)
def test_a_finding_is_read(text):
    assert read_answer(text) == (Finding(**BUG),)


@pytest.mark.parametrize(
    "text",
    [EMPTY, "[]", '{"findings": null}', f"All is well.\n{EMPTY}", "```json\n[]\n```", sarif([])],
)
def test_a_reviewer_may_say_that_it_found_nothing(text):
    assert read_answer(text) == ()


@pytest.mark.parametrize(("text", "reason"), FAILED.values(), ids=FAILED)
def test_anything_else_fails_with_its_reason(text, reason):
    with pytest.raises(NmEvalError, match=reason):
        read_answer(text)


@pytest.mark.parametrize(
    "text",
    [
        f"<think>{ANSWER} No.</think>{EMPTY}",
        f"<THINKING>\n{ANSWER}\n</THINKING>\nSo: {EMPTY}",
        f"Draft: {ANSWER} That is intended. </think> {EMPTY}",
        f"[THINK]{ANSWER}[/THINK][]",
        f"<|channel|>analysis<|message|>{ANSWER}<|end|><|channel|>final<|message|>{EMPTY}",
        f"<think>{DRAFT[:-9]}</think>{EMPTY}",
        f"{ANSWER}\nThat is intended after all. My answer:\n```json\n{EMPTY}\n```",
        f"{ANSWER}\n{EMPTY}",
        f"[{ONE}]\nOn second thought:\n[]",
        f"{ANSWER}\n[]",
        f"{ANSWER}\nThat is intended. Final answer in the required format:\n{EMPTY}",
        f"{ANSWER}\nThat is intended. Final answer: {EMPTY}",
        f"{ANSWER}\nMy revised answer:\n[]",
        f"Thinking...\nMaybe {ANSWER}\n...done thinking.\n\nSo: {EMPTY}",
        f"<|channel>thought\n{ANSWER}<channel|>So: {EMPTY}",
        f"<|begin_of_thought|>{ANSWER}<|end_of_thought|>So: {EMPTY}",
        f"Draft: {ANSWER} no wait </think> so: {EMPTY}",
        f'<think mode="deep">{ANSWER}</think > So: {EMPTY}',
    ],
)
def test_a_withdrawn_draft_is_no_finding(text):
    assert read_answer(text) == ()


@pytest.mark.parametrize("files", ["ab", "a-b", "ab-", "-a-", "a--"])
def test_a_script_may_print_an_answer_for_each_file(files):
    text = "\n".join(EMPTY if name == "-" else ANSWER.replace("calc.py", name) for name in files)
    assert "".join(finding.file for finding in read_answer(text)) == files.replace("-", "")


@pytest.mark.parametrize("lead", ["", "Here:\n", "<think>Hm.</think>"])
@pytest.mark.parametrize("said", ["never closes <think>", "splits at\n</think>"])
def test_a_finding_may_speak_of_thinking_tags(lead, said):
    assert read_answer(lead + answer(description=said))[0].description == said


@pytest.mark.parametrize(
    ("printed", "meant"),
    [
        (r"match \d+\.\n\"x\" \\d", 'match \\d+\\.\n"x" \\d'),
        (r"\bword\s", r"\bword\s"),
        (r"C:\users isn\'t \u00e9", "C:\\users isn't é"),
        ('row["id"] is "", not "None" here', 'row["id"] is "", not "None" here'),
    ],
)
def test_mending_keeps_every_character(printed, meant):
    assert read_answer(f'[{{"description": "{printed}"}}]')[0].description == meant


def test_a_form_that_is_quoted_afterwards_is_not_the_answer():
    form = '{"findings": [{"file": "path", "line": 1, "description": "what is wrong"}]}'
    assert read_answer(f"{ANSWER}\nI used the format {form} as asked.") == read_answer(ANSWER)


def test_a_line_that_is_no_number_costs_only_the_line():
    assert read_answer(answer(line="near the top")) == (Finding(**BUG | {"line": None}),)


def test_raw_line_breaks_and_lone_surrogates_in_a_description():
    (finding,) = read_answer('[{"description": "one\ntwo \\ud83d"}]')
    assert finding.description == "one\ntwo \ufffd"


_PIECES = ["a", "é", "😀", "\\", '"', "\n", "{", "}", "[", "]", ",", "```", EMPTY, ONE, " "]
_WRAPPERS = ["{}", "```json\n{}\n```", "I looked at `d[k] = {{}}`. {} That is all."]


def random_answer(rng):
    findings = [
        {"description": "x" + "".join(rng.choices(_PIECES, k=6)), "line": rng.randrange(999)}
        for _ in range(rng.randint(1, 3))
    ]
    parts = [("findings", findings), ("risk", rng.choice([None, True, -1.5e-7, "low"]))]
    rng.shuffle(parts)
    text = json.dumps(dict(parts), indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5)
    return text, tuple(Finding(**finding) for finding in findings)


def test_any_findings_survive_any_wrapping():
    rng = random.Random(1)
    for _ in range(200):
        text, findings = random_answer(rng)
        assert read_answer(rng.choice(_WRAPPERS).format(text)) == findings


@pytest.mark.slow
def test_an_answer_cut_anywhere_fails():
    rng = random.Random(2)
    for _ in range(25):
        text, findings = random_answer(rng)
        text = rng.choice([text, text.replace('"line"', "line"), repr(json.loads(text))])
        assert read_answer(text) == findings
        lead = rng.choice(["", "My review:\n```json\n"])
        for end in range(len(text)):
            with pytest.raises(NmEvalError):
                read_answer(lead + text[:end])


@pytest.mark.slow
def test_a_damaged_answer_never_crashes_and_never_reads_as_empty():
    rng = random.Random(3)
    for _ in range(3000):
        text, _ = random_answer(rng)
        at = rng.randrange(len(text))
        damaged = text[:at] + rng.choice(["", *'"{}[],:\\0']) + text[at + rng.randint(0, 2) :]
        try:
            findings = read_answer(damaged)
        except NmEvalError:
            continue
        assert findings, damaged
