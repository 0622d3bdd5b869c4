"""Masking secrets in text before it is graded, stored or shown."""

import base64
import html
import os
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from pytest_nm_eval import limits

MASK = "[redacted]"

# Characters scanned beyond the cut, so that a secret which straddles it is still recognised.
# The margin fits a private key, which is the longest kind of secret.
_MARGIN = 8_000
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
# detect-secrets gets one long word at a time: on some whole lines it takes quadratic time.
_LONG_WORD = re.compile(r"[\w+/=.:-]{20,1000}", re.ASCII)
_TOKEN_REST = re.compile(r"[\w+/=-]*", re.ASCII)
# An excerpt can start inside a private key: full lines of base64, and the short one that ends them.
_KEY_LINES = re.compile(
    r"^[-+ \t]{0,40}((?![0-9a-f]+$)[A-Za-z0-9+/]{64,76}$"
    r"(?:\n[-+ \t]{0,40}[A-Za-z0-9+/=]+$(?=\n[-+ \t]{0,40}-----END ))?)",
    re.MULTILINE,
)
_IS = r"""["'\]]{0,3}\s{0,9}[:=][=>]?\s{0,9}"""
_NO_PLACEHOLDER = r"(?![$<*\[]|%[s(]|\{(?:[A-Za-z_]*|\d)\})"
_SETTING = r"\b(?:host|hostaddr|server|port|dbname|database|user|username|uid|sslmode)="
_PASSWORD = (
    rf"(?:ssl)?(?:password|passwd|pwd) ?= ?{_NO_PLACEHOLDER}"
    r"""(\{[^}\n]{1,200}\}|'[^'\n]{1,200}'|[^\s;&,"'`)\\]{1,200}+)"""
)
# How URLs, JSON, HTML, Markdown, shells and terminals disguise a character.
_ESCAPE = re.compile(
    r"(?:%(?:25){0,3}|\\{1,8}(?:u00|x))(?P<hex>[0-9a-fA-F]{2})"
    r"|(?P<entity>&#?\w{2,8};)|\\{1,8}(?P<sign>[^\w\s\\]|_)|\x1b\[[\d;]{0,20}m"
)

