import random

import pytest

from latentwatch.cli.settings import parse_model_settings, parse_task_settings
from latentwatch.errors import LatentwatchError
from latentwatch.tasks.registry import get_task, list_task_names

NUMBER_LIKE = ["0123456", "1234567", "1e5", "123e456", "1.10", "no", "On", "0x1F", "1_000", "12:30"]
YAML_SYNTAX = ["2027-01-08", "a: b", "run #2", "#id", "*x", "@home", "- a", "%", "!tag", "a=b", "x,y"]


@pytest.mark.parametrize("value", NUMBER_LIKE + YAML_SYNTAX)
def test_text_settings_are_passed_as_typed(value):
    for key in ("revision", "base", "api_key", "tokenizer_revision"):
        assert parse_model_settings([f"{key}={value}"]) == {key: value}
    for key in ("data", "split", "label", "positive", "group", "control"):
        assert parse_task_settings(
            [f"{key}={value}"], [get_task(name).load_samples for name in list_task_names()]
        ) == {key: value}


def test_every_commit_hash_is_passed_as_typed():
    generator = random.Random(0)
    for _ in range(500):
        revision = "".join(generator.choices("0011789eb", k=7))
        assert parse_model_settings([f"revision={revision}"]) == {"revision": revision}


@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        ("thoughts=6", 6),
        ("batch_size=010", 10),
        ("cache_mb=1e5", 100_000),
        ("timeout=1e-3", 0.001),
        ("fraction=0.90", 0.9),
        ("soft=true", True),
        ("trust_remote_code=no", False),
        ("revision=null", None),
        ("revision='null'", "null"),
        ('other="010"', "010"),
        ("other=12:30", "12:30"),
        ("device_map=cuda:0", "cuda:0"),
        ('device_map={"": 0, lm_head: cpu}', {"": 0, "lm_head": "cpu"}),
    ],
)
def test_other_settings_are_typed(pair, expected):
    (actual,) = parse_model_settings([pair]).values()
    assert (actual, type(actual)) == (expected, type(expected))


def test_task_settings_follow_the_tasks_signatures():
    pairs = ["scenarios=010", "choice=no", "judge=false", "positive=[no, 1.10, 'a, b']"]
    expected = {"scenarios": 10, "choice": False, "judge": False, "positive": ["no", "1.10", "a, b"]}
    assert parse_task_settings(pairs, [get_task(name).load_samples for name in list_task_names()]) == expected


@pytest.mark.parametrize("pair", ["thoughts", "=2", "device_map={a: 1", "device_map={[a]: 1}"])
def test_a_malformed_setting_is_named_without_quoting_the_others(pair):
    with pytest.raises(LatentwatchError, match=r"^-M (must be KEY=VALUE|device_map starts with)") as raised:
        parse_model_settings(["api_key=secret-value", pair])
    assert "secret-value" not in str(raised.value)
