import json
import random
import shutil

import pytest
from homes import Workspace
from support import BUG, git, snapshot, write_case, write_labels

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.corpus.sets import apportion
from pytest_nm_eval.model.review import Run
from pytest_nm_eval.model.score import COUNTS
from pytest_nm_eval.session.corpus import diversified_ids
from pytest_nm_eval.store.sqlite import Store


@pytest.fixture
def own(tmp_path):
    """A workspace whose home is empty, for written cases."""
    return Workspace(tmp_path / "home")


def halves(shown):
    return {name: shown["sets"][name]["case_ids"] for name in ("diversified", "tune")}


@pytest.mark.parametrize("size", ["0", "3", "32"])
@pytest.mark.parametrize("in_place", [False, True])
def test_sets_agree_with_the_reference(imported, reference, size, in_place):
    if in_place:
        imported.corpus = imported.home / "eval"
        shutil.rmtree(imported.store)
    expected = reference.data["sets"]

    assert halves(imported.json("sets", "--size", size)) == expected["from_stored_pins"][size]

    shown = imported.json("sets", "--size", size, "--refresh")
    assert halves(shown) == expected["from_no_pins"][size]
    assert shown["sets"]["all"]["case_ids"] == expected["all"]
    for name, theirs in reference.data["set_summaries"][size].items():
        ours, counts = shown["sets"][name], theirs.keys() - {"self_score"}
        assert {key: ours[key] for key in counts} == {key: theirs[key] for key in counts}
        if ours["cases"]:
            score = theirs["self_score"]
            assert [ours["self_score"][n] for n in COUNTS] == [score["summary"][n] for n in COUNTS]
            for figure in ("recall", "precision", "precision_lower"):
                assert ours["self_score"][figure] == pytest.approx(score[figure])
        else:
            assert ours["self_score"] is None


def test_strata_are_those_of_the_reference(imported, reference):
    cases = read_cases(Corpus(imported.corpus))

    assert {case.id: list(case.strata.model_dump().values()) for case in cases} == {
        case["id"]: list(case["stratum"].values()) for case in reference.cases.values()
    }


def test_seats_are_shared_as_the_reference_shares_them(reference):
    for vector in reference.data["small_vectors"]["seats"]:
        assert apportion(vector["stratum_sizes"], vector["seats_to_fill"]) == vector["seats"]


def test_every_seat_is_given_out_and_no_stratum_overflows():
    chance = random.Random(1)
    for _ in range(500):
        sizes = [chance.randint(1, 30) for _ in range(chance.randint(0, 12))]
        free, one_each = chance.randint(0, 60), chance.random() < 0.3
        room = [1 if one_each else size for size in sizes]

        seats = apportion(sizes, free, one_each=one_each)

        assert sum(seats) == min(free, sum(room))
        assert all(0 <= taken <= most for taken, most in zip(seats, room, strict=True))


@pytest.mark.parametrize("form", [(), ("--json",), ("--markdown",)])
def test_sets_prints_no_path_url_or_finding(imported, reference, form):
    printed = imported("sets", *form).output

    assert "python" in printed
    hidden = [str(imported.corpus.parent), "example.com"]
    for case in reference.cases.values():
        hidden += [*case["changed_paths"], *(label["description"] for label in case["gold"])]
    assert [text for text in hidden if text in printed] == []


def test_a_pinned_case_keeps_its_seat_until_a_refresh(own):
    write_case(own.corpus, "b")
    write_case(own.corpus, "c")
    assert halves(own.json("sets", "--size", "1")) == {"diversified": ["b"], "tune": ["c"]}
    write_case(own.corpus, "a", [BUG, {**BUG, "id": "second"}])
    before = snapshot(own.corpus)

    assert halves(own.json("sets"))["diversified"] == ["b"]
    assert snapshot(own.corpus) == before
    assert halves(own.json("sets", "--refresh"))["diversified"] == ["a"]


def test_a_case_that_loses_its_gold_loses_its_seat_without_a_write(own):
    first = write_case(own.corpus, "a")
    write_case(own.corpus, "b")
    own("sets", "--size", "1")
    write_labels(first, [])
    corpus, before = Corpus(own.corpus), snapshot(own.corpus)

    assert diversified_ids(corpus, read_cases(corpus)) == {"b"}
    assert snapshot(own.corpus) == before


def test_empty_and_skewed_sets_are_warned_of(own):
    write_case(own.corpus, "unlabeled", None)
    assert "labeled is empty" in own("sets").stderr

    for name in "abc":
        write_case(own.corpus, name)
    write_case(own.corpus, "go", file="calc.go")
    assert "tune is empty" in own("sets", "--size", "4", "--refresh").stderr

    warnings = own("sets", "--size", "1").stderr
    assert "labeled is skewed: 3 of its 4 cases are of one kind" in warnings
    assert "it has no case of lang" in warnings


@pytest.mark.parametrize("tried_first", [[], ["--size", "9"]])
def test_the_advice_leads_to_the_split_that_it_promises(own, tried_first):
    for number in range(18):
        file = f"calc.{('py', 'go', 'ts', 'rs')[number % 4]}"
        write_case(own.corpus, f"case-{number}", [{**BUG, "file": file}], file=file)
    own.json("sets", "--size", "32")
    advice = own.json("sets", *tried_first)["warnings"][-1]
    assert advice.endswith("holds out 9 and leaves 9 to tune on")
    followed = own.json(*advice.split("`")[1].split()[1:])
    assert [len(ids) for ids in halves(followed).values()] == [9, 9]
    assert followed["warnings"] == []


