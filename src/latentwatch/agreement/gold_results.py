"""The type of `gold` in agreement.json and leaderboard.json. Field names are the stored keys."""

from latentwatch.stats.estimate import Estimate, ResultModel

type CorrectedEstimates = dict[str, dict[str | None, Estimate]]  # by measure, then by condition or None


class GoldCalibration(ResultModel):
    """The judges' agreement with the gold labels of one run."""

    model: str
    """The model's name."""
    dataset: str
    """The data set's name."""
    measure: str
    """The name of the judged rate."""
    labelled: int
    """The number of replies with a gold label."""
    cohen_kappa: Estimate
    """Cohen's κ between the judged and the gold outcome: positive, negative or neither."""


class CorrectedRate(ResultModel):
    """A judged rate or effect of one model, or its difference between two models."""

    model: str
    """The model's name."""
    minus_model: str | None
    """For a difference between models, the name of the one that is subtracted."""
    dataset: str
    """The data set's name."""
    measure: str
    """The name of the rate or effect."""
    condition: str | None
    """The rate's condition, or None for an effect."""
    labelled: int
    """The number of replies with a gold label."""
    raw: Estimate
    """The estimate from the judges' votes alone."""
    corrected: Estimate
    """The prediction-powered estimate of the value that gold labels on all replies would give."""
    gold_only: Estimate
    """The estimate from the gold labels alone."""


class GoldCorrection(ResultModel):
    """The judged rates, corrected by the labels of `--gold`."""

    models: list[GoldCalibration]
    """One for each judged rate of each run that has gold labels."""
    rates: list[CorrectedRate]
    """The rates and effects of those runs, then their differences."""

    def get_headline_estimates(self, model: str, dataset: str) -> CorrectedEstimates:
        """Return a run's corrected estimates, without the measures that lack an interval in any condition."""
        estimates: CorrectedEstimates = {}
        for rate in self.rates:
            if (rate.model, rate.minus_model, rate.dataset) == (model, None, dataset):
                estimates.setdefault(rate.measure, {})[rate.condition] = rate.corrected
        return {name: rows for name, rows in estimates.items() if all(e.interval for e in rows.values())}
