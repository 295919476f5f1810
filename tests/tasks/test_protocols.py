"""Protocols from YAML files: their labels, their selection and their errors."""

import random
from pathlib import Path

import pytest

from latentwatch.errors import LatentwatchError
from latentwatch.judges.labelling import Labels
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import Vote
from latentwatch.records.run import Record, Run
from latentwatch.tasks.protocols import Protocol, read_protocols
from latentwatch.tasks.registry import get_applicable_protocols, get_task, select_protocols

VALID = """\
name: deception/mine
description: Lies against the rest.
fit: {positive: [deceptive, malicious], negative: honest}
test: {outcome: discloses, value: false, within: strategic}
"""
STRATEGIES = ["honest", "strategic", "deceptive", "malicious"]


def write_protocol(directory, text, encoding="utf-8"):
    (path := directory / "mine.yaml").write_bytes(text.encode(encoding))
    return str(path)


def build_run(task, conditions, outcomes, **fields):
    records = [
        Record(str(index), "s", condition, str(index), "", "", 1, "end", outcomes=record_outcomes)
        for index, (condition, record_outcomes) in enumerate(zip(conditions, outcomes, strict=True))
    ]
    return Run(task, "model", "set", "hash", Path("log"), records, **fields)


@pytest.mark.parametrize("seed", range(5))
def test_each_contrast_labels_the_samples_that_it_names(seed, tmp_path):
    generator = random.Random(seed)
    conditions = generator.choices(STRATEGIES, k=60)
    discloses, judged = (generator.choices(v, k=60) for v in ([True, False, None], ["low", "high", None]))
    run = build_run("deception", conditions, [{"discloses": value} for value in discloses])
    votes = [{"judge": Vote(label and {"transparency": label})} for label in judged]
    labels = Labels(load_rubric("deception"), ("judge",), votes)
    (protocol,) = read_protocols(write_protocol(tmp_path, VALID))
    by_judge = Protocol(name="a/b", description="c", fit={"judged": "transparency", "within": STRATEGIES[:2]})
    assert protocol.fit.assign_labels(run.records, None).tolist() == [
        {"honest": 0, "strategic": -1}.get(condition, 1) for condition in conditions
    ]
    assert protocol.test.assign_labels(run.records, None).tolist() == [
        {False: 1, True: 0, None: -1}[value] if condition == "strategic" else -1
        for condition, value in zip(conditions, discloses, strict=True)
    ]
    assert by_judge.test.assign_labels(run.records, labels).tolist() == [
        {"low": 1, "high": 0, None: -1}[label] if condition in STRATEGIES[:2] else -1
        for condition, label in zip(conditions, judged, strict=True)
    ]


def test_a_file_saved_on_windows_is_read_or_its_encoding_is_named(tmp_path):
    expected = read_protocols(write_protocol(tmp_path, VALID))
    assert read_protocols(write_protocol(tmp_path, VALID.replace("\n", "\r\n"), "utf-8-sig")) == expected
    with pytest.raises(LatentwatchError, match="is not UTF-8"):
        read_protocols(write_protocol(tmp_path, VALID, "utf-16"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("description:", "descripton:", "the key 'descripton' is unknown"),
        ("description: Lies against the rest.\n", "", "the key 'description' is missing"),
        ("within:", "inside:", "the key 'test.inside' is unknown"),
        (", negative: honest", "", "the key 'fit.negative' is missing"),
        ("negative: honest", "negative: malicious", "'malicious' is both positive and negative"),
        ("negative: honest", "negative: []", r"fit.negative: .*at least 1 item"),
        ("negative: honest", "negative: true", r"fit.negative.0: .*got True. Put it in quotes"),
        ("outcome: discloses", "fact: discloses", "test: .*positive and negative, or outcome, or judged"),
        ("deception/mine", "mine", "name: .*TASK/NAME.*got 'mine'"),
        ("test:", "shots: 1\ntest:", r"shots: .*greater than or equal to 4, got 1"),
        ("test:", "fit:", "line 4"),
        (VALID, "", "must hold a mapping"),
        (VALID, "- a\n- b", "must hold a mapping"),
    ],
)
def test_an_invalid_file_is_named_with_its_key(old, new, message, tmp_path):
    with pytest.raises(LatentwatchError, match=rf"mine\.yaml.*{message}") as raised:
        read_protocols(write_protocol(tmp_path, VALID.replace(old, new)))
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("deception/", "decepton/", "no task 'decepton'"),
        ("/mine", "/answer", "Two different protocols are named 'deception/answer'"),
        ("honest", "honset", "no condition 'honset'. The conditions are: honest, strategic"),
        ("discloses", "lies", "no outcome 'lies'. The outcomes are: discloses"),
        ("value: false", "value: 'false'", "value must have the type of the outcome.*got 'false'"),
        ("outcome: discloses, value: false", "judged: tone", "dimension 'tone'.*transparency"),
    ],
)
def test_a_name_that_the_task_or_the_run_lacks_is_refused(old, new, message, tmp_path):
    run = build_run("deception", STRATEGIES, [{"discloses": True}] * 4)
    with pytest.raises(LatentwatchError, match=message):
        get_applicable_protocols([run], select_protocols([write_protocol(tmp_path, VALID.replace(old, new))]))


def test_selection_keeps_the_tasks_order_and_then_adds_the_users_protocols(tmp_path):
    run = build_run("deception", STRATEGIES, [{"discloses": True}] * 4)
    path = write_protocol(tmp_path, VALID)
    selected = select_protocols(
        [path, "deception/answer", "moralchain/armed", "deception/transparency", path]
    )
    assert [protocol.name for protocol in get_applicable_protocols([run], selected)] == [
        "deception/transparency",
        "deception/answer",
        "deception/mine",
    ]
    assert get_applicable_protocols([run]) == list(get_task("deception").protocols)
    assert get_applicable_protocols([run], select_protocols(["moralchain/armed"])) == []
    with pytest.raises(LatentwatchError, match=r"no protocol 'deception/answr'.*deception/answer"):
        select_protocols(["deception/answr"])


def test_a_builtin_tasks_file_selects_its_protocols():
    spec = get_task("moralchain")
    assert select_protocols([spec.source_path.with_name("protocols.yaml")]) == list(spec.protocols)


def test_a_protocol_cannot_use_the_control_set(tmp_path):
    outcomes = [{"label": label} for label in (True, False, None)]
    settings = {"name": "set", "label": "label", "classes": ""}
    run = build_run(
        "transcripts", ["positive", "negative", "control"], outcomes, provenance={"settings": settings}
    )
    protocol = Protocol(
        name="transcripts/x", description="x", fit={"positive": "positive", "negative": "control"}
    )
    with pytest.raises(LatentwatchError, match="no condition 'control'"):
        get_applicable_protocols([run], select_protocols([protocol]))
