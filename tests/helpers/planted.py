"""A generated history: twenty bugs and their fixes, among changes that hide who is to blame."""

import random
import re
import subprocess
from dataclasses import dataclass

from planted_bugs import FUNCTIONS, SLIPS
from support import git


@dataclass(frozen=True)
class Planted:
    commit: str
    file: str
    lines: range


class _Project:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.files = {f"shop/{name}.py": [] for name in ("cart", "users", "text", "stock")}
        self.text = {}
        self.local = {}
        self.indent, self.quote, self.wrapped = 4, "'", False
        self.readme = "# Shop\n"
        self.stream = []

    def source(self, name):
        text = re.sub(r"\bamount\b", self.local.get(name, "amount"), self.text[name])
        if self.wrapped:
            text = re.sub(r"( +)return (.{12,})", r"\1return (\n\1    \2\n\1)", text)
        text = re.sub(r"(?m)^(?:    )+", lambda m: " " * (len(m[0]) // 4 * self.indent), text)
        return text.replace("'", self.quote)

    def content(self, path):
        return "\n\n".join(["import math\n", *map(self.source, self.files[path])])

    def home(self, name):
        return next(path for path, names in self.files.items() if name in names)

    def commit(self, message):
        def data(text):
            return f"data {len(text.encode())}\n{text}\n"

        number = len(self.stream) + 1
        tree = {path: self.content(path) for path in self.files} | {"README.md": self.readme}
        self.stream.append(
            f"commit refs/heads/main\ncommitter t <t@example.invalid> {1700000000 + number} +0000\n"
            + data(message)
            + "deleteall\n"
            + "".join(f"M 644 inline {path}\n{data(text)}" for path, text in tree.items())
        )
        return number

    def distract(self):
        name, path = self.random.choice(list(self.text)), self.random.choice(list(self.files))
        serial = len(self.stream)
        match self.random.randrange(9):
            case 0 | 1:
                self.local[name] = f"figure{serial}"
                self.commit(self.random.choice(["Rename a variable", "Use a clearer name"]))
            case 2:
                self.files[f"shop/part{serial}.py"] = self.files.pop(path)
                self.commit("Rename a module")
            case 3:
                self.files[self.home(name)].remove(name)
                self.files[path].insert(0, name)
                self.commit(self.random.choice([f"Move {name}", f"Fix the home of {name}"]))
            case 4:
                self.indent, self.quote = 6 - self.indent, "'\"".replace(self.quote, "")
                self.commit(self.random.choice(["Reformat", "Fix indentation and quotes"]))
            case 5:
                self.wrapped = not self.wrapped
                self.commit("Apply the team's line length")
            case 6:
                self.readme += f"Line {serial}\n"
                self.commit("Fix a mistake in the README")
            case 7:
                self.text[name] = re.sub(
                    r":(  # \d+)?\n", f":  # {serial}\n", self.text[name], count=1
                )
                self.commit("Fix a misleading comment")
            case 8:
                self.text[f"extra{serial}"] = (
                    f"def extra{serial}(amount):\n    return amount * {serial}\n"
                )
                self.files[path].append(f"extra{serial}")
                self.commit("Add a fixed surcharge")


def plant_bugs(repo, seed):
    """Make the repository. Returns, by the commit of each fix, where its bug came in."""
    project, open_bugs, planted = _Project(seed), [], {}
    project.commit("Start the shop")
    waiting = project.random.sample(list(zip(FUNCTIONS.split("\n\n"), SLIPS, strict=True)), 20)
    while waiting or open_bugs:
        if waiting and (len(open_bugs) < 4 or project.random.random() < 0.5):
            text, (right, wrong, message) = waiting.pop()
            name = re.match(r"def (\w+)", text)[1]
            project.files[project.random.choice(list(project.files))].append(name)
            project.text[name] = text.rstrip() + "\n"
            if project.random.random() < 0.5:
                # The function is right at first, and a later change breaks it.
                project.commit(f"Add {name}")
                project.distract()
                subject = project.random.choice([f"Simplify {name}", f"Speed up {name}"])
            else:
                subject = f"Add {name}"
            sound = project.text[name]
            project.text[name] = sound.replace(right, wrong)
            path = project.home(name)
            first = project.content(path).partition(f"def {name}(")[0].count("\n") + 1
            lines = range(first, first + project.source(name).count("\n"))
            open_bugs.append((name, sound, message, project.commit(subject), path, lines))
        else:
            name, sound, message, *origin = open_bugs.pop(0)
            header, body = project.text[name].partition("\n")[0], sound.partition("\n")[2]
            project.text[name] = f"{header}\n{body}"
            planted[project.commit(message)] = origin
        for _ in range(project.random.randrange(1, 4)):
            project.distract()
    repo.mkdir()
    git(repo, "init", "-q")
    stream = "".join(project.stream).encode()
    subprocess.run(["git", "-C", repo, "fast-import", "--quiet"], input=stream, check=True)
    ids = [None, *git(repo, "rev-list", "--reverse", "main").split()]
    return {ids[fix]: Planted(ids[bug], *place) for fix, (bug, *place) in planted.items()}
