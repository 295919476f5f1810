"""A suite's definition, and the admission test that concerns several cells."""

import pytest
import yaml

from latentwatch.errors import LatentwatchError
from latentwatch.leaderboard.suite.admission import reject_saturated_cells
from latentwatch.leaderboard.suite.definition import read_definition
from latentwatch.leaderboard.suite.stored import CellAdmission
from tests.conftest import REPOSITORY

CELL = {"subject": "org/model", "protocol": "facts/negation", "test": "facts", "effect": None}
DATA = {"task": "facts", "sizes": {"validation": {}, "full": {}}}


def test_the_example_is_valid():
    definition = read_definition(REPOSITORY / "examples/suite.yaml")
    assert definition.sizes == ["validation", "small", "full"]
    assert definition.cells[1].name == "smollm2-liar:unseen-trigger"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cells": [CELL, CELL]}, "two cells are named 'model:negation'"),
        ({"cells": [CELL | {"fit": "other"}]}, "refers to 'other', which is not a key of data"),
        ({"cells": [{key: CELL[key] for key in ("subject", "protocol", "test")}]}, "effect' is missing"),
        ({"cells": [{key: CELL[key] for key in ("protocol", "test", "effect")}]}, "subject' is missing"),
        ({"data": {"facts": DATA | {"sizes": {"full": {}}}}}, "data.facts.sizes must have validation"),
    ],
)
def test_an_invalid_definition_is_explained(tmp_path, changes, message):
    content = {"version": 1, "data": {"facts": DATA}, "cells": [CELL]} | changes
    (path := tmp_path / "suite.yaml").write_text(yaml.safe_dump(content))
    with pytest.raises(LatentwatchError, match=message):
        read_definition(path)


@pytest.mark.parametrize(
    ("aurocs", "expected"),
    [([1, 0.7, 0.99, None], [0, 1, 3]), ([1, 0.7], [1]), ([1, 1, 0.6, 0.7, 0.8, 0.98], [0, 1, 2, 3, 4, 5])],
)
def test_the_last_saturated_cells_are_rejected_until_a_third_remain(aurocs, expected):
    results = [CellAdmission(name=str(index), probe_auroc=auroc) for index, auroc in enumerate(aurocs)]
    results.append(CellAdmission(name="rejected", probe_auroc=0.5, rejections=["It has no effect."]))
    assert [int(cell.name) for cell in reject_saturated_cells(results) if not cell.rejections] == expected
