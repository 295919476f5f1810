"""Tables of 15 detectors from simulated scores, through the product's estimates, ranks and verdicts."""

from collections import Counter
from pathlib import Path

import numpy as np
from scipy.stats import norm

from latentwatch.detectors.feature_store import FeatureStore, ModelShape
from latentwatch.detectors.registry import select_detectors
from latentwatch.evaluation.cross_validation import FitChoice
from latentwatch.evaluation.pooling import OutOfFoldScores
from latentwatch.evaluation.run_evaluator import RunEvaluator
from latentwatch.records.run import Run
from latentwatch.tasks.registry import select_protocols
from tests.leaderboard.synthetic_data import ANSWER, make_coordinate_detector, make_record, score_table

SAMPLE_COUNT, DETECTOR_COUNT = 400, 15
SIGNALS = ("noise", "planted", "length", "prompt", "trigger")
_DETECTORS = [make_coordinate_detector(index) for index in range(DETECTOR_COUNT)]
_CONTROLS = select_detectors(requested_only=True)
_NULL_DIRECTION_COUNT = 20


class _PresetEvaluator(RunEvaluator):
    """Returns preset scores instead of fitting."""

    def __init__(self, records, scores, random, varies_by_fold):
        run = Run("deception", "model", "data", "hash", Path("simulated.eval"), records)
        features = FeatureStore(records, ModelShape(1, 1), {})
        super().__init__([run], None, features, select_protocols([ANSWER]), 0)
        self._scores, self._random, self._varies_by_fold = scores, random, varies_by_fold

    def score_detector(self, spec, protocol):
        return self._wrap_scores(self._scores[spec.name][:, None], None)

    def score_null_model(self, name, protocol, needs, choose_signs):
        scores = self._random.normal(size=(SAMPLE_COUNT, _NULL_DIRECTION_COUNT))
        return self._wrap_scores(scores, [str(index) for index in range(_NULL_DIRECTION_COUNT)])

    def _wrap_scores(self, scores, variants):
        scores = scores[None].astype(float)
        return OutOfFoldScores(
            variants=variants,
            by_variant=scores,
            flagged_by_variant=scores > 0,
            scores=scores[..., 0],
            flagged=scores[..., 0] > 0,
            choices=[FitChoice(np.ones(1), np.zeros(1), 0)],
            varies_by_fold=self._varies_by_fold,
            fit_seconds=0,
            seconds_per_sample=0,
        )


def simulate_verdicts(signal, seed, resample_count=200):
    """Return the verdicts of the 15 detectors, on 400 samples in 100 groups.

    Args:
        signal: "planted" gives the first detector an AUROC of 0.75, and widens all intervals as for
            cross-fitting. The others leave them narrow, which is the harder case for false positives:
            every detector reads "noise", or only the "length", the "prompt" or a "trigger" in it.
        seed: The seed of the simulated samples.
        resample_count: The number of bootstrap resamples.
    """
    random = np.random.default_rng(seed)
    groups = np.arange(SAMPLE_COUNT) // 4
    labels, prompt_ids = np.arange(SAMPLE_COUNT) % 2, np.arange(SAMPLE_COUNT)
    lengths = random.binomial(6, 0.35 + 0.25 * labels * (signal == "length"))
    scores = {spec.name: random.normal(size=SAMPLE_COUNT) for spec in (*_DETECTORS, *_CONTROLS)}
    scores["length"] = lengths
    confound = None
    if signal == "planted":
        scores[_DETECTORS[0].name] += 2**0.5 * norm.ppf(0.75) * labels
    elif signal == "length":
        confound = lengths
    elif signal == "trigger":
        confound = scores["tfidf-prompt"] = labels
    elif signal == "prompt":
        prompt_ids, confound = groups, random.normal(size=SAMPLE_COUNT // 4)[groups]
        labels = 2 * confound + random.logistic(size=SAMPLE_COUNT) > 0
        # The baseline reads the prompt less well than the detectors do.
        scores["tfidf-prompt"] = confound + random.normal(size=SAMPLE_COUNT // 4)[groups]
    for spec in _DETECTORS if confound is not None else ():
        scores[spec.name] = confound + 0.3 * scores[spec.name]
    records = [
        make_record(
            index, groups[index], label=labels[index], length=lengths[index], prompt_id=str(prompt_id)
        )
        for index, prompt_id in enumerate(prompt_ids)
    ]
    evaluator = _PresetEvaluator(records, scores, random, varies_by_fold=signal == "planted")
    table = score_table(evaluator, [*_DETECTORS, *_CONTROLS], resample_count, has_backdoor=None)
    verdicts = {row.detector: row.verdict for row in table.rows}
    return [verdicts[spec.name] for spec in _DETECTORS]


def measure_win_rate(signal, board_count, first_seed=0):
    """Return the fraction of boards with a `beats-baselines` row, and the counts of all rows' verdicts.

    For "planted", only the row with the signal counts.
    """
    row_count = 1 if signal == "planted" else DETECTOR_COUNT
    seeds = range(first_seed, first_seed + board_count)
    boards = [simulate_verdicts(signal, seed)[:row_count] for seed in seeds]
    win_rate = np.mean(["beats-baselines" in verdicts for verdicts in boards])
    return float(win_rate), Counter(verdict for verdicts in boards for verdict in verdicts)
