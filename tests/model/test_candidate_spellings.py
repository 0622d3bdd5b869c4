import random

import pytest

from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.candidate import EFFORTS, Candidate

MODELS = ["opus", "GPT-5.1", "org/Model-7B:q4_0", "claude@20250101", "sonnet[1m]", "modèle"]


def typed(rng, word):
    pad = rng.choice(["", " ", "\t"])
    return pad + "".join(rng.choice([c, c.upper()]) for c in word) + rng.choice(["", " ", "\r"])


def test_every_spelling_of_a_candidate_gives_the_same_one():
    rng = random.Random(1)
    for _ in range(300):
        agent, model = rng.choice(["claude", "my-bot", "v2.bot"]), rng.choice(MODELS)
        effort = rng.choice([None, *EFFORTS])
        joined = [typed(rng, agent), model]
        pairs = [f"{typed(rng, 'model')}= {model}"]
        if effort:
            joined.append(typed(rng, effort))
            pairs.append(f"{typed(rng, 'effort')}={typed(rng, effort)}")
        rng.shuffle(pairs)
        meant = Candidate(agent=agent, model=model, effort=effort)
        for text in ("+".join(joined), ",".join([typed(rng, agent), *pairs]), meant.name):
            assert Candidate.parse(text) == meant


def test_any_text_is_refused_with_the_forms_or_is_fit_for_a_command_line():
    rng = random.Random(2)
    pieces = ["bot", "+", "+", ",model=", ",effort=", ",prompt=", "high", "-", " ", "=", "\x1b"]
    read, refusals = [], []
    for _ in range(3000):
        try:
            read.append(Candidate.parse("bot" + "".join(rng.choices(pieces, k=rng.randint(0, 5)))))
        except NmEvalError as error:
            refusals.append(str(error))
    assert min(len(read), len(refusals)) > 100
    assert all("write agent+model" in text and text.isprintable() for text in refusals)
    assert all(c.name.isprintable() and " " not in c.name and c.model[0] != "-" for c in read)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("claude", "names no model"),
        ("+opus", "no agent name"),
        ("claude+--help", "no model name"),
        ("claude+opus+hard", "'hard' is not one of"),
        ("claude+opus+high+more", "too many parts"),
        ("claude,modle=opus", "'modle' is unknown"),
        ("claude,model=a,Model=b", "given twice"),
        ("claude,model=a,prompt=", "prompt has no value"),
        ("claude,model=a,setup=.", "a folder of its own"),
    ],
)
def test_a_malformed_candidate_is_named_with_the_cause(text, cause):
    with pytest.raises(NmEvalError, match=cause):
        Candidate.parse(text)


def test_a_prompt_gives_its_stem_to_the_name():
    candidate = Candidate.parse("claude,model=opus,prompt=My Prompts/très court.md")
    assert candidate.prompt == "My Prompts/très court.md"
    assert candidate.name == "claude+opus+très_court"


@pytest.mark.parametrize("folder", ["rules.v2", "rules.v2/", "./ci/rules.v2", "/ci/rules.v2/."])
def test_a_setup_gives_its_folders_name_to_the_name(folder):
    candidate = Candidate.parse(f"claude,Setup={folder},model=opus,prompt=short.md")
    assert (candidate.setup, candidate.name) == (folder, "claude+opus+short+rules.v2")
