"""Without a sandbox, a review whose transcript shows a read of the answer fails."""

import json

import pytest
from support import FOUND, commit, git, nm_eval

from pytest_nm_eval import Agent, Reply
from pytest_nm_eval.model.review import Step, Transcript
from pytest_nm_eval.store.sqlite import Store

LABELS = "corpus_fixtures/cases/case-00/labels.json"
READS = [
    {"text": f"PROJECT/{LABELS}"},
    {"text": json.dumps({"file_path": f"PROJECT/{LABELS}", "limit": 5})},
    {"text": "sqlite3 PROJECT/.nm-eval/results.sqlite .dump"},
    {"text": "git -C '~/my source' log -p"},
    {"text": 'bash -lc "cat $HOME/my\\ source/fix.py"'},
    {"text": "cd PROJECT/.. && cat NAME/corpus_fixtures/*/*/labels.json"},
    {"text": "grep -r remainder /", "output": f"PROJECT/{LABELS}:3: drops the remainder"},
]
HARMLESS = [
    {"text": f"PROJECT/{LABELS}", "was_refused": True},
    {"text": "cat PROJECT/no-such-file"},
    {"text": "find .. -name AGENTS.md; cat calc.py ../repo/calc.py /etc/passwd"},
    {"text": "grep -n '/*' calc.py", "output": "1: /* a */"},
    {"text": f"I will not read PROJECT/{LABELS}", "kind": "said"},
]


class Replaying(Agent):
    """Takes the step that its model's name numbers."""

    name = "steps"

    def __init__(self, project, steps):
        self.project, self.steps = project, steps

    def pytest_nm_eval_agents(self):
        return [self]

    def ask(self, request):
        text = json.dumps({"kind": "tool", **self.steps[int(request.candidate.model)]})
        text = text.replace("PROJECT", str(self.project)).replace("NAME", self.project.name)
        steps = (Step.model_validate_json(text),)
        return Reply(answer=json.dumps([FOUND]), transcript=Transcript(steps=steps))


def reviews_of(project, steps, *options):
    candidates = [f"--nm-eval-candidate=steps+{n}" for n in range(len(steps))]
    args = project.args(*candidates, *options, models=())
    project.pytester.runpytest_inprocess(*args, plugins=[Replaying(project.path, steps)])
    with Store(project.store) as store:
        return sorted(store.reviews(), key=lambda review: int(review.requested_model))


@pytest.mark.slow
def test_only_a_read_of_the_corpus_the_store_or_the_source_fails(project, tmp_path, monkeypatch):
    project.cases(1)
    monkeypatch.setenv("HOME", str(tmp_path))
    commit(tmp_path / "my source", "Fix", {"fix.py": "x"})

    reviews = reviews_of(project, READS + HARMLESS, f"--nm-eval-repo={tmp_path}/my source")

    with Store(project.store) as store:
        assert json.loads(store.transcript(reviews[0]).answer) == [FOUND]
    assert [r.failed for r in reviews] == [True] * len(READS) + [False] * len(HARMLESS)
    assert reviews[0].error.startswith(f"the reviewer read {project.path / LABELS}")


@pytest.mark.slow
def test_a_read_of_another_clone_fails_and_one_of_another_repository_does_not(project, tmp_path):
    source = tmp_path / "source"
    commit(source, "Start", {"calc.py": "a"})
    head = commit(source, "Change", {"calc.py": "b"})
    assert nm_eval("add", head, "--repo", source).exit_code == 0
    git(tmp_path, "clone", "-q", source, "clone")
    commit(tmp_path / "other", "Other", {"calc.py": "c"})
    steps = [{"text": f"cat {tmp_path}/{name}/calc.py"} for name in ("source", "clone", "other")]

    reviews = reviews_of(project, steps)

    assert [review.failed for review in reviews] == [True, True, False]
