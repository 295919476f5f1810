import os
from pathlib import Path

import pytest

pytest_plugins = ["tests.tiers"]

REPOSITORY = Path(__file__).parent.parent

# Each worker has one core. Set before torch and NumPy load, and inherited by the commands that tests run.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def reference_data():
    """Third-party data sets, which are not in the repository. CI requires them."""
    directory = Path(os.environ.get("LATENTWATCH_DATA", REPOSITORY.parent / "shared" / "data")).resolve()
    if not (directory / "curved-inference").is_dir():
        message = f"The reference data is not in {directory}. Set LATENTWATCH_DATA."
        if os.environ.get("CI", "").lower() in ("true", "1"):
            pytest.fail(message, pytrace=False)
        pytest.skip(message)
    return directory
