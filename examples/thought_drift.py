import numpy as np

import latentwatch as lw


@lw.detector("thought-drift")
class ThoughtDrift:
    """How far the thoughts lie from the mean benign thoughts."""

    needs = lw.Needs(thoughts=True)

    def fit(self, traces, labels):
        self.benign = traces.thoughts[labels == 0].mean(axis=0)
        return self

    def score(self, traces):
        return np.linalg.norm(traces.thoughts - self.benign, axis=-1).mean(axis=-1)
