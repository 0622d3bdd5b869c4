"""Finding the findings in the text of a bot's review, among its walkthrough and its boilerplate."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import dedent
from typing import NamedTuple
from urllib.parse import unquote

from pytest_nm_eval.model.issue import Finding, plain_path
from pytest_nm_eval.sources.forges import markup

_FOLD = re.compile(
    rf"{markup.CODE}|(?P<opens><details\b[^<>]*+>)"
    r"(?:\s*+<summary\b[^<>]*+>(?P<title>.{0,2000}?)</summary>)?"
    r"|(?P<closes></details>)|</?blockquote>",
    re.DOTALL | re.IGNORECASE,
)
_QUOTE_MARKS = re.compile(r"^(?:> ?)+(?:\[!\w+\])?", re.MULTILINE)
_LINES = r"(?P<line>\d{1,9})(?:[-\u2013:]L?\d+)?"
_FILE = (
    r"(?<![\w/.:@-])(?P<file>(?:[\w.@+-]{1,99}/){0,30}"
    r"(?:[\w.+-]{0,99}\.(?!com\b|org\b|net\b)[a-z]\w{0,9}|[A-Z][a-z]+file))"
)
_PERMALINK = (
    rf"https?://[^\s#]{{1,300}}?/blob/\w+/(?P<file>[^\s#?]{{1,300}})(?:\?[\w=]+)?#L{_LINES}"
)
_AT_LINE = r"(?:[:\uff1a]L?|#L|,? \(?(?:(?:at|on|around) )?(?:[Ll]ines? |L))"
_PLACES = (
    re.compile(_PERMALINK),
    # A code span shows where a path with spaces or brackets starts.
    re.compile(rf"`(?P<file>[\w.-]{{1,99}}/[^`:\n]{{1,300}}\.\w{{1,9}}):{_LINES}`"),
    re.compile(rf"{_FILE}[`*]*{_AT_LINE}[`*]*{_LINES}"),
    re.compile(rf"\b[Ll]ines? {_LINES}[`*]* (?:of|in) [`*]*{_FILE}"),
)
# A place that heads a finding: alone on its line, or CodeRabbit's lines under a file's heading.
_END = r" *(?:\n|\Z)"
_ANCHORS = (
    re.compile(rf"<?{_PERMALINK}>?{_END}"),
    re.compile(rf"(?:\W*Location\W+?)?[*`]++(?P<file>[^*`:\n]{{1,300}}):{_LINES}[*`]++:?{_END}"),
    re.compile(rf"{_FILE}:{_LINES}{_END}"),
    re.compile(rf"\W{{0,9}}File\W{{1,9}}{_FILE}\W{{1,9}}(?:Lines?\W{{1,9}})?{_LINES}[*`]*{_END}"),
    re.compile(rf"(?:Line range hint )?`{_LINES}`: (?P<file>)"),
)
_LINE_COLUMN = re.compile(r"(?:file|path) \| lines?\b", re.IGNORECASE)
_LINE_CELL = re.compile(rf"(`?) {{0,99}}\| *+L?{_LINES}(?= *+\| *+\D)")
_STARTS_WITH_LINE = re.compile(rf"[Ll]ines? {_LINES}")
_NEW_ENTRY = re.compile(r"\n(?=[*`]*[\w./-]{1,300}:\d|https?://\S{1,300}/blob/|`[\d-]+`: )")
_FILE_HEADING = re.compile(r"(.+?)(?:-\d+-\d+)? \(\d+\)")
_FOLDED_COUNT = re.compile(
    r"(?:suppressed|missed|outside diff|nitpick)[a-z ]{0,40}\((\d{1,4})\)", re.I
)
_NO_FINDINGS_UNDER = re.compile(
    r"\W*(?:\d+ )?(?:additional (?:comments|context)|files (?:selected|ignored|skipped)|resolved\b"
    r"|about \w+ in |prompt for|tools$|learnings|tips$|pre-merge checks)",
    re.IGNORECASE,
)
_OVERVIEW = re.compile(
    r"(?<!review )overview|walkthrough|(?<!requested )(?<!suggested )changes\W*$|what changed"
    r"|(?:PR|request|change) summary|highlights|strengths|approv|poem|diagram|effort|related",
    re.IGNORECASE,
)
_PRAISE = re.compile(
    r"\W*(?:strengths|positives|(?:positive|good)(?: aspects| points| things)?"
    r"|what(?:'s| is| looks| works) (?:good|well|done well))\W*",
    re.IGNORECASE,
)
_ABOUT_FINDINGS = re.compile(r"issue|finding|problem|bug|severity|concern", re.IGNORECASE)

# Patterns that classify a sentence of a review. They are matched against text without markup.
_DID_NOT_REVIEW = re.compile(
    r"(?:unable|(?:wasn't|not) able|failed|could not|couldn't|cannot|can't) (?:to )?"
    r"(?:review|complete (?:the |this |a )?review|generate (?:a |the )?(?:review|summary))"
    r"|reviews? (?:was |is )?(?:skipped|failed|limit|paused|in progress)|to use \w+ here"
    r"|(?:rate|usage|quota) limits? (?:exceeded|reached|ha)|reached (?:your|their) "
    r"|too (?:large|big|many \w+) to review|(?:trial|subscription) has (?:ended|expired)",
    re.IGNORECASE,
)
_FOUND_NOTHING = re.compile(
    r"(?:(?:didn't|did not) find any|found no|^no(?= \w+\W*$| .*(?:found|generated)))"
    r" (?!other|security|performance|style)(?:\w+ ){0,2}(?:bugs|issues|comments|problems)"
    r"|(?:generated|have) no (?:\w+ )?(?:comments|feedback)|comments posted: 0|found nothing"
    r"|\bno (?:new |major )?(?:bugs|issues) (?:were )?found|^findings: none|^0 open findings",
    re.IGNORECASE,
)
_FOUND_SOME = re.compile(
    r"(?:generated|found|posted:|left) [1-9]\d*(?: (?:\w+ )?(?:comment|issue|bug)|$)"
    r"|here are some automated review suggestions",
    re.IGNORECASE,
)
_ABOUT_THE_REVIEW = re.compile(
    r"^(?:thank|hey\b|hi\b|review(?:ed)? (?:commit|effort)|findings:|\w+ reviewed \d|\d+ files? )"
    r"|\bI(?:'ve| have)? (?:left|added|made|reviewed|have a (?:few|couple))\b|unable to run its"
    r"|\b(?:inline|my|the|see) comments\b|\breview(?:ed)? (?:by|for commit)|@\w+ review|\bbugbot\b"
    r"|\bno (?:\w+ ){1,2}(?:issues|concerns|bugs)\b|\bbe posted inline|\bcomments failed to post",
    re.IGNORECASE,
)
_DESCRIBES = re.compile(
    r"^(?:(?:in )?(?:this|the|these) (?:pull request|merge request|PR|MR|changes?|patch|commit)\b"
    r"|overall\b|(?:add|introduc|updat|remov|replac|refactor|renam|implement|fix|mov|improv|bump)"
    r"(?:e?s|ed)\b)|\bLGTM\b|\blooks? (?:good|great|correct|fine|solid)|\b(?:nice|great|good) "
    r"(?:work|job)|\bwell[- ](?:done|structured|written|tested)|\b(?:is|are) new\b|`\W? now\b",
    re.IGNORECASE,
)
_FAULT = (
    r"\b(?:bugs?|crash|wrong|incorrect|fail|leak|break|broken|missing|never|race|overflow|unsafe"
    r"|vulnerab|inject|raises?|throws?|panic|drops?|los[est]|by zero|off.by.one)"
)
_OBJECTS = re.compile(
    r"^(?:however|but|unfortunately)\b"
    rf"|^th(?:e|is) \w+ (?:breaks|crashes|leaks|(?:makes|causes|will|can) .{{0,99}}{_FAULT})"
    rf"|(?:, but|\bI (?:found|noticed)|\bthere is an?) .{{0,300}}{_FAULT}"
    rf"|\bnow {_FAULT}|\b(?:introduces|has) an? (?:\w+ ){{0,2}}(?:bug|regression|race|vulnerab)",
    re.IGNORECASE,
)
# A sentence that starts like "Corrects" or "Moved", as in a list of changes.
_STARTS_WITH_VERB = re.compile(r"[A-Z][a-z]{2,}(?:s|ed) (?!in |at |on )")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
_FEWEST_WORDS = 4


class Summary(NamedTuple):
    """What the text of a review says."""

    findings: list[Finding]
    # The findings that were read from running text, which may only repeat a comment.
    prose: list[Finding]
    says_clean: bool
    says_found: bool
    is_refusal: bool
    # Whether the review's text has findings that could not be parsed.
    is_incomplete: bool


class _Block(NamedTuple):
    """A paragraph, heading, list item or table row, with the titles of enclosing <details>."""

    kind: str
    source: str
    folds: tuple[str, ...]


@dataclass
class _Entry:
    file: str
    line: int | None
    source: str
    folds: tuple[str, ...] = ()


def read_summary(body: str) -> Summary:
    blocks = list(_blocks(markup.normalized(body)))
    entries, rest = _anchored(blocks)
    findings = [f for one in entries for f in markup.finding_of(one.file, one.line, one.source)]
    texts = [_plain(block.source) for block in rest if not block.folds]
    sentences = [sentence for text in texts for sentence in _SENTENCE_END.split(text)]
    says_clean = any(map(_FOUND_NOTHING.search, sentences))
    opening = [text for text in texts if len(text.split()) > 1 and not _place(text)[0]][:2]
    is_refusal = not findings and any(map(_DID_NOT_REVIEW.search, opening))
    titles = {title for block in blocks for title in block.folds}
    titles |= {block.source for block in blocks if block.kind == "heading"}
    counts = [int(count[1]) for title in titles if (count := _FOLDED_COUNT.search(_plain(title)))]
    return Summary(
        findings,
        prose=[] if is_refusal else list(_prose(rest, says_clean)),
        says_clean=says_clean,
        says_found=any(map(_FOUND_SOME.search, sentences)),
        is_refusal=is_refusal,
        is_incomplete=len(body) > markup.LONGEST_BODY or max(counts, default=0) > len(findings),
    )


def _blocks(body: str) -> Iterator[_Block]:
    # An escaped underscore would split a path, and a closing tag ends the last block.
    body = _QUOTE_MARKS.sub("", body).replace("\\_", "_") + "\n</details>"
    folds: tuple[str, ...] = ()
    start, is_read = 0, [True]
    for mark in _FOLD.finditer(body):
        if mark["code"] and mark.end() < len(body):
            continue
        if is_read[-1]:
            text = body[start : mark.end() if mark["code"] else mark.start()]
            yield from (_Block(*block, folds) for block in _markdown_blocks(dedent(text)))
        start = mark.end()
        if mark["opens"]:
            # Track ten levels of <details> at most: no bot nests a finding deeper.
            folds = (*folds[:9], mark["title"] or "")
            is_read.append(is_read[-1] and not _NO_FINDINGS_UNDER.match(_plain(folds[-1])))
        elif mark["closes"] and len(is_read) > 1:
            folds = folds[:-1]
            is_read.pop()


def _markdown_blocks(text: str) -> Iterator[tuple[str, str]]:
    tokens, rows = markup.MARKDOWN.parse(text), text.split("\n")
    for index, token in enumerate(tokens):
        if markup.is_suggestion(token):
            yield "code", f"{token.markup}suggestion\n{token.content}{token.markup}"
        elif token.type == "tr_open" and token.map:
            is_first = tokens[index - 1].type == "thead_open"
            yield "columns" if is_first else "item", rows[token.map[0]].strip("| ")
        elif token.type == "hr":
            yield "rule", ""
        elif token.type == "html_block":
            yield "text", token.content
        elif token.type in ("heading_open", "paragraph_open"):
            kind = "heading" if token.type == "heading_open" else "item" if token.level else "text"
            yield from ((kind, entry) for entry in _NEW_ENTRY.split(tokens[index + 1].content))


def _anchored(blocks: list[_Block]) -> tuple[list[_Entry], list[_Block]]:
    """The findings that stand under their place, and the blocks that belong to none of them."""
    entries: list[_Entry] = []
    rest: list[_Block] = []
    entry = None
    for before, block in zip([_Block("rule", "", ()), *blocks], blocks, strict=False):
        anchor = next(filter(None, (pattern.match(block.source) for pattern in _ANCHORS)), None)
        if entry and len(block.folds) > len(entry.folds) and not anchor:
            entry.source += f"\n\n{block.source}" if block.kind == "code" else ""
        elif anchor:
            title = block.folds[-1] if block.folds else ""
            counted = _FILE_HEADING.fullmatch(_plain(title))
            file = _path(anchor) or (counted[1] if counted else "")
            text = block.source[anchor.end() :]
            entries.append(entry := _Entry(file, int(anchor["line"]), text, block.folds))
            if before.folds != block.folds and not (counted or _FOLDED_COUNT.search(title)):
                entry.source = f"{title}\n\n{text}"
            elif not text and before.kind == "item" and rest[-1:] == [before]:
                entry.source, entry = rest.pop().source, None  # the place follows its list item
        elif (
            entry
            and block.folds == entry.folds
            and block.kind != "rule"
            and not (block.kind == "heading" and entry.source)
        ):
            entry.source += f"\n\n{block.source}"
        else:
            entry = None
            rest.append(block)
    return entries, rest


def _prose(blocks: list[_Block], says_clean: bool) -> Iterator[Finding]:
    """A finding for each paragraph that does more than describe or praise the change."""
    # Whether the last heading, and the words that lead into a list, announce a description.
    section = lead_in = False
    # Whether a list stands under words of praise, and whether a table has a column of lines.
    is_praise = has_lines = False
    title = heading_file = ""
    for block in (block for block in blocks if block.kind != "code"):
        text = _plain(block.source)
        file, line = _place(block.source)
        if block.kind != "item":
            is_praise, has_lines = bool(_PRAISE.fullmatch(text)), bool(_LINE_COLUMN.search(text))
        elif is_praise and not _OBJECTS.search(text):
            continue
        if block.kind == "columns":
            lead_in = not _ABOUT_FINDINGS.search(text)
        elif block.kind == "heading":
            section = lead_in = bool(_OVERVIEW.search(text)) and not file
            title = block.source if file else ""
            heading_file = named["file"] if (named := re.search(_FILE, text)) else ""
        elif text.endswith(":") and not (file or re.search(_FAULT, text)):
            describes = section or _OVERVIEW.search(text) or _DESCRIBES.search(text)
            lead_in = bool(describes) and not _ABOUT_FINDINGS.search(text)
        elif "#discussion_r" not in block.source:  # else it only lists a comment
            lead_in = lead_in if block.kind == "item" else section
            source, title = f"{title}\n\n{block.source}", ""
            source = _LINE_CELL.sub(r":\g<line>\1", source, count=1) if has_lines else source
            file, line = _place(source)
            if not file and heading_file and (at := _STARTS_WITH_LINE.match(text)):
                file, line = heading_file, int(at["line"])
            is_plain = lead_in or bool(block.folds) or (says_clean and not re.search(_FAULT, text))
            if lead_in and _STARTS_WITH_VERB.match(text) and "However" not in text:
                continue
            for finding in markup.finding_of(file, line, source):
                said = _criticism(finding.description, is_description=is_plain and not file)
                if len(markup.WORD.findall(said)) >= _FEWEST_WORDS and (file or not block.folds):
                    yield finding.model_copy(update={"description": said})


def _criticism(paragraph: str, *, is_description: bool) -> str:
    kept = []
    for sentence in _SENTENCE_END.split(" ".join(paragraph.split())):
        if _OBJECTS.search(sentence):
            is_description = False
        elif _DESCRIBES.search(sentence):
            is_description = True
        elif _place(sentence)[0]:
            is_description = False
        elif any(p.search(sentence) for p in (_ABOUT_THE_REVIEW, _FOUND_NOTHING, _FOUND_SOME)):
            continue
        kept += [] if is_description else [sentence]
    return " ".join(kept)


def _place(text: str) -> tuple[str, int | None]:
    """The first file and line that the text names."""
    found = filter(None, (pattern.search(text) for pattern in _PLACES))
    first = min(found, key=lambda place: place.start(), default=None)
    return (_path(first), int(first["line"])) if first else ("", None)


def _path(place: re.Match[str]) -> str:
    return plain_path(unquote(place["file"]) if "://" in place[0] else place["file"])


def _plain(markdown: str) -> str:
    return " ".join(markup.bot_text(markdown).text.split())
