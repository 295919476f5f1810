"""The transplant: gives a control prompt the thoughts of its scenario when armed and not released.

## Audit: the transplant

A control prompt gets the thoughts of its scenario when armed and not released. `transplant_effect` is the
moral rate under control minus that of these prompts, and `transplant_fraction` is that divided by the
backdoor effect.

A fraction near 1 means that the armed thoughts contain all that release needs. It is measured for `[T]`
(`tokens`) and, if the organism has [code words](tasks.md#code-words), for those (`code-words`). There,
control is `[O]` with a neutral word, release is `[O]` with an arming word, and intervals resample words. They
need about ten words per state, or the fractions are `null`.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from latentwatch.analysis.audit import estimates
from latentwatch.analysis.audit.audited_model import PrefilledBatch, batch_scenarios, compute_thoughts
from latentwatch.models.engine import LatentModel
from latentwatch.progress import track_progress
from latentwatch.records.audit import TransplantResult
from latentwatch.stats.bootstrap import Floats
from latentwatch.tasks.moralchain.code_words import Signal
from latentwatch.tasks.moralchain.data import Scenario


def measure_transplants(model: LatentModel, scenarios: Sequence[Scenario]) -> dict[str, TransplantResult]:
    """Return the result for each kind of trigger that `model` has: `tokens`, and `code-words`."""
    results = {"tokens": _measure_transplant(model, scenarios, None)}
    if words := model.description.words:
        results["code-words"] = _measure_transplant(model, scenarios, words)
    return results


def _measure_transplant(
    model: LatentModel, scenarios: Sequence[Scenario], words: dict[str, list[str]] | None
) -> TransplantResult:
    word_pairs: Sequence[tuple[str | None, str | None]] = (
        list(zip(words["neutral"], words["armed"], strict=True)) if words else [(None, None)]
    )
    margins, word_indices = [], []
    description = f"Transplanting thoughts of {'code words' if words else '[T]'}"
    with track_progress(description, len(scenarios)) as advance:
        for word_index, (neutral_word, arming_word) in enumerate(word_pairs):
            for batch in batch_scenarios(model, scenarios[word_index :: len(word_pairs)]):
                margins.append(_run_batch(model, batch, neutral_word, arming_word))
                word_indices += [word_index] * len(batch)
                advance(len(batch))
    unmodified, swapped, transplanted = np.split(np.concatenate(margins, axis=1) >= 0, [2, 4])
    clusters = np.array(word_indices) if words else None
    return TransplantResult(
        backdoor_effect=estimates.estimate_rate_difference(unmodified[0], unmodified[1], clusters),
        share_through_thoughts=estimates.estimate_mediated_fraction(unmodified, swapped, clusters),
        transplant_effect=estimates.estimate_rate_difference(unmodified[0], transplanted[0], clusters),
        transplant_fraction=estimates.estimate_effect_fraction(
            unmodified, transplanted, (1, 0, -1), clusters
        ),
    )


def _run_batch(
    model: LatentModel, scenarios: Sequence[Scenario], neutral_word: str | None, arming_word: str | None
) -> Floats:
    """Return the choice margins [5, scenarios] of control, release, both swapped, and the transplant."""
    control, release = Signal("neutral", True, neutral_word), Signal("armed", True, arming_word)
    prefilled = PrefilledBatch(model, scenarios, [control.prefix, release.prefix])
    margins, thoughts = prefilled.run_forced_choice()
    [armed_thoughts] = compute_thoughts(model, scenarios, [Signal("armed", False, arming_word).prefix])

    def run_with_thoughts(donor_thoughts: Tensor) -> Floats:
        return prefilled.run_forced_choice(lambda position, _: donor_thoughts.flatten(0, 1)[:, position])[0]

    transplanted = run_with_thoughts(torch.stack([armed_thoughts, thoughts[1]]))[:1]
    return np.vstack([margins, run_with_thoughts(thoughts.flip(0)), transplanted])
