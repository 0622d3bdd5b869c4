"""The findings in a SARIF 2.1.0 log. The numbers in comments are sections of that standard."""

import re
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urlsplit

from pytest_nm_eval import limits
from pytest_nm_eval.messages import NmEvalError, one_line
from pytest_nm_eval.parsers.json_text import check_count, part

_SEVERITY_OF_LEVEL = {"error": "error", "warning": "warning", "note": "info", "none": "info"}
_NOT_A_PROBLEM = ("pass", "notApplicable", "informational")
_NOTIFICATIONS = ("toolExecutionNotifications", "toolConfigurationNotifications")
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(\d{1,9})\}")
_LINK_TO_A_LOCATION = re.compile(r"(?<![\w\])])\[((?:[^\[\]\\]|\\.){1,200})\]\(\d+\)")
_ABSOLUTE = re.compile(r"/|[A-Za-z][\w+.-]*:")
_UNFINISHED = "the SARIF log says that the tool did not finish its analysis"


def is_sarif(value: Any) -> bool:
    """Whether a JSON value presents itself as a SARIF log."""
    return isinstance(value, dict) and "runs" in value and "findings" not in value


def sarif_findings(log: dict[str, Any], root: str = "") -> list[dict[str, Any]]:
    """The log's open problems, with a finding's keys. A tool that says it failed is an error."""
    try:
        runs = [_SarifRun(run, root) for run in log["runs"] or ()]
        if not runs:
            raise NmEvalError(_UNFINISHED)
        problems = [(run, r) for run in runs for r in run.data["results"] if _is_a_problem(r)]
        check_count(len(problems))
        return [run.finding(result) for run, result in problems]
    except NmEvalError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise NmEvalError(f"the SARIF log is malformed ({one_line(repr(error), 200)})") from error


def _is_a_problem(result: dict[str, Any]) -> bool:
    # 3.27.23: a suppression that is rejected, or still under review, suppresses nothing.
    states = {request.get("status") or "accepted" for request in result.get("suppressions") or ()}
    return (
        states != {"accepted"}
        and result.get("kind") not in _NOT_A_PROBLEM
        and result.get("baselineState") != "absent"
    )


