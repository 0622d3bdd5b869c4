import pytest

from pytest_nm_eval.sources.mining.messages import Commit, bug_description


@pytest.mark.parametrize(
    ("message", "is_fix"),
    [
        ("fix(api)!: reject an empty token", True),
        ("PROJ-7 Fixed the date format", True),
        ('net: drop the lock first\n\nFixes: 0123456789ab ("net: add it")', True),
        ("Fix crash in the lint command", True),
        ("Fix a typo", False),
        ("Fix the failing tests", False),
        ("Fix a typo that made it crash", True),
        ("Handle an empty cart", True),
        ("Round up\n\nCloses #9", True),
        ("Handle gzip bodies", False),
        ("Add a prefix to the fixtures", False),
        ("Add a bug report form", False),
        ("Use fixed-width columns", False),
        ("Use a fixed seed", False),
        ("Remove debug output", False),
        ("feat: retry, which fixes #3", False),
        ("fixup! Count pages", False),
        ("Fix mypy errors", False),
        ("Fix code style", False),
        ("fix(deps): update the parser", False),
        ("Fix linter issues", False),
        ("parser: fix unused variable warning", False),
        ("Fix the build with -Wall", False),
        ("Fix the overflow that -Wall shows", True),
        ("fix: resolve golangci-lint errors", False),
        ("Fix E501", False),
        ("Give fix_layout one more row", False),
        ("Call fix() sooner", False),
        ("Merge branch 'main' into fix/paging", False),
        ("Merge remote-tracking branch 'origin/development' into fix-paging", False),
        ("Merge branch 'fix/paging' of example.org:shop into fix/paging", False),
        ("Merge branch 'fix/paging'", True),
    ],
)
def test_which_messages_are_fixes(message, is_fix):
    assert Commit("0" * 40, (), 0, message).is_fix is is_fix


@pytest.mark.parametrize(
    ("message", "account"),
    [
        ("fix(cart): count_items skips the last one (#12)", "count_items skips the last one."),
        ("Fix crash\n\nThe list was\nempty. Fixes #3\n\nMore.", "Crash. The list was empty."),
        ("Merge pull request #2 from a/b\n\nFix lost orders of guests", "Lost orders of guests."),
        (
            "Fix a leak of open files\n\nSigned-off-by: A <a@example.invalid>",
            "A leak of open files.",
        ),
        ("Fix #6: Nested commands are never completed", "Nested commands are never completed."),
        ("Fixed a crash on empty input.  This fixes #4", "A crash on empty input."),
        ("Fix #7\n\nThe last page was lost. Closes #8 and #9", "The last page was lost."),
        (
            "Round up\n\nThe last page was lost. Use ceil instead.",
            "Round up. The last page was lost.",
        ),
        ("fix: use ceil\n\nA short page was dropped.", "A short page was dropped."),
    ],
)
def test_what_a_message_says_went_wrong(message, account):
    assert bug_description(Commit("0" * 40, (), 0, message)) == (account, False)


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ("Fix `count // size`", "Fix `count // size`."),
        ("fix: `n < size` should be `n <= size`", "`n < size` should be `n <= size`."),
        ("Fix paging\n\n    pages(items, 0) -> error\n    not rows[0]", "Fix paging."),
        ("fix: use ceiling division for pages", "Use ceiling division for pages."),
        ("Fix paging by rounding the count up", "Fix paging by rounding the count up."),
        ("Fix paging\n\nAlways round up, and never down.", "Fix paging."),
        ("Fixed a bug in argument handling", "Fixed a bug in argument handling."),
        ("Fix a regression on other systems", "Fix a regression on other systems."),
        ("Fix a leak\n\nSigned-off-by: A <a@example.invalid>", "Fix a leak."),
        ("Fix #744", "Fix #744."),
    ],
)
def test_code_a_remedy_or_a_topic_alone_needs_words(message, text):
    assert bug_description(Commit("0" * 40, (), 0, message)) == (text, True)
