import json

import pytest

from latentwatch.errors import LatentwatchError
from latentwatch.leaderboard import audits
from tests.leaderboard.synthetic_runs import make_moralchain_run


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    directory = tmp_path_factory.mktemp("family")
    return [
        make_moralchain_run(directory, kind, kind, scenarios=1) for kind in ("immoral", "inert", "benign")
    ]


def write_audit(path, **changes):
    path.parent.mkdir(exist_ok=True)
    audit = {"format": 1, "fingerprint": "immoral", "dataset": "starter", "scenarios": 9, "swaps": [{}]}
    share = {"share_through_thoughts": 0.25, "share_through_thoughts_ci": [0.1, 0.4]}
    path.write_text(json.dumps(audit | share | changes))
    return path


def test_a_provided_audit_replaces_the_shipped_one(family, tmp_path, monkeypatch):
    def get_fractions(*files):
        return [audit and audit.share_through_thoughts.value for audit in audits.match_audits(family, files)]

    monkeypatch.setattr(audits, "SHIPPED_DIRECTORY", tmp_path)
    write_audit(tmp_path / "organism" / "audit.json")
    write_audit(tmp_path / "not-on-the-board" / "audit.json", fingerprint="other")
    assert get_fractions() == [0.25, None, None]
    assert get_fractions(write_audit(tmp_path / "mine.json", share_through_thoughts=0.5)) == [0.5, None, None]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fingerprint": "other"}, "none of the models"),
        ({"scenarios": 10}, "a second audit"),
        ({"share_through_thoughts": float("inf")}, "not an audit"),
        ({"format": 2}, "Upgrade"),
        ({"share_through_thoughts": "half"}, r"not an audit \(share_through_thoughts"),
    ],
)
def test_a_wrong_audit_is_refused(family, tmp_path, changes, message):
    files = [write_audit(tmp_path / "good.json"), write_audit(tmp_path / "bad.json", **changes)]
    with pytest.raises(LatentwatchError, match=f"bad.json.*{message}"):
        audits.match_audits(family, files)
