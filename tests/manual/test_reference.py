"""The manual, checked against the code."""

import re

import click
import pytest
from support import PROJECT

import pytest_nm_eval
from pytest_nm_eval.cli.main import main
from pytest_nm_eval.model.review import Result, Review
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.plugin import hookspecs
from pytest_nm_eval.session.option_fields import FLAGS

PAGES = [PROJECT / "README.md", PROJECT / "corpus_fixtures/README.md"]
PAGES += sorted((PROJECT / "docs").rglob("*.md"))


def commands(group=main, prefix=""):
    """Each command's name with its flags."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            flags = {flag for param in command.params for flag in param.opts if flag[:2] == "--"}
            yield prefix + name, flags


def section(page, title):
    text = (PROJECT / "docs/reference" / page).read_text()
    return text.partition(f"# {title}\n")[2].partition("\n## ")[0]


def test_every_option_has_its_row():
    rows = re.findall(r"^\| `--nm-eval-([\w-]+)`", section("options.md", "Options"), re.MULTILINE)
    assert rows == [flag.name for flag in FLAGS.values()]


def test_every_command_has_its_row():
    rows = re.findall(r"^\| `(.+?)` \|", section("commands.md", "Commands"), re.MULTILINE)
    assert sorted(rows) == sorted(dict(commands()))


def test_every_user_property_is_listed():
    table = "".join(re.findall(r"^\|.*", section("options.md", "User properties"), re.MULTILINE))
    result = Result(Review(case_id="a", candidate="b"), (), Score())
    assert set(re.findall(r"`(\w+)`", table)) == set(result.properties())


def test_every_hook_and_public_name_is_listed():
    hooks = {name for name in vars(hookspecs) if name.startswith("pytest_")}
    assert set(re.findall(r"`(pytest_\w+)\(", section("hooks.md", "Hooks"))) == hooks
    listed = re.findall(r"`(\w+)`", section("hooks.md", "The public names"))[1:]
    assert listed == pytest_nm_eval.__all__
    assert [getattr(pytest_nm_eval, name).__name__ for name in listed] == listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
def test_a_page_names_only_what_exists(page):
    text = page.read_text()
    assert set(re.findall(r"--nm-eval-([a-z-]+)", text)) <= {flag.name for flag in FLAGS.values()}
    for name, flags in commands():
        for arguments in re.findall(rf"nm-eval {name}\b([^`\n|#]*)", text):
            assert set(re.findall(r" (--[a-z-]+)", arguments)) <= flags | {"--help"}, name
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
