"""Every secret here is made of random letters when the test runs."""

import base64
import json
import random
import re
import string
from urllib.parse import quote, quote_plus

import pytest
from support import PROJECT

from pytest_nm_eval import limits
from pytest_nm_eval import scrub as scrubbing
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases, recorded_findings
from pytest_nm_eval.scrub import MASK, scrub

MIXED = string.ascii_letters + string.digits
# What stands before the secret part, its letters and length, and what follows it.
KINDS = {
    "github": ("ghp_", MIXED, 36, ""),
    "github fine-grained": ("github_pat_", MIXED + "_", 82, ""),
    "gitlab": ("glpat-", MIXED, 20, ""),
    "anthropic": ("sk-ant-api03-", MIXED + "-_", 95, ""),
    "openai": ("sk-proj-1", MIXED, 48, ""),
    "google": ("AIza", MIXED, 35, ""),
    "aws": ("AKIA", string.ascii_uppercase + string.digits, 16, ""),
    "slack": ("xoxb-123456789012-123456789012-", MIXED, 24, ""),
    "stripe": ("sk_live_", MIXED, 24, ""),
    "npm": ("npm_", MIXED, 36, ""),
    "hugging face": ("hf_", MIXED, 34, ""),
    "jwt": ("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.", MIXED, 43, ""),
    "bearer": ("Authorization: Bearer 7", MIXED, 40, ""),
    "url": ("postgres://app:", MIXED, 16, "@db.invalid/app"),
    "url without a user": ("redis://:", MIXED, 6, "@cache.invalid:6379/0"),
    "url with signs": ("amqp://app:a@b/c#", MIXED, 8, "@queue.invalid"),
    "odbc": ("Server=db;Password=", MIXED, 6, ";Encrypt=yes"),
    "odbc in braces": ("Uid=app; Pwd={a;", MIXED, 8, "}"),
    "odbc, one word in braces": ("Driver={SQL};Uid=app;Pwd={x7", MIXED, 8, "};"),
    "an option": ("mysql --password=7", MIXED, 8, ""),
    "an option and its value": ("deploy --db-password 7", MIXED, 8, " --force"),
    "curl": ("curl -s -u admin:", MIXED, 8, " https://ci.invalid"),
    "yaml, short": ("POSTGRES_PASSWORD: 7", MIXED, 8, "\n"),
    "libpq": ("host=db user=app password=", MIXED, 6, ""),
    "libpq, first": ("password=", MIXED, 6, " dbname=shop"),
    "jdbc": ("jdbc:mysql://db/shop?user=app&password=", MIXED, 6, ""),
    "odbc, alone": ("Pwd=7", MIXED, 7, ";"),
    "odbc, alone in braces": ("Password={a;", MIXED, 8, "};"),
    "libpq, a key's": ("sslpassword=", MIXED, 7, ""),
    "go mysql": ("app:", MIXED, 8, "@tcp(db:3306)/shop"),
    "oracle": ("jdbc:oracle:thin:scott/", MIXED, 8, "@db:1521"),
    "url with a token for a user": ("https://7", MIXED, 30, "@git.invalid/shop"),
    "basic": ("Authorization: Basic dX", MIXED, 20, "=="),
    "short assignment": ('PASSWORD = "7', MIXED, 6, '"'),
    "assignment": ('api_key = "', MIXED, 24, '"'),
    "dotenv": ("DB_PASSWORD=", MIXED, 12, ""),
    "yaml": ("deploy_token: 7", MIXED, 31, ""),
    "aws secret": ("aws_secret_access_key = 7", MIXED, 39, ""),
    "sendgrid": ("SG." + "a" * 22 + ".", MIXED, 43, ""),
    "private key": (
        "-----BEGIN RSA PRIVATE KEY-----\n",
        MIXED + "+/",
        3200,
        "\n-----END RSA PRIVATE KEY-----",
    ),
}


def made(kind, rng):
    start, letters, length, end = KINDS[kind]
    secret = "".join(rng.choices(letters, k=length))
    return start + secret + end, secret


def leaks(secret, text):
    return any(secret[at : at + 6] in text for at in range(len(secret) - 5))


@pytest.mark.parametrize("kind", KINDS)
def test_a_secret_is_masked_and_the_words_around_it_stay(kind):
    rng = random.Random(kind)
    for left, right in [(" ", " "), (" `", "` "), (" (", "), "), ("\n", "\n")] * 5:
        quoted, secret = made(kind, rng)
        clean = scrub(f"The file holds{left}{quoted}{right}so rotate it.")
        assert not leaks(secret, clean)
        assert MASK in clean
        assert clean.startswith("The file holds")
        assert clean.endswith("so rotate it.")
        assert scrub(clean) == clean


@pytest.mark.parametrize("kind", KINDS)
def test_a_secret_inside_json_is_masked_and_the_json_stays_whole(kind):
    quoted, secret = made(kind, random.Random(kind))

    clean = scrub(json.dumps({"output": f"first\n{quoted}\nlast", "next": quoted}), 9000)

    assert not leaks(secret, clean)
    assert json.loads(clean)["output"].endswith("\nlast")


