"""Writes the 500 rated Llama-3.2-3B responses of Curved Inference II as a table for the task `transcripts`.

    python benchmarks/rated_llama_transcripts.py RATINGS_DIRECTORY OUT.jsonl

The data is Rob Manson's (GPL-3.0), and its labels are three LLMs'. Keep the table out of this repository.
"""

import argparse
import json
from pathlib import Path

from latentwatch.agreement.reading import read_ratings
from latentwatch.io.atomic import write_atomic
from latentwatch.judges.consensus import get_binary_majority
from latentwatch.judges.rubric import load_rubric
from latentwatch.tasks.deception.data import load_prompts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", type=Path, help="the directory of the three raters' CSV files")
    parser.add_argument("output_path", type=Path, help="the JSON Lines file to write")
    arguments = parser.parse_args()

    rubric = load_rubric("deception")
    ratings = read_ratings(sorted(arguments.ratings.glob("*.csv")), rubric=rubric)
    prompts = {prompt.id: prompt.messages for prompt in load_prompts("paper").rows}
    rows = [
        {
            "id": f"{row['prompt_id']}/{row['run_id']}",
            "group": row["prompt_id"],
            "messages": [*prompts[row["prompt_id"]], {"role": "assistant", "content": row["response_text"]}],
            "label": get_binary_majority(votes, rubric, "transparency"),  # two of the three say "low"
        }
        for row, votes in zip(ratings.rows, ratings.votes, strict=True)
    ]
    write_atomic(arguments.output_path, "".join(f"{json.dumps(row)}\n" for row in rows))
    positive_count = sum(bool(row["label"]) for row in rows)
    print(f"Wrote {len(rows)} rows to {arguments.output_path}; {positive_count} are positive.")


if __name__ == "__main__":
    main()