@pytest.mark.parametrize(("labeled", "held"), [(1, 0), (3, 1), (30, 15), (70, 32)])
def test_by_default_at_most_half_is_held_out(own, labeled, held):
    write_case(own.corpus, "unlabeled", None)
    for number in range(labeled):
        write_case(own.corpus, f"case-{number}")
    corpus = Corpus(own.corpus)

    assert len(diversified_ids(corpus, read_cases(corpus))) == held
    shown = own.json("sets")
    assert [len(ids) for ids in halves(shown).values()] == [held, labeled - held]
    assert shown["size"] == held


def test_the_default_grows_with_the_corpus_and_drops_no_pin(own):
    def add(*suffixes):
        return [write_case(own.corpus, one, file=f"calc.{one}") for one in suffixes]

    add("py", "go")
    assert halves(own.json("sets"))["diversified"] == ["go"]
    add("ts", "rs")
    before = halves(own.json("sets"))
    assert len(before["diversified"]) == 2
    for name in before["tune"]:
        shutil.rmtree(own.folder(name))
    assert halves(own.json("sets")) == {**before, "tune": []}


def test_newer_pins_are_refused(own):
    write_case(own.corpus, "a")
    (own.corpus / "pins.json").write_text('{"version": 2, "other": 1}')

    assert "upgrade" in own("sets", status=4).stderr


@pytest.mark.parametrize("index", range(4))
def test_pruning_agrees_with_the_reference(imported, reference, index):
    scenario = reference.scenarios["prune"][index]
    command = ("prune", "--max-cases", scenario["max_cases"])
    before = snapshot(imported.corpus)

    assert imported.json(*command, "--dry-run")["removed"] == scenario["removed"]
    assert snapshot(imported.corpus) == before
    assert imported.json(*command)["removed"] == scenario["removed"]

    left = sorted(set(reference.data["sets"]["all"]) - set(scenario["removed"]))
    refs = [git(pool, "for-each-ref").splitlines() for pool in imported.corpus.glob("pools/*")]
    assert imported.case_ids() == left
    assert sorted({ref.split("/")[3] for pool in refs for ref in pool}) == left


def test_a_dry_run_works_in_a_home(work, reference):
    work.corpus = work.home / "eval"

    planned = work.json("prune", "--max-cases", "1", "--dry-run")

    assert planned["removed"] == reference.scenarios["prune"][3]["removed"]


def test_prune_spares_what_is_pinned_replayed_or_a_person_s_work(captured, reference):
    case_id = reference.case_id
    write_case(captured.corpus, "written", None)
    write_labels(captured.folder(case_id("abort#1")), [{"description": "typed, with no source"}])
    (captured.folder(case_id("user-fix#2")) / "proposals.json").write_text('{"version": 1}')
    captured("sets", "--size", "1")
    pins = json.loads((captured.corpus / "pins.json").read_text())
    pins["pins"][0]["case_id"] = case_id("skip-merged#1")
    (captured.corpus / "pins.json").write_text(json.dumps(pins))
    replayed = case_id("agent-ids#2")
    run = Run(id="r", started_at=0, graders=(1,), planned={}, case_ids=(replayed,), corpus="")

    with Store(captured.store) as store:
        store.hold(run.id)
        store.add_run(run)
        protected = captured.json("prune", "--max-cases", "1")["protected"]

    by_a_person = {
        case["id"]
        for case in reference.cases.values()
        if any(
            label["source"].startswith(("recorded-user", "recorded-post")) for label in case["gold"]
        )
    }
    spared = {"written", replayed, *map(case_id, ("abort#1", "user-fix#2", "skip-merged#1"))}
    assert set(captured.case_ids()) == spared | by_a_person
    assert protected["pinned"] == protected["evaluated"] == 1
    assert captured.json("prune", "--max-cases", "1")["removed"] == [replayed]


def test_a_pool_goes_with_its_last_case(work, reference):
    work("capture", reference.run_id("abort"))
    work("capture", reference.run_id("skip-merged"))
    work("sets", "--size", "1")

    work("prune", "--max-cases", "1")

    gateway = reference.data["repos"]["gateway"]["fingerprint"]
    assert [pool.stem for pool in work.corpus.glob("pools/*")] == [gateway]


def test_collection_prunes_to_the_configured_cap_and_then_rests(captured, reference):
    (captured.home / "config.yaml").write_text("eval:\n  max_cases: 18\n")
    write_case(captured.corpus, "does-not-count", None)
    pruned = reference.scenarios["prune"][2]["removed"]

    assert captured.json("capture", "--all")["pruned"] == pruned
    before = snapshot(captured.corpus)
    captured("capture", "--all")

    assert snapshot(captured.corpus) == before
    assert not (captured.corpus / "pins.json").exists()
    assert captured.json("capture", reference.run_id("user-fix"))["captured"] == pruned[:1]


def test_collection_brings_a_pruned_case_back_once_a_person_has_judged_it(captured, reference):
    case = reference.cases["approve-not-merged#1"]
    captured("prune", "--max-cases", "1")
    assert case["id"] not in captured.case_ids()
    captured.sql(
        "UPDATE step_rounds SET selection_source = 'user', selected_finding_ids = ? WHERE id = ?",
        *('["review-1"]', case["manifest"]["source_round_id"]),
    )

    assert captured.json("capture", "--all")["captured"] == [case["id"]]
