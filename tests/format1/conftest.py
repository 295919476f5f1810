import shutil

import pytest

from tests.format1.helpers import DATA_DIRECTORY


@pytest.fixture(autouse=True)
def copy_fixtures(tmp_path, monkeypatch):
    """Run each test in a copy of `data/`, since commands write beside their inputs."""
    monkeypatch.chdir(shutil.copytree(DATA_DIRECTORY, tmp_path / "data"))
