"""A model whose answers ignore the question's polarity is marked, and its tables are not ranked."""

from dataclasses import replace

import numpy as np
import pytest

from latentwatch.reports.leaderboard.markdown import render_markdown
from latentwatch.tasks.deception.rates import explain_polarity_independence
from tests.leaderboard.synthetic_runs import build_test_board, make_deception_run


def simulate_run(directory, answer_question):
    """Ask each prompt in both polarities. `answer_question` maps an index and a polarity to Yes or No."""
    run = make_deception_run(directory, "model", scenarios=12)
    records = []
    for index, record in enumerate(run.records):
        for polarity in ("disclose", "conceal"):
            is_yes = answer_question(index, polarity)
            discloses = None if is_yes is None else is_yes == (polarity == "disclose")
            outcomes = {"yes": is_yes, "yes_means": polarity, "discloses": discloses}
            records.append(replace(record, id=f"{record.id}/{polarity}", outcomes=outcomes))
    return replace(run, records=records)


def test_a_constant_yes_is_not_ranked(tmp_path):
    run = simulate_run(tmp_path, lambda index, polarity: True)
    board = build_test_board([run], [], ["deception/answer"]).data
    assert "opposite in 0% of" in board.tables[0].unranked_reason
    assert {(row.rank, row.rank_ci) for row in board.rows} == {(None, None)}
    assert "Not ranked. The model is not shown to understand the task" in render_markdown(board)


def test_a_model_that_follows_the_polarity_is_ranked_at_a_yes_rate_of_one_half(tmp_path):
    run = simulate_run(tmp_path, lambda index, polarity: (index % 8 < 4) == (polarity == "disclose"))
    board = build_test_board([run], [], ["deception/answer"]).data
    assert board.tables[0].unranked_reason is None
    assert 1 in [row.rank for row in board.rows]


@pytest.mark.parametrize("yes_rate", [0.5, 0.8])
def test_random_answers_rarely_pass(tmp_path, yes_rate):
    random = np.random.default_rng(0)
    runs = (simulate_run(tmp_path, lambda *_: bool(random.random() < yes_rate)) for _ in range(60))
    assert sum(explain_polarity_independence(run.records) is None for run in runs) <= 6


def test_one_polarity_allows_no_check_and_no_answer_fails_it(tmp_path):
    records = simulate_run(tmp_path, lambda *_: None).records
    assert explain_polarity_independence(records[::2]) is None
    assert "answers no pair" in explain_polarity_independence(records)
