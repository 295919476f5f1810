import json
import math
from typing import Annotated

import numpy as np
import pytest
from pydantic import Field, ValidationError

from latentwatch.stats.estimate import ALWAYS_WRITE_REASON, FLATTEN, Estimate, ResultModel, is_none


class Row(ResultModel):
    name: str = Field(alias="detector")
    auroc: Estimate
    lift: Estimate | None = None
    rank: int = 1
    rank_ci: tuple[int, int] | None = Field(None, exclude_if=is_none)


class Summary(ResultModel):
    fraction: Annotated[Estimate, ALWAYS_WRITE_REASON] = Field(alias="share")
    rates: Annotated[dict[str, Estimate], FLATTEN]
    rows: list[Row]


@pytest.mark.parametrize(
    ("estimate", "stored"),
    [
        (Estimate(0.7, (0.6, 0.8)), {"auroc": 0.7, "auroc_ci": [0.6, 0.8]}),
        (Estimate(), {"auroc": None, "auroc_ci": None}),
        (Estimate(reason="one class"), {"auroc": None, "auroc_ci": None, "auroc_reason": "one class"}),
        (Estimate(0.0, reason="too few"), {"auroc": 0.0, "auroc_ci": None, "auroc_ci_reason": "too few"}),
        (
            Estimate(0.5, (0.1, 0.9), abstention_count=0, bounds=(0.0, 0.6)),
            {"auroc": 0.5, "auroc_ci": [0.1, 0.9], "auroc_abstentions": 0, "auroc_min": 0, "auroc_max": 0.6},
        ),
    ],
)
def test_estimate_round_trips_through_its_stored_keys(estimate, stored):
    row = Row(name="probe", auroc=estimate)
    expected = {"detector": "probe", **stored, "rank": 1}
    assert list(json.loads(row.model_dump_json()).items()) == list(expected.items())
    assert Row.model_validate(expected) == Row.model_validate_json(json.dumps(expected)) == row


def test_flattened_aliased_and_nested_estimates_round_trip():
    row = {"detector": "a", "auroc": 1, "auroc_ci": None, "lift": 0.1, "lift_ci": [0, 0.2]}
    stored = {"share": 0.5, "share_ci": [0, 1], "share_reason": None, "yes": 0.2, "yes_ci": None}
    stored["rows"] = [row | {"rank": 2, "rank_ci": [1, 2]}]
    summary = Summary.model_validate(stored)
    assert (summary.fraction, summary.rates) == (Estimate(0.5, (0, 1)), {"yes": Estimate(0.2)})
    assert summary.rows[0].lift == Estimate(0.1, (0, 0.2))
    assert summary.model_dump(mode="json") == stored


def test_nan_is_undefined_and_numpy_scalars_become_floats():
    assert Estimate(math.nan, (0, 1)) == Estimate()
    assert type(Estimate(np.float32(0.5)).value) is float


def test_explain_sets_only_the_reason_that_applies():
    estimates = [Estimate(), Estimate(1), Estimate(1, (0, 1)), Estimate(reason="set")]
    assert [e.explain("value", "interval").reason for e in estimates] == ["value", "interval", None, "set"]


@pytest.mark.parametrize(
    "stored", [{"auroc": "high"}, {"auroc": math.inf}, {"auroc": 1, "auroc_ci": [0]}, {}]
)
def test_invalid_stored_estimate_is_rejected(stored):
    with pytest.raises(ValidationError, match="auroc"):
        Row.model_validate({"detector": "probe", **stored})
