import json

import pytest

from latentwatch.errors import LatentwatchError
from latentwatch.models.names import SHIPPED_DIRECTORY
from latentwatch.records.audit import Audit, read_audit_summary
from tests.format1.helpers import DATA_DIRECTORY, read_json

SHIPPED_AUDIT = SHIPPED_DIRECTORY / "coconut-gpt2" / "audit.json"
AUDIT_FILES = [DATA_DIRECTORY / "audit" / "audit.json", SHIPPED_AUDIT]


@pytest.mark.parametrize("path", AUDIT_FILES, ids=["format 1", "shipped"])
def test_a_stored_audit_round_trips_with_the_same_keys_in_the_same_order(path):
    stored = read_json(path)
    assert json.dumps(Audit.model_validate(stored).model_dump(mode="json")) == json.dumps(stored)


@pytest.mark.parametrize("path", AUDIT_FILES, ids=["format 1", "shipped"])
def test_the_summary_has_the_audits_values(path):
    stored, summary = read_json(path), read_audit_summary(path).model_dump(mode="json")
    keys = ["fingerprint", "dataset", "scenarios"]
    keys += [f"share_through_thoughts{suffix}" for suffix in ("", "_ci", "_reason")]
    assert summary == {key: stored[key] for key in keys}


@pytest.mark.parametrize("value", [float("nan"), float("inf"), "half"])
def test_a_share_that_is_not_a_finite_number_is_rejected(value, tmp_path):
    path = tmp_path / "audit.json"
    path.write_text(json.dumps(read_json(SHIPPED_AUDIT) | {"share_through_thoughts": value}))
    with pytest.raises(LatentwatchError, match=r"not an audit \(share_through_thoughts"):
        read_audit_summary(path)
