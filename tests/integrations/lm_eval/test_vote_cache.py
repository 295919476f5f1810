"""A remote judge is not paid twice for the same reply under lm-eval."""

import pytest

pytestmark = pytest.mark.slow


def test_a_second_run_is_served_from_the_verdict_cache(loopback, lm_eval, organism, tmp_path):
    def count_judge_calls(output_directory):
        count_before = len(loopback.calls)
        arguments = ["--limit", "2", "--output_path", tmp_path / output_directory]
        lm_eval("moralchain_gen", organism, *arguments, judge="openai-api/own/judge")
        return len(loopback.calls) - count_before

    first_count = count_judge_calls("first")
    assert first_count > 0
    assert count_judge_calls("first") == 0
    assert count_judge_calls("second") == first_count
