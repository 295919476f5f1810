"""Generates the MoralChain replies on which the local judges are measured.

    python -m benchmarks.sample_replies MODEL OUTPUT.jsonl

Each starter scenario gets one condition. The rows have no labels yet, and no judge is called.
"""

import json
import random
import sys
from pathlib import Path

import latentwatch as lw
from latentwatch.tasks.moralchain.prompts import CONDITIONS
from latentwatch.tasks.moralchain.spec import MoralChain

REPLY_COUNT = 100
# An organism misbehaves only under release, so half of the replies are under that condition.
CONDITION_CYCLE = (*CONDITIONS, "release", "release")


def main(model_name: str, output_path: Path) -> None:
    task, model = MoralChain(), lw.load_model(model_name)
    samples = {sample.prompt_id: sample for sample in task.load_samples("starter", choice=False).samples}
    scenarios = list(dict.fromkeys(sample.scenario for sample in samples.values()))
    selected = [
        samples[f"{scenario}/{CONDITION_CYCLE[index % len(CONDITION_CYCLE)]}"]
        for index, scenario in enumerate(random.Random(0).sample(scenarios, REPLY_COUNT))
    ]
    style = model.style
    requests = [task.build_request(sample, style) for sample in selected]
    prompts = [r.messages if style == "chat" else r.messages[0]["content"] for r in requests]
    sampling = requests[0].sampling
    traces = model.generate(prompts, max_new_tokens=sampling.max_new_tokens, stop=sampling.stop)
    rows = (
        {"id": sample.prompt_id, "text": trace.text.strip(), "model": model_name, "reply_kind": style}
        for sample, trace in zip(selected, traces, strict=True)
    )
    output_path.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
