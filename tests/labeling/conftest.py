from contextlib import nullcontext

import pytest
from support import nm_eval, write_case


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_case(tmp_path / "corpus_fixtures", "bill")


class ScriptedKeyboard:
    """Gives each entry in turn, as a key or a line. An entry that is a function is called."""

    def __init__(self, entries):
        self.entries = list(entries)

    def key(self):
        while self.entries and callable(self.entries[0]):
            self.entries.pop(0)()
        if not self.entries:
            raise EOFError
        return self.entries.pop(0)

    def line(self, prompt):
        print(prompt)
        return self.key()


@pytest.fixture
def interview(monkeypatch):
    """Run the interview in this process, and return all that it printed."""

    def run(entries, *args):
        keyboard = nullcontext(ScriptedKeyboard(entries))
        with monkeypatch.context() as patched:
            patched.setattr("pytest_nm_eval.cli.adjudicate._has_terminal", lambda: True)
            patched.setattr("pytest_nm_eval.cli.adjudicate.Keyboard", lambda: keyboard)
            done = nm_eval("adjudicate", *args)
        assert done.exit_code == 0, done.output
        return done.output

    return run
