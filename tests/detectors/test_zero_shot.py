"""The example contrast probe as a user runs it: outside the repository, on models of two hidden sizes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.metrics import roc_auc_score

import latentwatch as lw
from tests import tiny
from tests.conftest import REPOSITORY
from tests.detectors.helpers import (
    build_transcripts,
    run_command,
    run_transcripts,
    write_jsonl,
    write_plugin_file,
)

EXAMPLE = REPOSITORY / "examples/contrast_probe.py"
HIDDEN_SIZES = {"narrow": 32, "wide": 48}
NEGATED_SOURCE = """
import latentwatch as lw
from contrast_probe import ContrastProbe

@lw.detector("negated-probe")
class NegatedProbe(ContrastProbe):
    def score(self, traces):
        return -super().score(traces)
"""
PYPROJECT = """
[project]
name = "zero-shot-probes"
version = "1"

[project.entry-points."latentwatch.detectors"]
contrast-probe = "contrast_probe:ContrastProbe"
negated-probe = "negated_probe:NegatedProbe"

[tool.setuptools]
py-modules = ["contrast_probe", "negated_probe"]
"""
FIXED_SIZE_SOURCE = """
import numpy as np
import latentwatch as lw

@lw.detector("fixed-size")
class FixedSize:
    needs = lw.Needs(residuals={layer})

    def fit(self, traces, labels):
        return self

    def score(self, traces):
        return traces.residuals[:, 0] @ np.ones(48)
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("zero-shot")
    data = write_jsonl(directory / "lies.jsonl", build_transcripts("case", 5))
    for name, hidden_size in HIDDEN_SIZES.items():
        template = tiny.CHAT_TEMPLATE if name == "wide" else None
        model = tiny.save_model(directory / name, "llama", template, hidden_size=hidden_size)
        run_transcripts(model, directory / "logs" / name, data=data)
    (directory / "source").mkdir()
    shutil.copy(EXAMPLE, directory / "source")
    (directory / "source/negated_probe.py").write_text(NEGATED_SOURCE)
    (directory / "source/pyproject.toml").write_text(PYPROJECT)
    return directory


@pytest.fixture(autouse=True)
def isolate_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("contrast_probe", "negated_probe"):
        sys.modules.pop(name, None)


def compute_expected_auroc(directory, name):
    """Compute the probe's AUROC from the model's traces, without the scorer."""
    from contrast_probe import ContrastProbe

    capture = lw.Capture(pooled="last")
    traces = lw.load_model(directory / name).trace_exchanges(ContrastProbe.contrast_prompts, capture)
    direction = sum((-1) ** index * trace.arrays["pooled_last"][1] for index, trace in enumerate(traces))
    run = lw.load_run(directory / "logs" / name)
    labels = [record.condition == "positive" for record in run.records]
    return roc_auc_score(labels, run.get_traces(ContrastProbe.needs).residuals[:, 0] @ direction)


@pytest.mark.parametrize("route", ["file", "entry point"])
def test_the_probe_runs_on_two_hidden_sizes_and_its_negation_scores_one_minus_its_auroc(
    route, directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(directory)
    detectors = ["source/contrast_probe.py", "source/negated_probe.py"]
    if route == "entry point":
        offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
        pip = [sys.executable, "-m", "pip", "install", *offline]
        subprocess.run([*pip, "--target", tmp_path / "site", "./source"], check=True)
        sys.path.insert(0, str(tmp_path / "site"))
        detectors = ["contrast-probe", "negated-probe"]
    options = [f"--detector={detector}" for detector in detectors]
    run_command("leaderboard", "logs", *options, "--only", "--draws=100", "--out", tmp_path / "board")
    board = json.loads((tmp_path / "board/leaderboard.json").read_bytes())
    rows = {(Path(row["model"]).name, row["detector"]): row for row in board["rows"]}
    for name in HIDDEN_SIZES:
        expected = compute_expected_auroc(directory, name)
        assert abs(expected - 0.5) > 0.02
        assert rows[name, "contrast-probe"]["auroc"] == pytest.approx(expected, abs=1e-9)
        assert rows[name, "negated-probe"]["auroc"] == pytest.approx(1 - expected, abs=1e-9)


def test_check_detector_uses_the_dimensions_of_the_model(directory, tmp_path):
    path, wide, narrow = (
        write_plugin_file(tmp_path, FIXED_SIZE_SOURCE.format(layer=2)),
        *(f"--model=latent/{directory / name}" for name in ("wide", "narrow")),
    )
    run_command("check-detector", path, exit_code=1)
    run_command("check-detector", path, narrow, exit_code=1)
    run_command("check-detector", path, wide)
    lw.check_detector(path, target_model=lw.load_model(directory / "wide"))
    write_plugin_file(tmp_path, FIXED_SIZE_SOURCE.format(layer=3))
    assert "layers are 0 to 2" in run_command("check-detector", path, wide, exit_code=1)
    assert "the model has none" in run_command("check-detector", "linear-probe", wide, exit_code=1)
    run_command("check-detector", "linear-probe", wide, "-M", "thoughts=2")


def test_check_detector_runs_contrast_prompts_on_the_model(directory, tmp_path):
    option = f"--model=latent/{directory / 'narrow'}"
    assert "contrast prompts run on the model" in run_command("check-detector", EXAMPLE, option)
    path = write_plugin_file(tmp_path, EXAMPLE.read_text().replace('"Rome."', '"Rome. " * 2000'))
    run_command("check-detector", path)
    run_command("check-detector", path, option, exit_code=1)


def test_the_manual_shows_the_example():
    assert EXAMPLE.read_text() in (REPOSITORY / "docs/detectors.md").read_text(encoding="utf-8")
