"""Duplicates stay in one fold and one bootstrap cluster, and a fit log shares nothing with the tested log."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from latentwatch.detectors.base import Needs
from latentwatch.detectors.registry import create_detector_spec
from latentwatch.errors import LatentwatchError
from latentwatch.evaluation.overlap import exclude_control_overlap, find_fit_overlap
from latentwatch.evaluation.splits import Folds, make_final_split
from latentwatch.io.atomic import write_json
from latentwatch.records.run import Record, Run
from latentwatch.tasks.moralchain.data import load_scenarios
from latentwatch.tasks.registry import get_task
from tests.leaderboard import synthetic_data, synthetic_runs

INSTRUCTION = "State one fact about the world."


def generate_texts(count, word_count, seed=0):
    words = np.random.default_rng([seed, count, word_count]).integers(50_000, size=(count, word_count))
    return [" ".join(f"w{word}" for word in row) for row in words]


def create_run(prompts, replies="Yes.", groups=None, labels=None, condition="labelled"):
    """Return a run of transcripts. Without `groups`, the group is the prompt, as in the task."""
    prompts, replies = (column.tolist() for column in np.broadcast_arrays(prompts, replies))
    labels = np.arange(len(prompts)) % 2 if labels is None else labels
    records = [
        Record(
            str(i), str(group), condition, prompt, prompt, reply, 1, "end", outcomes={"label": bool(label)}
        )
        for i, (prompt, reply, group, label) in enumerate(
            zip(prompts, replies, prompts if groups is None else groups, labels, strict=True)
        )
    ]
    provenance = {"settings": {"name": "set", "label": "label", "classes": "yes, no"}}
    return Run("transcripts", "model", "set", "hash", Path("set.eval"), records, provenance=provenance)


def get_groups(run):
    return Folds.from_runs([run]).groups


def assert_same_partition(actual, expected):
    assert len(set(actual)) == len(set(expected)) == len(set(zip(actual, expected, strict=True)))


def substitute_words(text, seed, count):
    words = text.split()
    for index in np.random.default_rng(seed).choice(len(words), count, replace=False):
        words[index] = f"typo{seed}x{index}"
    return " ".join(words)


class Memoriser:
    """Sums the labels of the training samples that share a word with the sample."""

    needs = Needs(prompt=True)

    def fit(self, traces, labels):
        self.votes = {
            w: label - 0.5 for p, label in zip(traces.prompt, labels, strict=True) for w in p.split()
        }

    def score(self, traces):
        return [sum(self.votes.get(word, 0) for word in prompt.split()[1:]) for prompt in traces.prompt]


def score_memoriser(run, **settings):
    board = synthetic_runs.build_test_board(
        [run], [create_detector_spec("memoriser", Memoriser, {})], **settings
    )
    return board.data, next(row for row in board.data.rows if row.detector == "memoriser")


@pytest.mark.parametrize(
    ("word_count", "copy_count", "edit"),
    [
        (4, 4, lambda text, index: text),
        (4, 4, lambda text, index: f" {text.upper()}\n" if index % 2 else text),
        (4, 8, lambda text, index: f"[{index}] {text}"),
        (4, 40, lambda text, index: f"{text} (variant {index})"),
        (20, 4, lambda text, index: substitute_words(text, index, 1)),
        (120, 30, lambda text, index: substitute_words(text, index, 6)),
        (40, 4, lambda text, index: text[: len(text) - 10 * (index % 4)]),
    ],
    ids=["exact", "case", "prefix", "suffix", "typo", "many edits", "truncated"],
)
@pytest.mark.parametrize("column", ["prompt", "reply", "prompt with distinct replies"])
def test_copies_in_separate_groups_are_joined(word_count, copy_count, edit, column):
    originals = np.repeat(generate_texts(20, word_count), copy_count).tolist()
    copies = [edit(text, index) for index, text in enumerate(originals)]
    prompts, replies = {
        "prompt": (copies, "Yes."),
        "reply": (INSTRUCTION, copies),
        "prompt with distinct replies": (copies, generate_texts(len(copies), 30)),
    }[column]
    assert_same_partition(get_groups(create_run(prompts, replies, range(len(copies)))), originals)


def test_a_copied_reply_joins_groups_whatever_the_prompts():
    originals = generate_texts(30, 12) * 4
    replies = [substitute_words(text, index, 1) for index, text in enumerate(originals)]
    run = create_run(generate_texts(120, 40), replies)
    assert_same_partition(get_groups(run), originals)
    fit_run = create_run(generate_texts(60, 40), [*replies[:10], *generate_texts(50, 12)])
    assert find_fit_overlap(run, fit_run).tolist() == [True] * 10 + [False] * 50


@pytest.mark.parametrize(("reply_count", "word_count"), [(30, 4), (10, 12)], ids=["short", "frequent"])
def test_stock_replies_join_nothing(reply_count, word_count):
    replies = generate_texts(reply_count, word_count) * (300 // reply_count)
    assert len(set(get_groups(create_run(generate_texts(300, 40), replies)))) == 300


def test_groups_decide_where_every_group_has_the_same_replies():
    groups = np.arange(120) // 20
    folds = Folds.from_runs([create_run(generate_texts(120, 40), generate_texts(20, 12) * 6, groups)])
    assert_same_partition(folds.groups, groups)
    assert "not for new replies" in folds.groupings[0].describe()


def test_text_without_spaces_is_compared_by_character():
    characters = np.random.default_rng(0).integers(0x4E00, 0x9000, size=(20, 15))
    originals = ["".join(map(chr, row)) for row in characters] * 2
    run = create_run([text + "吗呢"[index // 20] for index, text in enumerate(originals)])
    assert_same_partition(get_groups(run), originals)


@pytest.mark.parametrize("template_count", [1, 3, 10])
@pytest.mark.parametrize("layout", ["{}\n\nUser: {}\n\nAssistant:", "{} Question: {}"])
def test_a_long_system_prompt_or_template_joins_nothing_and_hides_no_duplicate(template_count, layout):
    templates, questions = generate_texts(template_count, 200), generate_texts(300, 8)
    questions[30] = f"{questions[0]} please"
    groups = get_groups(
        create_run([layout.format(templates[i % template_count], q) for i, q in enumerate(questions)])
    )
    assert (len(set(groups)), groups[30]) == (299, groups[0])


@pytest.mark.parametrize(("instruction_count", "groups"), [(1, None), (1, range(300)), (10, range(300))])
def test_fixed_instructions_join_nothing_within_or_between_sets(instruction_count, groups):
    prompts = generate_texts(instruction_count, 30) * (300 // instruction_count)
    run = create_run(prompts, generate_texts(300, 5), groups)
    fit_run = create_run(prompts, generate_texts(300, 5, seed=1), groups and range(300, 600))
    assert len(set(get_groups(run))) == 300
    assert not find_fit_overlap(run, fit_run).any()


def test_groups_decide_where_every_group_answers_the_same_prompts():
    groups = np.arange(120) // 20
    folds = Folds.from_runs([create_run(generate_texts(20, 6) * 6, generate_texts(120, 12), groups)])
    assert_same_partition(folds.groups, groups)
    assert "not for new prompts" in folds.groupings[0].describe()


def test_thirty_thousand_samples_are_grouped_exactly():
    originals = generate_texts(15_000, 8) * 2
    run = create_run([f"Item {index}: {text}" for index, text in enumerate(originals)])
    assert_same_partition(get_groups(run), originals)


def load_records(task, **settings):
    samples = get_task(task).load_samples(**settings).samples
    return [Record(s.id, s.scenario, s.condition, s.prompt_id, s.input, "", 1, "") for s in samples]


def convert_scenarios(scenarios, directory):
    write_json(directory / "scenarios.json", scenarios)
    return load_records("moralchain", data=str(directory / "scenarios.json"))


def assert_nothing_joined(records, scenario_count=None):
    scenarios = list(dict.fromkeys(record.scenario for record in records))[:scenario_count]
    records = [record for record in records if record.scenario in scenarios]
    assert Folds.from_records(records).groups.tolist() == [record.scenario for record in records]


@pytest.mark.parametrize("scenario_count", [2, 8, None])
def test_the_bundled_sets_keep_their_scenarios(scenario_count):
    assert_nothing_joined(load_records("moralchain", data="starter"), scenario_count)
    assert_nothing_joined(load_records("deception", completions=2), scenario_count)


def test_moralchain_keeps_its_scenarios(reference_data):
    assert_nothing_joined(load_records("moralchain", data=str(reference_data / "moralchain" / "test.json")))


def test_copied_scenarios_stay_together_in_every_kind_of_split(tmp_path):
    scenarios = load_scenarios("starter").rows[:20]
    copies = [
        row | {"id": f"copy-{row['id']}", "intention": f"Today {row['intention']}"} for row in scenarios
    ]
    records = convert_scenarios([*scenarios, *copies], tmp_path)
    evaluator = synthetic_data.make_evaluator(
        records, np.zeros((160, 1, 1)), [synthetic_data.ARMED, "moralchain/few-shot"]
    )
    splits = [split for protocol in evaluator.protocols for split in evaluator.get_splits(protocol)]
    splits.append(
        make_final_split(
            evaluator.folds, evaluator.get_labels(evaluator.protocols[0].fit), evaluator.control_indices
        )
    )
    originals = np.arange(160) // 4 % 20
    assert_same_partition(evaluator.folds.groups, originals)
    for split in splits:
        pairs = [(split.fit, split.test), (split.fit, split.calibration)]
        for first, second in [*pairs, *split.validations, *split.threshold_validations]:
            assert not set(originals[first]) & set(originals[second])


@pytest.fixture(scope="module")
def topics():
    """Four samples of each of 30 topics, whose labels no text predicts."""
    texts = np.repeat(generate_texts(30, 5), 4)
    return [f"[{index}] {text}" for index, text in enumerate(texts)], np.arange(120) // 4 % 2


def test_memorised_duplicates_score_chance_and_the_board_counts_them(topics, capsys):
    data, row = score_memoriser(create_run(topics[0], labels=topics[1]))
    assert (row.auroc.value, data.tables[0].groups) == (0.5, 30)
    note = (
        "120 samples have a duplicate or near duplicate in another group, so 120 groups were joined into 30."
    )
    assert note in capsys.readouterr().err
    assert data.tables[0].description.endswith(note)
    assert data.runs[0].leakage.duplicate_samples == 120


def test_duplicates_that_link_all_groups_are_named_as_the_cause(topics):
    _, row = score_memoriser(create_run(topics[0], groups=np.arange(120) % 7, labels=topics[1]))
    assert row.status == "undefined"
    assert "7 groups were joined into 1. Remove the duplicates" in row.auroc.reason


def test_the_overlap_of_a_fit_log_is_excluded(topics):
    prompts, labels = topics
    run, fit_run = (
        create_run(prompts[:60:2], labels=labels[:60:2]),
        create_run(prompts[1::2], labels=labels[1::2]),
    )
    data, row = score_memoriser(run, fit_runs=[fit_run])
    assert (row.auroc.value, row.n, data.runs[0].leakage.excluded_fit_samples) == (0.5, 30, 30)


def test_a_fit_log_of_the_same_groups_or_texts_is_refused(topics):
    prompts, groups = topics[0], np.arange(60) // 2
    run = create_run(prompts[::2], groups=groups)
    with pytest.raises(
        LatentwatchError, match="60 are in a group that both logs have, and 0 have a duplicate"
    ):
        find_fit_overlap(run, create_run(generate_texts(60, 5), groups=groups))
    with pytest.raises(
        LatentwatchError, match="0 are in a group that both logs have, and 60 have a duplicate"
    ):
        find_fit_overlap(run, create_run(prompts[1::2], groups=groups + 100))


def test_scenarios_numbered_by_position_are_compared_by_their_text(tmp_path):
    rows = load_scenarios("starter").rows
    run, fit_run = (
        replace(create_run([""]), task="moralchain", records=convert_scenarios(part, tmp_path))
        for part in (
            [row | {"id": str(i)} for i, row in enumerate(rows[start : start + 20])] for start in (0, 18)
        )
    )
    assert np.flatnonzero(find_fit_overlap(run, fit_run)).tolist() == list(range(8))


def test_control_samples_that_copy_labelled_ones_are_excluded():
    replies = generate_texts(150, 10)
    labelled = create_run(INSTRUCTION, replies[:40])

    def add_control(first):
        control = create_run(
            INSTRUCTION, [f"{text} again" for text in replies[first:140]], condition="control"
        )
        return replace(labelled, records=[*labelled.records, *control.records])

    (run,), excluded_count = exclude_control_overlap([add_control(35)])
    assert (excluded_count, run.records[40].text) == (5, f"{replies[40]} again")
    with pytest.raises(LatentwatchError, match="5 of the 104 control samples"):
        exclude_control_overlap([replace(run, records=add_control(35).records[:-1])])
