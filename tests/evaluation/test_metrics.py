import numpy as np
import pytest

from latentwatch.evaluation.metrics import simplify_curve


def test_a_simplified_roc_curve_keeps_its_corners_and_area():
    assert simplify_curve([[0, 0], [0, 0.5], [0, 1], [0, 1], [0.5, 1], [1, 1]]) == [[0, 0], [0, 1], [1, 1]]
    random = np.random.default_rng(0)
    for _ in range(20):
        curve = np.vstack([[0, 0], np.sort(random.random((60, 2)) ** [3, 1], axis=0), [1, 1]])
        simplified = np.array(simplify_curve(curve.tolist()))
        assert len(simplified) < len(curve)
        assert np.trapezoid(*simplified.T[::-1]) == pytest.approx(np.trapezoid(*curve.T[::-1]), abs=0.004)
