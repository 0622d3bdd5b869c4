import pytest

from pytest_nm_eval.sources.mining.fixes import Claim, Commit, account_of


@pytest.mark.parametrize(
    ("message", "claim"),
    [
        ("fix(api)!: reject an empty token", Claim.PLAIN),
        ("PROJ-7 Fixed the date format", Claim.PLAIN),
        ('net: drop the lock first\n\nFixes: 0123456789ab ("net: add it")', Claim.PLAIN),
        ("Fix crash in the lint command", Claim.PLAIN),
        ("Add a null check to fix the login", Claim.HINT),
        ("Handle an empty cart", Claim.HINT),
        ("Round up\n\nCloses #9", Claim.HINT),
        ("Handle gzip bodies", Claim.NONE),
        ("Add a prefix to the fixtures", Claim.NONE),
        ("Add a bug report form", Claim.NONE),
        ("Use fixed-width columns", Claim.NONE),
        ("Use a fixed seed", Claim.NONE),
        ("Remove debug output", Claim.NONE),
        ("feat: retry, which fixes #3", Claim.NONE),
        ("fixup! Count pages", Claim.NONE),
        ("Fix mypy errors", Claim.NONE),
        ("Fix code style", Claim.NONE),
        ("fix(deps): update the parser", Claim.NONE),
        ("Fix linter issues", Claim.NONE),
        ("parser: fix unused variable warning", Claim.NONE),
        ("Fix the build with -Wall", Claim.NONE),
        ("Fix the overflow that -Wall shows", Claim.PLAIN),
        ("fix: resolve golangci-lint errors", Claim.NONE),
        ("Fix E501", Claim.NONE),
        ("Give fix_layout one more row", Claim.NONE),
        ("Call fix() sooner", Claim.NONE),
        ("Merge branch 'main' into fix/paging", Claim.NONE),
        ("Merge remote-tracking branch 'origin/development' into fix-paging", Claim.NONE),
        ("Merge branch 'fix/paging' of example.org:shop into fix/paging", Claim.NONE),
        ("Merge branch 'fix/paging'", Claim.PLAIN),
    ],
)
def test_what_a_message_claims(message, claim):
    assert Commit("0" * 40, (), 0, message).claim == claim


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
    assert account_of(Commit("0" * 40, (), 0, message)) == (account, False)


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
    assert account_of(Commit("0" * 40, (), 0, message)) == (text, True)
