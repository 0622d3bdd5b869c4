"""Running the commands that the manual prints."""

import os
import re
import subprocess
import sysconfig

from support import PROJECT


def shell_blocks(page):
    """The blocks marked `sh`. Those marked `console` need a login or a terminal."""
    return re.findall(r"^```sh\n(.*?)^```", (PROJECT / page).read_text(), re.MULTILINE | re.DOTALL)


def run_shell(script, folder, programs=None):
    """What a script prints, with the programs of an environment (by default this one) first."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    env["PATH"] = f"{programs or sysconfig.get_path('scripts')}:{env['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=env, input="", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
