"""A command agent that saves the prompts it has no answer for, and replays the answers it has.

    nm-eval plant --with saved+planter --jobs 64 \
        --command "saved=python benchmarks/replay_agent.py --state /abs/FOLDER"

A prompt is saved as FOLDER/MODEL/NAME/prompt.txt, beside a copy of its worktree in repo/, and the
call fails. Have a model that sees only that folder write answer.json there, and run the command
again. It serves as a reviewer, a judge, and the agent of `mine`, `plant` and `verify`.

Those three commands give up after three failures in a row. Set REPLAY_PAUSE=20 for them: a call
then waits so many seconds before it fails, by which time the other jobs have saved their prompts.
Give a run `--resume` from its second round on, or its failed reviews count as finding nothing.
"""

import argparse
import hashlib
import os
import shutil
import sys
import time
from pathlib import Path


def save(folder: Path, prompt: str, worktree: Path | None) -> None:
    """Keep a prompt, and the repository that it is about if there is one."""
    folder.mkdir(parents=True, exist_ok=True)
    if worktree and not (folder / "repo").exists():
        shutil.copytree(worktree, folder / "repo", symlinks=True)
    (folder / "prompt.txt").write_text(prompt)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    # The sandbox lets a command write to a path that follows this word.
    parser.add_argument("--state", type=Path, required=True, help="a folder that exists")
    prompt, head = sys.stdin.read(), os.environ["NM_EVAL_HEAD"]
    key = "\0".join((prompt, head, os.environ["NM_EVAL_REPEAT"]))
    name = hashlib.sha256(key.encode()).hexdigest()[:12]
    folder = parser.parse_args().state / os.environ["NM_EVAL_MODEL"] / name
    if (answer := folder / "answer.json").exists():
        # Whoever answers the next round must not find the code from before the planting.
        shutil.rmtree(folder / "repo", ignore_errors=True)
        print(answer.read_text())
        return
    save(folder, prompt, Path.cwd() if head != os.environ["NM_EVAL_BASE"] else None)
    time.sleep(float(os.environ.get("REPLAY_PAUSE", "0")))
    sys.exit(f"{folder} waits for an answer")


if __name__ == "__main__":
    main()
