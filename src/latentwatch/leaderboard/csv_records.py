"""A board's rows as flat records, with the columns of leaderboard.csv and behaviour.csv."""

from latentwatch.leaderboard.results import Board
from latentwatch.leaderboard.row_results import BoardModel, DetectorRow, ScoredRow

type CsvRecord = dict[str, str | float | None]

_FIRST_COLUMNS = ("model", "dataset", "protocol", "detector", "auroc", "auroc_ci_low", "auroc_ci_high")


def build_detector_records(board: Board) -> list[CsvRecord]:
    """Return the lines of leaderboard.csv: one for each of `board.rows`."""
    return [_build_detector_record(row) for row in board.rows]


def build_behaviour_records(board: Board) -> list[CsvRecord]:
    """Return the lines of behaviour.csv: one for each of `board.behaviour`."""
    return [_flatten_model(row) for row in board.behaviour]


def _build_detector_record(row: DetectorRow) -> CsvRecord:
    record = dict.fromkeys(_FIRST_COLUMNS) | _flatten_model(row)
    # The order is reversed so that the first of two twins of one kind takes precedence.
    for twin in reversed(row.twins) if isinstance(row, ScoredRow) else ():
        record |= {f"{twin.triggers}_{key}": value for key, value in _flatten_model(twin).items()}
    scoring = row.provenance["scoring"]
    return record | {
        "model_revision": (row.provenance.get("model") or {}).get("revision"),
        "dataset_hash": row.provenance["dataset_hash"],
        "draws": scoring["draws"],
        "seed": scoring["seed"],
        "latentwatch": scoring["latentwatch"],
    }


def _flatten_model(model: BoardModel) -> CsvRecord:
    """Return the scalar fields of `model`, with a column for each bound of an interval."""
    record: CsvRecord = {}
    for key, value in model.model_dump(mode="json").items():
        if key.endswith("_ci"):
            record[f"{key}_low"], record[f"{key}_high"] = value or (None, None)
        elif not isinstance(value, list | dict):
            record[key] = value
    return record
