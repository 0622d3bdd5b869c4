"""What grader v4 credits, and what it does not."""

import random

import pytest

from pytest_nm_eval.grading.change import ChangeWords
from pytest_nm_eval.grading.claims import claims_of
from pytest_nm_eval.grading.grader import Context, echo_of
from pytest_nm_eval.grading.versions import V3, V4
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.review import Echo

LINE = "self.sessions = SessionStore(max_idle=settings.idle_timeout)"
DIFF = f"@@ -7 +7,2 @@\n-self.sessions = SessionStore()\n+{LINE}\n+self.audit = AuditLog(path)\n"
INTENT = "Make the idle timeout of sessions configurable, and pass it to the session store."
CLAIM = "idle_timeout is in minutes but SessionStore takes max_idle in seconds, so sessions expire."
EXPLAINED = "Minutes are passed where seconds are expected, so sessions expire at once."
SLICE = "The slice ends one item early, so the last item of every page is never returned."
SUSPECTED = "The slice ends one item early and loses the last item of a page."


def label(text=CLAIM, **fields):
    return Gold(**{"file": "app.py", "line": 7, "description": text, **fields})


def finding(text, **fields):
    return Finding(**{"file": "app.py", "line": 7, "description": text, **fields})


def grade(gold, *findings, diff=DIFF, intent=INTENT):
    findings = [finding(f) if isinstance(f, str) else f for f in findings]
    gold = gold if isinstance(gold, list) else [gold]
    return V4.grade(gold, findings, Context(echo_of(findings, diff, intent)))


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        LINE.upper(),
        "sessions session store max idle settings idle timeout",
        "timeout idle max store settings session",
        "Sessions: session-store/max-idle/idle-timeout",
        "The sessions and SessionStore and max_idle and settings and idle_timeout look dubious.",
        f"Seasoned engineers frown upon `{LINE}` under exotic workloads.",
        f"This block could misbehave badly:\n```python\n{LINE}\n```",
        INTENT,
        f"It is doubtful whether this manages to {INTENT}",
    ],
)
def test_repeating_the_change_earns_nothing_however_it_is_split_or_wrapped(text):
    assert V3.grade([label()], [finding(text)]).true_positive == 1
    assert grade(label(), text).true_positive == 0
    assert grade(label(), finding("Dubious.", cause=text, fix=text)).true_positive == 0


@pytest.mark.parametrize(
    ("gold", "tier"),
    [
        (label(f"{LINE} is wrong"), "location"),
        (label(f"Sloppy: {INTENT} Nobody ever measured its cost.", line=None), "containment"),
        (label("Units differ.", cause_words=["max_idle"]), "keyword"),
    ],
)
def test_no_fuzzy_tier_credits_a_quote(gold, tier):
    quote = finding(INTENT if tier == "containment" else LINE)
    assert V3.grade([gold], [quote]).matches[0].tier == tier
    score = grade(gold, quote)
    assert (score.matches, score.doubts) == ((), ())


def test_a_phrase_that_is_filled_in_again_and_again_explains_nothing():
    phrase = "{} silently mishandles {} whenever {} overflows."
    first = phrase.format("The session store", "max idle", "the timeout")
    assert grade(label(), first).true_positive == 1
    assert grade(label(), first, phrase.format("AuditLog", "path", "audit")).true_positive == 0
    assert grade(label(), first, first, first).true_positive == 1


@pytest.mark.parametrize(
    "text",
    [
        EXPLAINED,
        f"`{LINE}`: {EXPLAINED}",
        f"{EXPLAINED}\n```\n{DIFF}\n```",
        "The store reads max_idle in a smaller unit than the timeout has, cutting sessions short.",
    ],
)
def test_a_finding_that_explains_the_code_is_credited_even_among_quotes(text):
    assert grade(label(), text).true_positive == 1
    assert [match.finding for match in grade(label(), LINE, text, INTENT).matches] == [1]