# The modules of the detect-secrets library whose detectors are used.
_DETECTORS = (
    *("artifactory", "aws", "azure_storage_key", "discord", "gitlab_token", "mailchimp"),
    *("pypi_token", "sendgrid", "slack", "square_oauth", "telegram_token", "twilio"),
)
# Secrets that detect-secrets misses. In each pattern, the first group is the secret.
_PATTERNS = (
    # A private key. Key data must follow the BEGIN line, so prose that names it is not masked.
    r"(?s)(-----BEGIN [A-Z ]{0,40}PRIVATE KEY[A-Z ]{0,40}-----"
    r"(?=.{0,200}?(?:[A-Za-z0-9+/]{20}|-----END )|\s{0,200}\S{1,200}\s{0,200}\Z)"
    r".*?(?:-----END [A-Z ]{0,80}-----|\Z))",
    r"\b(sk-(?=[A-Za-z_-]{0,80}\d)[A-Za-z0-9_-]{20,})",
    r"\b((?:github_pat|npm|gh[pousr]|hf|[sr]k_live|[sr]k_test)_[A-Za-z0-9_]{20}[\w+/=-]*)",
    r"\b(AIza[A-Za-z0-9_-]{35,})",
    r"(?<![\w-])(eyJ[\w=-]++\.[\w=-]+(?:\.[\w+/=-]+)?)",
    r"\bBearer ((?=[A-Za-z_.-]{0,80}\d)[A-Za-z0-9_.-]{20}[\w.+/=-]*)",
    # A word after `Basic` is prose, so a capital or a digit must follow its first letter.
    rf"""(?i:authorization){_IS}["']{{0,2}}(?i:basic|token) """
    r"(\w[a-z]{0,80}[A-Z\d][\w+/=-]{4,})",
    # A token in the place of a URL's user.
    r"://((?=[A-Za-z_-]{0,80}\d)[\w-]{20,400})(?::x-oauth-basic|:)?@",
    # The logins of Go's MySQL driver and of Oracle.
    rf"""\w:{_NO_PLACEHOLDER}([^\s"'`]{{1,200}})@(?:tcp[46]?|unix)\(""",
    rf"""(?i)(?::oracle:\w{{1,9}}:|\bsqlplus )\w{{1,99}}/{_NO_PLACEHOLDER}([^\s"'`]{{1,200}})@""",
    # A URL's password, which may hold `@` or `/`. Digits before a `/` are a port.
    rf"""://[^\s:/?#@]{{0,200}}:(?!\d*[/?#]){_NO_PLACEHOLDER}([^\s"'`]{{1,200}})@(?=[\w\[$])""",
    # A connection string's password, after another of its settings or before one.
    rf"(?i)(?:[?&]|=[^\s=;]{{0,200}}+; ?|{_SETTING}[^\s,]{{1,200}}+ +){_PASSWORD}",
    rf"(?i)\b{_PASSWORD}(?=[;&] ?[\w ]{{1,40}}=| +{_SETTING})",
    # A lone password that cannot be code: it ends in `;`, is in braces, or is `sslpassword`.
    rf"(?i)\b(?=sslpassword=|\w{{3,8}}=(?:\{{|(?=[a-z]{{0,80}}\d)[^\s;.(]{{4,200}};)){_PASSWORD}",
    # A password on a command line, or unquoted in YAML. It holds a digit, which prose seldom does.
    rf"(?i)(?:--[a-z-]{{0,20}}password[= ]|password: +(?=[^\s`\"]{{6,200}}+(?:[\r\n`\"]| \n|$)))"
    rf"""{_NO_PLACEHOLDER}((?=[^\s"'`\d]{{0,80}}\d)[^\s"'`()\[,]{{6,200}}+)(?![(\[])""",
    rf"""\bcurl [^\n]{{0,200}}?(?:-u ?|--user[= ])["']?[\w.@-]{{1,99}}:{_NO_PLACEHOLDER}"""
    r"""([^\s"'`\[]{1,200})""",
    # A quoted value assigned to a name such as `api_key`. A short value must hold a digit.
    r"(?i)(?:(?:api|auth|service|account|db|database|priv|private|client)_?key"
    rf"|(?:db|database|key)_?pass|passw(?:or)?d|pwd|secret)\w{{0,40}}{_IS}"
    r"""["'`]{1,2}(\w[^"'`\n]{7,400}|(?=[a-z]{0,6}\d)\w[^\s"'`]{3,6})["'`]""",
    # Under a vaguer name or without quotes, only a value that looks random.
    rf"(?i)(?:key|token|secret|pass|password|pwd){_IS}[\"']{{0,2}}"
    r"((?=[a-z_+/-]{0,80}\d)(?=[\w+/-]{0,80}?[a-z0-9]{16})[\w+/=-]{20,})",
    r"(?:_KEY|TOKEN|SECRET|PASSWORD|_authToken)=(\w[^\s\"'`]{7,})",
)


def scrub(text: str, limit: int = limits.TEXT_CHARACTERS, *, keep_end: bool = False) -> str:
    """The text with its secrets masked, cut to its first (or last) `limit` characters."""
    if not text:
        return text
    start = max(0, len(text) - limit) if keep_end else 0
    window_start = max(0, start - _MARGIN)
    window = text[window_start : start + limit + _MARGIN]
    position = start - window_start
    end = position + limit
    pieces: list[str] = []
    for secret_start, secret_end in sorted(_secret_spans(window)):
        if secret_end <= position or secret_start >= end:
            continue
        if secret_start > position or not pieces:
            pieces += [window[position:secret_start], MASK]
        position = secret_end
    masked = "".join([*pieces, window[position:end]])
    return masked[-limit:] if keep_end else masked[:limit]


