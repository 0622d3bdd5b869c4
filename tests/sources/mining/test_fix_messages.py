import pytest

from pytest_nm_eval.sources.mining.fixes import Claim, Commit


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
    ],
)
def test_what_a_message_claims(message, claim):
    assert Commit("0" * 40, (), 0, message).claim == claim


@pytest.mark.parametrize(
    ("message", "account"),
    [
        ("fix(cart): count_items skips the last (#12)", "count_items skips the last."),
        ("Fix crash\n\nThe list was\nempty. Fixes #3\n\nMore.", "Crash. The list was empty."),
        ("Merge pull request #2 from a/b\n\nFix lost orders", "Lost orders."),
        ("Fix a leak\n\nSigned-off-by: A <a@example.invalid>", "A leak."),
    ],
)
def test_what_a_message_says_went_wrong(message, account):
    assert Commit("0" * 40, (), 0, message).account() == account