@pytest.mark.parametrize("kind", KINDS)
def test_no_part_of_a_secret_is_left_where_the_cap_cuts_it(kind):
    rng = random.Random(kind)
    quoted, secret = made(kind, rng)
    cap = len(quoted) + 20
    for inside in {1, 80, len(quoted) - 1, *rng.sample(range(len(quoted)), 8)}:
        filler = " " * (cap - inside)
        first, last = scrub(filler + quoted, cap), scrub(quoted + filler, cap, keep_end=True)
        assert not leaks(secret, first + last)
        assert max(len(first), len(last)) <= cap


ESCAPES = {
    "url": lambda text: quote(text, safe=""),
    "url, twice": lambda text: quote(quote(text, safe="")),
    "json": lambda text: re.sub(r"[^a-zA-Z0-9]", lambda m: f"\\u{ord(m[0]):04x}", text),
    "backslashes": lambda text: re.sub(r"[^a-zA-Z0-9 ]", r"\\\g<0>", text),
    "html": lambda text: re.sub(r"[^a-zA-Z0-9]", lambda m: f"&#{ord(m[0])};", text),
    "colour": lambda text: text.replace("=", "=\x1b[1m"),
}


@pytest.fixture
def own_token(monkeypatch):
    """It has no known shape, so only its being in the environment gives it away."""
    monkeypatch.setenv("SERVICE_TOKEN", token := 'q8/Zr+w&Lk=Pv"m3$TxYb')
    scrubbing._patterns.cache_clear()
    yield token
    scrubbing._patterns.cache_clear()


@pytest.mark.parametrize("escape", ESCAPES)
def test_a_known_token_is_masked_in_an_escaped_form(escape, own_token):
    tokens = [made(kind, random.Random(kind))[0] for kind in ("github", "anthropic", "gitlab")]
    for token in (own_token, *tokens):
        before, escaped = ESCAPES[escape]("a b="), ESCAPES[escape](token)
        assert scrub(f"{before}{escaped} stays") == f"{before}{MASK} stays"


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_known_token_is_masked_inside_a_basic_login(own_token, user):
    login = base64.b64encode(f"{user}:{own_token}".encode()).decode()
    assert not leaks(login[8:-4], scrub(f"Authorization: Basic {login}"))


def test_a_private_key_without_its_last_line():
    quoted, secret = made("private key", random.Random(1))
    assert not leaks(secret, scrub(quoted[:500]))


def test_a_finding_that_only_names_a_key_keeps_its_point():
    point = "so anyone who can read the repository can sign releases."
    assert scrub(f"deploy.pem starts with -----BEGIN RSA PRIVATE KEY----- {point}").endswith(point)


@pytest.mark.parametrize(
    "prose",
    [
        "The token is compared with == instead of hmac.compare_digest.",
        "password = request.form['password'] is logged at line 12",
        "api_key = os.environ['SERVICE_API_KEY'] raises KeyError when it is unset",
        "It sends Authorization: Bearer undefined once the session has expired.",
        "cache_key = make_the_v2_cache_key_for_user is stale; TOKEN=$GITHUB_TOKEN is not",
        "Commit 9fceb02d0ae598e95dc970b74767f19372d61af8 removed the check.",
        "Request 123e4567-e89b-12d3-a456-426614174000 goes to https://example.invalid:8443/a@b",
        "risk-assessment-for-version-2-of-the-api.md and task-runner-v2-configuration disagree",
        "connect(host=host, user=user, password=password) ignores password=None",
        "redis://:${PASSWORD}@cache and Server=db;Password={password}; are templates",
        "--password=$DB_PASSWORD1 and curl -u admin:$TOKEN are safe; --password defaults to none",
        "It hashes the password: sha256 is too fast. So is password: sha256(text)",
        "npm_config_registry and hf_hub_download are read before the secret: see 10.0.0.1",
    ],
)
def test_prose_about_secrets_is_left_alone(prose):
    assert scrub(prose) == prose


def test_the_shipped_gold_and_reviews_are_left_alone():
    texts = [
        remark.description
        for case in read_cases(Corpus(PROJECT / "corpus_fixtures"))
        for remark in (*case.gold, *(recorded_findings(case.recording) or ()))
    ]
    assert len(texts) > 50
    assert [text for text in texts if scrub(text) != text] == []


def test_a_long_text_is_cut_at_the_limit():
    text = "first " + "word " * limits.TEXT_CHARACTERS + "last"
    assert scrub(text) == text[: limits.TEXT_CHARACTERS]
    assert scrub(text, keep_end=True) == text[-limits.TEXT_CHARACTERS :]


@pytest.mark.parametrize("spell", [quote, quote_plus, json.dumps, lambda text: repr(text.encode())])
def test_a_variables_value_is_masked_with_its_accents_and_spaces_escaped(monkeypatch, spell):
    monkeypatch.setenv("MY_TOKEN", value := 'ab/marker+k&"é 99==')
    monkeypatch.setattr(scrubbing, "_patterns", scrubbing._patterns.__wrapped__)

    assert "marker" not in scrub(f"it has {spell(value)} in it")
