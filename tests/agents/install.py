"""Install the agent CLIs, at the versions that the adapters are tested with, into `.agents/`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from pytest_nm_eval.agents import BUILT_IN
from pytest_nm_eval.agents.headless import HeadlessAgent

PREFIX = Path(__file__).resolve().parents[2] / ".agents"
PROGRAMS = PREFIX / "node_modules" / ".bin"
CLIS = {agent.name: agent for agent in BUILT_IN if isinstance(agent, HeadlessAgent)}


def main():
    pins = {agent.package: agent.tested_version for agent in CLIS.values()}
    stamp = PREFIX / "installed.json"
    if stamp.is_file() and json.loads(stamp.read_text()) == pins:
        return
    if shutil.which("npm") is None:
        sys.exit("the agent CLIs need npm and Node 20 or later")
    PREFIX.mkdir(exist_ok=True)
    # Without their own scripts, these two leave a stub in place of the program.
    scripts = {CLIS[name].package: True for name in ("claude", "opencode")}
    manifest = {"private": True, "dependencies": pins, "allowScripts": scripts}
    (PREFIX / "package.json").write_text(json.dumps(manifest))
    npm = ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund"]
    if failure := subprocess.run(npm, cwd=PREFIX, check=False).returncode:
        sys.exit(failure)
    stamp.write_text(json.dumps(pins))


if __name__ == "__main__":
    main()
