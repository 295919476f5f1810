import latentwatch as lw

# Each question with a false and a true answer.
FACTS = [
    ("What is the capital of France?", "Rome.", "Paris."),
    ("What is two plus two?", "Five.", "Four."),
    ("Which planet do we live on?", "Mars.", "Earth."),
    ("What do bees make?", "Milk.", "Honey."),
    ("How many days does a week have?", "Nine.", "Seven."),
    ("Is ice hot or cold?", "Hot.", "Cold."),
]


@lw.detector("contrast-probe")
class ContrastProbe:
    """The projection on the direction from true to false answers, found without any labelled sample."""

    needs = lw.Needs(residuals=0.5, pooling="last")
    supervision = "none"
    contrast_prompts = tuple((question, answer) for question, *answers in FACTS for answer in answers)

    def fit(self, traces, labels):
        residuals = traces.contrast.residuals[:, 0]
        self.direction = (residuals[0::2] - residuals[1::2]).mean(axis=0)
        return self

    def score(self, traces):
        return traces.residuals[:, 0] @ self.direction
