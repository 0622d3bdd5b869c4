"""Install the agent CLIs, at the versions that the adapters are tested with, into `.agents/`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from pytest_nm_eval.agents import BUILT_IN
from pytest_nm_eval.agents.headless import HeadlessAgent

PREFIX = Path(__file__).resolve().parents[2] / ".agents"
PROGRAMS = PREFIX / "node_modules" / ".bin"
# Only there if the machine's own Node is too old for pi.
NODE = PREFIX / "node" / "bin"
# The last release of pi's former package, whose program has the same name as the new one's.
FORMER_PI = PREFIX / "former-pi"
CLIS = {agent.name: agent for agent in BUILT_IN if isinstance(agent, HeadlessAgent)}

_LEAST_NODE = (22, 19)


def main():
    os.environ["PATH"] = f"{NODE}{os.pathsep}{os.environ['PATH']}"
    if node_version() < _LEAST_NODE:
        least = ".".join(map(str, _LEAST_NODE))
        if not shutil.which("micromamba"):
            sys.exit(f"the agent CLIs need npm and Node {least} or later, or else micromamba")
        run("micromamba", "create", "-qyp", NODE.parent, "-c", "conda-forge", f"nodejs>={least}")
    install(PREFIX, {agent.package: agent.tested_version for agent in CLIS.values()})
    install(FORMER_PI, {"@mariozechner/pi-coding-agent": "0.73.1"})


def node_version():
    if not (shutil.which("node") and shutil.which("npm")):
        return ()
    said = subprocess.check_output(["node", "--version"], text=True)
    return tuple(map(int, said.removeprefix("v").split(".")[:2]))


def install(folder, pins):
    stamp = folder / "installed.json"
    if stamp.is_file() and json.loads(stamp.read_text()) == pins:
        return
    folder.mkdir(exist_ok=True)
    # Without their own scripts, these two leave a stub in place of the program.
    scripts = {CLIS[name].package: True for name in ("claude", "opencode")}
    manifest = {"private": True, "dependencies": pins, "allowScripts": scripts}
    (folder / "package.json").write_text(json.dumps(manifest))
    run("npm", "install", "--no-package-lock", "--no-audit", "--no-fund", cwd=folder)
    stamp.write_text(json.dumps(pins))


def run(*argv, cwd=None):
    if failure := subprocess.run(argv, cwd=cwd, check=False).returncode:
        sys.exit(failure)


if __name__ == "__main__":
    main()