def scrub_lines(lines: Sequence[str]) -> list[str]:
    """Lines of code with their secrets masked. Each line stays a line, so its number holds."""
    text = "\n".join(lines)
    spans = [*_secret_spans(text), *(key.span(1) for key in _KEY_LINES.finditer(text))]
    pieces, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            pieces += [text[position:start], MASK]
        pieces.append(f"\n{MASK}" * text.count("\n", max(start, position), end))
        position = max(position, end)
    return "".join([*pieces, text[position:]]).split("\n") if lines else []


def scrub_json(value: Any) -> Any:
    """A JSON value with the secrets masked in each of its strings, none of which is cut."""
    if isinstance(value, dict):
        return {key: scrub_json(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [scrub_json(own) for own in value]
    return "\n".join(scrub_lines([value])) if isinstance(value, str) else value


def _unescaped(text: str) -> str:
    """Text of the same length, in which JSON's escapes hide neither a line's start nor a quote."""
    return re.sub(r"\\[nrt]", " \n", text).replace('\\"', '""')


def _secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where the secrets are, both as the text stands and with its escapes decoded."""
    yield from _plain_spans(_unescaped(text))
    # After each escape: the position in the decoded text, and how far the original is ahead.
    ends, shifts = [0], [0]

    def decode(escape: re.Match[str]) -> str:
        plain = chr(int(escape["hex"], 16)) if escape["hex"] else escape["sign"]
        plain = plain or html.unescape(escape["entity"] or "")
        shifts.append(shifts[-1] + len(escape[0]) - len(plain))
        ends.append(escape.end() - shifts[-1])
        return plain

    if (decoded := _ESCAPE.sub(decode, text)) != text:
        for span in _plain_spans(_unescaped(decoded)):
            start, end = (at + shifts[bisect_right(ends, at) - 1] for at in span)
            yield start, end


def _plain_spans(text: str) -> Iterator[tuple[int, int]]:
    for pattern in _patterns():
        yield from (found.span(1) for found in pattern.finditer(text))
    end = 0
    for word in _LONG_WORD.finditer(text):
        # Only `analyze_string` is used: `verify` would call the vendor.
        parts = {part for detector in _detectors() for part in detector.analyze_string(word[0])}
        if parts and word.end() > end:
            # Some detectors give only a token's prefix.
            rest = _TOKEN_REST.match(text, word.start() + len(word[0].rstrip(".:")))
            end = rest.end() if rest else word.end()
            yield word.start() + min(map(word[0].find, parts)), end


@cache
def _patterns() -> list[re.Pattern[str]]:
    own_secrets = [
        f"({re.escape(spelling)})"
        for name, value in os.environ.items()
        if _SECRET_VARIABLE.search(name) and len(value) >= 12
        for spelling in _spellings(value)
    ]
    return [re.compile(pattern) for pattern in (*_PATTERNS, *own_secrets)]


def _spellings(value: str) -> Iterator[str]:
    """The forms that a secret can have once the escapes around it are decoded."""
    secret = os.fsencode(value)
    # Escapes are decoded byte by byte, and a form's encoding turns a space into `+`.
    for text in (value, secret.decode("latin-1")):
        yield from {_unescaped(text), _unescaped(text).replace(" ", "+")}
    # The secret inside longer base64, such as a Basic login, at each of three byte alignments.
    for start in range(3):
        groups = (len(secret) - start) // 3
        yield base64.b64encode(secret[start : start + 3 * groups]).decode()


@cache
def _detectors() -> list[Any]:
    from detect_secrets.plugins.base import RegexBasedDetector

    modules = {import_module(f"detect_secrets.plugins.{name}").__name__ for name in _DETECTORS}
    classes: list[Any] = RegexBasedDetector.__subclasses__()
    return [detector() for detector in classes if detector.__module__ in modules]
