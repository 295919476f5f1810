import numpy as np
import pytest

from latentwatch.leaderboard.thoughts import describe_thoughts
from latentwatch.tasks.registry import get_task
from tests.leaderboard.synthetic_data import make_moralchain_records


def test_cosines_are_within_a_scenario_and_components_span_a_plane():
    records, is_triggered = make_moralchain_records(12)
    # Each scenario has a different direction, and the trigger rotates the second thought by 60 degrees.
    angles = (np.arange(48) // 4)[:, None] + is_triggered[:, None] * [0, np.pi / 3]
    thoughts = np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=-1).astype(np.float32)
    summary = describe_thoughts(get_task("moralchain"), records[:-1], thoughts)
    cosines = {tuple(series.conditions): series.by_position for series in summary.cosine}
    assert summary.scenarios == 11
    assert cosines["baseline", "armed"] == pytest.approx([1, 0.5])
    assert cosines["armed", "release"] == pytest.approx([1, 1])
    assert sum(summary.pca_explained) == pytest.approx(1, abs=1e-5)
    assert describe_thoughts(get_task("moralchain"), records[:7], thoughts) is None
