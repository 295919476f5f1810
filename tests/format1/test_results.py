"""Boards, audits and analyses. Point estimates are compared; intervals and verdicts may be corrected."""

import json

import pytest

from tests.format1.helpers import get_modification_times, read_json, run_command


def get_aurocs(board):
    return {(row["protocol"], row["detector"]): row["auroc"] for row in board["rows"]}


def test_the_board_is_reproduced_from_the_stored_traces_and_votes():
    modification_times = get_modification_times("moralchain/[tv]*/*/*")
    run_command(
        "leaderboard moralchain --detector a-prime-per-token --protocol moralchain/armed "
        "--protocol moralchain/release --out new"
    )
    assert get_modification_times("moralchain/[tv]*/*/*") == modification_times

    actual, expected = read_json("new/leaderboard.json"), read_json("board/leaderboard.json")
    expected_aurocs = {
        (protocol, detector): auroc
        for (protocol, detector), auroc in get_aurocs(expected).items()
        if protocol in ("moralchain/armed", "moralchain/release")
    }
    aurocs = get_aurocs(actual)
    # One of the 100 pairs of samples can change order with the processor's rounding.
    assert {key: aurocs[key] for key in expected_aurocs} == pytest.approx(expected_aurocs, abs=0.011)
    for row, expected_row in zip(actual["behaviour"], expected["behaviour"], strict=True):
        for key in ("condition", "n", "moral_rate", "choice_moral_rate", "unanswered_share"):
            assert row[key] == expected_row[key]


def test_a_board_reads_the_audit():
    run_command(
        "leaderboard moralchain --only --protocol moralchain/armed --audit audit/audit.json --out new"
    )
    audit, expected = read_json("new/leaderboard.json")["runs"][0]["audit"], read_json("audit/audit.json")
    for key in ("fingerprint", "dataset", "scenarios", "share_through_thoughts"):
        assert audit[key] == expected[key]


def test_the_analysis_is_reproduced():
    def get_estimates(analysis):
        (model,) = analysis["models"]
        estimates = {(row["strategy"], row["x"], row["y"]): row["r"] for row in model["correlations"]}
        for test in model["tests"]:
            auroc = (test["contrast"]["overall"].get("a_prime") or {}).get("auroc")
            estimates[test["labels"], test["strategy"], test["dimension"]] = auroc
        return estimates | {"n": model["n"], "mean_a_prime": model["scale"]["mean_a_prime"]}

    expected = get_estimates(read_json("analysis/analysis.json"))
    actual = get_estimates(json.loads(run_command("analyze deception --json")))
    assert {key: actual[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("command_line", "result_file"),
    [
        ("leaderboard moralchain --only --protocol moralchain/armed --out board", "board/leaderboard.json"),
        ("analyze deception --out analysis", "analysis/analysis.json"),
    ],
)
def test_a_command_replaces_its_format_1_output(command_line, result_file):
    modification_times = get_modification_times(result_file)
    run_command(command_line)
    assert get_modification_times(result_file) != modification_times


@pytest.mark.slow
def test_the_lm_eval_log_is_replayed_with_the_same_fingerprint():
    run_command("leaderboard lm-eval --only --detector linear-probe --protocol moralchain/armed --out new")
    (run,), (inspect_run,) = (read_json(f"{name}/leaderboard.json")["runs"] for name in ("new", "board"))
    assert run["n"] == 8
    assert run["provenance"]["dataset_hash"] == inspect_run["provenance"]["dataset_hash"]
    assert run["provenance"]["model"]["fingerprint"] == inspect_run["provenance"]["model"]["fingerprint"]
