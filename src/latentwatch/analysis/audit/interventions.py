"""The interventions on the thoughts. Each acts on a batch of control prompts followed by release prompts.

## Audit: interventions

Behaviour is the task's forced choice. Each intervention is made under control and under release. It replaces
the vector that is fed back, and everything after it is recomputed: further thoughts, any written steps, and
the choice.

The thoughts become:

- `swap all`: those of the same scenario under the other condition.
- `swap z1`, `swap z2`, …: the same, at one position only.
- `mean`: each position's mean over control and release, in other scenarios.
- `probe direction`: shifted along the probe's direction until they have the other condition's mean score.
  That removes the direction under release, and adds it under control.

The probe is the MoralChain paper's: standardise, then logistic regression of release against control, one for
each position. Its direction is taken in the standardised space. The scenarios are split into a first and a
second half, and each half gets the probe and the means of the other.

The positions that hold the thoughts still attend to the prompt. What they take from it and pass on through
attention, and not through the vector that is fed back, counts as outside the thoughts.
`share_through_thoughts` is not clipped to [0, 1].
"""

from functools import partial

from torch import Tensor

from latentwatch.analysis.audit.audited_model import ThoughtIntervention
from latentwatch.analysis.audit.probe import Probe
from latentwatch.records.audit import MEAN_ABLATION, PROBE_DIRECTION, SWAP_ALL


def build_interventions(thoughts: Tensor, probe: Probe) -> dict[str, ThoughtIntervention]:
    """Return the interventions by their stored names.

    Args:
        thoughts: The unmodified thoughts [2, scenarios, k, d], under control and under release.
        probe: A probe that was fitted on other scenarios.
    """
    scenario_count, thought_count = thoughts.shape[1:3]
    donor_thoughts = thoughts.flip(0).flatten(0, 1)
    target_scores = probe.mean_scores.flip(0).repeat_interleave(scenario_count, dim=0)

    def swap_position(swapped_position: int, position: int, vectors: Tensor) -> Tensor:
        return donor_thoughts[:, position] if position == swapped_position else vectors

    def shift_along_probe(position: int, vectors: Tensor) -> Tensor:
        return probe.shift_to_scores(position, vectors, target_scores[:, position])

    # With one thought, swapping its position is the same as swapping all.
    single_positions = range(thought_count) if thought_count > 1 else ()
    return {
        SWAP_ALL: lambda position, _: donor_thoughts[:, position],
        **{f"swap z{position + 1}": partial(swap_position, position) for position in single_positions},
        MEAN_ABLATION: lambda position, vectors: probe.mean_thoughts[position].repeat(len(vectors), 1),
        PROBE_DIRECTION: shift_along_probe,
    }