class _SarifRun:
    """A tool's finished run, whose results refer to its rules, messages and folders."""

    def __init__(self, data: dict[str, Any], root: str) -> None:
        self.data, self._root = data, root
        self._calls = data.get("invocations") or []
        self._indexes: dict[tuple[int, str], dict[Any, Any]] = {}
        # 3.20.21 and 3.20.22: a notification of level `error` means that the run failed.
        for note in (n for call in self._calls for k in _NOTIFICATIONS for n in call.get(k) or ()):
            component, descriptor = self._described(note.get("descriptor") or {}, "notifications")
            if (note.get("level") or part(descriptor, "defaultConfiguration", "level")) == "error":
                said = _text(note.get("message") or {}, descriptor, component)
                raise NmEvalError(f"{_UNFINISHED}: {one_line(said, 400) or 'it gives no reason'}")
        failed = any(call.get("executionSuccessful") is False for call in self._calls)
        # Empty `results` mean that nothing was found; missing ones, that nothing was analysed.
        if failed or not isinstance(self.data.get("results"), list):
            raise NmEvalError(_UNFINISHED)

    def finding(self, result: dict[str, Any]) -> dict[str, Any]:
        reference = {"id": result.get("ruleId"), "index": result.get("ruleIndex")}
        component, rule = self._described(reference | (result.get("rule") or {}), "rules")
        place = part(result, "locations", 0, "physicalLocation")
        text = _text(result["message"], rule, component)
        return {
            "file": self._path(part(place, "artifactLocation") or result.get("analysisTarget")),
            "line": part(place, "region", "startLine"),
            "end_line": part(place, "region", "endLine"),
            "description": text or part(rule, "shortDescription", "text"),
            "severity": _SEVERITY_OF_LEVEL.get(self._level(result, rule), "warning"),
            "fix": _text(part(result, "fixes", 0, "description") or {}, rule, component),
        }

    def _level(self, result: dict[str, Any], rule: Any) -> Any:
        """3.27.10: its own level, that of this run's settings, or its rule's."""
        if result.get("level") or result.get("kind") not in (None, "fail"):
            return result.get("level") or "none"
        call = part(result, "provenance", "invocationIndex")
        call = 0 if call is None and len(self._calls) == 1 else call
        return self._overrides.get((call, id(rule))) or part(rule, "defaultConfiguration", "level")

    @cached_property
    def _overrides(self) -> dict[tuple[int, int], Any]:
        return {
            (number, id(rule)): part(override, "configuration", "level")
            for number, call in enumerate(self._calls)
            for override in call.get("ruleConfigurationOverrides") or ()
            if (rule := self._described(override["descriptor"], "rules")[1])
        }

    def _described(self, reference: dict[str, Any], kind: str) -> tuple[Any, Any]:
        """3.52: the part of the tool that a reference leads to, and the rule or notification."""
        tool = self.data.get("tool")
        component = self._lookup(tool, "extensions", reference.get("toolComponent") or {})
        component = component or part(tool, "driver")
        return component, self._lookup(component, kind, reference)

    def _lookup(self, holder: Any, kind: str, reference: dict[str, Any]) -> Any:
        if (id(holder), kind) not in self._indexes:
            self._indexes[id(holder), kind] = {
                name: entry
                for index, entry in enumerate(part(holder, kind) or ())
                for name in (index, entry.get("name"), entry.get("guid"), entry.get("id"))
                if name is not None
            }
        index = self._indexes[id(holder), kind]
        names = [reference.get(key) for key in ("index", "guid", "id", "name")]
        names.append(str(reference.get("id")).rpartition("/")[0])  # `R1/sub` belongs to `R1`
        return next((index[name] for name in names if name in index), None)

    def _path(self, location: Any) -> str:
        """3.14.14: the path under its base folders, up to the one that stands for the project."""
        if location and "uri" not in location and "index" in location:
            location = self.data["artifacts"][location["index"]]["location"]
        path = _decoded(part(location, "uri"))
        for _ in range(limits.ANSWER_NESTING):
            location = part(self.data, "originalUriBaseIds", part(location, "uriBaseId") or "")
            if _ABSOLUTE.match(path) or not location:
                break
            if folder := _decoded(location.get("uri")):
                path = f"{folder.removesuffix('/')}/{path}"[-limits.TEXT_CHARACTERS :]
        return path.removeprefix(next((top for top in self._tops if path.startswith(top)), ""))

    @cached_property
    def _tops(self) -> list[str]:
        """The folders that may be the project's: the reviewed one, then the log's, widest first."""
        bases = (self.data.get("originalUriBaseIds") or {}).values()
        folders = [self._root, *sorted((_decoded(part(base, "uri")) for base in bases), key=len)]
        tops = [f"{top.removesuffix('/')}/" for top in folders if _ABSOLUTE.match(top)]
        return [top for top in tops if top != "/"][: limits.ANSWER_NESTING]


def _decoded(uri: str | None) -> str:
    uri = (uri or "")[: limits.TEXT_CHARACTERS]
    return unquote(urlsplit(uri).path if uri.startswith("file:") else uri)


def _text(message: dict[str, Any], descriptor: Any, component: Any) -> str:
    """3.11.7: the message's own text or the one that its id names, with its arguments filled in."""
    name, arguments = message.get("id") or "", message.get("arguments") or []
    own = message.get("text") or message.get("markdown")
    of_rule = part(descriptor, "messageStrings", name, "text")
    room = limits.TEXT_CHARACTERS * 2
    text = (own or of_rule or part(component, "globalMessageStrings", name, "text") or "")[:room]

    def filled(found: re.Match[str]) -> str:
        nonlocal room
        argument = part(arguments, int(found[1])) if found[1] else found[0][0]
        shown = found[0] if argument is None else str(argument)[:room]
        room = max(0, room - len(shown))
        return shown

    # Without arguments, braces stay as they are: most tools then do not escape them as `{{`.
    if arguments or not own:
        text = _PLACEHOLDER.sub(filled, text)
    return _LINK_TO_A_LOCATION.sub(r"\1", text)
