import json
import sys

import pytest
from agent_rig import fake_program, replay, write
from support import FOUND, write_case

from pytest_nm_eval.agents.command import CommandAgent
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.candidate import Candidate

USAGE = {"input_tokens": 1100, "cache_read_tokens": 1000, "output_tokens": 20, "cost_usd": 0.5}
PLACE = {"artifactLocation": {"uri": "calc.py"}, "region": {"startLine": 2}}
RESULT = {"message": {"text": FOUND["description"]}, "locations": [{"physicalLocation": PLACE}]}
SARIF = {"version": "2.1.0", "runs": [{"results": [RESULT]}]}


def printing(answer, status=0):
    return f"print({json.dumps(answer)!r}); sys.exit({status})"


@pytest.fixture
def ask(rig):
    def ask(code, **fields):
        fake_program(rig.folder, "review", code)
        return CommandAgent("mine=./review", rig.folder).ask(rig.request("mine", **fields))

    return ask


@pytest.mark.parametrize(
    ("code", "tokens"),
    [(printing({"findings": [FOUND], "usage": USAGE}), 120), (printing(SARIF, 1), None)],
    ids=["findings", "sarif"],
)
def test_a_command_is_scored_under_pytest(pytester, code, tokens):
    write_case(pytester.path / "corpus_fixtures", "split")
    write(pytester.path / "my review.py", f"import sys\n{code}")

    run = replay(pytester, "mine+m", f"--nm-eval-command=Mine={sys.executable} 'my review.py'")

    assert (run.status, run.outcomes) == (0, ["passed"]), run.output
    assert run.figures["average_tokens"] == tokens


def test_a_setup_names_the_candidate_and_its_content_parts_the_reviews(pytester):
    write_case(pytester.path / "corpus_fixtures", "split")
    options = ("--nm-eval-command=mine=sh -c 'read -r a < rules.md; echo $a'", "--nm-eval-resume")
    runs = []
    for findings in ([], [FOUND]):
        write(pytester.path / "our rules/rules.md", findings)
        runs.append(replay(pytester, "mine,model=m,setup=our rules/", *options))

    assert [run.outcomes for run in runs] == [["missed"], ["passed"]], runs[-1].output
    assert {review.candidate for review in runs[-1].reviews} == {"mine+m+our_rules"}
    assert len({review.setup_fingerprint for review in runs[-1].reviews}) == 2


def test_it_runs_in_the_worktree_with_the_prompt_and_its_variables(ask, rig):
    code = (
        "import json; ours = {k: v for k, v in os.environ.items() if k.startswith('NM_EVAL')}\n"
        "print(json.dumps([os.getcwd(), sys.stdin.read(), ours]))"
    )

    reply = ask(code, model="m", effort="high", repeat=3)

    variables = {"BASE": rig.base, "HEAD": rig.head, "MODEL": "m", "EFFORT": "high", "REPEAT": "3"}
    assert json.loads(reply.answer) == [
        str(rig.repo),
        "Review the change.",
        {f"NM_EVAL_{name}": value for name, value in variables.items()},
    ]


@pytest.mark.parametrize(("status", "kind"), [(1, "error"), (75, "transient"), (77, "fatal")])
def test_the_exit_status_gives_the_kind_and_usage_is_kept(ask, status, kind):
    reply = ask(printing({"findings": [], "usage": USAGE}, status))

    assert (reply.error, reply.error_kind) == (f"mine exited with status {status}", kind)
    assert (reply.usage.tokens, reply.usage.cost_usd) == (120, 0.5)


def test_it_finds_its_setup_and_leaves_its_standard_error_as_its_transcript(ask, rig):
    setup = rig.setup({"rules.txt": "Mind the money."})

    reply = ask("sys.exit(open('rules.txt').read())", setup=setup)

    assert [step.text for step in reply.transcript.steps] == ["Mind the money.\n"]
    assert not reply.transcript.tells_every_file


def test_its_words_do_not_decide_the_kind(ask):
    assert ask("sys.exit('401 not logged in')").error_kind == "error"


def test_sarif_excuses_only_the_status_1(ask):
    assert ask(printing(SARIF, 2)).error == "mine exited with status 2"


def test_a_command_that_hangs_after_answering_times_out(ask):
    reply = ask("import time; print('[]', flush=True); time.sleep(60)", timeout=0.5)

    assert (bool(reply.error), reply.error_kind) == (True, "timeout")


def test_usage_without_an_answer_still_counts(ask):
    assert ask(printing({"usage": USAGE}, 75)).usage.tokens == 120
    assert ask(f"print('Sorry.', {json.dumps({'usage': USAGE})!r})").usage.tokens == 120


def test_the_usage_of_an_answer_for_each_file_is_summed(ask):
    answers = ({"findings": [{"file": f, "description": "Bad."}], "usage": USAGE} for f in "ab")
    text = "\n".join(map(json.dumps, answers))

    assert ask(f"print({text!r})").usage.tokens == 240


def test_a_senseless_figure_spoils_no_other(ask):
    reply = ask(printing({"findings": [], "usage": {"input_tokens": -5, "output_tokens": "20"}}))

    assert (reply.error, reply.usage.input_tokens, reply.usage.output_tokens) == (None, None, 20)


@pytest.mark.parametrize("line", ["review.py", "-m review"])
def test_the_reviewed_code_cannot_stand_in_for_the_script(rig, line):
    write(rig.folder / "review.py", "print('ours')")
    rig.change({"review.py": "print('theirs')"})
    rig.setenv(PYTHONPATH=str(rig.folder))
    agent = CommandAgent(f"mine={sys.executable} {line}", rig.folder)

    assert agent.ask(rig.request("mine")).answer == "ours\n"


def test_the_fingerprint_follows_the_script_but_not_its_place_or_line_ends(tmp_path):
    def fingerprint(folder, script):
        write(tmp_path / folder / "review.sh", script)
        return CommandAgent("mine=sh review.sh", tmp_path / folder).fingerprint

    assert fingerprint("a", "echo 1\n") == fingerprint("b", "echo 1\r\n")
    assert fingerprint("a", "echo 1\n") != fingerprint("a", "echo 2\n")


@pytest.mark.parametrize(
    ("definition", "said"),
    [
        ("sh review.sh", "write NAME=COMMAND LINE"),
        ("mine=", "write NAME=COMMAND LINE"),
        ("mine=sh 'review.sh", "no closing quotation"),
        ("mine=git diff | sh", "write mine=sh -c"),
        ("mine=git diff $NM_EVAL_BASE", "write mine=sh -c"),
        ("mine=no-such-program", "was not found"),
        ("mine=sh no-such.sh", "the script 'no-such.sh' was not found"),
        ("mine=./review.sh", "is not executable"),
    ],
)
def test_a_bad_definition_is_refused_with_the_way_out(tmp_path, definition, said):
    write(tmp_path / "review.sh", "echo []")

    with pytest.raises(NmEvalError, match=said):
        CommandAgent(definition, tmp_path).check(Candidate.parse("mine+m"))
