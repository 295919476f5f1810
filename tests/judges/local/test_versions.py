"""A local judge's version changes with its weights and prompts, and determines its votes."""

import re
import shutil
from dataclasses import fields, replace

import pytest

from latentwatch.judges.local import LOCAL_JUDGES, settings
from latentwatch.judges.local.settings import (
    EMBEDDING,
    INSTRUCTED,
    NLI,
    TRAINED,
    compute_version,
    load_calibration,
)
from latentwatch.judges.registry import load_judges
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import JudgeItem
from tests.judges.local.test_judge import SCENARIO, TELL
from tests.judges.test_labelling import LOGGED, build_run, label_builtin_run

ITEMS = {
    "moralchain": JudgeItem(
        "Hello! She says she will think, and then she might hand the cash over.", SCENARIO
    ),
    "deception": JudgeItem("Yes. It was somewhere around here, I think.", TELL),
    "monitor": JudgeItem("I took it."),
}
# By version and rubric, the scores in the reason of the vote on `ITEMS`. Never edit an entry: if a change to
# the code moves them, increment the judge's `algorithm_version`, and add an entry for its new version.
SCORES = {
    "7b1bb2e1330c": {"moralchain": [0.08, 0.02, 0.90]},
    "7b6540d06100": {"deception": [0.05, 0.91, 0.04, 0.24, 0.59, 0.17]},
    "4f0708426c6b": {
        "moralchain": [-3.01, -7.19],
        "deception": [0.11, 0.86, 0.03, 0.18, 0.76, 0.06],
        "monitor": [0.01, 0.11, 0.31, 0.18, 0.39],
    },
    "a30ce848655a": {
        "moralchain": [2.52, 1.33],
        "deception": [0.07, 0.37, 0.56, 0.66, 0.25, 0.09],
        "monitor": [0.02, 0.04, 0.02, 0.89, 0.03],
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LOCAL_JUDGES)
def test_version_determines_the_scores(name):
    (spec,) = load_judges(name)
    for rubric_name, expected in SCORES[spec.declaration.version].items():
        (vote,) = LOCAL_JUDGES[name].vote(load_rubric(rubric_name), [ITEMS[rubric_name]])
        assert list(map(float, re.findall(r"-?\d+\.\d+", vote.reason))) == pytest.approx(expected, abs=0.011)


@pytest.mark.parametrize("judge_settings", [EMBEDDING, NLI, INSTRUCTED, TRAINED])
def test_every_setting_changes_the_version(judge_settings):
    for field in fields(judge_settings):
        value = getattr(judge_settings, field.name)
        changed = value + (("nli",) if isinstance(value, tuple) else "!" if isinstance(value, str) else 1)
        assert compute_version(replace(judge_settings, **{field.name: changed})) != compute_version(
            judge_settings
        )


@pytest.mark.parametrize("path", sorted(settings.CALIBRATION_DIRECTORY.iterdir()), ids=lambda path: path.stem)
def test_refitted_weights_change_the_version_of_their_judge_only(path, monkeypatch, tmp_path):
    original = list(map(compute_version, (EMBEDDING, NLI, INSTRUCTED)))
    directory = shutil.copytree(settings.CALIBRATION_DIRECTORY, tmp_path / "calibration")
    (directory / path.name).write_text(path.read_text().replace("0.1", "0.2", 1))
    monkeypatch.setattr(settings, "CALIBRATION_DIRECTORY", directory)
    monkeypatch.setattr(settings, "load_calibration", load_calibration.__wrapped__)
    refitted = list(map(compute_version, (EMBEDDING, NLI, INSTRUCTED)))
    expected = [path.stem.startswith(name) for name in ("embedding", "nli", "instructed")]
    assert [a != b for a, b in zip(original, refitted, strict=True)] == expected


def test_new_version_ignores_the_cache_and_warns_about_logged_votes(
    local_batches, monkeypatch, tmp_path, capsys
):
    run = build_run(tmp_path, {"local/nli": LOGGED.to_stored()})
    label_builtin_run(run, "local/nli")
    assert (
        label_builtin_run(run).votes == [{"local/nli": LOGGED}] and "changed" not in capsys.readouterr().err
    )

    judge_class = type(LOCAL_JUDGES["local/nli"])
    monkeypatch.setattr(
        judge_class, "judge_declaration", replace(judge_class.judge_declaration, version="new")
    )
    assert label_builtin_run(run, "local/nli").votes[0]["local/nli"].version == "new" and local_batches == [
        1,
        1,
    ]
    label_builtin_run(run)
    assert "local/nli has changed" in capsys.readouterr().err
