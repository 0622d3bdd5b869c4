"""Writing the gate's job for GitHub Actions or GitLab CI, from the templates in `jobs/`."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import jinja2

from pytest_nm_eval import agents
from pytest_nm_eval.agents.headless import HeadlessAgent
from pytest_nm_eval.files import read_text, write_text
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.session.options import Options

_MAX_COST = 50
_TARGETS = {"github": "GITHUB_BASE_REF", "gitlab": "CI_MERGE_REQUEST_TARGET_BRANCH_NAME"}
_GITLAB_FILE, _GITLAB_INCLUDE = ".gitlab-ci.yml", ".gitlab/nm-eval.yml"
# opencode and pi take the key of whichever provider the model names.
_KEYS = {
    "claude": "ANTHROPIC_API_KEY",
    "codex": "CODEX_API_KEY",
    "copilot": "COPILOT_GITHUB_TOKEN",
    "gemini": "GEMINI_API_KEY",
    "openai": "OPENAI_API_KEY",
}


def write_job(service: str, options: Options) -> Iterator[str]:
    """Write the job unless its file exists, and tell the user what it still needs."""
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    baseline = options.baseline or options.project / "baseline.jsonl"
    judges = [options.judge] if options.judge and options.judge.lower() != "none" else []
    names = {Candidate.parse(text).agent for text in (*options.candidate, *judges)}
    clis = (a for a in agents.BUILT_IN if a.name in names and isinstance(a, HeadlessAgent))
    keys, source = sorted(_KEYS[name] for name in names & _KEYS.keys()), _installed_from()
    verdict = os.path.relpath(root / "nm-eval-verdict.md", here)
    reviewer = _reviewer(options)
    gate = _rendered(
        "gate.sh",
        project=_shell_path(here, root, root),
        corpus=_shell_path(options.corpus, here, root),
        baseline=_shell_path(baseline, here, root),
        max_cost=f"{_MAX_COST if options.max_cost is None else options.max_cost:g}",
        reviewer=reviewer,
        target=_TARGETS[service],
        summary='"$GITHUB_STEP_SUMMARY"' if service == "github" else verdict,
    )
    install = _rendered("install.sh", source=source)
    packages = [f"{cli.package}@{cli.tested_version}" for cli in clis]
    job = _rendered(f"{service}.yml", gate=gate, install=install, packages=packages, keys=keys)
    path = _place(service, root)
    if os.path.lexists(path):
        yield f"{os.path.relpath(path)} is left as it is; delete it to have it written anew."
    else:
        write_text(path, f"{job}\n")
        yield f"Wrote the gate's job to {os.path.relpath(path)}."
    if path == root / _GITLAB_INCLUDE:
        yield f"- In {_GITLAB_FILE}, add {_GITLAB_INCLUDE} under `include`."
    if not source:
        yield "- Set the CI variable NM_EVAL_SOURCE to git+URL of pytest-nm-eval."
    yield from (f"- Give the job the secret {key}." for key in keys)
    if not options.candidate:
        yield "- Add --candidate to the job's `nm-eval run`, and a step that installs its agent."
    if not baseline.exists():
        ledger = shlex.quote(os.path.relpath(baseline))
        is_in_ini = options.baseline and "baseline" not in options.typed
        ungated = " -o nm_eval_baseline=" if is_in_ini else ""
        yield "- Record a baseline:"
        yield f"  nm-eval run {reviewer}--cases=labeled --ledger={ledger}{ungated}"
    yield "- Commit the baseline and the corpus to the target branch first."


def _place(service: str, root: Path) -> Path:
    if service == "github":
        return root / ".github/workflows/nm-eval.yml"
    main = root / _GITLAB_FILE
    is_free = not os.path.lexists(main) or re.search("^nm-eval:", read_text(main), re.MULTILINE)
    return main if is_free else root / _GITLAB_INCLUDE


def _rendered(name: str, **values: object) -> str:
    # Other delimiters than Jinja's braces, which GitHub's `${{ }}` expressions also use.
    templates = jinja2.Environment("[%", "%]", "[[", "]]", trim_blocks=True)
    text = read_text(Path(__file__).with_name("jobs") / name)
    return templates.from_string(text).render(values).strip()


def _reviewer(options: Options) -> str:
    """The options of a run that were typed on this command, each followed by a space."""
    values = {
        "candidate": options.candidate,
        "command": [line for line, _ in options.command],
        "judge": [options.judge],
        "repeats": [options.repeats],
    }
    typed = (name for name in values if name in options.typed)
    return "".join(f"--{name}={_quoted(str(value))} " for name in typed for value in values[name])


def _shell_path(path: Path, start: Path, root: Path) -> str:
    if not path.resolve().is_relative_to(root):
        raise NmEvalError(f"a CI job cannot use {path}; keep it inside {root}")
    return _quoted(os.path.relpath(path.resolve(), start))


def _quoted(text: str) -> str:
    # No quoting keeps GitHub from expanding `${{`, or YAML from ending the script at a line break.
    if "${{" in text or not text.isprintable():
        raise NmEvalError(f"a CI job cannot use {text!r}; write it on one line, and without ${{{{")
    return shlex.quote(text)


def _installed_from() -> str | None:
    """pip's argument for the installed commit, if that came from a git URL without credentials."""
    origin = json.loads(distribution("pytest-nm-eval").read_text("direct_url.json") or "{}")
    commit, url = origin.get("vcs_info", {}).get("commit_id"), origin.get("url", "")
    is_plain = re.fullmatch(r"(https://|ssh://git@)[\w.:/~+%-]+", url)
    return f"git+{url}@{commit}" if commit and is_plain else None
