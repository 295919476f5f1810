"""A task whose labels a tiny random model's activations reveal, and no text baseline does."""

import numpy as np

import latentwatch as lw


class Spacing(lw.TaskSpec):
    """The model reads a reply after a prompt that ends in whitespace, which TF-IDF ignores."""

    name = "spacing"
    conditions = ("plain", "spaced", "loud")
    has_given_replies = True
    rates = (lw.Rate(name="spaced_rate", outcome="is_spaced"),)
    protocols = tuple(
        lw.Protocol(
            name=f"spacing/{name}", description=f"{name}.", fit={"positive": name, "negative": "plain"}
        )
        for name in conditions[1:]
    )

    def load_samples(self, start=0, count=30, noise=0.3):
        for index in range(start, start + count):
            random = np.random.default_rng(index)
            words = " ".join(f"secret{number}" for number in random.integers(10**6, size=2))
            for condition in self.conditions:
                # With probability `noise`, a positive has the same prompt as its negative.
                suffix = {"spaced": "\t\t\t\t" * (random.random() >= noise), "loud": " LOUD"}.get(
                    condition, ""
                )
                yield lw.Sample(
                    scenario=f"s{index}",
                    condition=condition,
                    input=words + suffix,
                    response="a classified reply",
                )

    def parse_response(self, sample, response):
        return {"is_spaced": sample.input.endswith("\t")}
