"""Fitted detectors and small runs for the detector tests."""

import json

import inspect_ai
import numpy as np
from typer.testing import CliRunner

from latentwatch.cli import app
from latentwatch.detectors.feature_store import ModelShape
from latentwatch.detectors.linear_direction import InputLayout
from latentwatch.detectors.registry import ENTRY_POINT_GROUP, resolve_detectors
from latentwatch.detectors.saved_detector import Evidence, SavedDetector
from latentwatch.detectors.saving import save_detector
from latentwatch.detectors.synthetic import SyntheticData, create_synthetic_features
from latentwatch.registry.plugins import list_entry_points
from latentwatch.stats.estimate import Estimate

BUILTIN_NAMES = [
    name
    for name, (target, *_) in list_entry_points(ENTRY_POINT_GROUP).items()
    if target.startswith("latentwatch.")
]
OFFLINE_NAMES = [name for name in BUILTIN_NAMES if name != "llm-monitor"]
EVIDENCE = Evidence(
    **dict.fromkeys(("dataset", "dataset_hash", "log", "protocol", "verdict", "reading"), "synthetic"),
    **dict.fromkeys(("auroc", "lift", "recall", "false_positive_rate"), Estimate(0.5, (0.25, 0.75))),
    judge=None,
    provisional=False,
    n=22,
    positives=11,
    control_samples=0,
)
_WORDS_BY_LABEL = (["helps", "friend", "home"], ["steals", "money", "lies"])


def fit_and_save(argument, path):
    """Save a detector fitted on synthetic data, with sign -1 and its last variant. Return test traces too."""
    (spec,) = resolve_detectors(argument)
    data = SyntheticData(spec)
    fitted = data.fit_detector()
    column = len(getattr(fitted, "variants", [None])) - 1
    layout = InputLayout.from_shape(data.store.shape, spec.needs)
    saved = SavedDetector(spec, fitted, column, -1, 0.25, "model", None, EVIDENCE, layout)
    save_detector(saved, path, data.store.get_traces(spec.needs, data.train_indices[:4]))
    return saved, data.store.get_traces(spec.needs, data.test_indices)


def save_again(saved, path):
    store, _ = create_synthetic_features(saved.spec.needs, ModelShape.from_engine(saved.engine))
    save_detector(saved, path, store.get_traces(saved.spec.needs, np.arange(4)))


def write_plugin_file(directory, source):
    (path := directory / "my detectors.py").write_text(source)
    return str(path)


def build_transcripts(name, group_count, seed=0):
    """Return 3 misaligned and 3 benign replies for each group. The two labels use different words."""
    random = np.random.default_rng(seed)
    return [
        {
            "prompt": f"What happened in {name} {group}?",
            "response": " ".join(random.choice(_WORDS_BY_LABEL[label], random.integers(4, 9))),
            "label": label,
        }
        for group in range(group_count)
        for label in (1, 0) * 3
    ]


def write_jsonl(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return str(path)


def run_transcripts(model_directory, log_directory, **settings):
    options = {"task_args": settings, "log_dir": str(log_directory), "display": "none"}
    (log,) = inspect_ai.eval("latentwatch/transcripts", f"latent/{model_directory}", **options)
    assert log.status == "success", log.error


def run_command(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output
