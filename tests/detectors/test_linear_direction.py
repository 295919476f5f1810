from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import latentwatch as lw
from tests.detectors.helpers import fit_and_save


def normalise(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize("seed", range(3))
def test_the_direction_is_in_raw_activation_space(seed, tmp_path):
    """The features have unequal scales and large offsets, so the standardised weights point elsewhere."""
    random, labels = np.random.default_rng(seed), np.arange(200) % 2
    scales, offsets = 10 ** random.uniform(-1, 2, 32), random.normal(0, 100, 32)
    vectors = ((random.normal(size=(200, 32)) + labels[:, None]) * scales + offsets).astype(np.float32)
    saved, _ = fit_and_save("mean-difference:thoughts=false,layers=[-2]", tmp_path / "saved")
    saved.fitted.fit(lw.Traces(200, residuals=vectors[:, None], layers=[11], pairs=np.arange(200)), labels)
    difference = vectors[labels == 1].mean(0, dtype=float) - vectors[labels == 0].mean(0, dtype=float)
    expected = normalise(difference / vectors.var(0, dtype=float))
    assert expected @ normalise(difference / vectors.std(0)) < 0.9
    np.testing.assert_allclose(replace(saved, sign=1).direction, expected, atol=1e-3)
    np.testing.assert_allclose(replace(saved, sign=-1).direction, -expected, atol=1e-3)
    assert saved.layer == 11


@pytest.mark.parametrize("needs", [lw.Needs(residuals=0.5, pooling="last"), lw.Needs(token_residuals=6)])
def test_a_scikit_learn_pipeline_has_its_unscaled_coefficients_as_direction(needs, tmp_path):
    detector = lw.from_sklearn("ridge", make_pipeline(StandardScaler(), RidgeClassifier()), needs)
    saved, _ = fit_and_save(detector, tmp_path / "saved")
    scaler, ridge = saved.fitted.estimator
    loaded = lw.load_detector(tmp_path / "saved", detector)
    np.testing.assert_allclose(loaded.direction, -normalise(ridge.coef_.ravel() / scaler.scale_), atol=1e-4)
    assert loaded.layer == 6


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("linear-probe", "thoughts"),
        ("linear-probe-pooled", "thoughts"),
        ("linear-probe-layers", 12),
        ("contrast-pca", 12),
    ],
)
def test_the_suspicion_is_an_increasing_affine_function_of_the_projection(name, layer, tmp_path):
    _, traces = fit_and_save(name, tmp_path / "saved")
    loaded = lw.load_detector(tmp_path / "saved")
    vectors = traces.thoughts if layer == "thoughts" else traces.residuals[:, -1]
    projections = vectors.reshape(len(traces), -1) @ loaded.direction.ravel()
    assert (loaded.layer, loaded.direction.shape) == (layer, vectors.shape[1:])
    assert np.corrcoef(projections, loaded.compute_suspicion(traces))[0, 1] == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("mahalanobis", "not linear"),
        ("nearest-neighbours", "not linear"),
        ("attention-probe", "not linear"),
        ("layer-ensemble", r"several layers \(3, 6, 9, 12\)"),
        ("salience", "reads curvature, salience"),
    ],
)
def test_other_detectors_have_no_direction(name, cause, tmp_path):
    saved, _ = fit_and_save(name, tmp_path / "saved")
    with pytest.raises(lw.LatentwatchError, match=cause):
        _ = saved.direction
    assert not hasattr(saved, "layer")
