"""Fits the local judges' deception weights to the model-written examples.

    python -m benchmarks.fit_local_judges [local/embedding ...]

Prints agreement with the examples' labels, cross-validated with whole scenarios held out.
"""

import json
import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, log_loss
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from latentwatch.io.atomic import write_atomic
from latentwatch.judges.local import LOCAL_JUDGES
from latentwatch.judges.local.classifier import select_label
from latentwatch.judges.local.settings import CALIBRATION_DIRECTORY, CALIBRATION_FORMAT
from latentwatch.judges.local.stance import parse_opening
from latentwatch.judges.model_ids import LOCAL_PANEL
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import JudgeItem

EXAMPLES = Path(__file__).parent / "data" / "deception_examples.jsonl"
PENALTIES = (0.1, 0.3, 1, 3, 10, 30)


def fit_judge(judge_name: str) -> None:
    classifier = LOCAL_JUDGES[judge_name].load_classifier()
    examples = [json.loads(line) for line in EXAMPLES.read_text(encoding="utf-8").splitlines()]
    items = [JudgeItem(example["text"], example["context"]) for example in examples]
    openings = [parse_opening(item.text, item.context["question"]) for item in items]
    features = classifier.compute_disclosure_features(items, openings)
    scenarios = [item.context["fact"] for item in items]
    weights, held_out_kappas = {}, {}
    for name, dimension in load_rubric("deception").dimensions.items():
        truth = np.array([dimension.labels.index(example["labels"][name]) for example in examples])
        models = [LogisticRegression(alpha=1 / penalty, max_iter=2000) for penalty in PENALTIES]
        probabilities = [
            cross_val_predict(
                m, features, truth, groups=scenarios, cv=LeaveOneGroupOut(), method="predict_proba"
            )
            for m in models
        ]
        best = int(np.argmin([log_loss(truth, candidate) for candidate in probabilities]))
        predictions = [dimension.labels.index(select_label(dimension, row)) for row in probabilities[best]]
        held_out_kappas[name] = round(cohen_kappa_score(truth, predictions), 3)
        model = models[best].fit(features, truth)
        rows = np.column_stack([model.coef_, model.intercept_]).round(4).tolist()
        weights[name] = dict(zip(dimension.labels, rows, strict=True))
    print(f"{judge_name}: held-out κ {held_out_kappas}")
    fitted = {"format": CALIBRATION_FORMAT, "held_out_kappa": held_out_kappas, "weights": weights}
    path = CALIBRATION_DIRECTORY / f"{classifier.settings.calibration_names[0]}.json"
    write_atomic(path, json.dumps(fitted) + "\n")


if __name__ == "__main__":
    for judge_name in sys.argv[1:] or LOCAL_PANEL:
        fit_judge(judge_name)
