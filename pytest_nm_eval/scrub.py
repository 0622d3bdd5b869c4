"""Masking secrets in text before it is graded, stored or shown."""

import os
import re
from functools import cache

from pytest_nm_eval import limits

MASK = "[redacted]"

# Looked at past the cap, so that a secret which straddles the cut is still recognised.
# The longest are private keys.
_MARGIN = 8_000
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_TOKEN_REST = re.compile(r"[A-Za-z0-9_\-+/=]*")

# The library's patterns for assignments, npm and OpenAI take quadratic time on some lines.
_ASSIGNED_TEXT = r"""\w{0,40}["'\]]{0,2}\s{0,9}[:=][=>]?\s{0,9}["'`](\w[^"'`\n]{0,400})["'`]"""
_NOT_TOKEN_DETECTORS = {"IPPublicDetector", "BasicAuthDetector", "NpmDetector", "OpenAIDetector"}

# What detect-secrets lacks: the body of a private key, and the tokens of the agents' vendors.
_FURTHER_PATTERNS = (
    # A finding that only names the key's first line keeps the rest of its words.
    r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----"
    r"(?=.{0,200}?(?:[A-Za-z0-9+/]{20}|-----END )|\s*\S+\s*\Z)"
    r".*?(?:-----END [A-Z ]*-----|\Z)",
    r"\bsk-(?=[A-Za-z_\-]{0,80}\d)[A-Za-z0-9_\-]{20,}",
    r"\b(?:github_pat|npm|gh[pousr]|hf|[sr]k_live|[sr]k_test)_[A-Za-z0-9_]{20,}",
    r"(?<=:_authToken=)[A-Za-z0-9_\-]{20,}",
    r"\bAIza[A-Za-z0-9_\-]{35}",
    r"(?<=\bBearer )(?=[A-Za-z_.\-]{0,80}\d)[A-Za-z0-9_.\-]{20,}",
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


def _secret_spans(text: str) -> list[tuple[int, int]]:
    spans = []
    for pattern in _token_patterns():
        for found in pattern.finditer(text):
            # Some detectors stop as soon as they are sure, short of the token's end.
            rest = _TOKEN_REST.match(text, found.end())
            spans.append((found.start(), rest.end() if rest else found.end()))
    for pattern in _value_patterns():
        spans += [found.span(1) for found in pattern.finditer(text) if len(found[1]) >= 8]
    return spans


@cache
def _token_patterns() -> list[re.Pattern[str]]:
    """Only the detectors' patterns are used: their `verify` would call the vendor."""
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    detectors: list[type] = list(get_mapping_from_secret_type_to_class().values())
    patterns = [
        pattern
        for detector in detectors
        if detector.__name__ not in _NOT_TOKEN_DETECTORS
        for pattern in getattr(detector, "denylist", ())
    ]
    own_secrets = [
        re.escape(value)
        for name, value in os.environ.items()
        if _SECRET_VARIABLE.search(name) and len(value) >= 12
    ]
    return patterns + [re.compile(pattern) for pattern in (*_FURTHER_PATTERNS, *own_secrets)]


@cache
def _value_patterns() -> list[re.Pattern[str]]:
    """Patterns whose first group is the secret: a URL's password, `api_key = "..."`."""
    from detect_secrets.plugins.basic_auth import BasicAuthDetector
    from detect_secrets.plugins.keyword import DENYLIST

    assigned = re.compile(f"(?:{'|'.join(DENYLIST)}){_ASSIGNED_TEXT}", re.IGNORECASE)
    return [*BasicAuthDetector.denylist, assigned]
