"""Any scikit-learn estimator is a detector. The entry point in pyproject.toml registers this one."""

from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import latentwatch as lw

ridge = make_pipeline(StandardScaler(), RidgeClassifier(alpha=100))
RidgeProbe = lw.from_sklearn("ridge-probe", ridge, lw.Needs(residuals=0.5))