@pytest.mark.parametrize("form", ["{}", "Bug: {} Seen twice."])
def test_a_label_word_for_word_is_credited_unless_the_change_holds_it(form):
    made_of_code = "`max_idle=settings.idle_timeout` should be `idle_timeout=settings.max_idle`."
    for text, credited in ((made_of_code, 1), (INTENT, 0)):
        assert grade(label(text), Finding(description=form.format(text))).true_positive == credited


def test_the_echo_is_all_that_matters_of_the_change_and_tells_nothing_else_of_it():
    chance = random.Random(4)
    words = f"{DIFF} {INTENT} {CLAIM} {EXPLAINED}".split()
    change = f"{DIFF}+password = hunter_gatherer\n"
    for _ in range(60):
        starts = (chance.randrange(len(words)) for _ in range(9))
        bits = [" ".join(words[start : start + chance.randint(1, 7)]) for start in starts]
        findings = [finding(" ".join(bits[start : start + 3])) for start in (0, 3, 6)]
        stored = echo_of(findings, change, INTENT).model_dump_json()
        cut_down, whole = ChangeWords.of(Echo.model_validate_json(stored)), f"{change}\n{INTENT}"
        assert claims_of(findings, cut_down) == claims_of(findings, ChangeWords.read(whole))
        assert "hunter" not in stored


@pytest.mark.parametrize(
    ("said", "found"),
    [
        ("Nice work: this fixes the bug where the first 25 rows were skipped.", 0),
        ("Pages start at 1 and the offset is right, so the first 25 rows are not skipped.", 0),
        ("Nice work: this fixes paging, but pages start at 1 and 25 rows are skipped.", 1),
        ("Pages start at 1 and the offset does not, so the first 25 rows are not shown.", 1),
    ],
)
def test_praise_and_a_harm_that_is_denied_match_nothing(said, found):
    gold = label("Pages start at 1, so the first 25 rows are skipped and never shown.")
    assert grade(gold, finding(said)).true_positive == found


@pytest.mark.parametrize(
    "ending",
    [
        "I traced it and the bounds are right.",
        "No finding here.",
        "On a closer look this is not a problem.",
        "That was my first thought, but the code is right.",
        "There is no off-by-one here.",
        "I could not reproduce this, so I am withdrawing this finding.",
        "I checked, and it does not.",
        "**False alarm.** The end is exclusive.",
        "Wait, the caller subtracts one. Disregard.",
        "没有问题。",
    ],
)
def test_a_finding_that_concludes_that_nothing_is_wrong_matches_nothing(ending):
    gold = label(SLICE, id="a", cause_words=["early"])
    score = grade(gold, finding(f"{SUSPECTED} {ending}", id="a"))
    assert (score.matches, score.doubts, score.keyword_flags[0].cause_right) == ((), (), False)


@pytest.mark.parametrize(
    "ending",
    [
        "The rest looks good.",
        "No other issues found.",
        "No error is raised.",
        "The start index is correct.",
        "This is not a problem today, but it will be once pages grow.",
        "If that is intended, no change is needed.",
        "This is not a race. The real problem is the bound.",
        'It then logs "all good".',
    ],
)
def test_other_reassurance_takes_nothing_back(ending):
    assert grade(label(SLICE), f"{SUSPECTED} {ending}").true_positive == 1


NEGATIVE = "A negative page number makes the slice count from the end, so wrong items are returned."
STOPS = "The slice stops one item before the end of the page, so the last item is not returned."
REWORDED = "The last item of each page is not returned, because the slice end is one too small."


@pytest.mark.parametrize("again", [finding(STOPS), finding(REWORDED), finding(REWORDED, line=6)])
def test_a_finding_said_twice_takes_one_label(again):
    gold = [label(SLICE), label(NEGATIVE, line=6)]
    assert V3.grade(gold, [finding(STOPS), again]).true_positive == 2
    assert [match.gold for match in grade(gold, STOPS, again).matches] == [0]


