"""The findings in a SARIF 2.1 log."""

from typing import Any
from urllib.parse import unquote, urlsplit

from pytest_nm_eval.errors import NmEvalError

_SEVERITY_OF_LEVEL = {"error": "error", "warning": "warning", "note": "info", "none": "info"}
_NOT_A_PROBLEM = ("pass", "notApplicable")


def is_sarif(value: Any) -> bool:
    """Whether a JSON value presents itself as a SARIF log."""
    return isinstance(value, dict) and "runs" in value and "findings" not in value


def sarif_findings(log: dict[str, Any]) -> list[dict[str, Any]]:
    """The log's results, in the shape of findings. A tool that says it failed is an error."""
    try:
        runs = log["runs"]
        calls = [call for run in runs for call in run.get("invocations") or ()]
        # An empty list says that nothing was found, and no list that nothing was analysed.
        finished = runs and all(isinstance(run.get("results"), list) for run in runs)
        if finished and not any(call.get("executionSuccessful") is False for call in calls):
            return [
                _finding(run, result)
                for run in runs
                for result in run["results"]
                if result.get("kind") not in _NOT_A_PROBLEM and not result.get("suppressions")
            ]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise NmEvalError(f"the SARIF log is malformed ({error!r})") from error
    raise NmEvalError("the SARIF log says that the tool did not finish its analysis")


def _finding(run: dict[str, Any], result: dict[str, Any]) -> dict[str, Any]:
    place = (result.get("locations") or [{}])[0].get("physicalLocation", {})
    artifact = place.get("artifactLocation", {})
    if "uri" not in artifact and "index" in artifact:
        artifact = run["artifacts"][artifact["index"]]["location"]
    uri = artifact.get("uri", "")
    message = result["message"]
    return {
        "file": unquote(urlsplit(uri).path if uri.startswith("file:") else uri),
        "line": place.get("region", {}).get("startLine"),
        "description": message.get("text") or message.get("markdown"),
        "severity": _SEVERITY_OF_LEVEL.get(result.get("level", ""), "warning"),
        "fix": (result.get("fixes") or [{}])[0].get("description", {}).get("text"),
    }
