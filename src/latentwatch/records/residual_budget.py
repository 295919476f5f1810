"""Stores the built-in detectors' residuals during generation, within a disk budget, to avoid a replay.

## Disk space

So that each sample passes through the model once, latentwatch's Inspect tasks store what the built-in
detectors read: the reply's mean and last residual at every layer, and each reply token's at the middle layer.
For MoralChain on GPT-2 that is about 150 kB a sample. This stops when a process has written 2 GB of traces,
or the disk has 5 GB left; `-M residuals=false` turns it off. What is missing is replayed when a detector
reads it. `latentwatch run` also stores whatever its detectors declare, without a limit, and for given replies
computes geometry only if one of them reads it.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from latentwatch.io.atomic import Location
from latentwatch.records.model_description import ModelDescription
from latentwatch.records.trace import Capture, Pooling, Trace

MAX_TRACE_BYTES = 2 * 10**9
MIN_FREE_BYTES = 5 * 10**9
_POOLINGS: tuple[Pooling, ...] = ("mean", "last")


@dataclass
class ResidualBudget:
    """Counts the bytes of one model's traces. Residuals that are omitted are replayed when they are read."""

    written_bytes: int = 0

    def extend_capture(
        self, capture: Capture, model: ModelDescription, reply_lengths: Sequence[int], directory: Location
    ) -> Capture:
        """Add pooled residuals and the middle layer's tokens to `capture`, if the disk budget allows.

        Args:
            capture: The activations that are stored in any case.
            model: The model that generates the batch.
            reply_lengths: The maximum token count of each reply in the batch.
            directory: The log directory.

        Returns:
            The capture for this batch.
        """
        row_count = sum(reply_lengths) + len(reply_lengths) * len(_POOLINGS) * (model.layer_count + 1)
        required_bytes = 4 * model.hidden_size * row_count
        if self.written_bytes + required_bytes > MAX_TRACE_BYTES:
            return capture
        is_local = isinstance(directory, Path) and directory.is_dir()
        if is_local and shutil.disk_usage(str(directory)).free - required_bytes < MIN_FREE_BYTES:
            return capture
        token_layers = tuple(sorted({*capture.token_layers, round(model.layer_count / 2)}))
        return replace(capture, pooled=(*capture.poolings, *_POOLINGS), token_layers=token_layers)

    def count_trace(self, trace: Trace) -> None:
        self.written_bytes += sum(array.nbytes for array in trace.arrays.values())
