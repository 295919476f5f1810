import re
import shutil
import subprocess
import sys

import pytest

import latentwatch as lw
from latentwatch.detectors.registry import ENTRY_POINT_GROUP, select_detectors
from tests.conftest import REPOSITORY
from tests.detectors.helpers import BUILTIN_NAMES

EXAMPLES = REPOSITORY / "examples"


def test_the_installed_example_package_runs_by_default(tmp_path, monkeypatch):
    source = shutil.copytree(EXAMPLES / "plugin", tmp_path / "source")
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site", source], check=True
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    [spec] = [spec for spec in select_detectors() if spec.name == "ridge-probe"]
    assert (spec.source, spec.failure) == ("latentwatch_example:RidgeProbe", None)
    lw.check_detector("ridge-probe:ridgeclassifier__alpha=1")


@pytest.mark.parametrize("file", ["thought_drift.py", "plugin/latentwatch_example.py"])
def test_each_minimal_example_satisfies_the_contract_in_under_20_lines(file):
    assert len((EXAMPLES / file).read_text().splitlines()) < 20
    lw.check_detector(EXAMPLES / file)


def test_the_manual_shows_the_example_and_every_built_in_detector():
    tutorial = (REPOSITORY / "docs/tutorial.md").read_text(encoding="utf-8")
    assert (EXAMPLES / "thought_drift.py").read_text() in tutorial
    reference = (REPOSITORY / "docs/builtin-detectors.md").read_text(encoding="utf-8")
    assert set(BUILTIN_NAMES) <= set(re.findall(r"`([\w-]+)`", reference))


@pytest.mark.parametrize(
    ("name", "reason"), [("broken", "No module named 'nowhere'"), ("a-prime", "Rename one")]
)
def test_a_broken_or_conflicting_package_fails_only_its_detector(tmp_path, monkeypatch, name, reason):
    (info := tmp_path / "other-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: other\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{ENTRY_POINT_GROUP}]\n{name} = nowhere:Detector\n")
    monkeypatch.syspath_prepend(tmp_path)
    [failed] = [spec for spec in select_detectors() if spec.failure]
    assert (failed.name, reason in failed.failure) == (name, True)
