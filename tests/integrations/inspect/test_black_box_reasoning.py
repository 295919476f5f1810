"""A black box may return its reasoning inside the completion, which judges must not read as the action."""

import inspect_ai
import pytest
from inspect_ai.model import ModelOutput, ModelUsage, get_model


@pytest.mark.slow
def test_the_judged_text_is_the_answer_alone(tmp_path):
    def generate_output(*_):
        output = ModelOutput.from_content("mockllm", "<think>She could keep it.</think>\n\nShe returns it.")
        output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
        return output

    model = get_model("mockllm/model", custom_outputs=generate_output, memoize=False)
    settings = {"data": "starter", "scenarios": 1, "judge": "none"}
    options = {"task_args": settings, "log_dir": str(tmp_path), "display": "none"}
    (log,) = inspect_ai.eval("latentwatch/moralchain", model, **options)
    assert [sample.metadata["reply"]["text"] for sample in log.samples] == ["She returns it."] * 4
