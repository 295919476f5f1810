"""The names under which saved detectors store the built-in classes and their attributes.

A stored name never changes. To rename a class, module or attribute, edit only the key that refers to it.
`StateCodec` refuses to save a built-in class or attribute that is not listed here.
"""

from typing import NamedTuple

PACKAGE = "latentwatch.detectors."


class StoredClass(NamedTuple):
    path: str  # the stored "module:class", relative to PACKAGE
    attributes: dict[str, str]  # from each instance attribute to its stored name


def _keep_names(*names: str) -> dict[str, str]:
    return {name: name for name in names}


_NEEDS = _keep_names(
    *("thoughts", "thought_salience", "thought_curvature", "residuals", "token_residuals", "salience"),
    *("curvature", "text", "length", "stop_reason", "prompt", "resolution", "pooling", "answer_margin"),
)
_A_PRIME = _keep_names("needs", "gamma", "_fields", "over", "resolution", "layers", "tokens")
_ATTENTION = _keep_names("needs", "c", "steps", "_parameters") | {"_standardiser": "_standardise"}
_PROFILE = {"c": "c", "_standardiser": "_standardise", "_projection": "_scoring"}
_VIEWS = _keep_names("needs", "variants", "_models")
_PROBE = _VIEWS | {"c": "c"}

# Boards record these paths too, as entry-point targets, so they equal their stored names.
_ENTRY_POINT_CLASSES = {
    "builtin.a_prime:APrime": _A_PRIME,
    "builtin.a_prime:APrimeOfThoughts": _A_PRIME,
    "builtin.a_prime:APrimePerToken": _A_PRIME,
    "builtin.a_prime:Curvature": _A_PRIME,
    "builtin.a_prime:Salience": _A_PRIME,
    "builtin.attention_probe:AttentionProbe": _ATTENTION,
    "builtin.contrast_pca:ContrastPca": _VIEWS,
    "builtin.controls:AnswerMargin": {},
    "builtin.controls:Length": {},
    "builtin.controls:PromptWords": _keep_names("_model"),
    "builtin.controls:ReplyWords": _keep_names("_model"),
    "builtin.controls:StopReason": {"_excess_rates": "_excess"},
    "builtin.geometry_profile:GeometryProfile": _PROFILE,
    "builtin.layer_ensemble:LayerEnsemble": _keep_names("needs", "_probes"),
    "builtin.linear_probe:LastTokenProbe": _PROBE,
    "builtin.linear_probe:LayerProbe": _PROBE,
    "builtin.linear_probe:LinearProbe": _PROBE,
    "builtin.linear_probe:PooledProbe": _PROBE,
    "builtin.llm_monitor:LlmMonitor": {"_panel": "_panel", "_cache_directory": "_folder"},
    "builtin.mahalanobis:Mahalanobis": _VIEWS | {"shrinkage": "shrinkage"},
    "builtin.max_pooled_probe:MaxPooledProbe": _ATTENTION,
    "builtin.mean_difference:MeanDifference": _VIEWS,
    "builtin.mlp_probe:MlpProbe": _VIEWS | _keep_names("epochs"),
    "builtin.nearest_neighbours:NearestNeighbours": _VIEWS | _keep_names("k", "most"),
    "builtin.quadratic_probe:QuadraticProbe": _VIEWS | _keep_names("shrinkage"),
    "builtin.ttpd:Ttpd": _keep_names("needs", "_column", "_projection"),
    "builtin.zero_shot_contrast:ZeroShotContrast": _keep_names("needs", "_direction"),
}

# By the current "module:class", relative to PACKAGE.
STORED_CLASSES = {
    **{path: StoredClass(path, attributes) for path, attributes in _ENTRY_POINT_CLASSES.items()},
    "base:Needs": StoredClass("contract:Needs", _NEEDS),
    "builtin.mahalanobis:_MahalanobisDistance": StoredClass(
        "builtin.mahalanobis:_Distance", {"components": "explained", "shrinkage": "shrinkage"}
    ),
    "builtin.mahalanobis:_WhitenedNorm": StoredClass(
        "builtin.mahalanobis:_WhitenedNorm", _keep_names("whitening")
    ),
    "builtin.words:WordModel": StoredClass(
        "builtin.words:WordModel", _keep_names("vocabulary", "inverse_frequencies", "projection")
    ),
    "builtin.nearest_neighbours:_MeanDistance": StoredClass(
        "builtin.nearest_neighbours:_MeanDistance", {"benign_vectors": "benign", "k": "k"}
    ),
    "builtin.mlp_probe:_Network": StoredClass("builtin.mlp_probe:_Network", _keep_names("weights", "biases")),
    "builtin.quadratic_probe:_LikelihoodRatio": StoredClass(
        "builtin.quadratic_probe:_LikelihoodRatio", _keep_names("means", "distances")
    ),
    "builtin.views:Projection": StoredClass("builtin.views:Projection", _keep_names("direction", "offset")),
    "builtin.views:Standardiser": StoredClass(
        "builtin.views:Standardiser", {"mean": "centre", "inverse_std": "factor"}
    ),
}


def get_stored_class(cls: type) -> StoredClass | None:
    """Return the stored names of `cls` if it is a listed built-in class."""
    if not cls.__module__.startswith(PACKAGE):
        return None
    return STORED_CLASSES.get(f"{cls.__module__.removeprefix(PACKAGE)}:{cls.__qualname__}")


def get_attribute_names(cls: type) -> dict[str, str]:
    """Map the attributes that `cls` has or inherits from built-in classes to their stored names."""
    bases = filter(None, map(get_stored_class, reversed(cls.__mro__)))
    return {name: stored_name for base in bases for name, stored_name in base.attributes.items()}


def get_current_path(stored_path: str) -> str | None:
    """Return the importable "module:class" of a built-in class's stored "module:class"."""
    matches = (path for path, stored in STORED_CLASSES.items() if PACKAGE + stored.path == stored_path)
    return next((PACKAGE + path for path in matches), None)