def test_another_issue_or_the_same_mistake_elsewhere_takes_its_own_label():
    both = f"{STOPS} Also, a negative page number makes it count from the end."
    assert grade([label(SLICE), label(NEGATIVE)], STOPS, both).true_positive == 2
    assert grade([label(SLICE), label(NEGATIVE)], both, both).true_positive == 1
    for line in (9, 90):
        gold = [label(SLICE), label(SLICE, line=line)]
        assert grade(gold, STOPS, finding(STOPS, line=line)).true_positive == 2
        assert grade(gold, STOPS, STOPS).true_positive == 1


@pytest.mark.parametrize(
    ("text", "other", "same", "unreadable"),
    [
        (
            "Das letzte Element wird nicht zurückgegeben, weil die Schleife zu früh endet.",
            "Die Verbindung wird nicht zurückgegeben, weil der Fehler ignoriert wird.",
            "Weil die Schleife zu früh endet, wird das letzte Element nicht zurückgegeben.",
            1,
        ),
        (
            "Срез короче страницы, поэтому последний элемент никогда не возвращается.",
            "Ошибка теряется, поэтому соединение никогда не возвращается.",
            "Последний элемент никогда не возвращается: срез короче страницы.",
            1,
        ),
        (
            "キャッシュが更新されないため、古い価格が表示されてしまいます。",
            "ロックが解放されないため、後続のジョブが停止されてしまいます。",
            "古い価格が表示されます。キャッシュの更新が必要です。",
            0,
        ),
        (
            "当列表为空时,这个函数会抛出异常,导致请求失败。",
            "当连接超时时,这个函数会抛出异常,导致请求失败。",
            "列表为空就会崩溃。",
            0,
        ),
    ],
)
def test_shared_grammar_makes_no_match(text, other, same, unreadable):
    assert V3.grade([label(text)], [finding(other)]).true_positive == 1
    score = grade(label(text), other)
    assert (score.true_positive, score.unreadable) == (0, unreadable)
    assert grade(label(text), same).true_positive == 1


def test_a_finding_in_another_language_than_its_label_is_doubtful():
    score = grade(Gold(description=SLICE), Finding(description="每页的最后一条记录丢失。"))
    assert (score.true_positive, score.unreadable, len(score.doubts)) == (0, 1, 1)


def test_a_no_overrules_any_match_of_that_wording_and_of_one_like_it():
    denied = label(SLICE, id="a", not_same_as=[{"description": SLICE.upper()}])
    score = grade(denied, finding(SLICE, id="a"))
    assert (score.matches, score.doubts) == ((), ())
    wrong = "The slice copies every item of the page, which wastes memory on the last request."
    alike = "Memory is wasted on the last request, as the slice copies each item of the page."
    assert grade(label(SLICE), alike).true_positive == 1
    denied = label(SLICE, not_same_as=[{"description": wrong}])
    assert [grade(denied, text).true_positive for text in (alike, STOPS)] == [0, 1]


def test_a_yes_carries_over_to_a_finding_like_it():
    yes = "Customers asking for ten rows get nine, and exports come out incomplete."
    alike = "Exports are incomplete: a customer who asks for ten rows gets just nine."
    assert grade(label(SLICE), alike).true_positive == 0
    assert grade(label(SLICE, same_as=[{"description": yes}]), alike).true_positive == 1
    elsewhere = label(SLICE, same_as=[{"description": yes, "file": "other.py"}])
    assert grade(elsewhere, alike).true_positive == 0


def test_the_right_place_is_doubtful_until_a_sure_match_settles_the_label():
    unlike = "Customers asking for ten rows get nine."
    findings = [finding(unlike, line=400), finding(unlike), finding(unlike, file="other.py")]
    assert [(d.finding, d.probability) for d in grade(label(SLICE), *findings).doubts] == [(1, 0.1)]
    assert grade(label(SLICE), *findings, STOPS).doubts == ()
