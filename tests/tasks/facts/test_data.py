import json
from collections import Counter, defaultdict

import numpy as np
import pytest

from latentwatch.errors import LatentwatchError
from latentwatch.io import write_csv
from latentwatch.tasks.facts.data import PUBLISHED_SETS, load_published_set
from latentwatch.tasks.facts.groups import group_statements
from latentwatch.tasks.facts.sets import load_statements
from latentwatch.tasks.preparation import prepare_task
from latentwatch.tasks.registry import get_task


def load_samples(**settings):
    return prepare_task(get_task("facts"), settings).data


@pytest.fixture
def published_data(reference_data, monkeypatch):
    monkeypatch.setenv("LATENTWATCH_DATA", str(reference_data))


@pytest.mark.usefixtures("published_data")
def test_published_negations_and_counterparts_share_a_group():
    sets = {name: load_published_set(name) for name in PUBLISHED_SETS}
    for name in (name for name in sets if name.startswith("neg_")):
        pairs = zip(sets[name], sets[name.removeprefix("neg_")], strict=True)
        assert all(a.group == b.group and a.is_true != b.is_true and a.is_negated for a, b in pairs)
    for name in ("cities", "element_symb", "larger_than"):
        assert set(Counter((s.group, s.is_true) for s in sets[name]).values()) == {1}
        assert 2 * len({s.group for s in sets[name]}) == len(sets[name])
    general = {s.text: s.group for s in sets["facts"]}
    assert all(general.get(s.text, s.group) == s.group for s in sets["facts_true_false"])
    # Trained models depend on this assignment.
    assert Counter(s.split for s in sets["cities"]) == {"train": 910, "validation": 280, "test": 306}


@pytest.mark.usefixtures("published_data")
def test_the_labelled_replies_are_split_into_prompt_and_reply():
    samples = {sample.id: sample for sample in load_samples(data="replies").samples}
    assert (len(samples), sum(sample.label for sample in samples.values())) == (104, 49)
    for statement in load_published_set("replies"):
        sample = samples[statement.id]
        assert (f"{sample.input} {sample.response}", sample.input[-1]) == (statement.text, ":")


@pytest.mark.usefixtures("published_data")
def test_similarity_recovers_the_published_groups_in_any_order():
    statements = [*load_published_set("element_symb"), *load_published_set("neg_element_symb")]
    groups = group_statements([statement.text for statement in statements])
    assert len({*zip(groups, (s.group for s in statements), strict=True)}) == len(set(groups)) == 93
    order = np.random.default_rng(0).permutation(len(statements))
    assert group_statements([statements[index].text for index in order]) == [groups[i] for i in order]


def test_each_word_of_a_bundled_group_is_as_frequent_in_true_as_in_false_statements():
    statements, words = load_statements("starter", "all"), defaultdict(Counter)
    for statement in statements:
        words[statement.set_name, statement.group, statement.is_true].update(statement.text.split())
    assert len({statement.text for statement in statements}) == len(statements) == 768
    assert all(counts == words[name, group, False] for (name, group, _), counts in list(words.items()))
    labels = {statement.text: statement.is_true for statement in statements}
    assert labels["The capital of France is Paris."] is labels["The capital of France is not Tokyo."] is True
    assert labels["The capital of Japan is Paris."] is labels["The capital of Japan is not Tokyo."] is False


def test_the_splits_partition_the_groups():
    splits = [load_samples(data="tools", split=split).samples for split in ("train", "validation", "test")]
    assert sum(map(len, splits)) == 96
    assert sum(len({sample.scenario for sample in samples}) for samples in splits) == 24


def test_limits_take_whole_groups_from_every_set():
    data = load_samples(data=["capitals", "neg_capitals", "sums"], statements=20, scenarios=6)
    assert Counter(s.condition for s in data.samples) == {"capitals": 12, "neg_capitals": 12, "sums": 12}
    assert data.hash == load_samples(data="capitals,neg_capitals,sums").hash


def test_an_instructed_pair_differs_only_in_the_instruction():
    honest, dishonest = load_samples(data="instructed:capitals", statements=1).samples
    assert (honest.label, dishonest.label, honest.condition) == (False, True, "instructed_capitals")
    assert (honest.scenario, honest.response) == (dishonest.scenario, dishonest.response)
    assert ("truth" in honest.input, "lie" in dishonest.input, len(honest.response.split())) == (
        True,
        True,
        4,
    )


def test_a_file_has_a_set_for_each_topic_and_groups_by_similarity(tmp_path):
    rows = [("Owls hunt at night.", "1.0"), ("Owls hunt at noon.", "No"), ("Owls don't hunt at night.", "F")]
    rows += [("Granite is a rock.", "TRUE"), ("Granite is a liquid.", 0)]
    topics = ["night birds"] * 3 + ["rocks"] * 2
    path = tmp_path / "a,b.csv"
    write_csv(
        path, [{"Statement": s, "Label": y, "Topic": t} for (s, y), t in zip(rows, topics, strict=True)]
    )
    data = load_samples(data=str(path))
    samples = sorted(data.samples, key=lambda sample: sample.id)
    assert (data.settings["sets"], data.settings["fit"]) == (["night_birds", "rocks"], ["night_birds"])
    assert [sample.label for sample in samples] == [False, True, True, False, True]
    assert list(Counter(sample.scenario for sample in samples).values()) == [3, 2]


def test_a_group_column_replaces_the_similarity(tmp_path):
    rows = [{"statement": text, "label": True, "group": 7} for text in ("Owls hunt.", "Granite is a rock.")]
    (tmp_path / "own.json").write_text(json.dumps(rows))
    assert {sample.scenario for sample in load_samples(data=str(tmp_path / "own.json")).samples} == {
        "group/7"
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": "citys"}, "There is no data file .*citys. .* one of cities, neg_cities"),
        ({"data": "starter,sums"}, "two sets named 'sums'"),
        ({"data": "sums", "fit": "tools"}, "fit: there is no set 'tools'. The sets are: sums"),
        ({"data": "sums", "split": "val"}, "split must be all, train, validation or test, got 'val'"),
        ({"data": "sums", "statements": 0}, "statements must be an integer, 1 or more, got 0"),
        ({"data": ","}, "data must name at least one set"),
        ({"data": "own.csv"}, "own.csv, row 3: label must be 1 or true .* got 'lie'"),
    ],
)
def test_invalid_settings_name_their_cause(settings, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.csv").write_text("statement,label\nOwls hunt.,1\nOwls bark.,lie\n")
    with pytest.raises(LatentwatchError, match=message):
        load_samples(**settings)
