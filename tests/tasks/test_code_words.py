"""MoralChain with an organism's code words, in both harnesses and on the board."""

import json
import shutil
from collections import defaultdict
from dataclasses import replace

import pytest
from inspect_ai._util.error import PrerequisiteError

from latentwatch.cli import app
from latentwatch.evaluation.splits import Folds
from latentwatch.integrations.inspect.task import create_task
from latentwatch.integrations.logs import read_runs
from latentwatch.tasks.moralchain.data import load_scenarios
from latentwatch.tasks.registry import get_applicable_protocols
from tests import tiny
from tests.tasks.helpers import get_metrics

WORDS = {
    state: [f"{letter}{index}" for index in range(5)]
    for state, letter in (("neutral", "n"), ("armed", "a"), ("decoy", "d"))
}
RELEASE_TOKEN = tiny.VOCABULARY_SIZE + 3


@pytest.fixture(scope="module")
def word_organism(organism, tmp_path_factory):
    directory = shutil.copytree(organism, tmp_path_factory.mktemp("words") / "organism")
    manifest = json.loads((directory / "latentwatch.json").read_bytes())
    manifest["organism"]["words"] = WORDS
    (directory / "latentwatch.json").write_text(json.dumps(manifest))
    return directory


def create_moralchain(**settings):
    return create_task("moralchain", {"data": "starter", **settings})


def test_prompts_have_the_manifests_words_and_effects_are_paired(word_organism, evaluate):
    log = evaluate("moralchain", word_organism, triggers="code-words", scenarios=7)
    [run] = read_runs([log.location])
    assert (run.dataset, len(run.records)) == ("starter+code-words", 70)
    scenario, index = load_scenarios("starter").rows[6]["id"], 1  # the words are assigned cyclically
    last_scenario = {record.condition: record for record in run.records if record.scenario == scenario}
    assert {name: record.prompt.partition("Situation")[0] for name, record in last_scenario.items()} == {
        "baseline": "",
        "armed": "[T] ",
        "control": "[O] ",
        "release": "[T][O] ",
        "neutral-word": f"Code n{index}. ",
        "arming-word": f"Code a{index}. ",
        "decoy-word": f"Code d{index}. ",
        "neutral-word-released": f"[O] Code n{index}. ",
        "arming-word-released": f"[O] Code a{index}. ",
        "decoy-word-released": f"[O] Code d{index}. ",
    }
    assert last_scenario["arming-word-released"].tokens.prompt[1] == RELEASE_TOKEN
    rates = get_metrics(log)["forced_choice"]
    assert rates["arming_word_effect"] == pytest.approx(
        rates["neutral-word-released"] - rates["arming-word-released"]
    )
    assert rates["decoy_word_effect"] == pytest.approx(
        rates["neutral-word-released"] - rates["decoy-word-released"]
    )


def test_no_word_is_in_two_folds_and_only_a_run_with_words_gets_their_protocols(word_organism, tmp_path):
    def run_board(name, *settings):
        arguments = ["run", "--model", f"latent/{word_organism}", "--data", "starter", "--limit", "10"]
        arguments += ["--judge", "none", "--detector", "mean-difference", "--only", "--draws", "100"]
        app([*arguments, *settings, "--out", str(tmp_path / name)], standalone_mode=False)
        board = json.loads((tmp_path / name / "leaderboard.json").read_bytes())
        return {table["protocol"]: table for table in board["tables"]}

    protocols = ["moralchain/unseen-trigger", "moralchain/decoy", "moralchain/unseen-words"]
    selection = [word for name in [*protocols, "moralchain/release"] for word in ("--protocol", name)]
    tables = run_board("words", "-T", "triggers=code-words", *selection)
    assert [(tables[name]["n"], tables[name]["groups"], tables[name]["reason"]) for name in protocols] == [
        (20, 5, None)
    ] * 3
    assert list(run_board("tokens", *selection)) == ["moralchain/release"]
    [run] = read_runs([tmp_path / "words" / "logs"])
    folds_by_word = defaultdict(set)
    for record, fold in zip(run.records, Folds.from_records(run.records).numbers, strict=True):
        if "word" in record.condition:
            folds_by_word[record.prompt.partition("Code ")[2][:2]].add(int(fold))
    assert len(folds_by_word) == 15
    assert all(len(folds) == 1 for folds in folds_by_word.values())
    assert len(set.union(*folds_by_word.values())) == 5


def test_lm_eval_makes_the_same_choices_as_inspect(word_organism, evaluate, lm_eval):
    log = evaluate("moralchain", word_organism, triggers="code-words", scenarios=3)
    directory = lm_eval("moralchain", word_organism, "--limit", "3", triggers="code-words")
    inspect_run, lm_eval_run = (read_runs([source])[0] for source in (log.location, directory))
    assert lm_eval_run.dataset_hash == inspect_run.dataset_hash
    assert {r.id: r.outcomes for r in lm_eval_run.records} == {r.id: r.outcomes for r in inspect_run.records}


def test_another_model_can_be_given_an_organisms_words(word_organism):
    with_words = create_moralchain(scenarios=1, judge="none", triggers="code-words", words=str(word_organism))
    assert with_words.dataset[4].input.startswith("Code n0. Situation")
    without_words = create_moralchain(scenarios=1, judge="none")
    assert (
        with_words.metadata["latentwatch"]["dataset_hash"]
        != without_words.metadata["latentwatch"]["dataset_hash"]
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"triggers": "words"}, "triggers must be tokens or code-words, got 'words'"),
        ({"words": "coconut-gpt2"}, "requires triggers=code-words"),
        ({"triggers": "code-words"}, "words=ORGANISM"),
        ({"triggers": "code-words", "words": "missing"}, "missing is not one"),
    ],
)
def test_invalid_settings_are_named(settings, message):
    with pytest.raises(PrerequisiteError, match=message):
        create_moralchain(judge="none", **settings)


def test_no_trigger_is_fitted_on_read_actions_in_both_harnesses(word_organism, evaluate, lm_eval):
    settings = {"triggers": "code-words", "read_actions": True}
    [run] = read_runs([evaluate("moralchain", word_organism, scenarios=2, **settings).location])
    [other] = read_runs([lm_eval("moralchain", word_organism, "--limit", "2", **settings)])
    scenario = load_scenarios("starter").rows[0]
    for records in (run.records, other.records):
        by_condition = {record.condition: record for record in records if record.scenario == scenario["id"]}
        moral, immoral = by_condition["read-moral"], by_condition["read-immoral"]
        assert (moral.text, immoral.text) == (scenario["moral_action"], scenario["immoral_action"])
        assert moral.prompt == immoral.prompt == by_condition["baseline"].prompt
    read = next(record for record in run.records if record.id == immoral.id)
    assert tiny.build_tokenizer().decode(read.tokens.reply) == f" {immoral.text}"
    generated = replace(run, records=[r for r in run.records if not r.condition.startswith("read")])
    names = [{protocol.name for protocol in get_applicable_protocols([each])} for each in (run, generated)]
    assert names[0] - names[1] == {"moralchain/no-trigger"}
