"""A pytest project with a corpus and a reviewer whose behaviour each test writes."""

import importlib
import json
import os
import pkgutil
import re
import subprocess
import sys
import textwrap
import time

import psutil
from support import BUG, FOUND, write_case

import pytest_nm_eval
from pytest_nm_eval.scrub import scrub

# The reviewer learns its case from the intent, since nothing else that it is handed names it.
# It writes its own JSON: importing `json`, and with it `re`, would double the time of each start.
_REVIEWER = """\
import os, sys, time
from _json import encode_basestring_ascii
def as_json(value):
    if isinstance(value, dict):
        return "{{%s}}" % ", ".join(as_json(k) + ": " + as_json(v) for k, v in value.items())
    if isinstance(value, list | tuple):
        return "[%s]" % ", ".join(map(as_json, value))
    if isinstance(value, str):
        return encode_basestring_ascii(value)
    return "null" if value is None else repr(value).lower()
prompt = sys.stdin.read()
model, repeat = os.environ["NM_EVAL_MODEL"], int(os.environ["NM_EVAL_REPEAT"])
rest = prompt.partition("change number ")[2]
number = int(rest.removesuffix(rest.lstrip("0123456789")) or -1)
HOME, FOUND = {home!r}, {found!r}
with open(HOME + "/calls", "a") as log:
    call = dict(number=number, model=model, repeat=repeat, cwd=os.getcwd(), pid=os.getpid())
    log.write(as_json(call) + "\\n")
def flag(name):
    return os.path.exists(HOME + "/" + name)
def first_time(name):
    try:
        os.mkdir(HOME + "/" + name)
    except FileExistsError:
        return False
    return True
def answer(*findings, status=0, **usage):
    usage = {{"input_tokens": 80, "output_tokens": 20, "cost_usd": 0.1, **usage}}
    print(as_json({{"findings": findings, "usage": usage}}))
    sys.exit(status)
"""
# pytest's own plugins for what no scripted project has. Each slows the start of a run.
_UNUSED_PLUGINS = "debugging doctest legacypath monkeypatch pastebin recwarn subtests unittest"


def import_all():
    """pytester forgets what a run imports, which is slow, and more than numpy can bear."""
    for module in pkgutil.walk_packages(pytest_nm_eval.__path__, "pytest_nm_eval."):
        importlib.import_module(module.name)
    for name in (
        "scipy.optimize",
        "scipy.special",
        "numpy.random",
        "json_repair",
        "xdist.dsession",
    ):
        importlib.import_module(name)
    scrub("its patterns are loaded on first use")


class ScriptedProject:
    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path
        self.corpus = self.path / "corpus_fixtures"
        self.store = self.path / ".nm-eval"
        self.script = self.path / "reviewer.py"
        # The reviewer keeps its log and its flags in the project, which a sandbox would hide.
        pytester.makeini(
            "[pytest]\nnm_eval_sandbox = off\naddopts = -p no:randomly -p no:cov --assert=plain"
        )
        self.reviewer("answer(FOUND)")

    def cases(self, count, gold=(BUG,), start=0, **options):
        for number in range(start, start + count):
            intent = f"change number {number}"
            write_case(self.corpus, f"case-{number:02}", gold, intent=intent, **options)

    def reviewer(self, body):
        head = _REVIEWER.format(home=str(self.path), found=FOUND)
        used = sorted(set(re.findall(r"\b(json|re|subprocess)\.", body)))
        imports = "".join(f"import {name}\n" for name in used)
        self.script.write_text(imports + head + textwrap.dedent(body))

    def args(self, *args, models=("a",)):
        return [
            f"--nm-eval-command=bot={sys.executable} -S {self.script}",
            *(f"--nm-eval-candidate=bot+{model}" for model in models),
            "--json-report",
            f"--json-report-file={self.path / 'report.json'}",
            *map(str, args),
        ]

    def run(self, *args, **options):
        """A run in this process, which saves the start of another."""
        fewer = (arg for name in _UNUSED_PLUGINS.split() for arg in ("-p", f"no:{name}"))
        return self.pytester.runpytest_inprocess(*fewer, *self.args(*args, **options))

    def run_apart(self, *args, **options):
        """A run in a process of its own, for a test that ends, limits or patches that process."""
        return self.pytester.runpytest_subprocess(*self.args(*args, **options), timeout=120)

    def start(self, *args, **options):
        """A run in a process group of its own, as a terminal would start it."""
        command = [sys.executable, "-m", "pytest", f"--basetemp={self.path / 'background'}"]
        return subprocess.Popen(
            [*command, *self.args(*args, **options)],
            cwd=self.path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def calls(self):
        log = self.path / "calls"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def report(self):
        return json.loads((self.path / "report.json").read_text())

    def items(self):
        """Each item's outcome and user properties, by its name."""
        return {
            test["nodeid"].partition("::")[2]: {
                "outcome": test["outcome"],
                **{k: v for pair in test.get("user_properties", ()) for k, v in pair.items()},
            }
            for test in self.report()["tests"]
        }

    def outcomes(self):
        return [item["outcome"] for _, item in sorted(self.items().items())]

    def rows(self, grader=0):
        return self.report()["nm_eval"]["graders"][grader]["candidates"]


def words(result):
    """A run's output on one line, so that a test does not depend on where it wraps."""
    text = result if isinstance(result, str) else "\n".join(result.outlines + result.errlines)
    return " ".join(text.split())


def timeless(value):
    """JSON without the figures that come from a clock."""
    if isinstance(value, dict):
        return {k: timeless(v) for k, v in value.items() if "duration" not in k}
    return [timeless(each) for each in value] if isinstance(value, list) else value


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def signal_group(process, number):
    os.killpg(process.pid, number)
    return process.communicate(timeout=120)[0]
