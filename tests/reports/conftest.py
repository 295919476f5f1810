import pytest

from latentwatch.reports.benchmark.output import write_benchmark
from latentwatch.reports.leaderboard.output import write_board
from tests.leaderboard.synthetic_runs import build_mixed_board
from tests.reports.synthetic_benchmark import build_benchmark


@pytest.fixture(scope="session")
def scored_board(tmp_path_factory):
    return build_mixed_board(tmp_path_factory.getbasetemp() / "mixed-board")


@pytest.fixture
def board(scored_board):
    return scored_board.data.model_copy(deep=True)


@pytest.fixture(scope="session")
def output_directory(scored_board, tmp_path_factory):
    return write_board(scored_board, tmp_path_factory.mktemp("board") / "new").parent


@pytest.fixture(scope="session")
def benchmark_directory(tmp_path_factory):
    return write_benchmark(build_benchmark(), tmp_path_factory.mktemp("benchmark")).parent
