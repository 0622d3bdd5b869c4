"""The commands of the two how-tos, run as they are printed."""

import json

import pytest
from manual_pages import run_shell, shell_blocks
from support import commit


@pytest.mark.slow
def test_write_a_case(tmp_path):
    printed = run_shell("".join(shell_blocks("docs/how-to/write-a-case.md")), tmp_path)
    assert "Checked 1 case: no faults." in printed
    assert "1 missed" in printed


@pytest.mark.slow
def test_from_a_repository_to_a_recall_figure(tmp_path):
    code = "def greet(name):\n    return 'Hello ' + {}\n"
    commit(tmp_path, "Start", {"README.md": ""})
    commit(tmp_path, "Greet people", {"greet.py": code.format("nmae")})
    commit(tmp_path, "Fix undefined name `nmae` in greet", {"greet.py": code.format("name")})
    *start, replay = shell_blocks("docs/how-to/build-a-corpus.md")[0].splitlines()
    listing = "nm-eval adjudicate --json > answers.json"
    applying = "nm-eval adjudicate --apply answers.json"
    assert "1 question" in run_shell("\n".join([*start, listing]), tmp_path)
    answers = tmp_path / "answers.json"
    answers.write_text(answers.read_text().replace('"answer": null', '"answer": "real"'))
    # A run in which every item is pending exits with 5.
    assert "1 pending" in run_shell(f"{applying}\n{replay} || [ $? = 5 ]\n{listing}", tmp_path)
    (labels,) = tmp_path.glob("corpus_fixtures/cases/*/labels.json")
    (label,) = json.loads(labels.read_text())["findings"]
    same = answers.read_text().replace('"answer": null', '"answer": "same"')
    answers.write_text(same.replace('"same_as": null', f'"same_as": "{label["id"]}"'))
    assert "1 passed" in run_shell(f"{applying}\n{replay}", tmp_path)
    report = json.loads(run_shell("nm-eval report --json", tmp_path))
    assert report["graders"][0]["candidates"][0]["recall"] == 1
