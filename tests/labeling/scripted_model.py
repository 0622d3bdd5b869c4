"""A command that stands for the model of `verify` and `plant`, and keeps what it was asked."""

import json
import sys

# As the verifier, it groups findings by the word after "about", and goes by a "(verdict)" in them.
_SCRIPT = """\
import json, os, re, sys
prompt = sys.stdin.read()
lines = [json.loads(line) for line in prompt.split("\\n") if line.startswith("{")]
question = lines[0] if lines else None
def git(*args):  # importing `subprocess` would take longer than git does
    output, end = os.pipe()
    os.posix_spawnp("git", ["git", *args], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, end, 1)])
    os.close(end)
    text = open(output).read()
    os.wait()
    return text
call = {"prompt": prompt, "question": question, "diff": git("diff", "main", "HEAD")}
call |= {key: os.environ[f"NM_EVAL_{key.upper()}"] for key in ("base", "head")}
with open(sys.argv[2], "a") as log:
    log.write(json.dumps(call) + "\\n")
def topics(remark):
    return re.findall(r"about (\\w+)", remark["description"]) or [remark["description"]]
answer = {"bugs": []}
if question:
    groups = {}
    for index, finding in enumerate(question["findings"]):
        verdict = (re.findall(r"\\((\\w+)\\)", finding["description"]) or ["real"])[0]
        for topic in topics(finding):
            same = (i for i, label in enumerate(question["labels"]) if topic in topics(label))
            group = {"findings": [], "label": next(same, None), "verdict": verdict}
            group |= {"evidence": f"Seen: {topic}.", "description": f"It is wrong about {topic}."}
            groups.setdefault(topic, group)["findings"].append(index)
    answer = {"groups": list(groups.values())}
BODY
print(json.dumps({**answer, "usage": {"input_tokens": 9, "output_tokens": 1, "cost_usd": 0.25}}))
"""


class ScriptedModel:
    def __init__(self, folder):
        self._script, self._log = folder / "model.py", folder / "calls"
        command = f"model={sys.executable} -S {self._script} --log {self._log}"
        self.options = ("--with", "model+v1", "--command", command)
        self._log.touch()
        self.also("")

    def also(self, body):
        """Run this code before the answer is printed. It may change `answer`."""
        self._script.write_text(_SCRIPT.replace("BODY", body))

    @property
    def calls(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()]
